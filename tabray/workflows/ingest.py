"""From files to parsed blocks. A sample decides the split and the kinds; then all rows are read."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from tabray.errors import InputError, naming
from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.features.pretrained import contents
from tabray.features.rows import Handle, Rows
from tabray.table.cells import plain
from tabray.table.hashing import uniform
from tabray.table.kinds import find_weight, infer_schema, time_column
from tabray.table.nulls import with_nulls
from tabray.table.schema import Column, Target
from tabray.table.source import Piece
from tabray.table.split import Part
from tabray.table.surprises import find_surprises
from tabray.table.zones import LOCAL, zone_warning
from tabray.training.batches import row_bytes
from tabray.workflows.classes import count_labels, label_warnings, require_known_labels
from tabray.workflows.contents import Encoded, encode_distinct, with_models
from tabray.workflows.engine import Engine
from tabray.workflows.job import Job
from tabray.workflows.sources import Sources
from tabray.workflows.splitter import Splitter

SAMPLE_ROWS = 200_000
_SAMPLE_CELLS, _SAMPLE_BYTES = 20_000_000, 1 << 29
_KEY = "\0key"  # no column of a user's can have this name
_MAX_SURPRISES = 1000  # of a column in a batch
_NO_KEYS = np.empty(0, np.uint64)
_LABEL_COUNTS = pa.schema(
    {"target": "string", "part": "int8", "label": "string", "n_rows": "int64"}
)


@dataclass(frozen=True)
class Layout:
    """How the table is read."""

    fields: Fields
    targets: tuple[Target, ...]
    dropped: dict[str, str]  # name -> reason
    warnings: tuple[str, ...] = ()  # about cells that may have been meant otherwise


@dataclass(frozen=True)
class Ingested:
    layout: Layout
    rows: Rows  # of every part
    sample: Block  # of labelled training rows


@dataclass(frozen=True)
class _Origin:
    """A piece of a table, and its place in the whole."""

    piece: Piece
    first_key: int
    part: Part | None  # None if the split decides


def ingest(job: Job, sources: Sources, engine: Engine, layout: Layout | None = None) -> Ingested:
    """`layout` is an earlier run's, if there is one to follow."""
    engine.say(f"Reading {sources.data.name}")
    origins, n_rows = _number_rows(sources, engine)
    own = [origin for origin in origins if origin.part is None]
    share = min(SAMPLE_ROWS, _SAMPLE_CELLS / len(sources.data.schema)) / n_rows
    share = min(share, 2 * _SAMPLE_BYTES / max(1, sources.data.n_bytes))
    sample = engine.read(_readers(job, own, partial(_sample, job.run.seed, share))).collect()
    keys, sample = sample[_KEY].to_numpy(), sample.drop_columns(_KEY)
    sample = sample.cast(sources.data.schema)  # gives back the fields' metadata

    group = None
    if job.table.group:
        group = Column(job.table.group, "categorical", "--group", nulls=job.csv.null)
    to_hold_out = {Part.VALID, Part.TEST} - set(sources.held_out)
    with naming(sources.data.name):
        splitter = Splitter(_time_column(job, sample, layout), group)
        splitter = splitter.fitted(job, sample, keys, n_rows, to_hold_out)
        in_training = splitter.parts(sample, keys) == Part.TRAIN

    is_new, rare_keys = layout is None, _NO_KEYS
    if layout is None:
        training = sample.filter(in_training)
        surprises: dict[str, pa.Array] = {}
        if share < 1 and not job.resumes_format_1:
            surprises, rare_keys = _surprising_cells(job, training, own, splitter, engine)
        layout = _infer(job, sources, training, surprises, group, engine)
    counts = _count_labels(job, layout, origins, splitter, engine)
    layout = _with_labels(job, sources, layout, counts, is_new)
    warnings = (*layout.warnings, *_zone_warnings(layout, sample, sources, engine))
    layout = replace(layout, warnings=warnings)
    for warning in warnings:
        engine.say(f"Warning: {warning}")

    pieces = [origin.piece for origin in origins]
    encoded = {c: encode_distinct(c, pieces, engine) for c in layout.fields.columns if c.model}
    rows = engine.read(_readers(job, origins, partial(_parse, layout, encoded, splitter)))

    share = min(share, _SAMPLE_BYTES / (n_rows * row_bytes(rows)))
    return Ingested(
        layout, rows, sample_training_rows(rows, job.run.seed, share, engine, rare_keys)
    )


def sample_training_rows(
    rows: Rows, seed: int, share: float, engine: Engine, also: np.ndarray = _NO_KEYS
) -> Block:
    """`also` has the keys of rows without which a column would look empty or constant."""

    def sampled(block: Block) -> list[Block]:
        is_chosen = _is_sampled(block.key, seed, share) | np.isin(block.key, also)
        return [block[is_chosen].labelled(Part.TRAIN)]

    return engine.gather(rows, sampled, Block.concatenate)[0].get()


def _time_column(job: Job, sample: pa.Table, layout: Layout | None) -> Column | None:
    if (name := job.table.time) is None:
        return None
    known = {column.name: column for column in layout.fields.columns} if layout else {}
    return known.get(name) or time_column(sample[name], name, job.csv)


def _infer(
    job: Job,
    sources: Sources,
    sample: pa.Table,
    surprises: Mapping[str, pa.Array],
    group: Column | None,
    engine: Engine,
) -> Layout:
    options, folders = job.table, sources.data.pieces[0].folders
    with naming(sources.data.name):
        schema = infer_schema(sample, options, job.csv, folders, surprises)
        weight = find_weight(sample, options.weight, job.csv, surprises) if options.weight else None
    warnings, schema = schema.warnings, with_models(schema, options, engine)
    columns = schema.columns
    if job.resumes_format_1:
        columns = tuple(replace(own, origin=0.0, truths=(), clock=None) for own in columns)
    fields = Fields.of(columns, options.time, monthly=not job.resumes_format_1)
    fields = replace(fields, group=group, weight=weight)
    return Layout(fields, schema.targets, schema.dropped, warnings)


def _zone_warnings(
    layout: Layout, sample: pa.Table, sources: Sources, engine: Engine
) -> Iterator[str]:
    """For the first rows of --valid and --test too, which may be written in another way."""
    columns = [column for column in layout.fields.columns if column.clock == LOCAL]

    def look(batch: pa.Table) -> list[str | None]:
        return [zone_warning(batch[c.name], c.read(batch[c.name]), LOCAL, c.name) for c in columns]

    def look_at_start(piece: Piece) -> list[str | None]:
        with naming(piece.name):
            return [own for batch in islice(piece.read(names), 1) for own in look(batch)]

    if names := [column.name for column in columns]:
        tasks = [partial(look_at_start, table.pieces[0]) for table in sources.held_out.values()]
        with naming(sources.data.name):
            found = look(sample)
        found += [warning for handle in engine.run(tasks) for warning in handle.get()]
        yield from dict.fromkeys(filter(None, found))


def _number_rows(sources: Sources, engine: Engine) -> tuple[list[_Origin], int]:
    """Every piece with its first row's key, and the number of rows in DATA."""
    tables = [(None, sources.data), *sources.held_out.items()]
    pieces = [(part, piece) for part, table in tables for piece in table.pieces]
    counted = iter(engine.run([piece.count for _, piece in pieces if piece.n_rows is None]))
    origins, n_rows, n_own = [], 0, 0
    for part, piece in pieces:
        origins.append(_Origin(piece, n_rows, part))
        n_rows += next(counted).get() if piece.n_rows is None else piece.n_rows
        n_own = n_rows if part is None else n_own
    if not n_own:
        raise InputError(f"{sources.data.name} has no rows. Check the path.")
    return origins, n_own


def _readers(
    job: Job,
    origins: Sequence[_Origin],
    transform: Callable[[pa.Table, np.ndarray, _Origin], pa.Table],
    columns: Sequence[str] | None = None,
) -> list[Callable[[], Iterator[pa.Table]]]:
    nulls = job.csv.null  # the job itself may hold a whole table, and readers are sent around

    def read(origin: _Origin) -> Iterator[pa.Table]:
        first = origin.first_key
        for batch in origin.piece.read(columns):
            keys = np.arange(first, first + len(batch), dtype=np.uint64)
            first += len(batch)
            if nulls:  # as a CSV file's reader does
                cells = [with_nulls(own, nulls) for own in batch.columns]
                batch = pa.table(cells, batch.column_names)
            with naming(origin.piece.name):
                yield transform(batch, keys, origin)

    return [partial(read, origin) for origin in origins]


def _sample(seed: int, share: float, batch: pa.Table, keys: np.ndarray, _: _Origin) -> pa.Table:
    return batch.append_column(_KEY, pa.array(keys)).filter(_is_sampled(keys, seed, share))


def _is_sampled(keys: np.ndarray, seed: int, share: float) -> np.ndarray:
    return uniform(keys, seed, "sample") < share


def _surprising_cells(
    job: Job, sample: pa.Table, origins: Sequence[_Origin], splitter: Splitter, engine: Engine
) -> tuple[dict[str, pa.Array], np.ndarray]:
    """The training cells that are unlike the sample's, by column, and the keys of their rows."""
    if not (surprises := find_surprises(sample, job.table, job.csv)):
        return {}, _NO_KEYS

    def look(batch: pa.Table, keys: np.ndarray, _: _Origin) -> pa.Table:
        in_training, found = splitter.parts(batch, keys) == Part.TRAIN, []
        for name, is_surprising in surprises.items():
            cells = plain(batch[name])
            if len(rows := np.flatnonzero(is_surprising(cells) & in_training)[:_MAX_SURPRISES]):
                # As bytes, so that one table holds the cells of every type.
                packed = pa.record_batch({"cells": cells.take(rows), "keys": keys[rows]})
                found.append({"column": name, "rows": packed.serialize().to_pybytes()})
        return pa.Table.from_pylist(found, pa.schema({"column": "string", "rows": "large_binary"}))

    columns = [*surprises, *splitter.column_names]
    batches = defaultdict(list)
    for row in _records(engine.read(_readers(job, origins, look, columns))):
        name = row["column"]
        schema = pa.schema({"cells": plain(sample[name][:0]).type, "keys": pa.uint64()})
        batches[name].append(pa.ipc.read_record_batch(row["rows"], schema))
    tables = {name: pa.Table.from_batches(own) for name, own in batches.items()}
    keys = np.concatenate([_NO_KEYS, *(table["keys"].to_numpy() for table in tables.values())])
    return {name: plain(table["cells"]) for name, table in tables.items()}, keys


def _count_labels(
    job: Job, layout: Layout, origins: Sequence[_Origin], splitter: Splitter, engine: Engine
) -> dict[str, dict[Part, Counter[str]]]:
    """The rows of each label, by target and part. A sample could miss a rare one."""
    weight = layout.fields.weight
    targets = [target for target in layout.targets if target.task != "regression"]
    counts: dict[str, dict[Part, Counter[str]]] = {
        target.name: {part: Counter() for part in Part} for target in targets
    }

    def count(batch: pa.Table, keys: np.ndarray, origin: _Origin) -> pa.Table:
        parts = (
            splitter.parts(batch, keys) if origin.part is None else np.full(len(keys), origin.part)
        )
        if weight:
            parts = np.where(weight.read(batch[weight.column.name], is_needed=False) > 0, parts, -1)
        found = [
            {"target": target.name, "part": int(part), "label": label, "n_rows": n_rows}
            for target in targets
            for part in Part
            for label, n_rows in count_labels(
                target, plain(batch[target.name]).filter(parts == part)
            ).items()
        ]
        return pa.Table.from_pylist(found, _LABEL_COUNTS)

    if targets:
        columns = [*counts, *splitter.column_names, *([weight.column.name] if weight else [])]
        for row in _records(engine.read(_readers(job, origins, count, columns))):
            counts[row["target"]][Part(row["part"])][row["label"]] += row["n_rows"]
    return counts


def _records(rows: Rows) -> Iterator[dict[str, Any]]:
    return (record for table in rows.tables for record in table.get().to_pylist())


def _with_labels(
    job: Job,
    sources: Sources,
    layout: Layout,
    counts: Mapping[str, Mapping[Part, Counter[str]]],
    is_new: bool,
) -> Layout:
    """With the classes of all training rows, if it `is_new`, and warnings about the others."""
    targets, warnings = [], list(layout.warnings)
    for target in layout.targets:
        if by_part := counts.get(target.name):
            if is_new:
                with naming(sources.data.name):
                    target = target.with_classes(dict(by_part[Part.TRAIN].most_common()))
            for part, own in by_part.items():
                # Rows drawn at random from one table may lack a rare class, but not its spelling.
                if (
                    part in sources.held_out
                    or job.table.time
                    or (part == Part.TRAIN and not is_new)
                ):
                    with naming(sources.held_out.get(part, sources.data).name):
                        require_known_labels(target, own, f"The {part.noun} rows")
            warnings += label_warnings(target, sum(by_part.values(), Counter()))
        targets.append(target)
    return replace(layout, targets=tuple(targets), warnings=tuple(warnings))


def _parse(
    layout: Layout,
    encoded: Mapping[Column, Handle[Encoded]],
    splitter: Splitter,
    batch: pa.Table,
    keys: np.ndarray,
    origin: _Origin,
) -> pa.Table:
    parts, buckets = splitter.parts_and_buckets(batch, keys)
    if origin.part is not None:
        parts[:] = origin.part
    vectors = {
        column.name: known.get().of(contents(column, batch[column.name], origin.piece.folders))
        for column, known in encoded.items()
    }
    block = layout.fields.parse(batch, layout.targets, vectors)
    return replace(block, key=keys, part=parts, bucket=buckets).to_arrow()
