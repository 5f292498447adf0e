"""The embedding rows that one process holds. Every placement is made of such shards."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from tabray.embeddings.files import SavedMatrix, shard_path, shard_shape, write_shard
from tabray.embeddings.plain import PlainTable
from tabray.embeddings.store import TableShape, Update, Write
from tabray.machine.capacity import total_memory
from tabray.storage import Location
from tabray.table.hashing import draw, mix

INITIAL_STD = 0.05
_CHUNK = 1 << 17  # floats made, saved or loaded at a time: few enough to stay in cache
# The most that is copied in order to write it later: on a CPU, and of a GPU's host's memory.
_COPIED_BYTES, _COPIED_SHARE = 128 << 20, 1 / 32
_MIN_SCALE = 1e-15  # Weights grow as 1 / scale, and float32 ends at 3e38.


class EmbeddingShard:
    """One shard of every table: the rows r with `r % n_shards == index`, and their optimiser.

    `gather` and `update` take one flat tensor of local rows per table, on the shard's device.
    Row r is local row `r // n_shards`.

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
            for chunk in _chunks(table.weights):
                seeds = draw(self._global_rows(chunk), seed, f"embedding table {number}")
                _assign(table.weights[chunk], _initial_values(seeds, shapes[number].d))

    def gather(self, local_rows: Sequence[Tensor]) -> list[Tensor]:
        """Look up each table's `local_rows` [n], and return their values [n, d]."""
        return [
            table.gather(wanted, self._scale)
            for table, wanted in zip(self._tables, local_rows, strict=True)
        ]

    def update(
        self, local_rows: Sequence[Tensor], gradients: Sequence[Tensor], update: Update
    ) -> None:
        """Take one optimiser step. A shard with no rows in it must too, so that it decays."""
        for shape, touched, gradient in zip(self._shapes, local_rows, gradients, strict=True):
            if gradient.shape != (len(touched), shape.d):
                raise ValueError(
                    f"{len(touched)} ids of width {shape.d} came with gradients of shape "
                    f"{list(gradient.shape)}."
                )
        self._scale *= 1 - update.decay
        if self._scale < _MIN_SCALE:
            self._settle_decay()
        for table, touched, gradient in zip(self._tables, local_rows, gradients, strict=True):
            if len(touched):
                table.step(touched, gradient, update, self._scale)

    def save(self, folder: Location, may_copy: bool = True) -> Write:
        """Write this shard's file of each table and of its optimiser state: see `Store.save`."""
        self._settle_decay()
        matrices = {name: matrix for name, matrix, _ in self._matrices(with_moments=True)}

        def write() -> None:
            for name, matrix in matrices.items():
                write_shard(
                    shard_path(folder, name, self._index, self._n_shards),
                    TableShape(*matrix.shape),
                    (matrix[chunk].cpu().numpy() for chunk in _chunks(matrix)),
                )

        on_cpu = all(matrix.is_cpu for matrix in matrices.values())
        room = _COPIED_BYTES if on_cpu else total_memory() * _COPIED_SHARE
        if may_copy and sum(matrix.nbytes for matrix in matrices.values()) <= room:
            matrices = {name: matrix.to("cpu", copy=True) for name, matrix in matrices.items()}
            return write
        write()
        return lambda: None

    def load(self, folder: Location) -> None:
        """Read this shard's rows from the files of any number of shards."""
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
            for chunk in _chunks(matrix):
                _assign(matrix[chunk], saved.take(self._global_rows(chunk)))

    def _settle_decay(self) -> None:
        if self._scale != 1:
            for table in self._tables:
                table.weights.mul_(self._scale)
        self._scale = 1.0

    def _matrices(self, with_moments: bool) -> Iterator[tuple[str, Tensor, TableShape]]:
        """Yield each matrix's name on disk, this shard's part of it, and its whole shape."""
        for number, (table, shape) in enumerate(zip(self._tables, self._shapes, strict=True)):
            yield f"embeddings-{number}", table.weights, shape
            if with_moments:
                yield f"moments-{number}", table.moments, TableShape(shape.n_rows, 2)

    def _global_rows(self, chunk: slice) -> np.ndarray:
        return np.arange(chunk.start, chunk.stop) * self._n_shards + self._index


def _new_table(shape: TableShape, device: torch.device) -> PlainTable:
    if device.type != "cpu":
        return PlainTable(shape, device)
    from tabray.embeddings.compiled import CompiledTable  # prediction needs no Numba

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


def _initial_values(seeds: np.ndarray, d: int) -> np.ndarray:
    """Draw uniform values [n, d] from one seed for each row. One hash gives four values."""
    hashes = mix(seeds[:, None] + np.arange(math.ceil(d / 4), dtype=np.uint64))
    return hashes.view(np.int16)[:, :d] * np.float32(INITIAL_STD * math.sqrt(3) / 2**15)
