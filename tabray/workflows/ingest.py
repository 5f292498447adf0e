"""From files to parsed blocks. A sample decides the split and the kinds; then all rows are read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from tabray.errors import InputError, naming
from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.features.rows import Rows
from tabray.table.hashing import uniform
from tabray.table.ids import id_keys
from tabray.table.kinds import infer_schema, time_column
from tabray.table.schema import MAX_CLASSES, Column, Schema, Target
from tabray.table.source import Piece
from tabray.table.split import Part, Split
from tabray.workflows.engine import Engine
from tabray.workflows.job import Job
from tabray.workflows.sources import Sources

SAMPLE_ROWS = 200_000
_SAMPLE_CELLS = 20_000_000
_KEY = "\0key"  # no column of a user's can have this name


@dataclass(frozen=True)
class Ingested:
    schema: Schema
    fields: Fields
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


def ingest(job: Job, sources: Sources, engine: Engine) -> Ingested:
    origins, n_rows = _number_rows(sources, engine)
    own = [origin for origin in origins if origin.part is None]
    share = min(SAMPLE_ROWS, _SAMPLE_CELLS / len(sources.data.schema)) / n_rows
    sample = engine.read(_readers(own, partial(_sample, job.run.seed, share))).collect()
    keys, sample = sample[_KEY].to_numpy(), sample.drop_columns(_KEY)
    sample = sample.cast(sources.data.schema)  # gives back the fields' metadata

    with naming(sources.data.name):
        time = (
            time_column(sample[job.table.time], job.table.time, job.csv) if job.table.time else None
        )
        times = time.read(sample[time.name]) if time else None
        to_hold_out = {Part.VALID, Part.TEST} - set(sources.held_out)
        splitter = _Splitter(
            Split.from_sample(keys, times, job.run.seed, n_rows, to_hold_out), time
        )
        in_training = splitter.training_rows(sample, keys)
        if not in_training.any():
            lacking = f'distinct times in "{time.name}"' if time else "rows"
            raise InputError(f"There are too few {lacking} to train, validate and test on.")
        sample, keys = sample.filter(in_training), keys[in_training]
        schema = infer_schema(sample, job.table, job.csv)

    targets = tuple(_with_classes(t, own, splitter, engine, sources) for t in schema.targets)
    fields = Fields.of(schema.columns, job.table.time)
    parse = partial(_parse, fields, targets, splitter)
    with naming(sources.data.name):
        parsed = Block.from_arrow(parse(sample, keys, Part.TRAIN))
    rows = engine.read(_readers(origins, parse))
    return Ingested(replace(schema, targets=targets), fields, rows, parsed.labelled(Part.TRAIN))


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
    transform: Callable[[pa.Table, np.ndarray, Part | None], pa.Table],
    columns: Sequence[str] | None = None,
) -> list[Callable[[], Iterator[pa.Table]]]:
    def read(origin: _Origin) -> Iterator[pa.Table]:
        first = origin.first_key
        for batch in origin.piece.read(columns):
            keys = np.arange(first, first + len(batch), dtype=np.uint64)
            first += len(batch)
            with naming(origin.piece.name):
                yield transform(batch, keys, origin.part)

    return [partial(read, origin) for origin in origins]


def _sample(seed: int, share: float, batch: pa.Table, keys: np.ndarray, _: Part | None) -> pa.Table:
    return batch.append_column(_KEY, pa.array(keys)).filter(uniform(keys, seed, "sample") < share)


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

    def classes(batch: pa.Table, keys: np.ndarray, _: Part | None) -> pa.Table:
        labels = batch[target.name].filter(splitter.training_rows(batch, keys))
        return pa.table({"class": id_keys(labels).unique()[: 2 * MAX_CLASSES]})

    columns = [target.name, *([splitter.time.name] if splitter.time else [])]
    found = engine.read(_readers(origins, classes, columns)).collect()["class"]
    with naming(sources.data.name):
        return target.with_classes(found.unique().drop_null().to_pylist())


def _parse(
    fields: Fields,
    targets: Sequence[Target],
    splitter: _Splitter,
    batch: pa.Table,
    keys: np.ndarray,
    part: Part | None,
) -> pa.Table:
    split, times = splitter.split, splitter.times(batch)
    parts = split.parts(keys, times) if part is None else np.full(len(keys), part, np.int8)
    block = fields.parse(batch, targets)
    return replace(block, key=keys, part=parts, bucket=split.buckets(keys, times)).to_arrow()
