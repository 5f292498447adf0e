"""A run's validation losses, and the rules for stopping early."""

from collections.abc import Sequence
from dataclasses import dataclass

from tabray.formats.records import stored_as
from tabray.logs import logger


@stored_as("Evaluation")
@dataclass(frozen=True)
class Evaluation:
    """The validation loss at one step of training. Under --metric, it is that metric's error."""

    step: int
    done: float  # the share of the planned steps
    loss: float
    n_rows: int
    seconds: float  # spent training so far
    data_seconds: float = 0.0  # of those, fetching and encoding batches
    # Made out of turn, as the run was stopped. It is forgotten when the run goes on.
    is_interim: bool = False


def scheduled(history: Sequence[Evaluation]) -> list[Evaluation]:
    return [evaluation for evaluation in history if not evaluation.is_interim]


def best_of(history: Sequence[Evaluation]) -> Evaluation:
    return min(history, key=lambda evaluation: evaluation.loss)


def is_finished(history: Sequence[Evaluation], patience: int) -> bool:
    if not (history := scheduled(history)):
        return False
    return history[-1].done == 1 or len(history) - history.index(best_of(history)) > patience


def has_reached(history: Sequence[Evaluation], share: float) -> bool:
    """Whether that share of the schedule has run, to the nearest evaluation."""
    history = scheduled(history)
    return bool(history) and history[-1].done * (1 + 0.5 / len(history)) >= share


def log_latest(error_name: str, history: Sequence[Evaluation]) -> None:
    latest = history[-1]
    mark = " (best)" if latest is best_of(history) else ""
    logger.info(f"  network {latest.done:4.0%}: validation {error_name} {latest.loss:.5g}{mark}")
