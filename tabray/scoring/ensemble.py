"""Greedy ensemble selection (Caruana and others, 2004), within limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tabray.scoring.blend import N_FOLDS
from tabray.scoring.truth import JointTruth

_N_ROUNDS = 16


@dataclass(frozen=True)
class Candidate:
    """A model that may join the ensemble."""

    scores: Sequence[np.ndarray]  # calibrated, for each target
    costs: np.ndarray  # whatever is limited, such as bytes; paid once however often it is picked

    def take(self, rows: np.ndarray) -> "Candidate":
        return replace(self, scores=[scores[rows] for scores in self.scores])


def greedy_picks(
    truth: JointTruth, candidates: Mapping[str, Candidate], first: str, limits: np.ndarray
) -> list[str]:
    """Starts with `first`, and each round picks the model that makes the best mean, maybe again."""
    picks, sums = [first], candidates[first].scores
    while len(picks) < _N_ROUNDS:
        left = limits - sum(candidates[name].costs for name in set(picks))
        added = {
            name: list(map(np.add, sums, candidate.scores))
            for name, candidate in candidates.items()
            if name in picks or (candidate.costs <= left).all()
        }
        losses = {name: _log_loss(truth, of, len(picks) + 1) for name, of in added.items()}
        picks.append(min(losses, key=losses.__getitem__))
        sums = added[picks[-1]]
    return picks


def losses_by_round(
    truth: JointTruth, candidates: Mapping[str, Candidate], picks: Sequence[str]
) -> np.ndarray:
    """The log of the loss of the mean of the first pick, of the first two, and so on."""
    sums, losses = [np.zeros_like(scores) for scores in candidates[picks[0]].scores], []
    for count, name in enumerate(picks, 1):
        sums = list(map(np.add, sums, candidates[name].scores))
        losses.append(_log_loss(truth, sums, count))
    return np.array(losses)


def select_ensemble(
    truth: JointTruth, candidates: Mapping[str, Candidate], first: str, limits: np.ndarray
) -> list[str]:
    """The picks of as many rounds as do best on rows that did not choose them."""
    folds, losses = truth.rows.folds(N_FOLDS), np.zeros(_N_ROUNDS)
    for fold in np.unique(folds):
        held = folds == fold
        of_held, of_rest = ({n: c.take(at) for n, c in candidates.items()} for at in (held, ~held))
        picks = greedy_picks(truth.take(~held), of_rest, first, limits)
        losses += losses_by_round(truth.take(held), of_held, picks)
    return greedy_picks(truth, candidates, first, limits)[: 1 + int(losses.argmin())]


def _log_loss(truth: JointTruth, sums: Sequence[np.ndarray], count: int) -> float:
    return truth.log_loss([scores / count for scores in sums])
