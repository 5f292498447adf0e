"""The rows that one process holds, with their optimiser. Every placement is made of these."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tabray.embeddings.files import SavedMatrix, shard_path, shard_shape, write_shard
from tabray.embeddings.kernels import kernels_for
from tabray.embeddings.plain import STAMP, pending_decay
from tabray.embeddings.store import TableShape, Update
from tabray.table.hashing import draw, mix

_CHUNK = 1 << 17  # floats made, saved or loaded at a time: few enough to stay in cache


@dataclass(frozen=True)
class _Table:
    shape: TableShape  # of the whole table, over all shards
    weights: Tensor
    state: Tensor


class Shard:
    """Of every table, the rows r with `r % n_shards == index`.

    `gather` and `update` take one flat tensor of places per table, on the shard's device.
    Row r has place `r // n_shards`.
    """

    def __init__(
        self,
        shapes: Sequence[TableShape],
        seed: int,
        device: torch.device,
        init_scale: float,
        index: int = 0,
        n_shards: int = 1,
    ) -> None:
        self._index, self._n_shards = index, n_shards
        self._kernels = kernels_for(device)
        self._log_decay = 0.0
        self._tables: list[_Table] = []
        for number, shape in enumerate(shapes):
            n_rows = shard_shape(shape, index, n_shards).n_rows
            weights = self._kernels.zeros(n_rows, shape.d, device)
            table = _Table(shape, weights, self._kernels.zeros(n_rows, 3, device))
            for places in _chunks(weights):
                keys = draw(self._global_rows(places), seed, f"embedding table {number}")
                weights[places] = torch.from_numpy(_first_values(keys, shape.d, init_scale))
            self._tables.append(table)

    def gather(self, places: Sequence[Tensor]) -> list[Tensor]:
        """[n] -> [n, d]."""
        return [
            self._kernels.gather(table.weights, table.state, self._log_decay, wanted)
            for table, wanted in zip(self._tables, places, strict=True)
        ]

    def update(self, places: Sequence[Tensor], gradients: Sequence[Tensor], update: Update) -> None:
        """One step. Every shard must take every step, even with no rows, so that it decays."""
        self._log_decay += math.log1p(-update.decay)
        for table, touched, gradient in zip(self._tables, places, gradients, strict=True):
            if gradient.shape != (len(touched), table.shape.d):
                raise ValueError(
                    f"{len(touched)} ids of width {table.shape.d} came with gradients of shape "
                    f"{list(gradient.shape)}."
                )
            if len(touched):
                self._kernels.step(
                    table.weights, table.state, self._log_decay, touched, gradient, update
                )

    def save(self, folder: Path) -> None:
        self._settle_decay()
        for number, table in enumerate(self._tables):
            self._write(folder, f"embeddings-{number}", table.weights)
            self._write(folder, f"moments-{number}", table.state[:, :STAMP])

    def load(self, folder: Path) -> None:
        has_moments = any(folder.glob("moments-*.safetensors"))
        # Open every file first, so that a bad one leaves the shard as it was.
        copies = []
        for number, table in enumerate(self._tables):
            copies.append((SavedMatrix(folder, f"embeddings-{number}", table.shape), table.weights))
            if has_moments:
                saved = SavedMatrix(folder, f"moments-{number}", TableShape(table.shape.n_rows, 2))
                copies.append((saved, table.state[:, :STAMP]))
        self._log_decay = 0.0
        for table in self._tables:
            table.state.zero_()
        for saved, matrix in copies:
            for places in _chunks(matrix):
                matrix[places] = torch.from_numpy(saved.take(self._global_rows(places)))

    def _settle_decay(self) -> None:
        """Apply pending decay in place, so that a run goes on exactly as one resumed from here."""
        for table in self._tables:
            for places in _chunks(table.state):
                table.weights[places].mul_(pending_decay(table.state[places], self._log_decay))
            table.state[:, STAMP].zero_()
        self._log_decay = 0.0

    def _write(self, folder: Path, name: str, matrix: Tensor) -> None:
        write_shard(
            shard_path(folder, name, self._index, self._n_shards),
            TableShape(*matrix.shape),
            (matrix[places].cpu().numpy() for places in _chunks(matrix)),
        )

    def _global_rows(self, places: slice) -> np.ndarray:
        return np.arange(places.start, places.stop) * self._n_shards + self._index


def _chunks(matrix: Tensor) -> Iterator[slice]:
    n_rows, d = matrix.shape
    size = max(1, _CHUNK // d)
    for start in range(0, n_rows, size):
        yield slice(start, min(start + size, n_rows))


def _first_values(keys: np.ndarray, d: int, scale: float) -> np.ndarray:
    """[n] -> [n, d], uniform with standard deviation `scale`. One hash gives four values."""
    hashes = mix(keys[:, None] + np.arange(math.ceil(d / 4), dtype=np.uint64))
    return hashes.view(np.int16)[:, :d] * np.float32(scale * math.sqrt(3) / 2**15)
