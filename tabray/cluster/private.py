"""All that tabray asks of Ray's private modules. Where they have changed, it does without."""

import io
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from inspect import unwrap
from typing import Any, ParamSpec, TypeVar

import ray

from tabray.logs import logger

P = ParamSpec("P")
T = TypeVar("T")


def _or_else(consequence: str) -> Callable[[Callable[P, T]], Callable[P, T | None]]:
    """Makes a function warn once and return None if Ray's internals have changed."""

    def decorate(function: Callable[P, T]) -> Callable[P, T | None]:
        unsaid = [f"tabray does not know Ray {ray.__version__} well enough, so {consequence}."]

        @wraps(function)
        def attempt(*arguments: P.args, **named: P.kwargs) -> T | None:
            try:
                return function(*arguments, **named)
            except (ImportError, AttributeError, TypeError):
                while unsaid:
                    logger.warning(unsaid.pop())
                return None

        return attempt

    return decorate


@_or_else("it takes no account of the CPUs that other programs hold")
def free_resources() -> dict[str, dict[str, float]]:
    """What no task or actor holds, by the node's id."""
    from ray._private.state import available_resources_per_node

    return available_resources_per_node()


@_or_else("it takes this Ray for the launcher's cluster, if the launcher's file is here")
def started_by_this_process() -> bool:
    from ray._private.worker import global_worker

    return global_worker.node.is_head()


@_or_else("it cannot say what it is waiting for")
def lacking_resources() -> Counter[str]:
    """What has been asked for, and no running node can give."""
    from ray.autoscaler.v2.sdk import get_cluster_resource_state
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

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
    return queued | (reserved - Counter(ray.cluster_resources()))


@_or_else("what its workers print is shown, and not saved in ray.log")
def divert_workers_output(write: Callable[[str], None], stack: ExitStack) -> None:
    """Until the stack closes. No option will do: a lost worker is printed whatever they say."""
    from ray._private import worker

    current = worker.print_worker_logs
    rays_own = unwrap(current)  # not an outer session's relay

    @wraps(rays_own)
    def relay(batch: Any, stream: Any, *arguments: Any, **named: Any) -> None:
        rays_own(batch, text := io.StringIO(), *arguments, **named)
        for line in text.getvalue().splitlines():
            write(line)

    stack.callback(setattr, worker, "print_worker_logs", current)
    worker.print_worker_logs = relay  # type: ignore[assignment]


class AbortsOnCtrlC:
    """For a trainer. Ray's own handler would turn Ctrl-C into a successful exit, and stay."""

    _controller: Any = None

    def _register_sigint_handler(self, controller: Any) -> None:
        self._controller = controller

    @_or_else("its workers may go on training until Ray stops")
    def abort(self) -> None:
        if self._controller:
            self._controller.abort.remote()
