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
from tabray.table.kinds import infer_schema, time_column
from tabray.table.schema import MAX_CLASSES, Column, Target
from tabray.table.source import Piece
from tabray.table.split import Part, Split
from tabray.training.batches import row_bytes
from tabray.workflows.contents import Encoded, encode_distinct, with_models
from tabray.workflows.engine import Engine
from tabray.workflows.job import Job
from tabray.workflows.sources import Sources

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


@dataclass(frozen=True)
class _Splitter:
    split: Split
    time: Column | None

    def times(self, batch: pa.Table) -> np.ndarray | None:
        return self.time.read(batch[self.time.name]) if self.time else None

    def training_rows(self, batch: pa.Table, keys: np.ndarray) -> np.ndarray:
        return self.split.parts(keys, self.times(batch)) == Part.TRAIN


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

    with naming(sources.data.name):
        time = _time_column(job, sample, layout)
        times = time.read(sample[time.name]) if time else None
        to_hold_out = {Part.VALID, Part.TEST} - set(sources.held_out)
        splitter = _Splitter(
            Split.from_sample(keys, times, job.run.seed, n_rows, to_hold_out), time
        )
        in_training = splitter.training_rows(sample, keys)
        if not in_training.any():
            lacking = f'distinct times in "{time.name}"' if time else "rows"
            raise InputError(f"There are too few {lacking} to train, validate and test on.")

    layout = layout or _infer(job, sources, sample.filter(in_training), own, splitter, engine)
    pieces = [origin.piece for origin in origins]
    encoded = {c: encode_distinct(c, pieces, engine) for c in layout.fields.columns if c.model}
    rows = engine.read(_readers(origins, partial(_parse, layout, encoded, splitter)))

    seed, share = job.run.seed, min(share, _SAMPLE_BYTES / (n_rows * row_bytes(rows)))

    def sampled(block: Block) -> list[Block]:
        return [block[_is_sampled(block.key, seed, share)].labelled(Part.TRAIN)]

    return Ingested(layout, rows, engine.gather(rows, sampled, Block.concatenate)[0].get())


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
    splitter: _Splitter,
    engine: Engine,
) -> Layout:
    with naming(sources.data.name):
        schema = infer_schema(sample, job.table, job.csv, origins[0].piece.folders)
    targets = tuple(_with_classes(t, origins, splitter, engine, sources) for t in schema.targets)
    schema = with_models(schema, job.table, engine)
    return Layout(Fields.of(schema.columns, job.table.time), targets, schema.dropped)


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
    origins: Sequence[_Origin],
    splitter: _Splitter,
    engine: Engine,
    sources: Sources,
) -> Target:
    """Classes come from all training rows, since a sample can miss a rare one."""
    if target.task == "regression":
        return target

    def classes(batch: pa.Table, keys: np.ndarray, _: _Origin) -> pa.Table:
        labels = batch[target.name].filter(splitter.training_rows(batch, keys))
        return pa.table({"class": id_keys(labels).unique()[: 2 * MAX_CLASSES]})

    columns = [target.name, *([splitter.time.name] if splitter.time else [])]
    found = engine.read(_readers(origins, classes, columns)).collect()["class"]
    with naming(sources.data.name):
        return target.with_classes(found.unique().drop_null().to_pylist())


def _parse(
    layout: Layout,
    encoded: Mapping[Column, Handle[Encoded]],
    splitter: _Splitter,
    batch: pa.Table,
    keys: np.ndarray,
    origin: _Origin,
) -> pa.Table:
    split, times, part = splitter.split, splitter.times(batch), origin.part
    parts = split.parts(keys, times) if part is None else np.full(len(keys), part, np.int8)
    vectors = {
        column.name: known.get().of(contents(column, batch[column.name], origin.piece.folders))
        for column, known in encoded.items()
    }
    block = layout.fields.parse(batch, layout.targets, vectors)
    return replace(block, key=keys, part=parts, bucket=split.buckets(keys, times)).to_arrow()
