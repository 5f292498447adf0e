"""The progress actor, which carries logs and CPU time from any process to the driver."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray

from tabray.cluster.gpus import hiding_others_gpus
from tabray.cluster.session import environment
from tabray.logs import handled_by, logger

_POLL_SECONDS = 1.0

_Message = tuple[int, str]  # its level and text


@ray.remote(num_cpus=0, scheduling_strategy="DEFAULT")
class _ProgressActor:
    def __init__(self) -> None:
        self._messages: list[_Message] = []
        self._cpu_seconds = 0.0

    def add(self, messages: list[_Message], cpu_seconds: float) -> float:
        self._messages += messages
        self._cpu_seconds += cpu_seconds
        return self._cpu_seconds

    def take_messages(self) -> list[_Message]:
        messages, self._messages = self._messages, []
        return messages


class _Forwarder(logging.Handler):
    def __init__(self, actor: Any) -> None:
        super().__init__()
        self._actor = actor

    def emit(self, record: logging.LogRecord) -> None:
        self._actor.add.remote([(record.levelno, record.getMessage())], 0.0)


@dataclass(frozen=True)
class Progress:
    """A handle on the progress actor, which any process may hold."""

    actor: Any

    def charge(self, cpu_seconds: float) -> None:
        self.actor.add.remote([], cpu_seconds)

    def cpu_seconds(self) -> float:
        return ray.get(self.actor.add.remote([], 0.0))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Sends what a worker logs meanwhile, and the CPU time that it takes, to the actor.

        Every task runs under this, so it is also where one is kept from others' GPUs.
        """
        started = time.process_time()
        try:
            with handled_by(_Forwarder(self.actor)), environment(hiding_others_gpus()):
                yield
        finally:
            self.charge(time.process_time() - started)


@contextmanager
def relaying_progress() -> Iterator[Progress]:
    """Starts the actor, and logs its messages in this process."""
    # Beside the driver, so that losing another node does not lose it.
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    actor = _ProgressActor.options(label_selector=here).remote()  # type: ignore[attr-defined]

    def relay(closed: threading.Event) -> None:
        is_last = False
        while not is_last:
            is_last = closed.wait(_POLL_SECONDS)
            for level, text in ray.get(actor.take_messages.remote()):
                logger.log(level, text)

    try:
        with in_background(relay):
            yield Progress(actor)
    finally:
        ray.kill(actor)


@contextmanager
def in_background(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Runs `work` in a thread, and gives it an event that is set when the block ends."""
    closed = threading.Event()
    thread = threading.Thread(target=work, args=[closed], daemon=True)
    thread.start()
    try:
        yield
    finally:
        closed.set()
        thread.join(timeout=5)
