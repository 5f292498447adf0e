"""Progress as plain lines on stderr, which read the same in a terminal and in a job's log."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tabray.training.history import Evaluation, best_of

_SECONDS_BETWEEN_REPORTS = 15


def printable(text: str) -> str:
    """Users' names and values must not reach the terminal as control sequences."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


@contextmanager
def stderr_progress() -> Iterator[Callable[[str], None]]:
    started = time.monotonic()
    # A copy of the stream, which stays put when Ray's output is sent to a file.
    with os.fdopen(os.dup(2), "w", errors="backslashreplace") as stream:

        def say(message: str) -> None:
            minutes, seconds = divmod(round(time.monotonic() - started), 60)
            print(f"[{minutes:02}:{seconds:02}] {printable(message)}", file=stream, flush=True)

        yield say


def training_reporter(say: Callable[[str], None]) -> Callable[[Sequence[Evaluation]], None]:
    def report(history: Sequence[Evaluation]) -> None:
        latest = history[-1]
        mark = " (best)" if latest is best_of(history) else ""
        say(f"  network {latest.done:4.0%}: validation loss {latest.loss:.5g}{mark}")

    return report


def catboost_reporter(say: Callable[[str], None]) -> Callable[[int, int, float], None]:
    reported = time.time()

    def report(target: int, trees: int, loss: float) -> None:
        nonlocal reported
        if time.time() - reported > _SECONDS_BETWEEN_REPORTS:
            say(f"  CatBoost tree {trees:,}: validation loss {loss:.5g}")
            reported = time.time()

    return report
