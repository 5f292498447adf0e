"""A matrix on disk: one safetensors file per shard, with row r in file `r % n_shards`.

The format is a length, a JSON header and the raw values, which are mapped here. A file has the
tensor `rows`. If that is in int8, its values are to be multiplied by the tensor `scale`.
"""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tabray.embeddings.store import TableShape
from tabray.errors import InputError
from tabray.features.padding import PADDING
from tabray.formats.tensors import StreamedTensor, header_of, write_tensors
from tabray.storage import Location, fetched

_FLOAT, _INT8 = np.dtype("<f4"), np.dtype("i1")
_CHUNK_ROWS = 1 << 16
_REMEDY = "Copy the folder again, or train again."


def shard_shape(shape: TableShape, index: int, n_shards: int) -> TableShape:
    """Return the shape of the part of a matrix that shard `index` holds."""
    return TableShape(len(range(index, shape.n_rows, n_shards)), shape.d)


def shard_path(folder: Location, name: str, index: int, n_shards: int) -> Location:
    """Return the path of one shard's file of the matrix `name`."""
    return folder / f"{name}-{index:05}-of-{n_shards:05}.safetensors"


def write_shard(path: Location, shape: TableShape, chunks: Iterable[np.ndarray]) -> None:
    """Write consecutive runs of rows."""
    write_tensors(path, _tensors(shape, chunks))


@dataclass(frozen=True)
class _MappedShard:
    rows: np.ndarray
    scale: np.float32 | None = None  # of rows in int8

    def take(self, rows: np.ndarray) -> np.ndarray:
        values = self.rows.take(rows, axis=0)
        return values if self.scale is None else values * self.scale

    def write_in_int8(self, path: Location) -> None:
        """Write the float rows, rounded. The scale is a power of two, which an update keeps."""
        largest = max(self.rows.max(initial=0), -self.rows.min(initial=0), 1e-20)
        scale = 2.0 ** math.ceil(math.log2(largest / 127))
        starts = range(0, len(self.rows), _CHUNK_ROWS)
        chunks = (np.rint(self.rows[start : start + _CHUNK_ROWS] / scale) for start in starts)
        write_tensors(path, _tensors(TableShape(*self.rows.shape), chunks, scale))


class SavedMatrix:
    """A saved matrix, memory-mapped from the files of however many shards wrote it."""

    def __init__(self, folder: Location, name: str, shape: TableShape) -> None:
        n_shards = _count_shards(folder, name)
        self.name, self.d = name, shape.d
        paths = [shard_path(folder, name, index, n_shards) for index in range(n_shards)]
        self._shards = [
            cache(partial(_map, path, shard_shape(shape, index, n_shards)))
            for index, path in enumerate(paths)
        ]
        if isinstance(folder, Path):  # a remote file is fetched only once a row of it is wanted
            for shard in self._shards:
                shard()

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Copy out the values [..., d] of the global `rows` [...]."""
        if len(self._shards) == 1:
            return self._shards[0]().take(rows)
        local_rows, owners = np.divmod(rows, len(self._shards))
        values = np.empty((*rows.shape, self.d), np.float32)
        for index, shard in enumerate(self._shards):
            if (owned := owners == index).any():
                values[owned] = shard().take(local_rows[owned])
        return values

    def write_in_int8(self, folder: Location) -> None:
        """Write a copy with a quarter of the bytes."""
        for index, shard in enumerate(self._shards):
            shard().write_in_int8(shard_path(folder, self.name, index, len(self._shards)))


def _tensors(
    shape: TableShape, chunks: Iterable[np.ndarray] = (), scale: float | None = None
) -> dict[str, StreamedTensor]:
    if scale is None:
        return {"rows": StreamedTensor(_FLOAT, (shape.n_rows, shape.d), chunks)}
    return {
        "scale": StreamedTensor(_FLOAT, (1,), [np.array([scale])]),
        "rows": StreamedTensor(_INT8, (shape.n_rows, shape.d), chunks),
    }


def _count_shards(folder: Location, name: str) -> int:
    pattern = f"{name}-*-of-*.safetensors"
    matches = (re.search(r"-of-(0*[1-9]\d*)\.\w+$", path.name) for path in folder.glob(pattern))
    counts = sorted({int(match[1]) for match in matches if match})
    if not counts:
        raise InputError(f"{folder / pattern} is missing. {_REMEDY}")
    if len(counts) > 1:
        raise InputError(
            f"{folder / pattern} mixes saves by {counts[0]} and by {counts[1]} shards. "
            "Remove the files of the older one."
        )
    return counts[0]


def _map(path: Location, shape: TableShape) -> _MappedShard:
    try:
        size = (local := fetched(path)).stat().st_size
        with local.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(length, 1 << 16)))
        found = header["rows"]["shape"]
    except FileNotFoundError:
        raise InputError(f"{path} is missing. {_REMEDY}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is cut short or is not an embedding file. {_REMEDY}") from None
    is_int8 = "scale" in header
    if header != header_of(_tensors(shape, scale=1.0 if is_int8 else None)):
        raise InputError(
            f"{path} holds a tensor of shape {found}, where [{shape.n_rows}, {shape.d}] "
            f"is expected: it belongs to another model. {_REMEDY}"
        )
    expected = 8 + length + header["rows"]["data_offsets"][1]
    if size != expected:
        raise InputError(f"{path} has {size:,} bytes instead of {expected:,}. {_REMEDY}")
    # A plain array, since indexing a memmap goes through Python.
    data = np.asarray(np.memmap(local, mode="r"))[8 + length :]
    if not is_int8:
        return _MappedShard(data.view(_FLOAT).reshape(shape.n_rows, shape.d))
    scale, rows = np.split(data, [_FLOAT.itemsize])
    return _MappedShard(rows.view(_INT8).reshape(shape.n_rows, shape.d), scale.view(_FLOAT)[0])


class MappedRows:
    """A model's embedding tables, read from their files: only the pages in use are loaded."""

    def __init__(self, folder: Location, shapes: Sequence[TableShape]) -> None:
        self._tables = [
            SavedMatrix(folder, f"embeddings-{table}", shape) for table, shape in enumerate(shapes)
        ]

    def of_width(self, d: int) -> SavedMatrix:
        """Return the table whose rows have `d` values."""
        return next(table for table in self._tables if table.d == d)

    def write_in_int8(self, folder: Location) -> None:
        for table in self._tables:
            table.write_in_int8(folder)

    def pull(self, ids: Sequence[Tensor]) -> list[Tensor]:
        """Look up each table's ids [n, slots], and return their values [n, slots, d]."""
        return [
            torch.from_numpy(table.take(rows.masked_fill(rows == PADDING, 0).numpy()))
            for table, rows in zip(self._tables, ids, strict=True)
        ]
