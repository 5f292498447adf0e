"""tabray's log, and showing it as plain lines that read the same in a terminal and a job's log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("tabray")
logger.addHandler(logging.NullHandler())


def printable(text: str) -> str:
    """Escapes control characters, which a user's names and values must not send to a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


@contextmanager
def handled_by(handler: logging.Handler) -> Iterator[None]:
    """Sends tabray's progress and warnings to `handler`, and not to the root logger's."""
    level, propagates = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates


class ProgressLines(logging.StreamHandler):
    """Writes each message to stderr, after the minutes and seconds since it was made."""

    def __init__(self) -> None:
        super().__init__(sys.stderr)
        self._started = time.monotonic()

    def format(self, record: logging.LogRecord) -> str:
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        return f"[{minutes:02}:{seconds:02}] {prefix}{printable(record.getMessage())}"
