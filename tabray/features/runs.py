"""Runs of equal values in sorted rows, such as each query's."""

import numpy as np


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """Where each run of rows with equal keys starts, followed by the number of rows."""
    is_start = np.ones(len(keys[0]) + 1, bool)
    is_start[1:-1] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return np.flatnonzero(is_start)


def owners_of(starts: np.ndarray) -> np.ndarray:
    """Each row's run, given `run_starts`."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def ranges(firsts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The integers of each range, end to end."""
    return np.arange(sizes.sum()) + np.repeat(firsts - sizes.cumsum() + sizes, sizes)
