"""Is one model really better than the other on the same rows?"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tabray.formats.records import stored_as
from tabray.scoring.truth import GroundTruth

Verdict = Literal["network", "catboost", "tie"]
_N_JACKKNIFE_PARTS = 32
_MOST_TIME_BLOCKS = 12  # few and long, so that a spell of several days falls within one


@stored_as("Difference")
@dataclass(frozen=True)
class Difference:
    """The network's error minus CatBoost's, or any one's minus another's, with a 95% interval."""

    mean: float
    low: float
    high: float

    @property
    def verdict(self) -> Verdict:
        return "network" if self.high < 0 else "catboost" if self.low > 0 else "tie"

    def __neg__(self) -> "Difference":
        return Difference(-self.mean, -self.high, -self.low)


def paired_difference(truth: GroundTruth, network: np.ndarray, catboost: np.ndarray) -> Difference:
    from scipy.special import stdtrit

    mean, error, n_draws = mean_difference(truth, network, catboost)
    margin = float(stdtrit(max(1, n_draws - 1), 0.975) * error)
    return Difference(mean, mean - margin, mean + margin)


def mean_difference(
    truth: GroundTruth, one: np.ndarray, other: np.ndarray
) -> tuple[float, float, int]:
    """The error of `one` minus `other`, its jackknife standard error, and the units resampled."""
    is_loss = truth.metric == truth.label.loss_name
    return (loss_difference if is_loss else _metric_difference)(truth, one, other)


def loss_difference(
    truth: GroundTruth, one: np.ndarray, other: np.ndarray
) -> tuple[float, float, int]:
    """`mean_difference` for the loss, whatever `--metric` is."""
    objective, shares = truth.label.objective, truth.row_weights / truth.row_weights.sum()
    ones, others = (objective.row_losses(scores, truth.targets) for scores in (one, other))
    one_loss, other_loss = (objective.reported(shares @ losses) for losses in (ones, others))
    differences = (ones - others) * objective.reported_slope(one_loss, other_loss)
    mean = one_loss - other_loss
    errors = shares * (differences - mean)
    if truth.groups is not None:
        draws = np.unique_inverse(truth.groups).inverse_indices
        errors, shares = np.bincount(draws, errors), np.bincount(draws, shares)
    if (n_draws := len(errors)) == 1:  # its own size stands in, which never shows a difference
        return mean, abs(mean), 1
    errors /= np.maximum(1 - shares, 1e-12)  # how far the mean moves without each draw
    return mean, float(np.sqrt(errors @ errors * (n_draws - 1) / n_draws)), n_draws


def _metric_difference(
    truth: GroundTruth, one: np.ndarray, other: np.ndarray
) -> tuple[float, float, int]:
    """A metric is no mean over rows, so it is computed again without each part of the draws."""
    mean, parts = truth.error(one) - truth.error(other), truth.folds(_N_JACKKNIFE_PARTS)
    rests = ((truth.take(kept), kept) for kept in (parts != part for part in np.unique(parts)))
    means = [r.error(one[at]) - r.error(other[at]) for r, at in rests if r.metric == truth.metric]
    if len(means) < 2:
        return mean, abs(mean), 1
    return mean, float(np.std(means) * np.sqrt(len(means) - 1)), len(means)


def time_blocks(times: np.ndarray) -> np.ndarray:
    """Each row's run of consecutive times. The runs hold about as many rows each."""
    _, instants, counts = np.unique(
        np.nan_to_num(times, nan=-np.inf), return_inverse=True, return_counts=True
    )
    if len(counts) <= _MOST_TIME_BLOCKS:
        return instants
    middles = (counts.cumsum() - counts / 2) / len(times)
    return (middles * _MOST_TIME_BLOCKS).astype(np.int64)[instants]
