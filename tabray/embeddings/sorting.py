"""Sorts a batch's ids on the host."""

import numpy as np

from tabray.features.bags import PADDING


def sort_ids(ids: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort flat ids stably, without the padding, and return them with the position of each."""
    bits, positions = len(ids).bit_length(), np.arange(len(ids))
    if _exceed(ids, n_rows):
        positions = np.flatnonzero(ids != PADDING)
        if _exceed(ids := ids[positions], n_rows):
            raise IndexError(f"Ids {ids.min()} to {ids.max()} do not fit {n_rows} rows.")
    # With the position in each id's low bits, numpy's vectorised sort does the work of an argsort.
    packed = ids << bits
    packed |= positions
    packed.sort()
    order = packed & ((1 << bits) - 1)
    packed >>= bits
    return packed, order


def _exceed(ids: np.ndarray, n_rows: int) -> bool:
    return bool(
        ids.view(np.uint64).max(initial=0) >= max(1, n_rows)
    )  # unsigned, to catch negatives
