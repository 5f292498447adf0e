"""Predictions and losses from raw scores [n, n_outputs]."""

import numpy as np

from tabray.features.labels import Label


def metric_name(label: Label) -> str:
    return "rmse" if label.task == "regression" else "logloss"


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    """[n, n_classes]. A single output is the log odds of the second class."""
    if scores.shape[1] == 1:
        return -np.logaddexp(0, scores * np.array([1.0, -1.0]))
    shifted = scores.astype(np.float64) - scores.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def predicted_values(label: Label, scores: np.ndarray) -> np.ndarray:
    return label.mean + label.scale * scores[:, 0].astype(np.float64)


def row_losses(label: Label, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's log loss, or its squared error in standardised units."""
    if label.task == "regression":
        return np.square(scores[:, 0] - label.standardise(targets))
    return -log_probabilities(scores)[np.arange(len(targets)), targets.astype(np.int64)]


def loss_from_mean(label: Label, mean_row_loss: float) -> float:
    """The reported loss: log loss, or RMSE in the target's units."""
    return float(
        label.scale * np.sqrt(mean_row_loss) if label.task == "regression" else mean_row_loss
    )


def loss(label: Label, scores: np.ndarray, targets: np.ndarray) -> float:
    return loss_from_mean(label, row_losses(label, scores, targets).mean())
