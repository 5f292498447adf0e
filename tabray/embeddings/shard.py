"""The rows that one process holds, with their optimiser. Every placement is made of these."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from tabray.embeddings.files import SavedMatrix, shard_path, shard_shape, write_shard
from tabray.embeddings.plain import PlainTable
from tabray.embeddings.store import TableShape, Update
from tabray.storage import Location
from tabray.table.hashing import draw, mix

if TYPE_CHECKING:
    from tabray.embeddings.compiled import CompiledTable

FIRST_DEVIATION = 0.05
_CHUNK = 1 << 17  # floats made, saved or loaded at a time: few enough to stay in cache
_MIN_SCALE = 1e-15  # Weights grow as 1 / scale, and float32 ends at 3e38.


class Shard:
    """Of every table, the rows r with `r % n_shards == index`.

    `gather` and `update` take one flat tensor of places per table, on the shard's device.
    Row r has place `r // n_shards`.

    Decay is the same for all rows, so it is kept as one number: a row's value is its weights times
    the product of `1 - decay` so far. That scale is folded into the weights on saving, and before
    it gets too small, which at a decay of 0.001 is one pass over the tables in 34,000 steps.
    """

    def __init__(
        self,
        shapes: Sequence[TableShape],
        seed: int,
        device: torch.device,
        index: int = 0,
        n_shards: int = 1,
    ) -> None:
        self._shapes, self._index, self._n_shards = list(shapes), index, n_shards
        self._scale = 1.0
        self._tables = [_new_table(shard_shape(shape, index, n_shards), device) for shape in shapes]
        for number, table in enumerate(self._tables):
            for places in _chunks(table.weights):
                keys = draw(self._global_rows(places), seed, f"embedding table {number}")
                _assign(table.weights[places], _first_values(keys, shapes[number].d))

    def gather(self, places: Sequence[Tensor]) -> list[Tensor]:
        """[n] -> [n, d]."""
        return [
            table.gather(wanted, self._scale)
            for table, wanted in zip(self._tables, places, strict=True)
        ]

    def update(self, places: Sequence[Tensor], gradients: Sequence[Tensor], update: Update) -> None:
        """One step. Every shard must take every step, even with no rows, so that it decays."""
        for shape, touched, gradient in zip(self._shapes, places, gradients, strict=True):
            if gradient.shape != (len(touched), shape.d):
                raise ValueError(
                    f"{len(touched)} ids of width {shape.d} came with gradients of shape "
                    f"{list(gradient.shape)}."
                )
        self._scale *= 1 - update.decay
        if self._scale < _MIN_SCALE:
            self._settle_decay()
        for table, touched, gradient in zip(self._tables, places, gradients, strict=True):
            if len(touched):
                table.step(touched, gradient, update, self._scale)

    def save(self, folder: Location) -> None:
        self._settle_decay()
        for name, matrix, _ in self._matrices(with_moments=True):
            write_shard(
                shard_path(folder, name, self._index, self._n_shards),
                TableShape(*matrix.shape),
                (matrix[places].cpu().numpy() for places in _chunks(matrix)),
            )

    def load(self, folder: Location) -> None:
        with_moments = any(folder.glob("moments-*.safetensors"))
        # Open every file first, so that a bad one leaves the shard as it was.
        copies = [
            (SavedMatrix(folder, name, shape), matrix)
            for name, matrix, shape in self._matrices(with_moments)
        ]
        self._scale = 1.0
        for table in self._tables:
            table.moments.zero_()
        for saved, matrix in copies:
            for places in _chunks(matrix):
                _assign(matrix[places], saved.take(self._global_rows(places)))

    def _settle_decay(self) -> None:
        if self._scale != 1:
            for table in self._tables:
                table.weights.mul_(self._scale)
        self._scale = 1.0

    def _matrices(self, with_moments: bool) -> Iterator[tuple[str, Tensor, TableShape]]:
        """Each one's name on disk, this shard's part of it, and its shape over all shards."""
        for number, (table, shape) in enumerate(zip(self._tables, self._shapes, strict=True)):
            yield f"embeddings-{number}", table.weights, shape
            if with_moments:
                yield f"moments-{number}", table.moments, TableShape(shape.n_rows, 2)

    def _global_rows(self, places: slice) -> np.ndarray:
        return np.arange(places.start, places.stop) * self._n_shards + self._index


def _new_table(shape: TableShape, device: torch.device) -> "PlainTable | CompiledTable":
    if device.type != "cpu":
        return PlainTable(shape, device)
    from tabray.embeddings.compiled import CompiledTable  # A GPU never needs Numba.

    return CompiledTable(shape)


def _chunks(matrix: Tensor) -> Iterator[slice]:
    n_rows, d = matrix.shape
    size = max(1, _CHUNK // d)
    for start in range(0, n_rows, size):
        yield slice(start, min(start + size, n_rows))


def _assign(chunk: Tensor, values: np.ndarray) -> None:
    if chunk.is_cpu:
        chunk.numpy()[:] = values  # torch would wake all its threads for each small chunk.
    else:
        chunk.copy_(torch.from_numpy(values))


def _first_values(keys: np.ndarray, d: int) -> np.ndarray:
    """[n] -> [n, d], uniform. One hash gives four values."""
    hashes = mix(keys[:, None] + np.arange(math.ceil(d / 4), dtype=np.uint64))
    return hashes.view(np.int16)[:, :d] * np.float32(FIRST_DEVIATION * math.sqrt(3) / 2**15)
