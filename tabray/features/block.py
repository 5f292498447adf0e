"""A run of rows as a few packed arrays: the form in which rows are stored and moved."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pyarrow as pa

from tabray.table.hashing import mix
from tabray.table.split import Part, groups_or_rows

_MATRIX_TYPES = {"targets": "f8", "numbers": "f4", "hashes": "u8", "indices": "i4"}
_MATRIX_TYPES |= {"bags": "u8", "vectors": "f4", "groups": "u8", "weights": "f4"}
_MATRIX_TYPES |= {"queries": "u8"}


@dataclass(frozen=True)
class Block:
    """Rows with all that any encoder may need, so that a search never reads the source again."""

    row_number: np.ndarray  # uint64 [n]: the row's ordinal in the table
    part: np.ndarray  # int8 [n]: a `Part`
    subfold: np.ndarray  # uint8 [n]
    targets: np.ndarray  # float64 [n, n_targets]: class index or value, NaN if missing
    numbers: np.ndarray  # float32 [n, n_numbers], NaN if missing
    hashes: np.ndarray  # uint64 [n, n_ids]
    # int32 [n, n_keys]: a training row's entry in the fold sums, any other's value; -1 if unknown
    indices: np.ndarray
    bags: np.ndarray  # uint64 [n, n_slots]: the hashes of words and histories, padded with nulls
    vectors: np.ndarray  # float32 [n, the sum of their lengths], NaN if missing
    groups: np.ndarray  # uint64 [n, 1] under --group, else [n, 0]: the hash of the row's group
    weights: np.ndarray  # float32 [n, 1] under --weight, else [n, 0]
    queries: np.ndarray  # uint64 [n, 1] under --query, or of a log's users; else [n, 0]

    def __len__(self) -> int:
        return len(self.row_number)

    @property
    def is_labelled(self) -> np.ndarray:
        return ~np.isnan(self.targets).all(axis=1)

    @property
    def weight(self) -> np.ndarray | None:
        return self.weights[:, 0] if self.weights.shape[1] else None

    @property
    def group(self) -> np.ndarray | None:
        """Each row's group, if there are groups. A row without one is a group by itself."""
        return groups_or_rows(self.groups[:, 0], self.row_number) if self.groups.shape[1] else None

    @property
    def query(self) -> np.ndarray | None:
        """Each row's query, if there are queries. A row without one is a query by itself."""
        if not self.queries.shape[1]:
            return None
        return groups_or_rows(self.queries[:, 0], mix(self.row_number))

    def labelled(self, part: Part) -> Self:
        """The rows of one part that have at least one target."""
        return self[(self.part == part) & self.is_labelled]

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        if isinstance(rows, slice):
            return type(self)(*(array[rows] for array in vars(self).values()))
        taken = np.flatnonzero(rows) if rows.dtype == bool else rows
        return type(self)(*(array.take(taken, axis=0) for array in vars(self).values()))

    @classmethod
    def concatenate(cls, blocks: Sequence[Self]) -> Self:
        by_field = zip(*(vars(block).values() for block in blocks), strict=True)
        return cls(*map(np.concatenate, by_field))

    @classmethod
    def empty(cls, **widths: int) -> Self:
        matrices = {
            name: np.zeros((0, widths.get(name, 0)), t) for name, t in _MATRIX_TYPES.items()
        }
        return cls(np.zeros(0, "u8"), np.zeros(0, "i1"), np.zeros(0, "u1"), **matrices)

    @classmethod
    def of(cls, **arrays: np.ndarray) -> Self:
        """Rows with only these arrays. The others are zero, or have no columns."""
        n_rows, empty = len(next(iter(arrays.values()))), vars(cls.empty())
        return cls(
            **{n: np.zeros((n_rows, *a.shape[1:]), a.dtype) for n, a in empty.items()} | arrays
        )

    def to_arrow(self) -> pa.Table:
        columns = {}
        for name, array in vars(self).items():
            if array.ndim == 1:
                columns[name] = pa.array(array)
            elif width := array.shape[1]:  # Arrow cannot hold lists of no width
                columns[name] = pa.FixedSizeListArray.from_arrays(pa.array(array.ravel()), width)
        return pa.table(columns)

    @classmethod
    def from_arrow(cls, table: pa.Table) -> Self:
        """The inverse of `to_arrow`. It shares the table's memory when that is in one chunk."""
        table = table.combine_chunks()

        def unpack(name: str) -> np.ndarray:
            if name not in table.column_names:
                return np.empty((len(table), 0), _MATRIX_TYPES[name])
            column = table[name].chunk(0) if len(table) else table[name].combine_chunks()
            if not pa.types.is_fixed_size_list(column.type):
                return column.to_numpy()
            return column.flatten().to_numpy().reshape(len(table), column.type.list_size)

        return cls(*(unpack(field.name) for field in fields(cls)))
