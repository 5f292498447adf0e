"""The pinball loss, with one score for each quantile."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from tabray.objectives.base import Objective


def middle_of(quantiles: Sequence[float]) -> int:
    """The index of the quantile that is nearest to the median."""
    return int(np.abs(np.array(quantiles) - 0.5).argmin())


class Quantile(Objective):
    """The mean pinball loss over the quantiles, for predicting a range.

    Each score learns its own quantile. Predictions are sorted, which never raises their loss. In
    model units the loss is doubled, so that for the median alone it is the absolute error.
    """

    is_robust = True

    @property
    def catboost(self) -> str:
        return f"{'Multi' * (len(self.quantiles) > 1)}Quantile:alpha=" + ",".join(
            map(str, self.quantiles)
        )

    def losses(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        return ((scores - actual[:, None]) * self.slopes(scores, actual)).sum(axis=1)

    def torch_losses(self, scores: Tensor, actual: Tensor) -> Tensor:
        # The quantiles stay Python numbers: a CUDA graph cannot copy a tensor from the host.
        errors = (scores - actual.unsqueeze(-1)).unbind(-1)
        both = zip(errors, self.quantiles, strict=True)
        return 2 * torch.stack([error.relu() - q * error for error, q in both]).mean(dim=0)

    def slopes(self, scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
        return 2 * ((scores > actual[:, None]) - np.array(self.quantiles)) / len(self.quantiles)

    def curvatures(self, scores: np.ndarray) -> np.ndarray:
        return np.full(scores.shape, 2 / len(self.quantiles))

    def likelihood_scale(self, mean_loss: float) -> float:
        return 1.0 / max(mean_loss, 1e-6)  # the asymmetric Laplace distribution

    def information(self, scores: np.ndarray, likelihood_scale: float) -> np.ndarray:
        levels = np.array(self.quantiles)
        each = 4 * levels * (1 - levels) * likelihood_scale**2 / len(levels)
        return np.broadcast_to(each, scores.shape)

    @property
    def constant(self) -> np.ndarray:
        return np.array(self.offsets or (0.0,) * len(self.quantiles))

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return super().predictions(np.sort(scores, axis=1))

    def point_predictions(self, scores: np.ndarray) -> np.ndarray:
        return self.predictions(scores)[:, [middle_of(self.quantiles)]]

    def column_suffixes(self, classes: Sequence[object]) -> list[str]:
        return [f"_q{quantile}" for quantile in self.quantiles]

    def reported(self, mean_loss: float) -> float:
        return float(self.scale * mean_loss / 2)

    def from_catboost(self, actual: np.ndarray, weights: np.ndarray) -> Callable[[float], float]:
        return lambda pinball: self.scale * pinball

    def row_losses(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return super().row_losses(np.sort(scores, axis=1), targets)
