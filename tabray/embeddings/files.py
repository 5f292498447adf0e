"""A matrix on disk: one safetensors file per shard, with row r in file `r % n_shards`.

The format is a length, a JSON header and the raw values, which are mapped here.
"""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tabray.embeddings.store import TableShape
from tabray.errors import InputError
from tabray.features.padding import PADDING
from tabray.formats.tensors import StreamedTensor, write_tensors
from tabray.storage import Location, fetched

_FLOAT = np.dtype("<f4")
_REMEDY = "Copy the folder again, or train again."


def shard_shape(shape: TableShape, index: int, n_shards: int) -> TableShape:
    """Return the shape of the part of a matrix that shard `index` holds."""
    return TableShape(len(range(index, shape.n_rows, n_shards)), shape.d)


def shard_path(folder: Location, name: str, index: int, n_shards: int) -> Location:
    """Return the path of one shard's file of the matrix `name`."""
    return folder / f"{name}-{index:05}-of-{n_shards:05}.safetensors"


def write_shard(path: Location, shape: TableShape, chunks: Iterable[np.ndarray]) -> None:
    """Write consecutive runs of rows as one tensor, named "rows"."""
    write_tensors(path, {"rows": StreamedTensor(_FLOAT, (shape.n_rows, shape.d), chunks)})


class SavedMatrix:
    """A saved matrix, memory-mapped from the files of however many shards wrote it."""

    def __init__(self, folder: Location, name: str, shape: TableShape) -> None:
        n_shards = _count_shards(folder, name)
        self.d = shape.d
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
            return self._shards[0]().take(rows, axis=0)
        local_rows, owners = np.divmod(rows, len(self._shards))
        values = np.empty((*rows.shape, self.d), np.float32)
        for index, shard in enumerate(self._shards):
            if (owned := owners == index).any():
                values[owned] = shard().take(local_rows[owned], axis=0)
        return values


def _header(shape: TableShape) -> dict[str, object]:
    n_rows, d = int(shape.n_rows), int(shape.d)
    n_bytes = n_rows * d * _FLOAT.itemsize
    return {"rows": {"dtype": "F32", "shape": [n_rows, d], "data_offsets": [0, n_bytes]}}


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


def _map(path: Location, shape: TableShape) -> np.ndarray:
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
    if header != _header(shape):
        raise InputError(
            f"{path} holds a tensor of shape {found}, where float32 [{shape.n_rows}, {shape.d}] "
            f"is expected: it belongs to another model. {_REMEDY}"
        )
    expected = 8 + length + shape.n_rows * shape.d * _FLOAT.itemsize
    if size != expected:
        raise InputError(f"{path} has {size:,} bytes instead of {expected:,}. {_REMEDY}")
    # A plain array, since indexing a memmap goes through Python.
    data = np.asarray(np.memmap(local, mode="r"))[8 + length :]
    return data.view(_FLOAT).reshape(shape.n_rows, shape.d)


class MappedRows:
    """A model's embedding tables, read from their files: only the pages in use are loaded."""

    def __init__(self, folder: Location, shapes: Sequence[TableShape]) -> None:
        self._tables = [
            SavedMatrix(folder, f"embeddings-{table}", shape) for table, shape in enumerate(shapes)
        ]

    def of_width(self, d: int) -> SavedMatrix:
        """Return the table whose rows have `d` values."""
        return next(table for table in self._tables if table.d == d)

    def pull(self, ids: Sequence[Tensor]) -> list[Tensor]:
        """Look up each table's ids [n, slots], and return their values [n, slots, d]."""
        return [
            torch.from_numpy(table.take(rows.masked_fill(rows == PADDING, 0).numpy()))
            for table, rows in zip(self._tables, ids, strict=True)
        ]
