"""What a search remembers of each trial, and how its trials rank."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

# `cut` ran out of time, and still has a model. `lost` was running when the search was killed.
# `refused` was sampled beyond the limits of memory or size, and never ran.
State = Literal["running", "finished", "cut", "pruned", "failed", "lost", "refused"]
# The roles that the search looks for. The second is as format 1 stored it.
DEFAULTS, WIDEST, SCREENED, SAMPLED = "defaults", "widest sizes", "column choices", "sampled"
PORTFOLIO = "portfolio"  # followed by a number
_NEGLIGIBLE_BYTES = 100_000
_GAP_BY_SEED = 0.003  # of the loss: what another seed may change


@dataclass(frozen=True)
class TrialRecord:
    """One trial of one family, as the journal has it."""

    family: str
    number: int
    role: str  # why it was tried: `defaults`, `portfolio 1`, `sampled`, `repeat of 3`, ...
    state: State
    parameters: dict[str, Any] = field(default_factory=dict)
    curve: dict[int, float] = field(default_factory=dict)  # the best validation loss by step
    seconds: float = 0.0  # of training and scoring
    cpu_seconds: float = 0.0
    n_bytes: int = 0  # of a network's embeddings
    is_over_cap: bool = False  # so it cannot win
    measured: dict[str, Any] = field(default_factory=dict)  # whatever else the trial measured
    value: float | None = None  # its model's validation loss, or error under --metric

    @property
    def name(self) -> str:
        """That of its folder, of its trial in Tune, and of its model in an ensemble."""
        return f"{self.family}-{self.number:04}"

    @property
    def loss(self) -> float:
        return min(self.curve.values(), default=float("inf")) if self.value is None else self.value

    @property
    def sizes(self) -> dict[str, int]:
        """The embedding sizes that `learned` stood for in this trial, by column."""
        return self.measured.get("sizes", {})

    @property
    def seed_offset(self) -> int:
        return self.measured.get("seed_offset", 0)

    @property
    def change(self) -> str:
        """How its settings differ from the trial that it was made from."""
        return self.measured.get("change", "")

    @property
    def counts(self) -> bool:
        """Whether it is one of the `--trials`."""
        return self.state not in ("lost", "refused")

    @property
    def has_model(self) -> bool:
        return self.state in ("finished", "cut")

    @property
    def can_win(self) -> bool:
        return self.has_model and not self.is_over_cap


def ended_trials(trials: Sequence[TrialRecord], family: str) -> list[TrialRecord]:
    return [t for t in trials if t.family == family and t.counts and t.state != "running"]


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


@dataclass(frozen=True)
class Ranking:
    """One family's trials in order of their validation loss, with a price on their bytes."""

    trials: Sequence[TrialRecord]
    bytes_price: float = 0.0

    def priced(self, loss: float, n_bytes: int) -> float:
        """A trial's value in Optuna, so that its best trial and its samplers agree with ours."""
        return loss * math.exp(self.bytes_price * math.log2(1 + n_bytes / _NEGLIGIBLE_BYTES))

    def score(self, trial: TrialRecord, loss: float | None = None) -> float:
        """The log of that value, for the trial's own loss or another."""
        priced = self.priced(trial.loss if loss is None else loss, trial.n_bytes)
        return math.log(max(priced, 1e-300))

    @cached_property
    def ranked(self) -> list[TrialRecord]:
        """The trials that can win, the best first. One that was cut short allows no verdict."""
        able = (trial for trial in self.trials if trial.can_win)
        return sorted(able, key=lambda t: (t.state == "cut", self.priced(t.loss, t.n_bytes)))

    @property
    def leader(self) -> TrialRecord | None:
        return self.ranked[0] if self.ranked else None

    @property
    def defaults(self) -> TrialRecord | None:
        """The latest trial of the defaults that has a model."""
        return next((t for t in self.trials[::-1] if t.role == DEFAULTS and t.has_model), None)

    @property
    def winner(self) -> TrialRecord | None:
        """The leader. If no trial is small enough to lead, the defaults are still a model."""
        return self.leader or self.defaults

    @property
    def cut_while_ahead(self) -> TrialRecord | None:
        """A trial that was clearly better than the leader, but ran out of time and so lost."""
        best = min(self.ranked, key=self.score, default=None)
        return best if best and self.lag(best) < -_GAP_BY_SEED else None

    def lag(self, trial: TrialRecord) -> float:
        """How far the trial's score is behind the leader's, at the same step if it was stopped."""
        if (leader := self.leader) is None:
            return 0.0
        reference = leader.loss
        if not trial.has_model and trial.curve and leader.curve:
            steps, losses = zip(*leader.curve.items(), strict=True)
            reference = float(np.interp(max(trial.curve), steps, losses))
        return self.score(trial) - self.score(leader, reference)
