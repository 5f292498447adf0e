"""Opening a table: many shards under one schema, in pieces that workers read on their own."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError, suggestion
from tabray.table.cells import folded_name, is_extension
from tabray.table.common_types import cast, common_field
from tabray.table.files import find_files, reading
from tabray.table.frames import InMemory, as_arrow, is_in_memory
from tabray.table.ids import with_nulls
from tabray.table.options import CsvOptions
from tabray.table.shards import (
    BATCH_BYTES,
    BATCH_ROWS,
    Chunk,
    Shard,
    Sharded,
    file_shards,
    memory_shard,
)

Data: TypeAlias = str | Path | InMemory | Sharded
MAX_CELL_BYTES = 32 << 20
_OF_ANY_LENGTH = (pa.string(), pa.binary())
_UNNAMED_INDEX = "__index_level_"  # how Arrow stores a pandas index that has no name


@dataclass(frozen=True)
class Piece:
    """A CSV file or part of one, a run of Parquet row groups, or a slice of a table in memory."""

    name: str
    n_rows: int | None  # None when only reading can tell
    schema: pa.Schema
    chunk: Chunk
    shard_names: dict[str, str]  # the table's name for a column -> the shard's
    partition: dict[str, str | None]  # by the shard's names
    folders: tuple[str, ...]  # see `File.folders`
    nulls: tuple[str, ...]  # from --null

    def count(self) -> int:
        if self.n_rows is not None:
            return self.n_rows
        return sum(batch.num_rows for batch in self.read([]))

    def read(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Stream the rows in order, in the table's names and types. No batch is empty."""
        schema = self.schema
        if columns is not None:
            schema = pa.schema([schema.field(name) for name in dict.fromkeys(columns)])
        names = [self.shard_names[name] for name in schema.names]
        with reading(self.name):
            for batch in self.chunk.batches([name for name in names if name not in self.partition]):
                n_bytes = max(batch.nbytes, 1)
                step = max(1, min(BATCH_ROWS, BATCH_BYTES * batch.num_rows // n_bytes))
                for start in range(0, batch.num_rows, step):
                    yield self._conform(batch.slice(start, step), names, schema)

    def _conform(self, batch: pa.RecordBatch, names: list[str], schema: pa.Schema) -> pa.Table:
        if not names:
            return pa.Table.from_batches([batch.select([])])
        arrays = [
            pa.repeat(pa.scalar(self.partition[name], pa.string()), batch.num_rows)
            if name in self.partition
            else self._cast(batch[name], name, dtype)
            for name, dtype in zip(names, schema.types, strict=True)
        ]
        return pa.Table.from_arrays(list(map(self._cleaned, arrays, schema.names)), schema=schema)

    def _cleaned(self, cells: pa.Array, name: str) -> pa.Array:
        """Refuse a huge cell, and empty those that --null names."""
        is_long = cells.nbytes > MAX_CELL_BYTES and cells.type in _OF_ANY_LENGTH
        if is_long and (n_bytes := pc.max(pc.binary_length(cells)).as_py() or 0) > MAX_CELL_BYTES:
            raise InputError(
                f'{self.name} has a cell of {n_bytes >> 20:,} MB in column "{name}", and the '
                f"limit is {MAX_CELL_BYTES >> 20} MB. Shorten it, or pass --ignore {name}."
            )
        return cells if is_extension(cells.type) else with_nulls(cells, self.nulls)

    def _cast(self, cells: pa.Array, name: str, dtype: pa.DataType) -> pa.Array:
        try:
            cells = cast(cells, dtype)
            if dtype == pa.string():
                cells.validate(full=True)  # Arrow trusts a Parquet file's text to be UTF-8
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise InputError(
                f'{self.name}: column "{name}" cannot be read as {dtype}: '
                f"{str(error).rstrip('.'):.200}. Convert it, or pass --ignore {name}."
            ) from error
        return cells


@dataclass(frozen=True)
class Table:
    """An opened table: one schema, and the pieces that hold its rows."""

    name: str
    schema: pa.Schema
    pieces: tuple[Piece, ...]  # none if there are no rows
    n_bytes: int  # a rough size in memory


def open_table(
    data: Data,
    required: Sequence[str],
    *,
    ignore: Sequence[str] = (),
    only_required: bool = False,
    held_out: Collection[str] = (),
    keep: Collection[str] = (),
    csv: CsvOptions = CsvOptions(),  # noqa: B008 (it is frozen)
) -> Table:
    """Describe a file, folder, glob, URI or in-memory table from its headers alone.

    `held_out` has the `File.path` of each file to leave out. Columns come in plain types, but those
    to `keep` hold on to a type that means more than its values, such as UUID.
    """
    required = list(dict.fromkeys(required))
    if is_in_memory(data):
        table = as_arrow(data, required if only_required else None, optional=ignore)
        shards = [memory_shard(table)]
        name = "the table"
    elif isinstance(data, Sharded):
        if not (shards := list(data.shards)):
            raise InputError("The dataset has no rows.")
        name = "the dataset"
    elif isinstance(data, str | Path) and str(data):
        name = str(data)
        if not (files := [file for file in find_files(name) if file.path not in held_out]):
            raise InputError(
                f"{name} is also given to --valid or --test, whose rows must not be trained on. "
                "Give those other files, or drop them to have the table split."
            )
        shards = list(file_shards(files, csv, required))
        if not shards:
            raise InputError(f"{name} is empty: it has no header and no rows. Check the path.")
    else:
        raise InputError(
            f"The data is {data!r:.60}. Give a path, a DataFrame, an Arrow table or a Ray Dataset."
        )
    ignore = () if only_required else ignore
    _check_ignored(name, shards, ignore)
    # A shard without rows does not count, as writers often give it no columns or the wrong types.
    shards = [shard for shard in shards if shard.chunks] or shards[:1]
    spellings = [(shard, _spellings(shard, required, ignore, only_required)) for shard in shards]
    _check_same_columns(spellings)
    schema = pa.schema(
        common_field(column, [(shard, names[column]) for shard, names in spellings], column in keep)
        for column in spellings[0][1]
    )
    pieces = tuple(
        Piece(shard.name, size, schema, chunk, names, shard.folder_columns, shard.folders, csv.null)
        for shard, names in spellings
        for chunk, size in shard.chunks
    )
    return Table(name, schema, pieces, sum(shard.n_bytes for shard in shards))


def open_present(
    data: Data,
    required: Sequence[str],
    optional: Sequence[str],
    csv: CsvOptions,
    keep: Collection[str] = (),
) -> Table:
    """Opens only the `required` columns, and those of the `optional` that the table has."""
    data = as_arrow(data, None) if is_in_memory(data) else data  # a stream is read only once
    matches = _lookup(optional, open_table(data, required, csv=csv).schema.names)
    names = [*required, *(name for name in optional if matches[name])]
    return open_table(data, names, only_required=True, keep=keep, csv=csv)


def is_ray_dataset(data: object) -> bool:
    return type(data).__module__.startswith("ray.data.")


def in_order(dataset: Any) -> Any:
    """A Ray Dataset as Arrow blocks that keep their order. The caller's dataset is not changed."""
    converted = dataset.map_batches(lambda table: table, batch_size=None, batch_format="pyarrow")
    converted = converted.copy(converted, _deep_copy=True)  # or they would share their context
    converted.context.execution_options.preserve_order = True
    return converted


def _lookup(wanted: Sequence[str], names: Sequence[str]) -> dict[str, list[str]]:
    """The matches of each wanted name: itself, or else those that differ in case or padding."""
    exact, taken = set(names), set(wanted)
    similar: dict[str, list[str]] = {}
    for name in names:
        if name not in taken:
            similar.setdefault(folded_name(name), []).append(name)
    return {
        name: [name] if name in exact else similar.get(folded_name(name), []) for name in wanted
    }


def _check_ignored(table: str, shards: list[Shard], ignore: Sequence[str]) -> None:
    # A misspelt --ignore would silently leave a leaking column in.
    names = list({name for shard in shards for name in shard.names})
    for name, matches in _lookup(ignore, names).items():
        if not matches:
            raise InputError(
                f'--ignore names "{name}", but {table} has no such column.{suggestion(name, names)}'
            )


def _spellings(
    shard: Shard, required: Sequence[str], ignore: Sequence[str], only_required: bool
) -> dict[str, str]:
    """The shard's name for each of the table's columns."""
    names = shard.names
    renamed: dict[str, str] = {}
    for name, matches in _lookup(required, names).items():
        if not matches:
            raise _missing(shard, name)
        if len(set(matches)) > 1 or matches[0] in renamed:
            raise InputError(
                f'In {shard.name}, "{name}" and "{matches[0]}" differ only in case or padding '
                "from another column's name. Spell the name exactly."
            )
        renamed[matches[0]] = name
    ignored = {match for matches in _lookup(ignore, names).values() for match in matches}
    ignored |= {name for name in names if name.startswith(_UNNAMED_INDEX)}
    kept = [n for n in names if n in renamed or not (only_required or n in ignored)]
    for name, count in Counter(kept).items():
        if count > 1:
            raise InputError(
                f'{shard.name} has {count} columns named "{name}". Give each its own name.'
                + (" If the file has no header, pass --no-header." if shard.is_csv else "")
            )
    return {renamed.get(name, name): name for name in (renamed if only_required else kept)}


def _missing(shard: Shard, name: str) -> InputError:
    names = shard.names
    listed = ", ".join(f'"{known:.40}"' for known in names[:12]) + ", …" * (len(names) > 12)
    advice = suggestion(name, names) or f" It has {listed or 'none'}."
    if shard.is_csv and not suggestion(name, names):
        advice += " If it has no header, pass --names, or --no-header for column1, column2, …"
    return InputError(f'{shard.name} has no column "{name}".{advice}')


def _check_same_columns(spellings: list[tuple[Shard, dict[str, str]]]) -> None:
    owner: dict[str, str] = {}
    for shard, names in spellings:
        owner = dict.fromkeys(names, shard.name) | owner
    for shard, names in spellings:
        for name in owner:
            if name not in names:
                raise InputError(
                    f'{shard.name} has no column "{name}", which {owner[name]} has.\n'
                    f"Add it, or leave it out with --ignore {name}."
                )
