"""The metrics that are reported beside the loss, and that `--metric` may name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tabray.errors import InputError, suggestion
from tabray.features.labels import Label
from tabray.registry import Registry
from tabray.table.options import Task


@dataclass(frozen=True)
class Metric:
    """A figure computed from predictions [n, n_columns], targets [n] and weights [n] or None.

    Predictions are a regression's values or each class's probabilities, and `compute` gives NaN
    where the figure is undefined. A weight of k must count as k copies of the row, so that rows can
    be resampled by their weights. Where higher is better, the figure is at most 1.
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
    wape="tabray.scoring.metrics.builtin:WAPE",
    predicted_mean="tabray.scoring.metrics.builtin:PREDICTED_MEAN",
    actual_mean="tabray.scoring.metrics.builtin:ACTUAL_MEAN",
)


def with_metric(labels: Sequence[Label], name: str | None) -> tuple[Label, ...]:
    """The labels, with `--metric` on each that it suits. Refuses one that suits none."""
    if name in (None, "loss") or all(name == label.loss_name for label in labels):
        return tuple(labels)
    suitable = {
        label.name: [label.loss_name]
        + [key for key, metric in METRICS.items() if metric.better and label.task in metric.tasks]
        for label in labels
    }
    if not any(name in names for names in suitable.values()):
        first, known = labels[0], dict.fromkeys(suitable[labels[0].name])
        raise InputError(
            f'--metric is {name!r:.80}, but for the {first.task} target "{first.name}" it must be '
            f"one of {', '.join(known)}.{suggestion(name, known)}"
        )
    return tuple(
        replace(label, metric=name)
        if name in suitable[label.name] and name != label.loss_name
        else label
        for label in labels
    )


def is_higher_better(name: str) -> bool:
    """Whether it is so for the metric or loss of that name."""
    return name in METRICS and METRICS[name].better == "higher"


def error_name(labels: Sequence[Label]) -> str:
    """What training and the search lower, in words: the loss, `MAE` or `1 - AUC`."""
    names = {label.metric for label in labels}
    if len(names) > 1:
        return "error"
    if (name := names.pop()) is None:
        return "loss"
    return "1 - " * is_higher_better(name) + METRICS[name].title
