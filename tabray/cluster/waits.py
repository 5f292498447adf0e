"""Logs what the cluster lacks, so that waiting for machines does not look like a hang."""

import logging
import math
import threading
import time
from collections import Counter

import ray
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from tabray.cluster.nodes import working_nodes
from tabray.cluster.progress import Progress
from tabray.training.plan import size

logger = logging.getLogger(__name__)

_POLL_SECONDS, _REPEAT_SECONDS = 10.0, 60.0


def announce_waits(progress: Progress, closed: threading.Event) -> None:
    before, announced = None, -math.inf
    while not closed.wait(_POLL_SECONDS):
        # A queue of tasks is no wait as long as some finish, which moves the clock.
        now = (lacking := _lacking(), progress.cpu_seconds())
        if lacking and now == before and time.monotonic() - announced > _REPEAT_SECONDS:
            n_nodes = len(working_nodes())
            logger.info(f"  Waiting for {lacking}, with {n_nodes} worker machine(s) up")
            announced = time.monotonic()
        before = now


def _lacking() -> str:
    state = get_cluster_resource_state(internal_kv_get_gcs_client())
    queued, reserved = Counter[str](), Counter[str]()
    for gang in state.pending_gang_resource_requests:
        for request in gang.requests:
            queued.update(dict(request.resources_bundle))
    # Ray Train reserves its workers' resources before it asks for them.
    reservations = [r for c in state.cluster_resource_constraints for r in c.resource_requests]
    for total, requests in ((queued, state.pending_resource_requests), (reserved, reservations)):
        for each in requests:
            total.update({k: each.count * v for k, v in each.request.resources_bundle.items()})
    lacking = queued | (reserved - Counter(ray.cluster_resources()))
    parts = [
        f"{math.ceil(lacking[kind])} more {kind}(s)" for kind in ("GPU", "CPU") if lacking[kind]
    ]
    return ", ".join(parts + [f"{size(lacking['memory'])} of memory"] * bool(lacking["memory"]))
