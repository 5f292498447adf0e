"""The nodes that a cluster has, and those that it may start."""

from pathlib import Path

import ray
import yaml
from ray._private.worker import global_worker

from tabray.engine.resources import Node, Resources
from tabray.errors import InputError

_MOST_NODES = 64  # of one type, where the autoscaler has no limit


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
