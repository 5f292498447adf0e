"""Carries progress and CPU time from any process of the cluster to the driver."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray

_POLL_SECONDS = 1.0


@ray.remote(num_cpus=0, scheduling_strategy="DEFAULT")
class _Post:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._cpu_seconds = 0.0

    def add(self, lines: list[str], cpu_seconds: float) -> float:
        self._lines += lines
        self._cpu_seconds += cpu_seconds
        return self._cpu_seconds

    def take_lines(self) -> list[str]:
        lines, self._lines = self._lines, []
        return lines


@dataclass(frozen=True)
class Mailbox:
    post: Any

    def say(self, line: str) -> None:
        self.post.add.remote([line], 0.0)

    def charge(self, cpu_seconds: float) -> None:
        self.post.add.remote([], cpu_seconds)

    def cpu_seconds(self) -> float:
        return ray.get(self.post.add.remote([], 0.0))

    @contextmanager
    def metered(self) -> Iterator[None]:
        started = time.process_time()
        try:
            yield
        finally:
            self.charge(time.process_time() - started)


@contextmanager
def open_mailbox(say: Callable[[str], None]) -> Iterator[Mailbox]:
    # Beside the driver, so that losing another node does not lose it.
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    post = _Post.options(label_selector=here).remote()  # type: ignore[attr-defined]
    closed = threading.Event()

    def deliver() -> None:
        is_last = False
        while not is_last:
            is_last = closed.wait(_POLL_SECONDS)
            for line in ray.get(post.take_lines.remote()):
                say(line)

    courier = threading.Thread(target=deliver, daemon=True)
    courier.start()
    try:
        yield Mailbox(post)
    finally:
        closed.set()
        courier.join(timeout=5)
        ray.kill(post)
