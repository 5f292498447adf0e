"""Progress as plain lines on stderr, which read the same in a terminal and in a job's log."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tabray.training.history import Evaluation, best_of

if TYPE_CHECKING:
    from tabray.tuning.records import Record
    from tabray.tuning.side import SideSearch

_SECONDS_BETWEEN_REPORTS = 15


def printable(text: str) -> str:
    """Users' names and values must not reach the terminal as control sequences."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


@contextmanager
def stderr_progress() -> Iterator[Callable[[str], None]]:
    started = time.monotonic()
    # A copy of the stream, which stays put when Ray's output is sent to a file.
    with os.fdopen(os.dup(2), "w", errors="backslashreplace") as copy:
        stream = copy if sys.stderr is sys.__stderr__ else sys.stderr  # as in a notebook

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


def trial_reporter(say: Callable[[str], None]) -> Callable[["SideSearch", "Record"], None]:
    """A line when a trial ends, and now and then one about a trial that is running."""
    reported = time.time()

    def report(side: "SideSearch", trial: "Record") -> None:
        nonlocal reported
        if trial.state == "running" and time.time() - reported < 2 * _SECONDS_BETWEEN_REPORTS:
            return
        reported, is_repeat = time.time(), "of" in trial.findings
        name = "network" if trial.side == "network" else "CatBoost"
        title = (
            f"{name} {trial.role}" if is_repeat else f"{name} trial {trial.number}, {trial.role}"
        )
        if trial.state == "failed":
            say(f"  {title}: failed; it diverged, or ray.log has the reason")
            return
        remarks = {"running": " so far", "pruned": " when stopped", "cut": " when cut short"}
        mark = " (best)" if trial is side.standings.leader else ""
        say(f"  {title}: validation loss {trial.loss:.5g}{remarks.get(trial.state, '')}{mark}")

    return report
