"""Splits CSV files into cells once, and has the engine hold those for all later passes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import pyarrow as pa

from tabray.engine.pieces import cut_large_files
from tabray.engine.protocol import Engine
from tabray.features.rows import Handle
from tabray.preprocess.sources import TableContext
from tabray.table.files import reading
from tabray.table.source import Piece, Table

Context = TypeVar("Context", bound=TableContext)
_PACKED = pa.schema({"piece": "int64", "n_rows": "int64", "batch": "large_binary"})


@dataclass(frozen=True)
class _HeldCells:
    """A piece's batches, compressed. Each is a row of one of the tables."""

    tables: tuple[Handle[pa.Table], ...]
    names: tuple[str, ...]

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        positions = {name: position for position, name in enumerate(self.names)}
        wanted = [positions[name] for name in columns]
        options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
        for table in self.tables:
            for packed in table.get()["batch"]:
                yield from pa.ipc.open_stream(packed.as_buffer(), options=options)


def hold_csv_cells(run: Context) -> Context:
    """The run with tables that no longer read their CSV files, and know their pieces' lengths."""
    sources, engine = run.sources, run.engine
    data = _held(sources.data, engine)
    held_out = {part: _held(table, engine) for part, table in sources.held_out.items()}
    return replace(run, sources=replace(sources, data=data, held_out=held_out))


def _held(table: Table, engine: Engine) -> Table:
    pieces = list(cut_large_files(table, engine).pieces)
    # Only a CSV file has to be read to be counted.
    unread = {index: piece for index, piece in enumerate(pieces) if piece.n_rows is None}
    if not unread:
        return table
    packed = engine.read([partial(_pack, index, piece) for index, piece in unread.items()]).tables
    tables, n_rows = defaultdict(list), Counter[int]()
    for handle, found in zip(packed, engine.run([partial(_count, t) for t in packed]), strict=True):
        index, count = found.get()
        tables[index].append(handle)
        n_rows[index] += count
    for index, piece in unread.items():
        cells = _HeldCells(tuple(tables[index]), _names(piece))
        pieces[index] = replace(piece, chunk=cells, n_rows=n_rows[index])
    return replace(table, pieces=tuple(pieces))


def _names(piece: Piece) -> tuple[str, ...]:
    return tuple(name for name in piece.shard_names.values() if name not in piece.partition)


def _pack(index: int, piece: Piece) -> Iterator[pa.Table]:
    names = _names(piece)
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with reading(piece.name):
        for batch in piece.chunk.batches(names):
            sink, cells = pa.BufferOutputStream(), batch.select(names)
            with pa.ipc.new_stream(sink, cells.schema, options=options) as writer:
                writer.write_batch(cells)
            yield pa.table([[index], [len(batch)], [sink.getvalue().to_pybytes()]], schema=_PACKED)


def _count(packed: Handle[pa.Table]) -> tuple[int, int]:
    """The table's piece and its number of rows. An engine joins only one reader's tables."""
    table = packed.get()
    return table["piece"][0].as_py(), sum(table["n_rows"].to_pylist())
