"""What a model's raw scores are measured against."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tabray.features.block import Block
from tabray.features.labels import Label
from tabray.scoring.metrics import (
    DEFAULT_NDCG,
    INTERVAL_COVERAGE,
    METRICS,
    is_higher_better,
    is_ndcg,
    is_of_queries,
)
from tabray.scoring.metrics.queries import Queries

_LEAST_ERROR = 1e-9  # or one perfect target would make the geometric mean of all targets zero


@dataclass(frozen=True)
class GroundTruth:
    """One target's actual values [n] on some rows, with those rows' weights and groups."""

    label: Label
    targets: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None  # the rows of one count as one draw
    queries: np.ndarray | None = None
    cv_folds: np.ndarray | None = None  # of pooled rows: the fold whose models scored each

    @staticmethod
    def context(block: Block) -> tuple[np.ndarray | None, ...]:
        """The rows' weights, groups and queries. Without --group, each query is a group."""
        groups, queries = block.group, block.query
        return block.weight, queries if groups is None else groups, queries

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.targets)) if self.weights is None else self.weights.astype("f8")

    def take(self, rows: np.ndarray | slice) -> "GroundTruth":
        context = (self.weights, self.groups, self.queries, self.cv_folds)
        taken = (None if array is None else array[rows] for array in context)
        return GroundTruth(self.label, self.targets[rows], *taken)

    @cached_property
    def ranked(self) -> Queries:
        queries = np.arange(len(self.targets)) if self.queries is None else self.queries
        return Queries(queries, self.targets, self.row_weights)

    def folds(self, n_folds: int) -> np.ndarray:
        """Each row's fold. A group stays whole."""
        if self.groups is None:
            return np.arange(len(self.targets)) % n_folds
        return np.unique_inverse(self.groups).inverse_indices % n_folds

    def clipped(self) -> "GroundTruth":
        return replace(self, targets=self.label.clipped(self.targets))

    def loss(self, scores: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        weights = None if self.weights is None else self.weights[rows]
        return self.label.objective.loss(scores[rows], self.targets[rows], weights)

    @cached_property
    def metric(self) -> str:
        """The name of what these rows go by: `--metric` if they define it, or else the loss."""
        name, flat = self.label.metric, np.zeros((len(self.targets), self.label.n_outputs))
        is_defined = name and len(flat) and math.isfinite(self._measured(name, flat))
        return name if name and is_defined else self.label.loss_name

    def figure(self, scores: np.ndarray) -> float:
        """The value of `metric`."""
        is_loss = self.metric == self.label.loss_name
        return self.loss(scores) if is_loss else self._measured(self.metric, scores)

    def error(self, scores: np.ndarray) -> float:
        """The figure, turned so that lower is better."""
        figure = self.figure(scores)
        return max(_LEAST_ERROR, 1 - figure) if is_higher_better(self.metric) else figure

    def measure(self, scores: np.ndarray) -> dict[str, float]:
        """Every metric that applies to these rows, and the loss if they go by another."""
        names = [name for name, metric in METRICS.items() if self.label.task in metric.tasks]
        if is_ranked := is_of_queries(self.metric):
            names = [self.metric if is_ndcg(self.metric) else DEFAULT_NDCG, "mrr", "gauc"]
        values = {name: self._measured(name, scores) for name in names}
        if self.metric != self.label.loss_name and not is_ranked:
            values[self.label.loss_name] = self.loss(scores)
        if len(self.label.quantiles) > 1:
            lowest, *_, highest = self.label.objective.predictions(scores).T
            is_inside = (lowest <= self.targets) & (self.targets <= highest)
            values[INTERVAL_COVERAGE] = float(np.average(is_inside, weights=self.weights))
        return {name: value for name, value in values.items() if math.isfinite(value)}

    def _measured(self, name: str, scores: np.ndarray) -> float:
        if is_of_queries(name):
            return self.ranked.measure(name, scores[:, 0])
        if self.cv_folds is not None and METRICS[name].compares_rows:
            return self._mean_over_folds(name, scores, self.cv_folds)
        predictions = self.label.objective.point_predictions(scores)
        return float(METRICS[name].compute(predictions, self.targets, self.weights))

    def _mean_over_folds(self, name: str, scores: np.ndarray, folds: np.ndarray) -> float:
        """Over those that define the metric. Two folds' scores have no order between them."""
        total = weight = 0.0
        for rows in (folds == fold for fold in np.unique(folds)):
            part = replace(self.take(rows), cv_folds=None)
            if math.isfinite(value := part._measured(name, scores[rows])):
                total += value * part.row_weights.sum()
                weight += part.row_weights.sum()
        return float(total / weight) if weight else math.nan


@dataclass(frozen=True)
class JointTruth:
    """All targets of some rows, without outliers. Scores come as an array for each target."""

    labels: Sequence[Label]
    rows: GroundTruth  # whose targets are [n, n_targets], with NaN for the missing

    @classmethod
    def of(cls, block: Block, labels: Sequence[Label]) -> "JointTruth":
        return cls(labels, GroundTruth(labels[0], block.targets, *GroundTruth.context(block)))

    def take(self, rows: np.ndarray | slice) -> "JointTruth":
        return JointTruth(self.labels, self.rows.take(rows))

    @cached_property
    def by_target(self) -> dict[int, tuple[GroundTruth, np.ndarray | slice]]:
        """By its index, each target that some rows have: its truth, and which rows those are."""
        found = {}
        for index, (label, targets) in enumerate(
            zip(self.labels, self.rows.targets.T, strict=True)
        ):
            if (known := ~np.isnan(targets)).any():
                rows = slice(None) if known.all() else known
                truth = replace(self.rows, label=label, targets=targets)
                found[index] = truth.take(rows).clipped(), rows
        return found

    def log_loss(self, scores: Sequence[np.ndarray]) -> float:
        """The mean over the targets of the log of the loss, which no unit dominates."""
        return self._mean_log(GroundTruth.loss, scores)

    def log_error(self, scores: Sequence[np.ndarray]) -> float:
        """The same for what `--metric` makes the error."""
        return self._mean_log(GroundTruth.error, scores)

    def _mean_log(self, measure: Callable[..., float], scores: Sequence[np.ndarray]) -> float:
        values = [measure(truth, scores[at][rows]) for at, (truth, rows) in self.by_target.items()]
        return float(np.log(np.maximum(values, 1e-12)).mean()) if values else 0.0
