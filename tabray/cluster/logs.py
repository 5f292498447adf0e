"""Sends Ray's output to a file, and leaves the process's stdout and stderr to the caller."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import optuna  # noqa: F401  # it and Ray Data set their loggers up on import, so that comes first
import ray.data  # noqa: F401

from tabray.cluster.private import divert_workers_output


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the command, and not for each line."""


@contextmanager
def logging_to(log: Path) -> Iterator[None]:
    """Appends to `log` what Ray and Optuna log, and what Ray relays from its other processes."""

    def relay(line: str) -> None:
        file.handle(logging.LogRecord("ray", logging.INFO, "relayed", 0, line, (), None))

    with closing(_LogFile(log, encoding="utf-8")) as file, ExitStack() as stack:
        file.setLevel(logging.INFO)
        file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        for logger in map(logging.getLogger, ("ray", "ray.data", "optuna")):
            stack.callback(logger.setLevel, logger.level)  # `ray.init` sets it
            stack.callback(setattr, logger, "handlers", logger.handlers)
            logger.handlers = [file]
        divert_workers_output(relay, stack)
        yield
