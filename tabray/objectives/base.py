"""The interface of an objective, whose defaults suit a regression."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

TWEEDIE_POWER = 1.5
_MAX_LOG_RATIO = 30.0  # of a prediction to the mean


@dataclass(frozen=True)
class Objective(ABC):
    """The loss that a target is fitted by. By default, models see the target centred and scaled.

    `scores` are a model's raw scores [n, n_outputs], `targets` [n] are in the user's units, and
    `actual` [n] are the targets in model units.
    """

    mean: float = 0.0
    scale: float = 1.0
    shares: tuple[float, ...] = ()  # of the classes
    quantiles: tuple[float, ...] = ()  # to predict, in order
    offsets: tuple[float, ...] = ()  # the target's own values at those, in model units
    power: float = TWEEDIE_POWER

    is_robust: ClassVar[bool] = False  # it centres on the median, and clips outliers
    takes_negatives: ClassVar[bool] = True

    @property
    @abstractmethod
    def catboost(self) -> str:
        """CatBoost's name for the same loss."""

    @abstractmethod
    def losses(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        """Each row's loss [n]."""

    @abstractmethod
    def torch_losses(self, scores: Tensor, actual: Tensor) -> Tensor:
        """`losses` for the network to train on: [..., n, n_outputs] and [..., n] to [..., n]."""

    @abstractmethod
    def slopes(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        """The derivative of each row's loss by its scores."""

    def curvatures(self, scores: np.ndarray) -> np.ndarray:
        """The expected second derivative, which needs no targets."""
        return np.full(scores.shape, 2.0)

    def likelihood_scale(self, mean_loss: float) -> float:
        """The factor that turns the rows' losses into negative log likelihoods."""
        return 0.5 / max(mean_loss, 1e-6)

    def information(self, scores: np.ndarray, likelihood_scale: float) -> np.ndarray:
        """Fisher's information about each score."""
        return likelihood_scale * self.curvatures(scores)

    @property
    def constant(self) -> np.ndarray:
        """The scores [n_outputs] of the best prediction that ignores the features."""
        return np.zeros(1)

    def in_model_units(self, targets: np.ndarray) -> np.ndarray:
        return (targets - self.mean) / self.scale

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """Values in the user's units, or probabilities: a column for each of `column_suffixes`."""
        return self.mean + self.scale * scores.astype(np.float64)

    def scores_of(self, predictions: np.ndarray) -> np.ndarray:
        """The inverse of a regression's `predictions`."""
        return self.in_model_units(predictions)

    def point_predictions(self, scores: np.ndarray) -> np.ndarray:
        """What metrics are computed from: of quantiles, only the one nearest to the median."""
        return self.predictions(scores)

    def column_suffixes(self, classes: Sequence[object]) -> list[str]:
        """What follows the target's name in each column of predictions."""
        return [""]

    def reported(self, mean_loss: float) -> float:
        """The mean of the rows' losses as users see it, in the target's units."""
        return float(self.scale * mean_loss)

    def reported_slope(self, one: float, other: float) -> float:
        """The difference of two reported losses over that of their mean losses."""
        return self.reported(1.0)

    def from_catboost(self, actual: np.ndarray, weights: np.ndarray) -> Callable[[float], float]:
        """A function from CatBoost's metric on these rows to the reported loss."""
        return self.reported

    def row_losses(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.losses(scores, self.in_model_units(targets))

    def row_slopes(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.slopes(scores, self.in_model_units(targets))

    def loss(self, scores: np.ndarray, targets: np.ndarray, weights: Any = None) -> float:
        """The reported loss of these rows."""
        return self.reported(np.average(self.row_losses(scores, targets), weights=weights))


class LogLinked(Objective):
    """An objective whose score is the log of the prediction's ratio to the mean."""

    takes_negatives = False

    def in_model_units(self, targets: np.ndarray) -> np.ndarray:
        return targets / self.mean

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return self.mean * self.ratios(scores)

    def scores_of(self, predictions: np.ndarray) -> np.ndarray:
        return np.log(self.in_model_units(predictions))

    def ratios(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores.astype(np.float64).clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO))

    def torch_logs(self, scores: Tensor) -> Tensor:
        return scores.squeeze(-1).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
