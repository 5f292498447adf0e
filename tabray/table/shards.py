"""One file or in-memory table, described from its header alone and cut into parts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tabray.errors import InputError
from tabray.table.cells import plain_type
from tabray.table.csv import UNTYPED, CsvOptions, open_csv
from tabray.table.files import File, check_width, reading

BATCH_ROWS = 65_536
BATCH_BYTES = 64 << 20
PART_ROWS = 500_000
_COMPRESSION_RATIO = 5  # a guess, for sizes

_UNCONVERTIBLE = (pa.ArrowException, OverflowError, TypeError, UnicodeError)

InMemory: TypeAlias = pa.Table | pd.DataFrame | Mapping[str, Any] | list[Mapping[str, Any]]


class Part(Protocol):
    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The rows, with at least these columns, in the shard's own names and types."""


@dataclass(frozen=True)
class Shard:
    name: str
    schema: pa.Schema
    parts: tuple[tuple[Part, int | None], ...]  # each with its number of rows; none if no rows
    n_bytes: int
    partition: tuple[tuple[str, str | None], ...] = ()
    fits_float: frozenset[str] = frozenset()  # integer columns known to be within ±2**53
    is_csv: bool = False
    folders: tuple[str, ...] = ()  # see `File.folders`


@dataclass(frozen=True)
class Sharded:
    """A table whose shards are described already, such as the blocks of a Ray Dataset."""

    shards: tuple[Shard, ...]


@dataclass(frozen=True)
class RowGroups:
    file: File
    indices: tuple[int, ...]
    row_bytes: int

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        n_rows = max(1, min(BATCH_ROWS, BATCH_BYTES // max(self.row_bytes, 1)))
        with self.file.filesystem.open_input_file(self.file.path) as stream:
            parquet = pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 18)
            yield from parquet.iter_batches(n_rows, self.indices, columns, use_threads=False)


@dataclass(frozen=True)
class Slice:
    table: pa.Table

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for start in range(0, self.table.num_rows, BATCH_ROWS):
            yield from self.table.select(columns)[start : start + BATCH_ROWS].to_batches()

    def __reduce__(self) -> tuple[type["Slice"], tuple[pa.Table]]:
        # Pickling a slice as it is would send the whole table with it.
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return Slice, (pa.ipc.open_stream(sink.getvalue()).read_all(),)


def as_arrow(data: InMemory, names: Sequence[str] | None) -> pa.Table:
    """`names`, if given, lists the only columns that are worth converting."""
    if isinstance(data, pa.Table):
        return data
    if isinstance(data, Mapping) and names and all(name in data for name in names):
        with suppress(*_UNCONVERTIBLE):  # one call, for the latency
            row = pa.array([{name: data[name] for name in names}], from_pandas=True)
            if not any(isinstance(field.type, pa.BaseExtensionType) for field in row.type):
                return pa.Table.from_struct_array(row)
    wanted = {name.strip().casefold() for name in names or ()}
    columns = [
        (str(name), cells)
        for name, cells in _columns(data, names or ())
        if not wanted or str(name).strip().casefold() in wanted
    ]
    if len(columns) < len(wanted):  # all are needed, to suggest the one that was meant
        return as_arrow(data, None)
    arrays = [_to_arrow(cells) for _, cells in columns]
    return pa.Table.from_arrays(arrays, [name for name, _ in columns])


def memory_shard(data: pa.Table) -> Shard:
    check_width("The table", data.num_columns)
    slices = [data[start : start + PART_ROWS] for start in range(0, data.num_rows, PART_ROWS)]
    parts = tuple((Slice(rows), rows.num_rows) for rows in slices)
    return Shard("The table", data.schema, parts, data.nbytes)


def file_shards(files: Sequence[File], csv: CsvOptions, wanted: Sequence[str]) -> Iterator[Shard]:
    dialect = None
    for file in files:
        if not file.size:
            continue
        with reading(file.name):
            if file.is_parquet():
                yield _parquet_shard(file)
            elif text := open_csv(file, csv, wanted, dialect):
                dialect = text.dialect
                fields = [pa.field(name, pa.string(), metadata=UNTYPED) for name in text.names]
                is_packed = file.path.endswith((".gz", ".bz2", ".zst", ".lz4", ".zip"))
                n_bytes = 2 * file.size * (_COMPRESSION_RATIO if is_packed else 1)
                parts = () if text.is_empty else ((text, None),)
                yield Shard(
                    file.name,
                    pa.schema(fields),
                    parts,
                    n_bytes,
                    file.partition,
                    is_csv=True,
                    folders=file.folders,
                )


def _columns(data: InMemory, names: Sequence[str]) -> Iterable[tuple[Any, Any]]:
    if isinstance(data, pd.DataFrame):
        return data.items()
    rows = [data] if isinstance(data, Mapping) else data
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError("Each row must be a dict from column names to values.")
    # The first row has the say, so that ragged rows cannot make a table that is mostly gaps.
    known = list(rows[0] if rows else names)
    for index, row in enumerate(rows):
        for name in names:
            if (name in row) != (name in rows[0]):
                raise InputError(
                    f'Row {1 if name in row else index + 1} has no "{name}". Give null for a '
                    "missing value."
                )
    return ((name, [row.get(name) for row in rows]) for name in known)


def _to_arrow(cells: pd.Series | list[Any]) -> pa.Array:
    """Text stands in for mixed types, huge integers, UUIDs, periods and intervals."""
    with suppress(*_UNCONVERTIBLE):
        array = pa.array(cells, from_pandas=True)
        if not isinstance(plain_type(array.type), pa.BaseExtensionType) and not _is_blurred(
            cells, array
        ):
            return array
    return pa.array(
        [str(cell).encode(errors="replace") for cell in cells],
        pa.string(),
        mask=pd.Series(cells, dtype=object).isna().to_numpy(bool),
    )


def _is_blurred(cells: pd.Series | list[Any], array: pa.Array) -> bool:
    """Arrow would cut a time down to its neighbours' date, and make True a 1.0 among floats."""
    if array.type == pa.date32():
        return any(isinstance(cell, datetime) for cell in cells)
    is_mixed = array.type == pa.float64() and (isinstance(cells, list) or cells.dtype == "O")
    return is_mixed and any(isinstance(cell, bool) for cell in cells)


def _parquet_shard(file: File) -> Shard:
    with file.filesystem.open_input_file(file.path) as stream:
        parquet = pq.ParquetFile(stream)
        metadata, schema = parquet.metadata, parquet.schema_arrow
    check_width(file.name, len(schema))
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    # Dictionary encoding makes the recorded size far less than the size in memory.
    n_bytes = sum(group.total_byte_size + 8 * len(schema) * group.num_rows for group in groups)
    runs: list[list[int]] = []
    sizes: list[int] = []
    for index, group in enumerate(groups):
        if not group.num_rows:
            continue
        if not runs or sizes[-1] + group.num_rows > PART_ROWS:
            runs.append([])
            sizes.append(0)
        runs[-1].append(index)
        sizes[-1] += group.num_rows
    parts = tuple(
        (RowGroups(file, tuple(run), n_bytes // metadata.num_rows), size)
        for run, size in zip(runs, sizes, strict=True)
    )
    fits_float = frozenset(
        column.path
        for index, column in enumerate(map(metadata.schema.column, range(metadata.num_columns)))
        if column.physical_type == "INT64"
        and column.logical_type.type in ("NONE", "INT")
        and all(_fits_float(group.column(index).statistics) for group in groups)
    )
    fields = [field for field in schema if not field.name.startswith("__index_level_")]
    return Shard(
        file.name,
        pa.schema(fields),
        parts,
        n_bytes,
        file.partition,
        fits_float,
        folders=file.folders,
    )


def _fits_float(statistics: pq.Statistics | None) -> bool:
    if statistics is None or not statistics.has_min_max:
        return statistics is not None and not statistics.num_values
    return bool(max(-statistics.min, statistics.max) <= 2**53)
