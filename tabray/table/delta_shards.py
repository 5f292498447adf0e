"""A Delta table's files as its log means them: in the table's columns, without deleted rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tabray.table.delta import LoggedFile
from tabray.table.files import File
from tabray.table.shards import Chunk, Shard


@dataclass(frozen=True)
class LoggedChunk:
    part: Chunk
    in_file: dict[str, str]  # the table's name for a column -> the file's, if the file has it
    deleted: np.ndarray  # positions in the part

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in self.part.batches([self.in_file[n] for n in columns if n in self.in_file]):
            rows = batch.select([])
            for name in columns:
                cells = batch[self.in_file[name]] if name in self.in_file else pa.nulls(len(batch))
                rows = rows.append_column(name, cells)
            if len(self.deleted):
                is_kept = ~np.isin(np.arange(start, start + len(batch)), self.deleted)
                rows = rows.filter(is_kept) if columns else rows[: is_kept.sum()]
            start += len(batch)
            yield rows


def as_logged(shards: Iterable[Shard], files: Sequence[File]) -> Iterator[Shard]:
    """The shards of `files`. Those of no Delta table stay as they are."""
    logs = {file.name: file.logged for file in files}
    for shard in shards:
        yield _as_logged(shard, logged) if (logged := logs[shard.name]) else shard


def _as_logged(shard: Shard, logged: LoggedFile) -> Shard:
    """A column that was added after the file was written is null in it."""
    stored = {name.casefold(): name for name in shard.schema.names}  # Delta ignores case
    in_file = {
        name: stored[own.casefold()] for name, own in logged.columns if own.casefold() in stored
    }
    schema = pa.schema(
        shard.schema.field(in_file[name]).with_name(name) if name in in_file else (name, pa.null())
        for name, _ in logged.columns
    )
    parts, start = [], 0
    for part, n_rows in shard.parts:
        assert n_rows is not None  # Parquet knows
        first, last = np.searchsorted(logged.deleted, [start, start + n_rows])
        deleted = logged.deleted[first:last] - start
        if n_left := n_rows - len(deleted):
            parts.append((LoggedChunk(part, in_file, deleted), n_left))
        start += n_rows
    fits_float = frozenset(name for name, own in in_file.items() if own in shard.fits_float)
    return replace(shard, schema=schema, parts=tuple(parts), fits_float=fits_float)
