"""The CPU time that each model family spends."""

from tabray.engine.protocol import Engine


class CpuMeter:
    """Shares an engine's CPU time out between names."""

    def __init__(self, engine: Engine) -> None:
        self.seconds: dict[str, float] = {}
        self._engine, self._charged = engine, engine.cpu_seconds()

    def charge(self, name: str) -> None:
        """Adds all the time since the last charge to `name`."""
        before, self._charged = self._charged, self._engine.cpu_seconds()
        self.seconds[name] = self.seconds.get(name, 0.0) + self._charged - before
