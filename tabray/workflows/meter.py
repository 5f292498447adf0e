"""The CPU time that each side of the contest spends."""

from collections.abc import Iterator
from contextlib import contextmanager

from tabray.workflows.engine import Engine


class CpuMeter:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.seconds: dict[str, float] = {}

    @contextmanager
    def charging(self, side: str) -> Iterator[None]:
        started = self._engine.cpu_seconds()
        yield
        spent = self._engine.cpu_seconds() - started
        self.seconds[side] = self.seconds.get(side, 0.0) + spent
