"""Encoders of numbers. Each gives one value a row; the network widens those it has a layer for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from tabray.errors import require_range

N_QUANTILES = 257
_MAX_DEVIATIONS = 10.0
_HARMONICS = np.arange(1, 4, dtype=np.float32)

NumberEncoding = Literal["standard", "log", "sigmoid", "cdf", "periodic", "bins", "ple", "none"]


@dataclass(frozen=True)
class NumberSettings:
    encoder: NumberEncoding = "ple"
    bins: int = 32

    def __post_init__(self) -> None:
        require_range(self, bins=(1, N_QUANTILES - 1))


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

    def transform(self, values: np.ndarray) -> np.ndarray:
        """[n] or [n, d], always finite. A missing value becomes the median; its flag is apart."""
        filled = values.astype(np.float64)
        filled[np.isnan(filled)] = self.distribution.median
        return _ENCODERS[self.settings.encoder](self, filled)


def _standard(encoder: NumberEncoder, values: np.ndarray) -> np.ndarray:
    scaled = (values - encoder.distribution.mean) / encoder.distribution.deviation
    return scaled.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)


def _log(encoder: NumberEncoder, values: np.ndarray) -> np.ndarray:
    logs, typical = (
        np.sign(array) * np.log1p(np.abs(array))
        for array in (values, np.array(encoder.distribution.quantiles))
    )
    return ((logs - typical.mean()) / (typical.std() or 1)).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)


def _sigmoid(encoder: NumberEncoder, values: np.ndarray) -> np.ndarray:
    return 2 * np.tanh(_standard(encoder, values) / 2)  # the logistic curve, centred, of slope 1


def _cdf(encoder: NumberEncoder, values: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(encoder.distribution.quantiles, return_counts=True)
    return np.interp(values, distinct, (np.cumsum(counts) - counts / 2) / N_QUANTILES)


def _periodic(encoder: NumberEncoder, values: np.ndarray) -> np.ndarray:
    if encoder.period is None:
        return _standard(encoder, values)
    angles = (2 * np.pi / encoder.period * values).astype(np.float32)[:, None] * _HARMONICS
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1)


def _bin_position(encoder: NumberEncoder, values: np.ndarray) -> np.ndarray:
    """The bin's index, plus the share of the bin that lies below the value."""
    return np.interp(values, encoder.borders, np.arange(len(encoder.borders)))


_ENCODERS: dict[str, Callable[[NumberEncoder, np.ndarray], np.ndarray]] = {
    "standard": _standard,
    "log": _log,
    "sigmoid": _sigmoid,
    "cdf": _cdf,
    "periodic": _periodic,
    "bins": _bin_position,
    "ple": _bin_position,
}
