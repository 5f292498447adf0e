"""The nodes that a cluster has, those that it may start, and those that it is waiting for."""

import math
import threading
import time
from collections import Counter
from pathlib import Path

import ray
import yaml
from ray._private.worker import global_worker
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from tabray.cluster.progress import Progress
from tabray.engine.resources import Node, Resources
from tabray.errors import InputError
from tabray.logs import logger
from tabray.training.plan import size

_MOST_NODES = 64  # of one type, where the autoscaler has no limit
_POLL_SECONDS, _REPEAT_SECONDS = 10.0, 60.0


def cluster_resources() -> Resources:
    """The cluster as large as it may grow. Asking for what is not yet there makes it grow."""
    running, allowed = list(working_nodes().values()), _allowed_nodes()
    if len(allowed) > len(running):
        return Resources.of_nodes(allowed, len(running))
    if not running:
        raise InputError("No node of the cluster has a CPU. See `ray status`, and add workers.")
    return Resources.of_nodes(running)


def working_nodes() -> dict[str, Node]:
    """The resources of each running node that has a CPU, by the node's id."""
    alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return {name: node for name, node in alive.items() if node.get("CPU")}


def _allowed_nodes() -> list[Node]:
    """The workers that the launcher's file lets the autoscaler start. Ray has no call for them."""
    file = Path("~/ray_bootstrap_config.yaml").expanduser()
    if global_worker.node.is_head() or not file.exists():  # this process started a Ray of its own
        return []
    return [
        group["resources"]
        for group in yaml.safe_load(file.read_bytes()).get("available_node_types", {}).values()
        if group["resources"].get("CPU") and group["resources"].get("memory")
        for _ in range(min(group.get("max_workers", _MOST_NODES), _MOST_NODES))
    ]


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
