"""The built-in metrics. Of two classes, a mean is that of the second one's probability."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tabray.scoring.metrics import Metric


def _accuracy(predictions: np.ndarray, targets: np.ndarray, weights: Any) -> float:
    return np.average(predictions.argmax(axis=1) == targets, weights=weights)


def _ranking(name: str, predictions: np.ndarray, targets: np.ndarray, weights: Any) -> float:
    import sklearn.metrics  # which takes a second, so only if there are two classes

    score = getattr(sklearn.metrics, name)
    has_both_classes = 0 < targets.mean() < 1
    return score(targets, predictions[:, 1], sample_weight=weights) if has_both_classes else np.nan


def _mae(predictions: np.ndarray, targets: np.ndarray, weights: Any) -> float:
    return np.average(np.abs(predictions[:, 0] - targets), weights=weights)


def _wape(predictions: np.ndarray, targets: np.ndarray, weights: Any) -> float:
    total = np.average(np.abs(targets), weights=weights)
    return _mae(predictions, targets, weights) / total if total else np.nan


def _predicted_mean(predictions: np.ndarray, targets: np.ndarray, weights: Any) -> float:
    return np.average(predictions[:, -1], weights=weights)


def _actual_mean(predictions: np.ndarray, targets: np.ndarray, weights: Any) -> float:
    return np.average(targets, weights=weights)


ACCURACY = Metric("accuracy", ("binary", "multiclass"), _accuracy, "higher")
AUC = Metric("AUC", ("binary",), partial(_ranking, "roc_auc_score"), "higher", compares_rows=True)
AVERAGE_PRECISION = replace(
    AUC, title="average precision", compute=partial(_ranking, "average_precision_score")
)
MAE = Metric("MAE", ("regression",), _mae, "lower")
WAPE = Metric("WAPE", ("regression",), _wape, "lower")
PREDICTED_MEAN = Metric("mean", ("regression", "binary"), _predicted_mean, None)
ACTUAL_MEAN = Metric("actual", ("regression", "binary"), _actual_mean, None)
