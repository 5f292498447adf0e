"""The job's tables, opened and checked from their headers, and the context that reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from tabray.config.job import Job
from tabray.config.overrides import check_column_names
from tabray.engine.protocol import Engine
from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.table.cells import folded_name
from tabray.table.files import find_files
from tabray.table.options import TableOptions
from tabray.table.source import Data, Table, open_table
from tabray.table.split import Part

T = TypeVar("T")


@dataclass(frozen=True)
class ItemsFile:
    """The table of --items."""

    table: Table
    options: TableOptions  # of its columns alone
    attributes: frozenset[str]  # their folded names, those that are ignored too

    def holds(self, column: str) -> bool:
        return folded_name(column) in self.attributes


@dataclass(frozen=True)
class Sources:
    """The tables that a job reads."""

    data: Table
    held_out: dict[Part, Table]  # the parts that have files of their own
    features: tuple[str, ...]
    items: ItemsFile | None = None

    def options(self, job: Job) -> TableOptions:
        return _of_the_table(job.table, self.items)

    @property
    def tables(self) -> list[Table]:
        return [self.data, *self.held_out.values()]

    @property
    def n_bytes(self) -> int:
        return sum(table.n_bytes for table in self.tables)

    @property
    def working_bytes(self) -> int:
        """The memory to fit in one process, which holds the parsed, encoded and CatBoost's rows."""
        return 12 * self.n_bytes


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
    items = _open_items(job, given["items"]) if "items" in given else None
    options = _of_the_table(job.table, items)
    data = open_table(
        given["data"],
        [*only, *options.essential] if only else options.named,
        ignore=options.ignore,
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
    features += tuple(items.table.schema.names if items else ())
    check_column_names(job.overrides, [*features, *job.table.ignore])
    return Sources(data, held_out, features, items)


def _open_items(job: Job, data: Data) -> ItemsFile:
    item, csv = str(job.table.item), job.csv.of_another_table
    names = open_table(data, [item], csv=csv).schema.names
    own = {folded_name(name) for name in job.table.essential}
    attributes = frozenset(map(folded_name, names)) - own
    options = job.table.about(lambda name: folded_name(name) in attributes)
    options = replace(options, user=None, item=None, time=None, valid_from=None, test_from=None)
    others = [name for name in names if name != item and folded_name(name) in own]
    options = replace(
        options, categorical=(item, *options.categorical), ignore=(*options.ignore, *others)
    )
    table = open_table(data, options.named, ignore=options.ignore, csv=csv)
    return ItemsFile(table, options, attributes)


def _of_the_table(options: TableOptions, items: ItemsFile | None) -> TableOptions:
    return options.about(lambda name: not items.holds(name)) if items else options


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
