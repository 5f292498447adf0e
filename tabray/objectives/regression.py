"""The built-in losses for counts and amounts."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from tabray.objectives.base import LogLinked, Objective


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
    """The Tweedie deviance of power 1.5, for amounts that are often zero."""

    catboost = "Tweedie:variance_power=1.5"

    def losses(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        root = np.sqrt(self.ratios(scores)[:, 0])
        return 4 * np.square(np.sqrt(actual) - root) / root

    def torch_losses(self, scores: Tensor, actual: Tensor) -> Tensor:
        root = (self.torch_logs(scores) / 2).exp()
        return 4 * (actual.sqrt() - root).square() / root

    def slopes(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        predicted = self.ratios(scores)
        return 2 * (predicted - actual[:, None]) / np.sqrt(predicted)

    def curvatures(self, scores: np.ndarray) -> np.ndarray:
        return 2 * np.sqrt(self.ratios(scores))

    def reported(self, mean_loss: float) -> float:
        return float(self.mean**0.5 * mean_loss)

    def from_catboost(self, actual: np.ndarray, weights: np.ndarray) -> Callable[[float], float]:
        # Its metric is half the deviance, less the terms that no prediction can change.
        rest = np.average(-8 * np.sqrt(actual), weights=weights)
        return lambda metric: self.reported(2 * metric + rest)
