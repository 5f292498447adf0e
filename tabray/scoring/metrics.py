"""The figures reported beside the loss."""

import numpy as np

from tabray.features.labels import Label
from tabray.scoring.losses import log_probabilities, predicted_values


def side_metrics(label: Label, scores: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """Those that apply: AUC, for one, needs both classes among the rows."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    if label.task == "regression":
        predicted = predicted_values(label, scores)
        metrics = {"mae": np.abs(predicted - targets).mean()}
    else:
        probabilities = np.exp(log_probabilities(scores))
        predicted = probabilities[:, 1]
        metrics = {"accuracy": np.mean(probabilities.argmax(axis=1) == targets)}
    if label.task == "binary" and 0 < targets.mean() < 1:
        metrics["auc"] = roc_auc_score(targets, predicted)
        metrics["average_precision"] = average_precision_score(targets, predicted)
    if label.task != "multiclass":
        metrics |= {"predicted_mean": predicted.mean(), "actual_mean": targets.mean()}
    return {name: float(value) for name, value in metrics.items()}
