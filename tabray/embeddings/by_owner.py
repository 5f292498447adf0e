"""Orders a batch's ids by the shard that owns them, compiled by Numba."""

import numba
import numpy as np

from tabray.features.padding import PADDING


@numba.njit(cache=True, nogil=True, error_model="numpy")
def sort_by_owner(
    distinct: np.ndarray, groups: np.ndarray, n_shards: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two counting sorts: of the distinct ids by owner, and of the positions by distinct id.

    Returns the sorted ids' local rows, each owner's count and the padding's, and in one array: each
    position's sorted id, the positions in order of those, and where each one's positions start.
    """
    n, local_rows = len(groups), distinct // n_shards
    owners = distinct - local_rows * n_shards
    counts = np.zeros(n_shards + 1, np.int64)
    for index in range(len(distinct)):
        owners[index] = n_shards if distinct[index] == PADDING else owners[index]
        counts[owners[index]] += 1
    following, sorted_rows = counts.cumsum() - counts, np.empty_like(local_rows)
    ranks = np.empty(len(distinct), np.int32)
    for index in range(len(distinct)):
        ranks[index] = following[owners[index]]
        sorted_rows[ranks[index]] = local_rows[index]
        following[owners[index]] += 1

    indices = np.zeros(2 * n + len(distinct) + 1, np.int32)
    inverse, order, starts = indices[:n], indices[n : 2 * n], indices[2 * n :]
    for position in range(n):
        inverse[position] = rank = ranks[np.uint32(groups[position])]
        starts[np.uint32(rank + 1)] += 1
    for rank in range(len(distinct)):
        starts[rank + 1] += starts[rank]
    free = starts.copy()
    for position in range(n):
        own = np.uint32(inverse[position])
        order[np.uint32(free[own])] = position
        free[own] += 1
    return sorted_rows, counts, indices
