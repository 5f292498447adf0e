"""What a search remembers of each trial, and how its trials rank."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import mean
from typing import Any, Literal

import numpy as np

# `cut` ran out of time, and still has a model. `lost` was running when the search was killed.
State = Literal["running", "finished", "cut", "pruned", "failed", "lost"]
DEFAULTS, WIDEST = "defaults", "widest sizes"  # two of the roles
N_FINALISTS = 3
_NEGLIGIBLE_BYTES = 100_000
# A winner that was cut short allows no verdict, so it must lead by more than another seed would.
_HANDICAP_IF_CUT = 0.003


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


@dataclass(frozen=True)
class Ranking:
    """Trials in order of their validation loss, with a price on their bytes if one is set."""

    trials: Sequence[TrialRecord]
    repeats: Sequence[TrialRecord]  # of trials, on other seeds
    margin: float  # a gap in the log of the loss that may be chance
    bytes_price: float = 0.0

    def score(self, loss: float, n_bytes: int) -> float:
        price = self.bytes_price * math.log2(1 + n_bytes / _NEGLIGIBLE_BYTES)
        return math.log(max(loss, 1e-300)) + price

    @cached_property
    def ranked(self) -> list[TrialRecord]:
        """The trials that can win, the best first."""
        return sorted(
            (trial for trial in self.trials if trial.can_win),
            key=lambda t: self.score(t.loss, t.n_bytes) + _HANDICAP_IF_CUT * (t.state == "cut"),
        )

    @property
    def leader(self) -> TrialRecord | None:
        return self.ranked[0] if self.ranked else None

    def lag(self, trial: TrialRecord) -> float:
        """How far the trial's score is behind the leader's, at the same step if it was stopped."""
        if (leader := self.leader) is None:
            return 0.0
        loss, reference = trial.loss, leader.loss
        if not trial.has_model and trial.curve and leader.curve:
            steps, losses = zip(*leader.curve.items(), strict=True)
            reference = float(np.interp(max(trial.curve), steps, losses))
        return self.score(loss, trial.n_bytes) - self.score(reference, leader.n_bytes)

    @property
    def finalists(self) -> list[TrialRecord]:
        """The best few trials, if they are so close that chance could have ranked them."""
        close = [t for t in self.ranked[:N_FINALISTS] if self.lag(t) < self.margin / 2]
        whole = [trial for trial in close if trial.state == "finished"]
        return whole if len(whole) > 1 and whole[0] is self.leader else []

    @property
    def winner(self) -> TrialRecord | None:
        """The finalist with the best mean over the seeds that all repeated, or else the leader."""
        seeds = {trial.number: {0: trial.loss} for trial in self.finalists}
        for repeat in self.repeats:
            if repeat.state == "finished" and repeat.measured["of"] in seeds:
                seeds[repeat.measured["of"]][repeat.measured["seed_offset"]] = repeat.loss
        repeated = [trial for trial in self.finalists if len(seeds[trial.number]) > 1]
        if len(repeated) < 2 or repeated[0] is not self.leader:
            return self.leader
        shared = set.intersection(*(set(seeds[trial.number]) for trial in repeated))
        return min(
            repeated, key=lambda t: self.score(mean(seeds[t.number][s] for s in shared), t.n_bytes)
        )
