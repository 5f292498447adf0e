"""The metrics that are reported beside the loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tabray.registry import Registry
from tabray.scoring.truth import GroundTruth
from tabray.table.options import Task


@dataclass(frozen=True)
class Metric:
    """A figure computed from predictions [n, n_columns], targets [n] and weights [n] or None.

    Predictions are a regression's values or each class's probabilities, and `compute` gives NaN
    where the figure is undefined. A weight of k must count as k copies of the row, so that rows can
    be resampled by their weights.
    """

    title: str
    tasks: tuple[Task, ...]
    compute: Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]
    better: Literal["lower", "higher"] | None  # None if it only describes the rows


# By their keys in `result.json`, in the order in which they are shown.
METRICS = Registry[Metric](
    auc="tabray.scoring.metrics.builtin:AUC",
    average_precision="tabray.scoring.metrics.builtin:AVERAGE_PRECISION",
    accuracy="tabray.scoring.metrics.builtin:ACCURACY",
    mae="tabray.scoring.metrics.builtin:MAE",
    predicted_mean="tabray.scoring.metrics.builtin:PREDICTED_MEAN",
    actual_mean="tabray.scoring.metrics.builtin:ACTUAL_MEAN",
)


def measure(truth: GroundTruth, scores: np.ndarray) -> dict[str, float]:
    """Every metric that applies to these rows, from a model's raw scores."""
    predictions = truth.label.objective.predictions(scores)
    values = {
        name: float(metric.compute(predictions, truth.targets, truth.weights))
        for name, metric in METRICS.items()
        if truth.label.task in metric.tasks
    }
    return {name: value for name, value in values.items() if np.isfinite(value)}
