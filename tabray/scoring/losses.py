"""Predictions and losses from raw scores [n, n_outputs]."""

import numpy as np

from tabray.features.labels import MAX_LOG_RATIO, Label


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    """[n, n_classes]. A single output is the log odds of the second class."""
    if scores.shape[1] == 1:
        return -np.logaddexp(0, scores * np.array([1.0, -1.0]))
    shifted = scores.astype(np.float64) - scores.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def predicted_values(label: Label, scores: np.ndarray) -> np.ndarray:
    if label.has_log_link:
        return label.mean * _ratios(scores)
    return label.mean + label.scale * scores[:, 0].astype(np.float64)


def row_losses(label: Label, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's log loss, or its error or deviance in model units. Tweedie's power is 1.5."""
    if label.task != "regression":
        return -log_probabilities(scores)[np.arange(len(targets)), targets.astype(np.int64)]
    actual = label.in_model_units(targets)
    if not label.has_log_link:
        return (np.square if label.loss == "rmse" else np.abs)(scores[:, 0] - actual)
    predicted = _ratios(scores)
    if label.loss == "poisson":
        return 2 * (actual * (np.log((actual + (actual == 0)) / predicted) - 1) + predicted)
    return 4 * np.square(np.sqrt(actual) - np.sqrt(predicted)) / np.sqrt(predicted)


def row_slopes(label: Label, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The derivative of each row's loss by its raw scores."""
    if label.task != "regression":
        slopes = np.exp(log_probabilities(scores))
        slopes[np.arange(len(targets)), targets.astype(np.int64)] -= 1
        return slopes[:, -label.n_outputs :]
    actual = label.in_model_units(targets)[:, None]
    if not label.has_log_link:
        return 2 * (scores - actual) if label.loss == "rmse" else np.sign(scores - actual)
    predicted = _ratios(scores)[:, None]
    return 2 * (predicted - actual) / (1 if label.loss == "poisson" else np.sqrt(predicted))


def row_information(label: Label, scores: np.ndarray, scale: float) -> np.ndarray:
    """Fisher's, of each raw score, for a loss with that `likelihood_scale`. It is the expected
    curvature, so it holds also where the rows lack a rare class.
    """
    if label.task != "regression":
        probabilities = np.exp(log_probabilities(scores))[:, -label.n_outputs :]
        return probabilities * (1 - probabilities)
    if not label.has_log_link:
        return np.full(scores.shape, 2 * scale if label.loss == "rmse" else scale**2)
    return 2 * scale * _ratios(scores)[:, None] ** (1 if label.loss == "poisson" else 0.5)


def likelihood_scale(label: Label, mean_row_loss: float) -> float:
    """What turns the rows' losses into negative log likelihoods."""
    if label.task != "regression":
        return 1.0
    return (1.0 if label.loss == "mae" else 0.5) / max(mean_row_loss, 1e-6)


def loss_from_mean(label: Label, mean_row_loss: float) -> float:
    """The reported loss, in the target's units."""
    match label.metric:
        case "rmse":
            return float(label.scale * np.sqrt(mean_row_loss))
        case "mae":
            return float(label.scale * mean_row_loss)
        case "poisson" | "tweedie":
            return float(label.mean ** (1 if label.loss == "poisson" else 0.5) * mean_row_loss)
    return float(mean_row_loss)


def loss(
    label: Label, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None
) -> float:
    return loss_from_mean(label, np.average(row_losses(label, scores, targets), weights=weights))


def _ratios(scores: np.ndarray) -> np.ndarray:
    return np.exp(scores[:, 0].astype(np.float64).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))
