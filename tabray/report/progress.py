"""Progress as plain lines on stderr, which read the same in a terminal and in a job's log."""

import sys
import time
from collections.abc import Callable, Sequence

from tabray.training.checkpoints import Evaluation, best_of


def printable(text: str) -> str:
    """Users' names and values must not reach the terminal as control sequences."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def stderr_progress() -> Callable[[str], None]:
    started = time.monotonic()

    def say(message: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - started), 60)
        print(f"[{minutes:02}:{seconds:02}] {printable(message)}", file=sys.stderr, flush=True)

    return say


def training_reporter(say: Callable[[str], None]) -> Callable[[Sequence[Evaluation]], None]:
    def report(history: Sequence[Evaluation]) -> None:
        latest = history[-1]
        mark = " (best)" if latest is best_of(history) else ""
        say(f"  network {latest.done:4.0%}: validation loss {latest.loss:.5g}{mark}")

    return report
