"""What the training rows say of each target, and the units in which models see it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tabray.features.fields import pack
from tabray.table.options import LOG_LINKED, Loss, Task
from tabray.table.schema import Target

MAX_STATISTIC_CLASSES = 8
MAX_LOG_RATIO = 30.0  # of a prediction to the mean, under a log link
_MAX_DEVIATIONS = 6.0  # one wild amount should not own a value's statistic
# Under `mae`, a value is wild if it is this many times as far out as 98% of the others.
_WILD, _WILD_FOR_THE_SCALE = 100.0, 10.0


@dataclass(frozen=True)
class Label:
    """Models give raw scores [n, n_outputs]: logits, the target centred and scaled, or under a
    log link the log of its ratio to the mean.
    """

    name: str
    task: Task
    shares: tuple[float, ...] = ()
    mean: float = 0.0  # under `mae`, the median
    scale: float = 1.0
    loss: Loss = "rmse"
    reach: float | None = field(
        default=None, repr=False
    )  # from `mean`, of values that are not wild

    @property
    def metric(self) -> str:
        return self.loss if self.task == "regression" else "logloss"

    @property
    def has_log_link(self) -> bool:
        return self.loss in LOG_LINKED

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

    def clipped(self, values: np.ndarray) -> np.ndarray:
        """For fitting and choosing. Under `mae` only a wild value's side matters, and its size
        would round every other row's error away.
        """
        return values.clip(self.mean - self.reach, self.mean + self.reach) if self.reach else values

    def in_model_units(self, values: np.ndarray) -> np.ndarray:
        return values / self.mean if self.has_log_link else self.standardise(values)


def typical_value(values: np.ndarray, weights: np.ndarray | None) -> float:
    """The median of the known values."""
    if not (known := ~np.isnan(values)).any():
        return 0.0
    if weights is None:
        return float(np.median(values[known]))
    return float(np.quantile(values[known], 0.5, weights=weights[known], method="inverted_cdf"))


def made_robust(label: Label, sample: np.ndarray) -> Label:
    """Under `mae`, with a scale that a few wild values do not set."""
    distances = np.abs(sample[~np.isnan(sample)] - label.mean)
    if label.loss != "mae" or not distances.any():
        return label
    far = float(np.quantile(distances[distances > 0], 0.98, method="lower"))
    tamed = float(distances.clip(max=_WILD_FOR_THE_SCALE * far).mean())
    return replace(label, scale=min(label.scale, 2 * tamed), reach=_WILD * far)


def count_labels(
    target: Target, values: np.ndarray, weights: np.ndarray | None, origin: float
) -> np.ndarray:
    """Sums that add up over blocks: class counts, or moments about a typical `origin`."""
    known = ~np.isnan(values)
    values, weights = values[known], (np.ones(len(known)) if weights is None else weights)[known]
    if target.task == "regression":
        gaps = values - origin
        moments = (1.0, gaps, np.square(gaps), np.abs(gaps))
        return np.array([(weights.astype("f8") * moment).sum() for moment in moments])
    return np.bincount(values.astype(np.int64), weights, len(target.classes))


def label_from_counts(target: Target, counts: np.ndarray, origin: float) -> Label:
    if target.task != "regression":
        return Label(target.name, target.task, tuple((counts / counts.sum()).tolist()))
    shift, square, distance = (counts[1:] / counts[0]).tolist()
    if target.loss == "mae":
        return Label(target.name, target.task, (), origin, distance or 1.0, target.loss)
    deviation = float(np.sqrt(max(square - shift**2, 0.0)))
    return Label(target.name, target.task, (), origin + shift, deviation or 1.0, target.loss)


def evidence(
    labels: Sequence[Label], targets: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """What each row adds to its value's tally: [n, n_targets + n_channels].

    First a 1 for each target the row has. Then the channels: an indicator for each class with a
    statistic, or the standardised value. `weights` multiply the channels, and follow them once for
    each target; the counts stay as they are, since they tell how rare a value is.
    """
    known, channels = ~np.isnan(targets), []
    for label, values in zip(labels, targets.T, strict=True):
        if label.task == "regression":
            scaled = np.nan_to_num(label.standardise(values))
            channels.append(scaled.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS))
        channels += [values == index for index in label.statistic_classes]
    if weights is not None:
        channels = [channel * weights for channel in (*channels, *known.T)]
    return pack([known, *channels], len(targets), "f4")
