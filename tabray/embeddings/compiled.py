"""Lookup and update on the CPU, compiled by Numba.

A table is far larger than the caches, so the work is mostly waiting for memory. The kernels make
one pass in order of id, which is kind to the page tables, and ask for rows well before using them.
"""

from functools import partial

import numba
import numpy as np
import torch
from torch import Tensor

from tabray.embeddings.instructions import (
    LANES,
    LINE,
    add_scaled,
    fence,
    prefetch,
    stream,
    sum_of_squares,
)
from tabray.embeddings.sorting import sort_ids
from tabray.embeddings.store import TableShape, Update
from tabray.embeddings.threads import spread

_CACHE = 1 << 22  # bytes of result beyond which it would be evicted before its use
_AHEAD = 16  # rows between asking for one and using it

_kernel = numba.njit(cache=True, nogil=True, error_model="numpy")


class CompiledTable:
    """The same as `PlainTable`. Results do not depend on the number of threads."""

    def __init__(self, shape: TableShape) -> None:
        self.weights = _allocate(shape.n_rows, shape.d)
        self.moments = _allocate(shape.n_rows, 2).zero_()
        self._last_ids = self._sorted = self._order = np.empty(0, np.int64)

    def gather(self, ids: Tensor, scale: float) -> Tensor:
        values = _allocate(len(ids), self.weights.shape[1])
        self._sort(ids)
        arrays = (self.weights.numpy(), self._sorted, self._order, values.numpy())
        streamed = values.nbytes > _CACHE and values[0].nbytes % LINE == 0
        spread(partial(_gather, *arrays, np.float32(scale), streamed), *values.shape)
        return values

    def step(self, ids: Tensor, gradients: Tensor, update: Update, scale: float) -> None:
        if not np.array_equal(ids.numpy(), self._last_ids):  # usually those of the last gather
            self._sort(ids)
        arrays = (self.weights.numpy(), self.moments.numpy(), self._sorted, self._order)
        settings = map(np.float32, (update.learning_rate / scale, update.beta2, update.epsilon))
        spread(partial(_step, *arrays, gradients.contiguous().numpy(), *settings), *gradients.shape)

    def _sort(self, ids: Tensor) -> None:
        self._sorted, self._order = (part.numpy() for part in sort_ids(ids, len(self.weights)))
        self._last_ids = ids.numpy().copy()


def _allocate(n_rows: int, d: int) -> Tensor:
    """Memory that starts on a cache line. Unlike torch, numpy asks for huge pages."""
    memory = np.empty(n_rows * d + LINE, np.float32)
    start = -memory.ctypes.data % LINE // memory.itemsize
    return torch.from_numpy(memory[start : start + n_rows * d].reshape(n_rows, d))


@_kernel
def _prefetch_row(address: int, row: int, d: int) -> None:
    """It takes a matrix's address, since passing the array would count references for each row."""
    for offset in range(0, 4 * d, LINE):
        prefetch(np.intp(address) + 4 * d * row + offset)


@_kernel
def _gather(
    weights: np.ndarray,
    ids: np.ndarray,
    order: np.ndarray,
    values: np.ndarray,
    scale: np.float32,
    streamed: bool,
    start: int,
    stop: int,
) -> None:
    d = weights.shape[1]
    weights_at, values_at = weights.ctypes.data, values.ctypes.data
    for i in range(start, stop):
        coming = min(i + _AHEAD, stop - 1)
        _prefetch_row(weights_at, ids[coming], d)
        if streamed:  # An ordinary write would first read the line that it replaces.
            target = np.intp(values_at) + 4 * d * order[i]
            source = np.intp(weights_at) + 4 * d * ids[i]
            for offset in range(0, 4 * d, LINE):
                stream(target + offset, source + offset, scale)
        else:
            _prefetch_row(values_at, order[coming], d)
            row, position = np.uint64(ids[i]), np.uint64(order[i])
            for j in range(d):
                values[position, j] = weights[row, j] * scale
    fence()


@_kernel
def _step(
    weights: np.ndarray,
    moments: np.ndarray,
    ids: np.ndarray,
    order: np.ndarray,
    gradients: np.ndarray,
    learning_rate: np.float32,
    beta2: np.float32,
    epsilon: np.float32,
    start: int,
    stop: int,
) -> None:
    # A run of equal ids belongs to the range it starts in, so no two threads write one row.
    if start > 0:
        start = int(np.searchsorted(ids, ids[start - 1], side="right"))
    stop = int(np.searchsorted(ids, ids[stop - 1], side="right"))
    d = weights.shape[1]
    share = np.float32(1) - beta2
    whole = d - d % LANES
    sums = np.zeros((2, d), np.float32)  # of the run's gradients, and zeros to start from
    total_at = np.intp(sums.ctypes.data)
    weights_at, moments_at = np.intp(weights.ctypes.data), moments.ctypes.data
    gradients_at = np.intp(gradients.ctypes.data)
    earlier = np.uint64(1)
    for i in range(start, stop):
        coming = min(i + _AHEAD, stop - 1)
        _prefetch_row(gradients_at, order[coming], d)
        _prefetch_row(weights_at, ids[coming], d)
        _prefetch_row(moments_at, ids[coming], 2)
        row, position = np.uint64(ids[i]), np.uint64(order[i])
        earlier_at, gradient_at = (
            total_at + 4 * d * np.intp(earlier),
            gradients_at + 4 * d * order[i],
        )
        for at in range(0, 4 * whole, 4 * LANES):
            add_scaled(total_at + at, earlier_at + at, gradient_at + at, np.float32(1))
        for j in range(whole, d):
            sums[0, j] = sums[earlier, j] + gradients[position, j]
        earlier = np.uint64(i + 1 == stop or ids[i + 1] != ids[i])
        if not earlier:
            continue

        squares = np.float32(0)
        for at in range(0, 4 * whole, 4 * LANES):
            squares += sum_of_squares(total_at + at)
        for j in range(whole, d):
            squares += sums[0, j] * sums[0, j]
        moments[row, 0] = beta2 * moments[row, 0] + share * (squares / np.float32(d))
        moments[row, 1] = beta2 * moments[row, 1] + share
        rate = learning_rate / (np.sqrt(moments[row, 0] / moments[row, 1]) + epsilon)
        row_at = weights_at + 4 * d * ids[i]
        for at in range(0, 4 * whole, 4 * LANES):
            add_scaled(row_at + at, row_at + at, total_at + at, -rate)
        for j in range(whole, d):
            weights[row, j] -= sums[0, j] * rate
