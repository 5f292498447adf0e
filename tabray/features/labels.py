"""What the training rows say of each target, and the units in which models see it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tabray.features.fields import pack
from tabray.table.options import Task
from tabray.table.schema import Target

MAX_STATISTIC_CLASSES = 8
_MAX_DEVIATIONS = 6.0  # one wild amount should not own a value's statistic


@dataclass(frozen=True)
class Label:
    """Models give raw scores [n, n_outputs]: logits, or the target centred and scaled."""

    name: str
    task: Task
    shares: tuple[float, ...] = ()
    mean: float = 0.0
    scale: float = 1.0

    @property
    def n_outputs(self) -> int:
        return len(self.shares) if self.task == "multiclass" else 1

    @property
    def constant(self) -> np.ndarray:
        """The raw scores [n_outputs] of the best prediction that ignores the features."""
        if self.task == "regression":
            return np.zeros(1)
        logs = np.log(self.shares)
        return logs if self.task == "multiclass" else logs[1:] - logs[0]

    @property
    def statistic_classes(self) -> list[int]:
        """The classes that get a target statistic: the most frequent ones."""
        if self.task != "multiclass":
            return [1] if self.task == "binary" else []
        return np.argsort(np.negative(self.shares), kind="stable")[:MAX_STATISTIC_CLASSES].tolist()

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / self.scale


def count_labels(target: Target, values: np.ndarray, origin: float) -> np.ndarray:
    """Sums that add up over blocks: class counts, or three moments about a typical `origin`."""
    known = values[~np.isnan(values)]
    if target.task == "regression":
        return np.array([len(known), (known - origin).sum(), np.square(known - origin).sum()])
    return np.bincount(known.astype(np.int64), minlength=len(target.classes))


def label_from_counts(target: Target, counts: np.ndarray, origin: float) -> Label:
    if target.task != "regression":
        return Label(target.name, target.task, tuple((counts / counts.sum()).tolist()))
    shift, square = counts[1:] / counts[0]
    deviation = float(np.sqrt(max(square - shift**2, 0.0)))
    return Label(target.name, target.task, (), float(origin + shift), deviation or 1.0)


def evidence(labels: Sequence[Label], targets: np.ndarray) -> np.ndarray:
    """What each row adds to its value's tally: [n, n_targets + n_channels].

    First a 1 for each target the row has. Then the channels: an indicator for each class with a
    statistic, or the standardised value.
    """
    channels = []
    for label, values in zip(labels, targets.T, strict=True):
        if label.task == "regression":
            scaled = np.nan_to_num(label.standardise(values))
            channels.append(scaled.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS))
        channels += [values == index for index in label.statistic_classes]
    return pack([~np.isnan(targets), *channels], len(targets), "f4")
