"""Each target's distribution in the training rows, and the units in which models see it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tabray.features.fields import pack
from tabray.formats.records import stored_as
from tabray.objectives import LOSSES
from tabray.objectives.base import TWEEDIE_POWER, Objective
from tabray.objectives.logloss import Binary, Multiclass
from tabray.table.options import Task
from tabray.table.schema import Target

MAX_STATISTIC_CLASSES = 8
_MAX_DEVIATIONS = 6.0  # one outlier should not dominate a value's statistic
# Under a robust loss, an outlier is this many times as far out as 98% of the other values.
_OUTLIER, _OUTLIER_FOR_THE_SCALE = 100.0, 10.0


@stored_as("Label")
@dataclass(frozen=True)
class Label:
    """A target's distribution in the training rows, and the objective that goes with it."""

    name: str
    task: Task
    shares: tuple[float, ...] = ()
    mean: float = 0.0  # under a robust loss, the median
    scale: float = 1.0
    loss: str = "rmse"
    reach: float | None = None  # from `mean`, of values that are no outliers
    metric: str | None = None  # that choices and the verdict go by, if not the loss
    quantiles: tuple[float, ...] = ()  # these three are as in `Objective`
    offsets: tuple[float, ...] = ()
    power: float = TWEEDIE_POWER

    def __post_init__(self) -> None:
        LOSSES.check(self.loss, f'The loss of "{self.name}"')  # a saved model may name any

    @cached_property
    def objective(self) -> Objective:
        kind = {"binary": Binary, "multiclass": Multiclass}.get(self.task) or LOSSES[self.loss]
        return kind(self.mean, self.scale, self.shares, self.quantiles, self.offsets, self.power)

    @property
    def n_outputs(self) -> int:
        return len(self.objective.constant)

    @property
    def loss_name(self) -> str:
        if self.task != "regression":
            return "logloss"
        return "pinball" if self.quantiles else self.loss

    @property
    def statistic_classes(self) -> list[int]:
        """The classes that get a target statistic: the most frequent ones."""
        if self.task != "multiclass":
            return [1] if self.task == "binary" else []
        return np.argsort(np.negative(self.shares), kind="stable")[:MAX_STATISTIC_CLASSES].tolist()

    def clipped(self, values: np.ndarray) -> np.ndarray:
        """The values to fit and choose by, with outliers pulled in."""
        # Under `mae` only an outlier's sign matters, and its size would round the others away.
        return values.clip(self.mean - self.reach, self.mean + self.reach) if self.reach else values


def typical_value(values: np.ndarray, weights: np.ndarray | None, level: float = 0.5) -> float:
    """The median of the known values, or another quantile."""
    if not (known := ~np.isnan(values)).any():
        return 0.0
    if weights is None:
        return float(np.quantile(values[known], level))
    return float(np.quantile(values[known], level, weights=weights[known], method="inverted_cdf"))


def made_robust(label: Label, sample: np.ndarray) -> Label:
    """The label, with a scale that a few outliers do not set if its loss is robust."""
    distances = np.abs(sample[~np.isnan(sample)] - label.mean)
    if not label.objective.is_robust or not distances.any():
        return label
    far = float(np.quantile(distances[distances > 0], 0.98, method="lower"))
    tamed = float(distances.clip(max=_OUTLIER_FOR_THE_SCALE * far).mean())
    return replace(label, scale=min(label.scale, 2 * tamed), reach=_OUTLIER * far)


def with_offsets(label: Label, sample: np.ndarray, weights: np.ndarray | None) -> Label:
    """The label, with the sample's value at each of its quantiles."""
    values = np.array([typical_value(sample, weights, level) for level in label.quantiles])
    return replace(label, offsets=tuple(((values - label.mean) / label.scale).tolist()))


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
    mean, scale = origin + shift, float(np.sqrt(max(square - shift**2, 0.0)))
    if LOSSES[target.loss].is_robust:
        mean, scale = origin, distance
    label = Label(target.name, target.task, (), mean, scale or 1.0, target.loss)
    return replace(label, quantiles=target.quantiles, power=target.power)


def row_sums(
    labels: Sequence[Label], targets: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """What each row adds to its value's sums: [n, n_targets + n_channels].

    First a 1 for each target the row has. Then the channels: an indicator for each class with a
    statistic, or the standardised value. `weights` multiply the channels, and follow them once for
    each target; the counts stay as they are, since they tell how rare a value is.
    """
    known, channels = ~np.isnan(targets), []
    for label, values in zip(labels, targets.T, strict=True):
        if label.task == "regression":
            scaled = np.nan_to_num((values - label.mean) / label.scale)
            channels.append(scaled.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS))
        channels += [values == index for index in label.statistic_classes]
    if weights is not None:
        channels = [channel * weights for channel in (*channels, *known.T)]
    return pack([known, *channels], len(targets), "f4")
