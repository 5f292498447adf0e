"""The kernels of `plain`, compiled for the CPU.

A table is far larger than the caches, so the work is waiting for memory. Each kernel makes one
pass, and asks for rows well before it needs them.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic
from torch import Tensor

from tabray.embeddings.plain import MOMENT, STAMP, STEPS
from tabray.embeddings.store import Update

_LINE = 16  # floats in a cache line
_AHEAD = 16  # rows between asking for one and using it

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


def zeros(n_rows: int, d: int, device: torch.device) -> Tensor:
    """Unlike torch, numpy asks for huge pages, which spare a TLB miss on every row."""
    memory = np.zeros(n_rows * d + _LINE, np.float32)
    start = -memory.ctypes.data // memory.itemsize % _LINE
    return torch.from_numpy(memory[start : start + n_rows * d].reshape(n_rows, d))


def sort(ids: Tensor) -> tuple[Tensor, Tensor]:
    """With its position in each id's low bits, numpy's vectorised sort does for an argsort."""
    bits = len(ids).bit_length()
    packed = ids.numpy() << bits
    packed |= np.arange(len(ids))
    packed.sort()
    return torch.from_numpy(packed >> bits), torch.from_numpy(packed & ((1 << bits) - 1))


def gather(weights: Tensor, state: Tensor, log_decay: float, ids: Tensor) -> Tensor:
    _check_bounds(ids, len(weights))
    values = torch.empty(len(ids), weights.shape[1], dtype=torch.float32)
    _gather(weights.numpy(), state.numpy(), log_decay, ids.contiguous().numpy(), values.numpy())
    return values


def step(
    weights: Tensor, state: Tensor, log_decay: float, ids: Tensor, gradients: Tensor, update: Update
) -> None:
    _check_bounds(ids, len(weights))
    ids, order = sort(ids)
    _step(
        weights.numpy(),
        state.numpy(),
        log_decay,
        ids.numpy(),
        order.numpy(),
        gradients.contiguous().numpy(),
        float(update.learning_rate),
        float(update.beta2),
        float(update.epsilon),
    )


def _check_bounds(ids: Tensor, n_rows: int) -> None:
    # Read as unsigned, a negative id is too large as well.
    if ids.numpy().view(np.uint64).max(initial=0) >= max(n_rows, 1):
        raise IndexError(f"Rows {ids.min()} to {ids.max()} do not fit a table of {n_rows}.")


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = ir.PointerType(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        # For reading, into every cache level, as data.
        builder.call(prefetch, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    return numba.void(numba.intp), generate


@_kernel
def _prefetch_row(matrix: np.ndarray, row: int) -> None:
    start = np.intp(matrix.ctypes.data) + row * matrix.strides[0]
    for offset in range(0, matrix.strides[0], 4 * _LINE):
        _prefetch(start + offset)


@_kernel
def _gather(
    weights: np.ndarray, state: np.ndarray, log_decay: float, ids: np.ndarray, values: np.ndarray
) -> None:
    for i in range(len(ids)):
        coming = ids[min(i + _AHEAD, len(ids) - 1)]
        _prefetch_row(weights, coming)
        _prefetch_row(state, coming)
        row = ids[i]
        scale = np.exp(np.float32(log_decay - state[row, STAMP]))
        for j in range(weights.shape[1]):
            values[i, j] = weights[row, j] * scale


@_kernel
def _step(
    weights: np.ndarray,
    state: np.ndarray,
    log_decay: float,
    ids: np.ndarray,
    order: np.ndarray,
    gradients: np.ndarray,
    learning_rate: float,
    beta2: float,
    epsilon: float,
) -> None:
    """`ids` are sorted, and `gradients[order[i]]` belongs to `ids[i]`."""
    n, d = len(ids), weights.shape[1]
    stamp = np.float32(log_decay)
    learning_rate *= math.exp(stamp - log_decay)
    log_beta2 = np.log(beta2)
    total = np.zeros(d, np.float32)
    for i in range(n):
        coming = min(i + _AHEAD, n - 1)
        _prefetch_row(gradients, order[coming])
        _prefetch_row(weights, ids[coming])
        _prefetch_row(state, ids[coming])
        row, source = ids[i], order[i]
        for j in range(d):
            total[j] += gradients[source, j]
        if i + 1 < n and ids[i + 1] == row:
            continue

        squares = np.float32(0)
        for j in range(d):
            squares += total[j] * total[j]
        moment = beta2 * state[row, MOMENT] + (1 - beta2) * squares / d
        steps = state[row, STEPS] + np.float32(1)
        correction = 1 - math.exp(steps * log_beta2)
        rate = np.float32(learning_rate / (math.sqrt(moment / correction) + epsilon))
        scale = np.exp(stamp - state[row, STAMP])
        for j in range(d):
            weights[row, j] = weights[row, j] * scale - total[j] * rate
            total[j] = 0
        state[row, MOMENT], state[row, STEPS], state[row, STAMP] = moment, steps, stamp
