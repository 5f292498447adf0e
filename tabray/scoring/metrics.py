"""The figures reported beside the loss."""

import numpy as np

from tabray.features.labels import Label
from tabray.scoring.losses import log_probabilities, predicted_values


def side_metrics(
    label: Label, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, float]:
    """Those that apply: AUC, for one, needs both classes among the rows."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    def mean(values: np.ndarray) -> float:
        return np.average(values, weights=weights)

    if label.task == "regression":
        predicted = predicted_values(label, scores)
        metrics = {"mae": mean(np.abs(predicted - targets))}
    else:
        probabilities = np.exp(log_probabilities(scores))
        predicted = probabilities[:, 1]
        metrics = {"accuracy": mean(probabilities.argmax(axis=1) == targets)}
    if label.task == "binary" and 0 < targets.mean() < 1:
        for name, metric in {
            "auc": roc_auc_score,
            "average_precision": average_precision_score,
        }.items():
            metrics[name] = metric(targets, predicted, sample_weight=weights)
    if label.task != "multiclass":
        metrics |= {"predicted_mean": mean(predicted), "actual_mean": mean(targets)}
    return {name: float(value) for name, value in metrics.items()}
