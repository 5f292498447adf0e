"""An embedding table on the CPU, whose update is compiled by Numba."""

import numba
import numpy as np
import torch
from torch import Tensor

from tabray.embeddings.plain import PlainTable
from tabray.embeddings.store import TableShape, Update
from tabray.features.padding import PADDING


class CompiledTable(PlainTable):
    """A `PlainTable` for the CPU, which updates its rows in one pass and in place."""

    def __init__(self, shape: TableShape) -> None:
        # Unlike torch, NumPy asks for huge pages, which speed up random access.
        self.weights = torch.from_numpy(np.empty((shape.n_rows, shape.d), np.float32))
        self.moments = torch.from_numpy(np.zeros((shape.n_rows, 2), np.float32))

    def step(self, ids: Tensor, gradients: Tensor, update: Update, scale: float) -> None:
        """Update each row among `ids` [n] once, with the sum of its `gradients` [n, d]."""
        rows, order = _sort_ids(ids.numpy(), len(self.weights))
        arrays = (self.weights.numpy(), self.moments.numpy(), rows, order)
        settings = (update.learning_rate / scale, update.beta2, update.epsilon)
        _step(*arrays, gradients.contiguous().numpy(), *map(np.float32, settings))


def _sort_ids(ids: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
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


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
def _step(
    weights: np.ndarray,
    moments: np.ndarray,
    ids: np.ndarray,
    order: np.ndarray,
    gradients: np.ndarray,
    learning_rate: np.float32,
    beta2: np.float32,
    epsilon: np.float32,
) -> None:
    """Row-wise Adam. `ids` are sorted, and `order` gives each one's row of `gradients`."""
    d, share = weights.shape[1], np.float32(1) - beta2
    total = np.zeros(d, np.float32)
    for i in range(len(ids)):
        row, position = np.uint64(ids[i]), np.uint64(order[i])  # unsigned: no wrap-around check
        for j in range(d):
            total[j] += gradients[position, j]
        if i + 1 < len(ids) and ids[i + 1] == ids[i]:
            continue
        squares = np.float32(0)
        for j in range(d):
            squares += total[j] * total[j]
        moments[row, 0] = beta2 * moments[row, 0] + share * (squares / np.float32(d))
        moments[row, 1] = beta2 * moments[row, 1] + share
        rate = learning_rate / (np.sqrt(moments[row, 0] / moments[row, 1]) + epsilon)
        for j in range(d):
            weights[row, j] -= total[j] * rate
            total[j] = 0
