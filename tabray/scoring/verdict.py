"""Is one model really better than the other on the same rows?"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tabray.features.labels import Label
from tabray.scoring.losses import loss_from_mean, row_losses

Verdict = Literal["network", "catboost", "tie"]


@dataclass(frozen=True)
class Difference:
    """The network's loss minus CatBoost's, with a paired 95% interval."""

    mean: float
    low: float
    high: float

    @property
    def verdict(self) -> Verdict:
        return "network" if self.high < 0 else "catboost" if self.low > 0 else "tie"


def paired_difference(
    label: Label,
    network: np.ndarray,
    catboost: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> Difference:
    """The rows of a group count as one draw."""
    from scipy.special import stdtrit

    weights = np.ones(len(targets)) if weights is None else weights.astype(np.float64)
    shares = weights / weights.sum()
    ours, theirs = (row_losses(label, scores, targets) for scores in (network, catboost))
    our_loss, their_loss = (loss_from_mean(label, shares @ losses) for losses in (ours, theirs))
    differences = (ours - theirs) * loss_from_mean(label, 1.0)
    if label.metric == "rmse":
        # a - b = (a² - b²) / (a + b) turns a difference of squared errors into one of RMSEs.
        differences *= label.scale / ((our_loss + their_loss) or 1)
    mean = our_loss - their_loss
    errors = shares * (differences - mean)
    if groups is not None:
        errors = np.bincount(np.unique_inverse(groups).inverse_indices, errors)
    # One draw has no spread: its own size stands in, which always gives a tie.
    n_draws = len(errors)
    spread = np.sqrt(errors @ errors * n_draws / (n_draws - 1)) if n_draws > 1 else abs(mean)
    margin = float(stdtrit(max(1, n_draws - 1), 0.975) * spread)
    return Difference(mean, mean - margin, mean + margin)
