"""The built-in number encoders: each maps values [n], none missing, to [n] or [n, d]."""

import numpy as np

from tabray.features.numbers import N_QUANTILES, NumberEncoder

_MAX_DEVIATIONS = 10.0
_HARMONICS = np.arange(1, 4, dtype=np.float32)


def standard(encoder: NumberEncoder, values: np.ndarray) -> np.ndarray:
    scaled = (values - encoder.distribution.mean) / encoder.distribution.deviation
    return scaled.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)


def log(encoder: NumberEncoder, values: np.ndarray) -> np.ndarray:
    logs, typical = (
        np.sign(array) * np.log1p(np.abs(array))
        for array in (values, np.array(encoder.distribution.quantiles))
    )
    return ((logs - typical.mean()) / (typical.std() or 1)).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)


def sigmoid(encoder: NumberEncoder, values: np.ndarray) -> np.ndarray:
    return 2 * np.tanh(standard(encoder, values) / 2)  # the logistic curve, centred, of slope 1


def cdf(encoder: NumberEncoder, values: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(encoder.distribution.quantiles, return_counts=True)
    return np.interp(values, distinct, (np.cumsum(counts) - counts / 2) / N_QUANTILES)


def periodic(encoder: NumberEncoder, values: np.ndarray) -> np.ndarray:
    if encoder.period is None:
        return standard(encoder, values)
    angles = (2 * np.pi / encoder.period * values).astype(np.float32)[:, None] * _HARMONICS
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1)


def bin_position(encoder: NumberEncoder, values: np.ndarray) -> np.ndarray:
    """The bin's index, plus the share of the bin that lies below the value."""
    return np.interp(values, encoder.borders, np.arange(len(encoder.borders)))
