"""Which of one family's trials leads, which deserve more seeds, and which wins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mean

import numpy as np

from tabray.tuning.records import TrialRecord

N_FINALISTS = 3
_NEGLIGIBLE_BYTES = 100_000
# A winner that was cut short allows no verdict, so it must lead by more than another seed would.
_HANDICAP_IF_CUT = 0.003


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
