"""Grouping, summing and searching by hash, compiled by Numba. NumPy would sort for each.

Numba takes a while to load, so what predicts a few rows imports this only when it is needed.
"""

from functools import partial

import numba
import numpy as np

_compiled = partial(numba.njit, cache=True, nogil=True, error_model="numpy")
# Inputs are declared read-only, so that one compilation serves mapped arrays too.
_HASHES, _INDICES, _SUMS = (
    numba.types.Array(kind, n_axes, "C", readonly=True)
    for kind, n_axes in ((numba.uint64, 1), (numba.int32, 1), (numba.float32, 2))
)
_N_TOGETHER = 32  # searches, whose reads of memory then overlap


@_compiled((_HASHES,))
def group(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct codes in order of appearance, and each code's index among them."""
    bits = int(np.log2(len(codes) + 1)) + 2
    slots, mask = np.zeros(1 << bits, np.uint32), np.uint64((1 << bits) - 1)  # 0 is for empty
    distinct, groups, n = np.empty(len(codes) + 1, np.uint64), np.empty(len(codes), np.int32), 0
    for row in range(len(codes)):
        slot = (codes[row] * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits)
        while slots[slot] and distinct[slots[slot]] != codes[row]:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot]:
            n += 1
            slots[slot], distinct[n] = n, codes[row]
        groups[row] = slots[slot] - 1
    return distinct[1 : n + 1], groups


@_compiled((_INDICES, numba.int64, _SUMS))
def sum_by_group(groups: np.ndarray, n_groups: int, sums: np.ndarray) -> np.ndarray:
    """Adds up the rows of `sums` [n, d] as float64 [n_groups, d]."""
    totals = np.zeros((n_groups, sums.shape[1]))
    for row in range(len(groups)):
        for column in range(sums.shape[1]):
            totals[np.uint32(groups[row]), column] += sums[row, column]
    return totals


@_compiled((_INDICES, numba.int64, _SUMS, _INDICES, numba.boolean))
def sums_of_other_folds(
    groups: np.ndarray, n_groups: int, sums: np.ndarray, cuts: np.ndarray, only_earlier: bool
) -> np.ndarray:
    """For each row, its group's sums in the other folds. The rows are in order of fold."""
    seen, n_folds = np.zeros(sums.shape, np.float32), len(cuts) - 1
    for column in range(sums.shape[1]):
        for direction in range(1 if only_earlier else 2):
            running = np.zeros(n_groups, np.float32)
            for step in range(n_folds):
                fold = n_folds - 1 - step if direction else step
                first, end = np.uint32(cuts[fold]), np.uint32(cuts[fold + 1])
                for row in range(first, end):
                    seen[row, column] += running[np.uint32(groups[row])]
                for row in range(first, end):
                    running[np.uint32(groups[row])] += sums[row, column]
    return seen


@_compiled((_HASHES, _HASHES))
def search(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`known.searchsorted(wanted)`, without branches to mispredict."""
    found = np.zeros(len(wanted), np.int32)
    for first in range(0, len(wanted) if len(known) else 0, _N_TOGETHER):
        codes, lows = wanted[first : first + _N_TOGETHER], found[first : first + _N_TOGETHER]
        n = len(known)
        while n > 1:
            half = n >> 1
            for row in range(len(codes)):
                lows[row] += half * (known[np.uint64(lows[row] + half - 1)] < codes[row])
            n -= half
        for row in range(len(codes)):
            lows[row] += known[lows[row]] < codes[row]
    return found
