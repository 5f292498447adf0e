"""Starts Ray for a search's trials, while the command prepares a small table."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from importlib import import_module
from pathlib import Path

from tabray.cluster.session import ray_session


@contextmanager
def ray_in_background(n_workers: int, log: Path) -> Iterator[Callable[[], None]]:
    """A `ray_session` in a thread of its own. Yields a function that waits until Tune can run."""
    is_imported, is_up, is_over = threading.Event(), Future[None](), threading.Event()

    def hold() -> None:
        try:
            with ray_session(n_workers, log, only_for_tune=True, on_import=is_imported.set):
                is_up.set_result(None)
                is_over.wait()  # Ray's processes end with the thread that started them
        except BaseException as error:
            if is_up.done():
                raise
            is_up.set_exception(error)
            is_imported.set()

    def wait() -> None:
        import_module("tabray.cluster.tune")
        is_up.result()

    (thread := threading.Thread(target=copy_context().run, args=[hold], daemon=True)).start()
    try:
        is_imported.wait()  # so that Ray's processes start at once, and no two threads import it
        yield wait
    finally:
        is_over.set()
        thread.join()
