"""What every step of preprocessing is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from tabray.config.job import Job
from tabray.engine.protocol import Engine
from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.preprocess.sources import Sources

T = TypeVar("T")


@dataclass(frozen=True)
class TableContext:
    """A job, its opened tables, and the engine that reads them."""

    job: Job
    sources: Sources
    engine: Engine

    def map(self, rows: Rows, transform: Callable[[Block], Block]) -> Rows:
        return self.engine.map(rows, lambda table: transform(Block.from_arrow(table)).to_arrow())

    def reduce(self, rows: Rows, summarise: Callable[[Block], T], merge: Callable[..., T]) -> T:
        """Merges each block's summary, and brings the result to this process."""
        return self.engine.gather(rows, lambda block: [summarise(block)], merge)[0].get()
