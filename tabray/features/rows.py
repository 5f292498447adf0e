"""Rows that may live in this process or anywhere on a cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Generic, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from tabray.features.block import Block

_SAMPLED_RUNS = 1024
_RUN_BYTES = 48 << 20

T_co = TypeVar("T_co", covariant=True)


class Handle(Protocol[T_co]):
    """A value that is cheap to pass around, and fetched only where it is needed."""

    def get(self) -> T_co: ...


@dataclass(frozen=True)
class Held(Generic[T_co]):
    """A handle on a value in this process."""

    value: T_co

    def get(self) -> T_co:
        return self.value


@dataclass(frozen=True)
class Rows:
    """A table as an ordered list of Arrow tables, none of them empty."""

    tables: tuple[Handle[pa.Table], ...]
    sizes: tuple[int, ...]
    n_bytes: int

    @classmethod
    def hold(cls, tables: Iterable[pa.Table]) -> "Rows":
        kept = [table for table in tables if len(table)]
        return cls(tuple(map(Held, kept)), tuple(map(len, kept)), sum(t.nbytes for t in kept))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def collect(self) -> pa.Table:
        """Brings every row to this process: for samples and scores, never for the table itself."""
        return pa.concat_tables(table.get() for table in self.tables)

    def blocks(self, start: int = 0, stop: int | None = None) -> Iterator[Block]:
        """The rows in [start, stop). Yields at least one block, so that shapes are known."""
        return self.blocks_of([(start, len(self) if stop is None else stop)])

    def blocks_of(self, spans: Iterable[tuple[int, int]]) -> Iterator[Block]:
        """`blocks` for each start and stop in turn. A table that they share is opened once."""
        opened = lru_cache(1)(lambda index: Block.from_arrow(self.tables[index].get()))
        for start, stop in spans:
            first = min(int(np.searchsorted(self._starts, start, "right")), len(self.tables)) - 1
            last = max(first + 1, int(np.searchsorted(self._starts[:-1], stop)))
            for index in range(first, last):
                offset = int(self._starts[index])
                yield opened(index)[max(0, start - offset) : stop - offset]

    def block(self, start: int = 0, stop: int | None = None) -> Block:
        return Block.concatenate(list(self.blocks(start, stop)))

    def sample(self, n_rows: int) -> Block:
        """About so many rows, in short runs that are spread evenly, however the table is cut."""
        if n_rows >= len(self):
            return self.block()
        n_runs = max(1, min(n_rows, _SAMPLED_RUNS))
        starts = (len(self) * run // n_runs for run in range(n_runs))
        spans = ((start, start + max(1, n_rows // n_runs)) for start in starts)
        return Block.concatenate(list(self.blocks_of(spans)))

    def runs(self) -> Iterator["Rows"]:
        """The table in consecutive pieces, each worth a task and small enough for one."""
        step = max(1, _RUN_BYTES * len(self.tables) // max(1, self.n_bytes))
        for first in range(0, len(self.tables), step):
            sizes = self.sizes[first : first + step]
            n_bytes = self.n_bytes * sum(sizes) // len(self)
            yield Rows(self.tables[first : first + step], sizes, n_bytes)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum((0, *self.sizes))
