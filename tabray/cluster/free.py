"""The CPUs and GPUs that nothing holds for long."""

import time
from collections.abc import Iterator, Mapping

import ray

from tabray.cluster import private
from tabray.engine.resources import Node

_N_LOOKS, _SECONDS_BETWEEN_LOOKS = 6, 0.3


def free_cpus(nodes: Mapping[str, Node]) -> list[int]:
    """The whole CPUs that are free on each of these nodes."""
    most = dict.fromkeys(nodes, 0)
    for seen in _looks():
        free = seen or nodes
        most = {n: max(count, int(free.get(n, {}).get("CPU", 0))) for n, count in most.items()}
        if all(most[name] >= int(node["CPU"]) for name, node in nodes.items()):
            break
    return list(most.values())


def has_a_free_gpu(share: float) -> bool:
    """Whether a node that is up has that much of a GPU free."""
    return "GPU" in ray.cluster_resources() and any(
        node.get("GPU", 0) >= share
        for seen in _looks()
        for node in (seen or {"any": ray.available_resources()}).values()
    )


def _looks() -> Iterator[Mapping[str, Node] | None]:
    """What is free, by node, several times over: work that has ended takes a moment to let go."""
    for look in range(_N_LOOKS):
        if look:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        yield private.free_resources()
