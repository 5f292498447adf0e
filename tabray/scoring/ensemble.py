"""Bagged greedy ensemble selection (Caruana and others, 2004), cross-fitted and within limits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tabray.scoring.blend import N_FOLDS
from tabray.scoring.gate import LEAST_GAIN
from tabray.scoring.truth import JointTruth

_N_ROUNDS = 16


@dataclass(frozen=True)
class ScoredModel:
    """A model that may join the ensemble."""

    scores: Sequence[np.ndarray]  # calibrated, for each target
    costs: np.ndarray  # whatever is limited, such as bytes

    def take(self, rows: np.ndarray) -> "ScoredModel":
        return replace(self, scores=[scores[rows] for scores in self.scores])


Candidates = Mapping[str, ScoredModel]


@dataclass(frozen=True)
class Ensemble:
    """Some candidates, and how such a choice does on rows that did not make it."""

    chosen: list[str]
    log_error: float
    gain: float  # in the log of the error, over the best single candidate
    gain_error: float  # its standard error over the folds

    @property
    def pays(self) -> bool:
        """Whether several models are worth their bytes and time.

        The gate would ask for more, since it cannot discount the luck of the best of many trials.
        """
        return len(self.chosen) > 1 and self.gain > max(LEAST_GAIN, self.gain_error)


def select_ensemble(truth: JointTruth, candidates: Candidates, limits: np.ndarray) -> Ensemble:
    """Each fold of the rows picks greedily, and the most picked join while the limits allow.

    The first candidate always joins. Each fold is scored by what the other folds picked. Picks go
    by the loss, which is quick and smooth, and that score by `--metric`.
    """
    first, *others = candidates
    room = limits - candidates[first].costs
    able = [first, *(name for name in others if (candidates[name].costs <= room).all())]
    folds = truth.rows.folds(N_FOLDS)
    parts = [
        (truth.take(rows), {name: candidates[name].take(rows) for name in able})
        for rows in (folds == fold for fold in np.unique(folds))
    ]
    picks = [_greedy_picks(*part) for part in parts]
    alone = np.array([[rows.log_error(of[name].scores) for name in able] for rows, of in parts])
    together, single = [], []
    for index, (rows, of) in enumerate(parts):
        rest = sum(picks[:index] + picks[index + 1 :], Counter([first]))
        together.append(rows.log_error(_mean(of, _within(limits, rest, candidates))))
        single.append(alone[index, (alone.sum(axis=0) - alone[index]).argmin()])
    chosen = _within(limits, sum(picks, Counter([first])), candidates)
    gains = np.subtract(single, together)
    gain_error = gains.std() / np.sqrt(len(gains) - 1) if len(gains) > 1 else np.inf
    return Ensemble(list(chosen), float(np.mean(together)), float(gains.mean()), float(gain_error))


def _greedy_picks(truth: JointTruth, candidates: Candidates) -> Counter[str]:
    """Each round picks the candidate that makes the best mean, be it picked already."""
    picks = Counter[str]()
    sums = [np.zeros_like(scores) for scores in next(iter(candidates.values())).scores]
    for count in range(1, _N_ROUNDS + 1):
        added = {name: list(map(np.add, sums, each.scores)) for name, each in candidates.items()}
        losses = {name: truth.log_loss([s / count for s in of]) for name, of in added.items()}
        picks[best := min(losses, key=losses.__getitem__)] += 1
        sums = added[best]
    return picks


def _within(limits: np.ndarray, picks: Counter[str], candidates: Candidates) -> dict[str, int]:
    """The first of the picks, then the most picked of those that still fit."""
    kept = {(first := next(iter(picks))): picks[first]}
    for name, count in picks.most_common():
        if (sum(candidates[each].costs for each in {*kept, name}) <= limits).all():
            kept[name] = count
    return kept


def _mean(candidates: Candidates, weights: Mapping[str, int]) -> list[np.ndarray]:
    by_target = zip(*(candidates[name].scores for name in weights), strict=True)
    return [np.average(scores, axis=0, weights=list(weights.values())) for scores in by_target]
