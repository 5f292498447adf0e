"""The job's tables, opened and checked from their headers, and the context that reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tabray.config.job import Job
from tabray.config.overrides import check_column_names
from tabray.engine.protocol import Engine
from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.table.files import find_files
from tabray.table.source import Table, open_table
from tabray.table.split import Part

T = TypeVar("T")


@dataclass(frozen=True)
class Sources:
    """The tables that a job reads."""

    data: Table
    held_out: dict[Part, Table]  # the parts that have files of their own
    features: tuple[str, ...]

    @property
    def tables(self) -> list[Table]:
        return [self.data, *self.held_out.values()]

    @property
    def n_bytes(self) -> int:
        return sum(table.n_bytes for table in self.tables)


def open_sources(job: Job, only: Sequence[str] = ()) -> Sources:
    """Opens the tables. `only` lists the features, if an earlier run has settled them."""
    given = {key: path for key, path in vars(job.paths).items() if path is not None}
    given |= job.in_memory
    if "data" not in given:
        raise InputError("There is no table to read. Give DATA, or `data:` in the job file.")
    valid, test = (
        {file.path for file in find_files(path)} if path else set()
        for path in (job.paths.valid, job.paths.test)
    )
    if shared := valid & test:
        raise InputError(
            f"{min(shared)} is given to both --valid and --test, but the test rows must not steer "
            "training. Drop --valid to have validation rows split off the table."
        )
    data = open_table(
        given["data"],
        [*only, *job.table.essential] if only else job.table.named,
        ignore=job.table.ignore,
        only_required=bool(only),
        held_out=valid | test,
        csv=job.csv,
    )
    held_out = {
        part: open_table(given[key], data.schema.names, only_required=True, csv=job.csv)
        for part, key in ((Part.VALID, "valid"), (Part.TEST, "test"))
        if key in given
    }
    for table in (data, *held_out.values()):
        if not table.pieces:
            raise InputError(f"{table.name} has no rows. Check the path.")
    others = {*job.table.target, *job.table.set_aside}
    features = tuple(name for name in data.schema.names if name not in others)
    if not features:
        raise InputError(f"{data.name} has no column to learn from besides the target.")
    check_column_names(job.overrides, [*features, *job.table.ignore])
    return Sources(data, held_out, features)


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
