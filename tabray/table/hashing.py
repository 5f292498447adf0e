"""Stable 64-bit hashing. Saved models depend on these values, so they can never change."""

import zlib

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FACTORS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_SHIFTS = np.uint64(30), np.uint64(27), np.uint64(31)


def mix(values: np.ndarray) -> np.ndarray:
    """Scramble 64-bit integers one to one, with SplitMix64's constants."""
    mixed = values.astype(np.uint64, copy=False) + _GOLDEN
    mixed ^= mixed >> _SHIFTS[0]
    mixed *= _FACTORS[0]
    mixed ^= mixed >> _SHIFTS[1]
    mixed *= _FACTORS[1]
    mixed ^= mixed >> _SHIFTS[2]
    return mixed


def draw(values: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """A random uint64 for each value, independent across seeds and purposes."""
    salt = mix(mix(np.array([seed])) ^ np.uint64(zlib.crc32(purpose.encode())))
    return mix(mix(values) ^ salt)


def uniform(values: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """`draw`, as a float in [0, 1)."""
    return (draw(values, seed, purpose) >> np.uint64(11)) * 2.0**-53


def combine(hashes: np.ndarray) -> np.ndarray:
    """One hash for each row of an [n, k] matrix of hashes. A single column is left as it is."""
    combined = hashes[:, 0]
    for position in range(1, hashes.shape[1]):
        combined = mix(combined) ^ hashes[:, position]
    return combined
