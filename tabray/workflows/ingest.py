"""From files to parsed blocks. A sample decides the split and the kinds; then all rows are read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from tabray.errors import InputError, naming
from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.features.pretrained import contents
from tabray.features.rows import Handle, Rows
from tabray.table.hashing import uniform
from tabray.table.ids import id_keys
from tabray.table.kinds import find_weight, infer_schema, time_column
from tabray.table.schema import MAX_CLASSES, Column, Target, Weight
from tabray.table.source import Piece
from tabray.table.split import Part
from tabray.training.batches import row_bytes
from tabray.workflows.contents import Encoded, encode_distinct, with_models
from tabray.workflows.engine import Engine
from tabray.workflows.job import Job
from tabray.workflows.sources import Sources
from tabray.workflows.splitter import Splitter

SAMPLE_ROWS = 200_000
_SAMPLE_CELLS, _SAMPLE_BYTES = 20_000_000, 1 << 29
_KEY = "\0key"  # no column of a user's can have this name


@dataclass(frozen=True)
class Layout:
    """How the table is read."""

    fields: Fields
    targets: tuple[Target, ...]
    dropped: dict[str, str]  # name -> reason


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
    sample = engine.read(_readers(own, partial(_sample, job.run.seed, share))).collect()
    keys, sample = sample[_KEY].to_numpy(), sample.drop_columns(_KEY)
    sample = sample.cast(sources.data.schema)  # gives back the fields' metadata

    group = Column(job.table.group, "categorical", "--group") if job.table.group else None
    to_hold_out = {Part.VALID, Part.TEST} - set(sources.held_out)
    with naming(sources.data.name):
        splitter = Splitter(_time_column(job, sample, layout), group)
        splitter = splitter.fitted(job, sample, keys, n_rows, to_hold_out)
        in_training = splitter.parts(sample, keys) == Part.TRAIN

    layout = layout or _infer(job, sources, sample.filter(in_training), own, splitter, engine)
    pieces = [origin.piece for origin in origins]
    encoded = {c: encode_distinct(c, pieces, engine) for c in layout.fields.columns if c.model}
    rows = engine.read(_readers(origins, partial(_parse, layout, encoded, splitter)))

    share = min(share, _SAMPLE_BYTES / (n_rows * row_bytes(rows)))
    return Ingested(layout, rows, sample_training_rows(rows, job.run.seed, share, engine))


def sample_training_rows(rows: Rows, seed: int, share: float, engine: Engine) -> Block:
    def sampled(block: Block) -> list[Block]:
        return [block[_is_sampled(block.key, seed, share)].labelled(Part.TRAIN)]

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
    origins: Sequence[_Origin],
    splitter: Splitter,
    engine: Engine,
) -> Layout:
    with naming(sources.data.name):
        schema = infer_schema(sample, job.table, job.csv, origins[0].piece.folders)
        weight = find_weight(sample, job.table.weight, job.csv) if job.table.weight else None
    targets = [_with_classes(t, weight, origins, splitter, engine, sources) for t in schema.targets]
    schema = with_models(schema, job.table, engine)
    fields = Fields.of(schema.columns, job.table.time, monthly=not job.resumes_format_1)
    fields = replace(fields, group=splitter.group, weight=weight)
    return Layout(fields, tuple(targets), schema.dropped)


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
    origins: Sequence[_Origin],
    transform: Callable[[pa.Table, np.ndarray, _Origin], pa.Table],
    columns: Sequence[str] | None = None,
) -> list[Callable[[], Iterator[pa.Table]]]:
    def read(origin: _Origin) -> Iterator[pa.Table]:
        first = origin.first_key
        for batch in origin.piece.read(columns):
            keys = np.arange(first, first + len(batch), dtype=np.uint64)
            first += len(batch)
            with naming(origin.piece.name):
                yield transform(batch, keys, origin)

    return [partial(read, origin) for origin in origins]


def _sample(seed: int, share: float, batch: pa.Table, keys: np.ndarray, _: _Origin) -> pa.Table:
    return batch.append_column(_KEY, pa.array(keys)).filter(_is_sampled(keys, seed, share))


def _is_sampled(keys: np.ndarray, seed: int, share: float) -> np.ndarray:
    return uniform(keys, seed, "sample") < share


def _with_classes(
    target: Target,
    weight: Weight | None,
    origins: Sequence[_Origin],
    splitter: Splitter,
    engine: Engine,
    sources: Sources,
) -> Target:
    """Classes come from all training rows, since a sample can miss a rare one."""
    if target.task == "regression":
        return target

    def classes(batch: pa.Table, keys: np.ndarray, _: _Origin) -> pa.Table:
        counts = splitter.parts(batch, keys) == Part.TRAIN
        if weight:
            counts &= weight.read(batch[weight.column.name], is_needed=False) > 0
        labels = batch[target.name].filter(counts)
        return pa.table({"class": id_keys(labels).unique()[: 2 * MAX_CLASSES]})

    columns = [target.name, *splitter.column_names, *([weight.column.name] if weight else [])]
    found = engine.read(_readers(origins, classes, columns)).collect()["class"]
    with naming(sources.data.name):
        return target.with_classes(found.unique().drop_null().to_pylist())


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
