"""The log loss, for targets with classes. `actual` holds each row's class index."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from tabray.objectives.base import Objective


class Multiclass(Objective):
    """A softmax over one score for each class."""

    catboost = "MultiClass"

    def losses(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        return -self.log_probabilities(scores)[np.arange(len(actual)), actual.astype(np.int64)]

    def torch_losses(self, scores: Tensor, actual: Tensor) -> Tensor:
        return -scores.log_softmax(-1).gather(-1, actual.long().unsqueeze(-1)).squeeze(-1)

    def slopes(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        slopes = self.predictions(scores)
        slopes[np.arange(len(actual)), actual.astype(np.int64)] -= 1
        return slopes[:, -scores.shape[1] :]

    def curvatures(self, scores: np.ndarray) -> np.ndarray:
        probabilities = self.predictions(scores)[:, -scores.shape[1] :]
        return probabilities * (1 - probabilities)

    def likelihood_scale(self, mean_loss: float) -> float:
        return 1.0

    @property
    def constant(self) -> np.ndarray:
        return np.log(self.shares)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(self.log_probabilities(scores))

    def column_suffixes(self, classes: Sequence[object]) -> list[str]:
        return [f"_proba_{label}" for label in classes]

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        shifted = scores.astype(np.float64) - scores.max(axis=1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


class Binary(Multiclass):
    """Two classes with one score: the log odds of the second."""

    catboost = "Logloss"

    def torch_losses(self, scores: Tensor, actual: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(scores.squeeze(-1), actual, reduction="none")

    @property
    def constant(self) -> np.ndarray:
        return np.diff(np.log(self.shares))

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return -np.logaddexp(0, scores * np.array([1.0, -1.0]))
