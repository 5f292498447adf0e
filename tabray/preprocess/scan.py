"""A pass over a job's tables, in which each row has its number."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tabray.engine.protocol import Engine
from tabray.errors import InputError, naming
from tabray.features.rows import Rows
from tabray.preprocess.sources import Sources
from tabray.table.source import Piece
from tabray.table.split import Part


@dataclass(frozen=True)
class Origin:
    """A piece of a table, and where it starts in the whole."""

    piece: Piece
    first_row: int
    part: Part | None  # None if the split decides


# Takes a batch, its rows' numbers, and where it came from.
Transform: TypeAlias = Callable[[pa.Table, np.ndarray, Origin], pa.Table]


@dataclass(frozen=True)
class Scan:
    """The pieces of a job's tables, ready to be read through a transform."""

    origins: tuple[Origin, ...]
    n_rows: int  # in DATA
    engine: Engine

    @classmethod
    def of(cls, sources: Sources, engine: Engine) -> "Scan":
        tables = [(None, sources.data), *sources.held_out.items()]
        pieces = [(part, piece) for part, table in tables for piece in table.pieces]
        counted = iter(engine.run([piece.count for _, piece in pieces if piece.n_rows is None]))
        origins, n_rows, n_data = [], 0, 0
        for part, piece in pieces:
            origins.append(Origin(piece, n_rows, part))
            n_rows += next(counted).get() if piece.n_rows is None else piece.n_rows
            n_data = n_rows if part is None else n_data
        if not n_data:
            raise InputError(f"{sources.data.name} has no rows. Check the path.")
        return cls(tuple(origins), n_data, engine)

    @property
    def of_data(self) -> "Scan":
        """The scan of DATA alone, without --valid and --test."""
        return replace(self, origins=tuple(o for o in self.origins if o.part is None))

    def read(self, transform: Transform, columns: Sequence[str] | None = None) -> Rows:
        readers = [partial(_read, origin, transform, columns) for origin in self.origins]
        return self.engine.read(readers)

    def records(self, transform: Transform, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Brings back the output of a transform that sums each batch up in a few rows."""
        for table in self.read(transform, columns).tables:
            yield from table.get().to_pylist()


def _read(
    origin: Origin, transform: Transform, columns: Sequence[str] | None
) -> Iterator[pa.Table]:
    first = origin.first_row
    for batch in origin.piece.read(columns):
        row_numbers = np.arange(first, first + len(batch), dtype=np.uint64)
        first += len(batch)
        with naming(origin.piece.name):
            yield transform(batch, row_numbers, origin)
