"""One file or in-memory table, described from its header alone and cut into chunks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabray.table.cells import interval_lengths, with_extensions
from tabray.table.csv import UNTYPED, CsvFile, open_csv
from tabray.table.delta import LoggedFile
from tabray.table.files import File, check_width, reading
from tabray.table.options import CsvOptions

BATCH_ROWS = 65_536
BATCH_BYTES = 64 << 20
PART_ROWS = 500_000
_COMPRESSION_RATIO = 5  # a guess, for sizes
_INTERVAL = pa.binary(12)  # what Arrow makes of Parquet's months, days and milliseconds


class Chunk(Protocol):
    def batches(self, columns: Sequence[str]) -> Iterable[pa.RecordBatch]:
        """The rows, with at least these columns, in the shard's names and types."""


@dataclass(frozen=True)
class Shard:
    """The columns and chunks of one file, or of one table in memory."""

    name: str
    schema: pa.Schema
    chunks: tuple[tuple[Chunk, int | None], ...]  # each with its row count; none if no rows
    n_bytes: int
    partition: tuple[tuple[str, str | None], ...] = ()
    fits_float: frozenset[str] = frozenset()  # integer columns known to be within ±2**53
    is_csv: bool = False
    folders: tuple[str, ...] = ()  # see `File.folders`

    @property
    def folder_columns(self) -> dict[str, str | None]:
        """The columns that come from folder names. A column inside the file wins."""
        return {name: value for name, value in self.partition if name not in self.schema.names}

    @property
    def names(self) -> list[str]:
        return [*self.schema.names, *self.folder_columns]


@dataclass(frozen=True)
class Sharded:
    """A table whose shards are described already, such as the blocks of a Ray Dataset."""

    shards: tuple[Shard, ...]


@dataclass(frozen=True)
class RowGroups:
    file: File
    indices: tuple[int, ...]
    row_bytes: int
    durations: frozenset[str]  # the columns that hold durations, as intervals or otherwise
    index: tuple[str, range] | None  # a pandas index that the file describes and does not store

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        n_rows = max(1, min(BATCH_ROWS, BATCH_BYTES // max(self.row_bytes, 1)))
        with self.file.filesystem.open_input_file(self.file.path) as stream:
            # Spark's INT96 in nanoseconds, the default, would wrap 9999-12-31 around to 1816.
            parquet = pq.ParquetFile(
                stream, pre_buffer=False, buffer_size=1 << 18, coerce_int96_timestamp_unit="us"
            )
            stored = [name for name in columns if not self.index or name != self.index[0]]
            start = 0
            for batch in parquet.iter_batches(n_rows, self.indices, stored, use_threads=False):
                yield self._completed(batch, start)
                start += batch.num_rows

    def _completed(self, batch: pa.RecordBatch, start: int) -> pa.RecordBatch:
        for position, field in enumerate(batch.schema):
            if field.type == _INTERVAL and field.name in self.durations:
                lengths = interval_lengths(batch[position], "<i4,<i4,<u4", 1e3)
                batch = batch.set_column(position, field.name, lengths)
        if self.index:
            name, rows = self.index[0], self.index[1][start : start + batch.num_rows]
            batch = batch.append_column(name, pa.array(np.arange(rows.start, rows.stop, rows.step)))
        return batch


@dataclass(frozen=True)
class LoggedChunk:
    """Row groups of a Delta table's file, in the table's columns and without deleted rows."""

    chunk: Chunk
    in_file: dict[str, str]  # the table's name for a column -> the file's, if the file has it
    deleted: np.ndarray  # positions in the chunk

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in self.chunk.batches([self.in_file[n] for n in columns if n in self.in_file]):
            rows = batch.select([])
            for name in columns:
                cells = batch[self.in_file[name]] if name in self.in_file else pa.nulls(len(batch))
                rows = rows.append_column(name, cells)
            if len(self.deleted):
                is_kept = ~np.isin(np.arange(start, start + len(batch)), self.deleted)
                rows = rows.filter(is_kept) if columns else rows[: is_kept.sum()]
            start += len(batch)
            yield rows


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


def memory_shard(data: pa.Table) -> Shard:
    check_width("The table", data.num_columns)
    data = with_extensions(data)
    slices = [data[start : start + PART_ROWS] for start in range(0, data.num_rows, PART_ROWS)]
    chunks = tuple((Slice(rows), rows.num_rows) for rows in slices)
    return Shard("The table", data.schema, chunks, data.nbytes)


def file_shards(files: Sequence[File], csv: CsvOptions, wanted: Sequence[str]) -> Iterator[Shard]:
    dialect = None
    for file in files:
        if not file.size:
            continue
        with reading(file.name):
            if file.is_parquet():
                shard = _parquet_shard(file, wanted)
            elif text := open_csv(file, csv, wanted, dialect):
                shard, dialect = _csv_shard(text), text.dialect
            else:
                continue
        shard = replace(shard, partition=file.partition, folders=file.folders)
        yield _as_logged(shard, file.logged) if file.logged else shard


def _csv_shard(text: CsvFile) -> Shard:
    schema = pa.schema(pa.field(name, pa.string(), metadata=UNTYPED) for name in text.names)
    n_bytes = 2 * text.file.size * (_COMPRESSION_RATIO if text.file.is_compressed else 1)
    chunks = () if text.is_empty else ((text, None),)
    return Shard(text.file.name, schema, chunks, n_bytes, is_csv=True)


def _parquet_shard(file: File, wanted: Sequence[str]) -> Shard:
    with file.filesystem.open_input_file(file.path) as stream:
        parquet = pq.ParquetFile(stream)
        metadata, schema = parquet.metadata, _parquet_schema(parquet)
    check_width(file.name, len(schema))
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    # Dictionary encoding makes the recorded size far less than the size in memory.
    n_bytes = sum(group.total_byte_size + 8 * len(schema) * group.num_rows for group in groups)
    described = _range_index(schema, metadata.num_rows, wanted)
    durations = frozenset(field.name for field in schema if pa.types.is_duration(field.type))
    row_bytes = n_bytes // max(metadata.num_rows, 1)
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
    chunks, start = [], 0
    for run, size in zip(runs, sizes, strict=True):
        labels = described and (described[0], described[1][start : start + size])
        chunks.append((RowGroups(file, tuple(run), row_bytes, durations, labels), size))
        start += size
    fits_float = frozenset(
        column.path
        for index, column in enumerate(map(metadata.schema.column, range(metadata.num_columns)))
        if column.physical_type == "INT64"
        and column.logical_type.type in ("NONE", "INT")
        and all(_fits_float(group.column(index).statistics) for group in groups)
    )
    fields = [*schema, *([pa.field(described[0], pa.int64())] if described else [])]
    return Shard(file.name, pa.schema(fields), tuple(chunks), n_bytes, fits_float=fits_float)


def _as_logged(shard: Shard, logged: LoggedFile) -> Shard:
    """The shard as its Delta log means it. A column added since it was written is null."""
    stored = {name.casefold(): name for name in shard.schema.names}  # Delta ignores case
    folded = {name: physical.casefold() for name, physical in logged.columns}
    in_file = {name: stored[physical] for name, physical in folded.items() if physical in stored}
    schema = pa.schema(
        shard.schema.field(in_file[name]).with_name(name) if name in in_file else (name, pa.null())
        for name, _ in logged.columns
    )
    chunks, start = [], 0
    for chunk, n_rows in shard.chunks:
        assert n_rows is not None  # Parquet knows
        first, last = np.searchsorted(logged.deleted, [start, start + n_rows])
        deleted = logged.deleted[first:last] - start
        if n_left := n_rows - len(deleted):
            chunks.append((LoggedChunk(chunk, in_file, deleted), n_left))
        start += n_rows
    fits_float = frozenset(name for name in in_file if in_file[name] in shard.fits_float)
    return replace(shard, schema=schema, chunks=tuple(chunks), fits_float=fits_float)


def _parquet_schema(parquet: pq.ParquetFile) -> pa.Schema:
    """Arrow's schema, with INT96 in microseconds and intervals as durations."""
    schema = parquet.schema_arrow
    for column in parquet.schema:
        if (position := schema.get_field_index(column.path)) < 0:
            continue
        field = schema.field(position)
        if column.physical_type == "INT96":
            schema = schema.set(position, field.with_type(pa.timestamp("us", field.type.tz)))
        elif column.converted_type == "INTERVAL":
            schema = schema.set(position, field.with_type(pa.duration("us")))
    return schema


def _range_index(schema: pa.Schema, n_rows: int, wanted: Sequence[str]) -> tuple[str, range] | None:
    """A pandas RangeIndex. It only numbers the rows, so it is a column only if asked for."""
    match (schema.pandas_metadata or {}).get("index_columns"):
        case [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}]:
            rows = range(start, stop, step)
            if name in wanted and name not in schema.names and len(rows) == n_rows:
                return name, rows
    return None


def _fits_float(statistics: pq.Statistics | None) -> bool:
    if statistics is None or not statistics.has_min_max:
        return statistics is not None and not statistics.num_values
    return bool(max(-statistics.min, statistics.max) <= 2**53)
