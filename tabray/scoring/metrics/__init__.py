"""The metrics that are reported beside the loss, and that `--metric` may name."""

import re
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
    compares_rows: bool = False  # with each other, so one model must have scored them all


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


INTERVAL_COVERAGE = "interval_coverage"  # the share of rows from the lowest quantile to the highest
DEFAULT_NDCG = "ndcg@10"
_NDCG = re.compile(r"ndcg@[1-9][0-9]{0,3}")
# The titles of the figures of an order, for all of which higher is better.
_OF_ORDERS = {"ndcg": "NDCG", "mrr": "MRR", "gauc": "GAUC", "recall": "recall"}
_OF_ORDERS |= {"coverage": "coverage", "known": "NDCG, known"}
_OF_ORDERS |= {"new_users": "new users", "new_items": "new items"}


def is_ndcg(name: str) -> bool:
    return bool(_NDCG.fullmatch(name))


def is_of_queries(name: str) -> bool:
    """Whether it is one of the metrics that `Queries` measures."""
    return name in ("mrr", "gauc") or is_ndcg(name)


def with_metric(
    labels: Sequence[Label], name: str | None, is_ranked: bool = False
) -> tuple[Label, ...]:
    """The labels, with `--metric` on each that it suits. Refuses one that suits none."""
    if is_ranked:
        if not is_of_queries(name := name or DEFAULT_NDCG):
            raise InputError(
                f"--metric is {name!r:.80}, but under --query it must be mrr, gauc, or ndcg@K with "
                "K from 1 to 9999."
            )
        return tuple(replace(label, metric=name) for label in labels)
    if name and is_of_queries(name):
        raise InputError(f"--metric {name} scores each query's order. Name them with --query.")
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
    return name.partition("@")[0] in _OF_ORDERS or (
        name in METRICS and METRICS[name].better == "higher"
    )


def metric_title(name: str) -> str:
    """The metric or loss of that name, as a heading."""
    if name == INTERVAL_COVERAGE:
        return "coverage"
    kind, at, k = name.partition("@")
    return METRICS[name].title if name in METRICS else _OF_ORDERS.get(kind, kind) + at + k


def error_title(name: str) -> str:
    """The metric of that name as an error, which is better the lower it is."""
    return "1 - " * is_higher_better(name) + metric_title(name)


def error_name(labels: Sequence[Label]) -> str:
    """What training and the search lower, in words: the loss, `MAE` or `1 - AUC`."""
    names = {label.metric for label in labels}
    if len(names) > 1:
        return "error"
    if (name := names.pop()) is None:
        return "loss"
    return error_title(name)
