"""What a search remembers of each trial, and what its trials add up to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

# `cut` ran out of time, and still has a model. `lost` was running when the search was killed.
State = Literal["running", "finished", "cut", "pruned", "failed", "lost"]
DEFAULTS, WIDEST = "defaults", "widest sizes"  # two of the roles


@dataclass(frozen=True)
class TrialRecord:
    """One trial of one family, as the journal has it."""

    family: str
    number: int
    role: str  # why it was tried: `defaults`, `start 1`, `sampled`, `repeat of 3`, ...
    state: State
    parameters: dict[str, Any] = field(default_factory=dict)
    curve: dict[int, float] = field(default_factory=dict)  # the best validation loss by step
    seconds: float = 0.0  # of training and scoring
    cpu_seconds: float = 0.0
    n_bytes: int = 0  # of a network's embeddings
    is_over_cap: bool = False  # so it cannot win
    measured: dict[str, Any] = field(default_factory=dict)  # whatever else the trial measured
    value: float | None = None  # its model's validation loss

    @property
    def loss(self) -> float:
        return min(self.curve.values(), default=float("inf")) if self.value is None else self.value

    @property
    def sizes(self) -> dict[str, int]:
        """The embedding sizes that `learned` stood for in this trial, by column."""
        return self.measured.get("sizes", {})

    @property
    def has_model(self) -> bool:
        return self.state in ("finished", "cut")

    @property
    def can_win(self) -> bool:
        return self.has_model and not self.is_over_cap


def ended_trials(trials: Sequence[TrialRecord], family: str) -> list[TrialRecord]:
    return [t for t in trials if t.family == family and t.state not in ("lost", "running")]


def was_searched(trials: Sequence[TrialRecord], family: str) -> bool:
    """Whether any settings but the defaults ran for long enough to be compared."""
    compared = ("finished", "pruned")
    return any(t.family == family and t.role != DEFAULTS and t.state in compared for t in trials)


def pareto_front(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    """The networks that no other beats in both bytes and loss, smallest first."""
    trained = [trial for trial in trials if trial.family == "network" and trial.has_model]
    front: list[TrialRecord] = []
    for trial in sorted(trained, key=lambda trial: (trial.n_bytes, trial.loss)):
        if trial.loss < (front[-1].loss if front else float("inf")):
            front.append(trial)
    return front
