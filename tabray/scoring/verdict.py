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
    label: Label, network: np.ndarray, catboost: np.ndarray, targets: np.ndarray
) -> Difference:
    from scipy.special import stdtrit

    ours, theirs = (row_losses(label, scores, targets) for scores in (network, catboost))
    our_loss, their_loss = (loss_from_mean(label, losses.mean()) for losses in (ours, theirs))
    differences = ours - theirs
    if label.task == "regression":
        # a - b = (a² - b²) / (a + b) turns a difference of squared errors into one of RMSEs.
        differences *= label.scale**2 / ((our_loss + their_loss) or 1)
    n_rows = len(differences)
    # One row has no spread: its own size stands in, which always gives a tie.
    spread = differences.std(ddof=1) if n_rows > 1 else abs(differences[0])
    margin = float(stdtrit(max(1, n_rows - 1), 0.975) * spread / np.sqrt(n_rows))
    mean = our_loss - their_loss
    return Difference(mean, mean - margin, mean + margin)
