"""Encoders of numbers. Each gives one value a row; the network widens those it has a layer for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tabray.errors import require_range
from tabray.formats.records import stored_as
from tabray.machine.transfer import to_device
from tabray.registry import Registry

N_QUANTILES = 257
# What a number's `encoder` setting takes, besides `none`.
NUMBER_ENCODERS = Registry[Callable[["NumberEncoder", Tensor], Tensor]](
    standard="tabray.features.numbers:standard",
    log="tabray.features.numbers:log",
    sigmoid="tabray.features.numbers:sigmoid",
    cdf="tabray.features.numbers:cdf",
    periodic="tabray.features.numbers:periodic",
    bins="tabray.features.numbers:bin_position",
    ple="tabray.features.numbers:bin_position",
)
_MAX_DEVIATIONS = 10.0
N_HARMONICS = 3

Line = tuple[np.ndarray, np.ndarray]  # ascending knots, and the level at each


@stored_as("NumberSettings")
@dataclass(frozen=True)
class NumberSettings:
    encoder: str = "ple"
    bins: int = 32

    def __post_init__(self) -> None:
        if self.encoder != "none":
            NUMBER_ENCODERS.check(self.encoder, "encoder")
        require_range(self, bins=(1, N_QUANTILES - 1))


@stored_as("Distribution")
@dataclass(frozen=True)
class Distribution:
    """A number's distribution over a sample of the training rows."""

    quantiles: tuple[float, ...]
    # Quantiles with no value weighing more than one of them, so that a column that is mostly
    # zero still spends its bins on the rest.
    borders: tuple[float, ...]
    mean: float
    deviation: float
    n_distinct: int
    n_missing: int  # in all training rows

    @classmethod
    def of(cls, sample: np.ndarray, n_missing: int) -> "Distribution":
        known = sample[~np.isnan(sample)].astype(np.float64)
        known = known if len(known) else np.zeros(1)
        distinct, counts = np.unique(known, return_counts=True)
        levels = np.linspace(0, 1, N_QUANTILES)
        weights = np.minimum(counts, len(known) / N_QUANTILES)
        borders = np.quantile(distinct, levels, weights=weights, method="inverted_cdf")
        # One absurd value would otherwise squeeze every other to zero.
        inner = known.clip(*np.quantile(known, [0.001, 0.999], method="nearest"))
        return cls(
            quantiles=tuple(np.quantile(known, levels, method="inverted_cdf").tolist()),
            borders=tuple(borders.tolist()),
            mean=float(inner.mean()),
            deviation=float(inner.std() or known.std() or 1.0),
            n_distinct=len(distinct),
            n_missing=int(n_missing),
        )

    @property
    def median(self) -> float:
        return self.quantiles[N_QUANTILES // 2]

    def bin_borders(self, n_bins: int) -> np.ndarray:
        """At most `n_bins + 1` distinct borders, from the least value to the greatest."""
        picks = np.linspace(0, N_QUANTILES - 1, n_bins + 1).round().astype(int)
        return np.unique(np.take(self.borders, picks))


@dataclass(frozen=True)
class NumberEncoder:
    """Encodes one numeric field, by the function that its settings name."""

    distribution: Distribution
    settings: NumberSettings
    period: float | None = None

    @property
    def layer(self) -> str | None:
        """The network layer that widens this number, or None if it goes in as it is."""
        encoder = self.settings.encoder
        has_layer = encoder in ("bins", "ple") or (encoder == "periodic" and self.period is None)
        return encoder if has_layer else None

    @cached_property
    def borders(self) -> np.ndarray:
        return self.distribution.bin_borders(self.settings.bins)

    @cached_property
    def width(self) -> int:
        """How many inputs a value gives."""
        return self.transform(torch.zeros(1)).numel()

    def transform(self, values: Tensor) -> Tensor:
        """Finite inputs [n] or [n, d]. A missing value becomes the median; its flag is apart."""
        filled = values.double().nan_to_num(self.distribution.median)
        return NUMBER_ENCODERS[self.settings.encoder](self, filled)


def standard(encoder: NumberEncoder, values: Tensor) -> Tensor:
    scaled = (values - encoder.distribution.mean) / encoder.distribution.deviation
    return scaled.clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)


def log(encoder: NumberEncoder, values: Tensor) -> Tensor:
    quantiles = np.array(encoder.distribution.quantiles)
    logs, typical = (
        values.sign() * values.abs().log1p(),
        np.sign(quantiles) * np.log1p(abs(quantiles)),
    )
    return ((logs - typical.mean()) / (typical.std() or 1)).clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)


def sigmoid(encoder: NumberEncoder, values: Tensor) -> Tensor:
    return 2 * (standard(encoder, values) / 2).tanh()  # the logistic curve, centred, of slope 1


def cdf(encoder: NumberEncoder, values: Tensor) -> Tensor:
    return _interpolate(values, *cdf_line(encoder))


def cdf_line(encoder: NumberEncoder) -> Line:
    distinct, counts = np.unique(encoder.distribution.quantiles, return_counts=True)
    return distinct, (np.cumsum(counts) - counts / 2) / N_QUANTILES


def periodic(encoder: NumberEncoder, values: Tensor) -> Tensor:
    if encoder.period is None:
        return standard(encoder, values)
    harmonics = torch.arange(1, N_HARMONICS + 1, device=values.device)
    angles = (2 * np.pi / encoder.period * values).float()[:, None] * harmonics
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def bin_position(encoder: NumberEncoder, values: Tensor) -> Tensor:
    """The bin's index, plus the share of the bin that lies below the value."""
    return _interpolate(values, *bin_line(encoder))


def bin_line(encoder: NumberEncoder) -> Line:
    return encoder.borders, np.arange(len(encoder.borders))


def _interpolate(values: Tensor, knots: np.ndarray, levels: np.ndarray) -> Tensor:
    """`np.interp` for a tensor."""
    lines = np.zeros((3, len(knots)))
    lines[:2], lines[2, :-1] = (
        (knots, levels),
        (levels[1:] - levels[:-1]) / (knots[1:] - knots[:-1]),
    )
    on_device, values = to_device(lines, values.device), values.clamp(knots[0], knots[-1])
    left = torch.bucketize(values, on_device[0, 1:], right=True)
    knot, level, slope = on_device.index_select(1, left)
    return level.addcmul(values - knot, slope)
