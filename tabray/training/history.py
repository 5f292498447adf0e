"""A run's validation losses, and when they say to stop."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Evaluation:
    step: int
    done: float  # the share of the planned steps
    loss: float
    n_rows: int
    seconds: float  # spent training so far
    data_seconds: float = 0.0  # of those, fetching and encoding batches


def best_of(history: Sequence[Evaluation]) -> Evaluation:
    return min(history, key=lambda evaluation: evaluation.loss)


def is_finished(history: Sequence[Evaluation], patience: int) -> bool:
    if not history:
        return False
    return history[-1].done == 1 or len(history) - history.index(best_of(history)) > patience


def has_reached(history: Sequence[Evaluation], share: float) -> bool:
    """To the nearest evaluation."""
    return bool(history) and history[-1].done * (1 + 0.5 / len(history)) >= share
