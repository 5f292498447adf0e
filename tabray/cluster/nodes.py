"""The nodes that a cluster has, those that it may start, and those that it is waiting for."""

import math
import threading
import time
from dataclasses import replace
from pathlib import Path

import ray
import yaml

from tabray.cluster import private
from tabray.cluster.free import free_cpus
from tabray.cluster.progress import Progress
from tabray.cluster.session import is_embedded
from tabray.engine.resources import Node, Resources
from tabray.errors import InputError
from tabray.logs import logger
from tabray.machine.hardware import current_hardware
from tabray.machine.node_groups import NodeGroup
from tabray.training.plan import size

_MOST_NODES = 64  # of one type, where the autoscaler has no limit
_POLL_SECONDS, _REPEAT_SECONDS = 10.0, 60.0


def cluster_resources() -> Resources:
    """The cluster as large as it may grow. Asking for what is not yet there makes it grow."""
    running, to_come = working_nodes(), _allowed_nodes()
    for node in running.values():
        if same := next((other for other in to_come if _size(other) == _size(node)), None):
            to_come.remove(same)
    if not running and not to_come:
        raise InputError(
            "No node of the cluster has a CPU. See `ray status`, and add workers. If an autoscaler "
            "will start them, describe them with --nodes."
        )
    resources = Resources.of_nodes([*running.values(), *to_come], len(running) if to_come else None)
    if is_embedded():
        return resources
    return replace(resources, free=(*free_cpus(running), *resources.cpus[len(running) :]))


def working_nodes() -> dict[str, Node]:
    """The resources of each running node that has a CPU, by the node's id."""
    alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return {name: node for name, node in alive.items() if node.get("CPU")}


def count_room_for(share: Node) -> int:
    """How many processes with that share could start now, beside all that is running."""
    free = private.free_resources() or working_nodes()
    return sum(
        int(min(free.get(name, {}).get(kind, 0) // amount for kind, amount in share.items()))
        for name in working_nodes()
    )


def _size(node: Node) -> tuple[float, float]:
    return node["CPU"], node.get("GPU", 0)


def _allowed_nodes() -> list[Node]:
    """The workers that an autoscaler may have. Ray has no call for them."""
    if is_embedded():
        return []
    if described := current_hardware().nodes:
        groups = map(NodeGroup.parsed, described)
        return [group.resources for group in groups for _ in range(min(group.count, _MOST_NODES))]
    file = Path("~/ray_bootstrap_config.yaml").expanduser()
    if not file.exists() or private.started_by_this_process():
        return []
    return launchers_nodes(yaml.safe_load(file.read_bytes()) or {})


def launchers_nodes(config: dict) -> list[Node]:
    """The workers in the launcher's file. Within its `max_workers`, each type gets one first."""
    nodes = [
        (index > 0, not resources.get("GPU"), index, resources)
        for group in config.get("available_node_types", {}).values()
        if (resources := group.get("resources", {})).get("CPU") and resources.get("memory")
        for index in range(min(group.get("max_workers", _MOST_NODES), _MOST_NODES))
    ]
    return [node[3] for node in sorted(nodes, key=lambda node: node[:3])][
        : config.get("max_workers")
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
    if not (lacking := private.lacking_resources()):
        return ""
    parts = [
        f"{math.ceil(lacking[kind])} more {kind}(s)" for kind in ("GPU", "CPU") if lacking[kind]
    ]
    return ", ".join(parts + [f"{size(lacking['memory'])} of memory"] * bool(lacking["memory"]))
