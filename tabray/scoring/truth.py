"""What a model's raw scores are measured against."""

from dataclasses import dataclass, replace

import numpy as np

from tabray.features.labels import Label


@dataclass(frozen=True)
class GroundTruth:
    """One target's actual values [n] on some rows, with those rows' weights and groups."""

    label: Label
    targets: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None  # the rows of one count as one draw

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.targets)) if self.weights is None else self.weights.astype("f8")

    def take(self, rows: np.ndarray | slice) -> "GroundTruth":
        weights, groups = (None if a is None else a[rows] for a in (self.weights, self.groups))
        return GroundTruth(self.label, self.targets[rows], weights, groups)

    def clipped(self) -> "GroundTruth":
        return replace(self, targets=self.label.clipped(self.targets))

    def loss(self, scores: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        weights = None if self.weights is None else self.weights[rows]
        return self.label.objective.loss(scores[rows], self.targets[rows], weights)
