"""Starts Ray and the processes of a search's trials, while the command prepares a small table."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from importlib import import_module
from pathlib import Path

from tabray.cluster.session import embedded_cpus, ray_session

# Tune gives its actors this, and Ray reuses an idle process only for the same environment.
_OF_TUNE_ACTORS = {"env_vars": {"PL_DISABLE_FORK": "1"}}
_MOST_WARMED = 8


@contextmanager
def ray_in_background(n_workers: int, log: Path) -> Iterator[Callable[[], None]]:
    """A `ray_session` in a thread of its own. Yields a function that waits until Ray is up."""
    is_up, is_over = Future[None](), threading.Event()

    def hold() -> None:
        try:
            with ray_session(n_workers, log, prestarts=False):
                _warm_up(min(_MOST_WARMED, embedded_cpus(n_workers)))
                is_up.set_result(None)
                is_over.wait()  # Ray's processes end with the thread that started them
        except BaseException as error:
            if is_up.done():
                raise
            is_up.set_exception(error)

    (thread := threading.Thread(target=copy_context().run, args=[hold], daemon=True)).start()
    try:
        yield is_up.result
    finally:
        is_over.set()
        thread.join()


def _warm_up(n_processes: int) -> None:
    """Has so many processes import what a trial needs, which takes seconds."""
    import ray

    def load() -> None:
        import_module("tabray.cluster.tune")

    task = ray.remote(num_cpus=1, runtime_env=_OF_TUNE_ACTORS)(load)
    for _ in range(n_processes):
        task.remote()
