"""The built-in losses for counts and amounts."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from torch import Tensor

from tabray.objectives.base import LogLinked, Objective

_Values = TypeVar("_Values", np.ndarray, Tensor)


class Rmse(Objective):
    """The root of the mean squared error, for predicting the mean."""

    catboost = "RMSE"

    def losses(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        return np.square(scores[:, 0] - actual)

    def torch_losses(self, scores: Tensor, actual: Tensor) -> Tensor:
        return (scores.squeeze(-1) - actual).square()

    def slopes(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        return 2 * (scores - actual[:, None])

    def reported(self, mean_loss: float) -> float:
        return float(self.scale * np.sqrt(mean_loss))

    def reported_slope(self, one: float, other: float) -> float:
        return self.scale**2 / ((one + other) or 1)  # a - b = (a² - b²) / (a + b)

    def from_catboost(self, actual: np.ndarray, weights: np.ndarray) -> Callable[[float], float]:
        return lambda root: self.scale * root


class Mae(Objective):
    """The mean absolute error, for predicting the median."""

    catboost = "MAE"
    is_robust = True

    def losses(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        return np.abs(scores[:, 0] - actual)

    def torch_losses(self, scores: Tensor, actual: Tensor) -> Tensor:
        return (scores.squeeze(-1) - actual).abs()

    def slopes(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        return np.sign(scores - actual[:, None])

    def likelihood_scale(self, mean_loss: float) -> float:
        return 1.0 / max(mean_loss, 1e-6)  # Laplace's distribution

    def information(self, scores: np.ndarray, likelihood_scale: float) -> np.ndarray:
        return np.full(scores.shape, likelihood_scale**2)


class Poisson(LogLinked):
    """The Poisson deviance, for counts."""

    catboost = "Poisson"

    def losses(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        predicted = self.ratios(scores)[:, 0]
        return 2 * (actual * (np.log((actual + (actual == 0)) / predicted) - 1) + predicted)

    def torch_losses(self, scores: Tensor, actual: Tensor) -> Tensor:
        logs = self.torch_logs(scores)
        return 2 * (actual.xlogy(actual) - actual * (logs + 1) + logs.exp())

    def slopes(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        return 2 * (self.ratios(scores) - actual[:, None])

    def curvatures(self, scores: np.ndarray) -> np.ndarray:
        return 2 * self.ratios(scores)

    def reported(self, mean_loss: float) -> float:
        return float(self.mean * mean_loss)

    def from_catboost(self, actual: np.ndarray, weights: np.ndarray) -> Callable[[float], float]:
        # Its metric is half the deviance, less the terms that no prediction can change.
        rest = np.average(2 * actual * (np.log(actual + (actual == 0)) - 1), weights=weights)
        return lambda metric: self.reported(2 * metric + rest)


class Tweedie(LogLinked):
    """The Tweedie deviance, for amounts that are often zero. Its power is between 1 and 2."""

    @property
    def catboost(self) -> str:
        return f"Tweedie:variance_power={self.power}"

    def losses(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        return self._deviances(self.ratios(scores)[:, 0], actual)

    def torch_losses(self, scores: Tensor, actual: Tensor) -> Tensor:
        return self._deviances(self.torch_logs(scores).exp(), actual)

    def slopes(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        predicted = self.ratios(scores)
        return 2 * (predicted - actual[:, None]) * predicted ** (1 - self.power)

    def curvatures(self, scores: np.ndarray) -> np.ndarray:
        return 2 * self.ratios(scores) ** (2 - self.power)

    def reported(self, mean_loss: float) -> float:
        return float(self.mean ** (2 - self.power) * mean_loss)

    def from_catboost(self, actual: np.ndarray, weights: np.ndarray) -> Callable[[float], float]:
        # Its metric is half the deviance, less the terms that no prediction can change.
        rest = np.average(2 * self._of_actual(actual), weights=weights)
        return lambda metric: self.reported(2 * metric + rest)

    def _deviances(self, predicted: _Values, actual: _Values) -> _Values:
        gaps = predicted / (2 - self.power) - actual / (1 - self.power)
        return 2 * (self._of_actual(actual) + predicted ** (1 - self.power) * gaps)

    def _of_actual(self, actual: _Values) -> _Values:
        return actual ** (2 - self.power) / ((1 - self.power) * (2 - self.power))
