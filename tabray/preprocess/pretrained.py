"""Runs the pretrained models: each distinct text or picture of the table is encoded once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from tabray.engine.protocol import Engine, run_one
from tabray.errors import InputError
from tabray.features import pretrained
from tabray.features.rows import Handle, Rows
from tabray.logs import logger
from tabray.table.ids import hash_texts
from tabray.table.options import TableOptions
from tabray.table.schema import Column, Schema
from tabray.table.source import Piece

_NO_MODEL = "none"
_LEAST_IN_A_TASK, _MOST_TASKS = 256, 1024


@dataclass(frozen=True)
class Encoded:
    """The vector of each distinct value of one column."""

    hashes: np.ndarray  # uint64 [n], ascending; the first is null's
    vectors: np.ndarray  # float32 [n, d]

    def of(self, contents: pa.Array) -> np.ndarray:
        return self.vectors[np.searchsorted(self.hashes, hash_texts(contents))]


def with_models(schema: Schema, options: TableOptions, engine: Engine) -> Schema:
    """Gives text and pictures their models. It is an error only if a named one fails to load."""
    columns, dropped = [], dict(schema.dropped)
    for column in schema.columns:
        if column.kind in pretrained.DEFAULT_MODELS:
            column = _with_model(column, options, engine)
        if column.kind == "image" and not column.model:
            dropped[column.name] = "pictures need a pretrained model"
        else:
            columns.append(column)
    return replace(schema, columns=tuple(columns), dropped=dropped)


def encode_distinct(column: Column, pieces: Sequence[Piece], engine: Engine) -> Handle[Encoded]:
    found = engine.read([partial(_read, column, piece) for piece in pieces])
    (distinct,) = engine.run([partial(_distinct, found)])
    n_values = run_one(engine, lambda: len(distinct.get()))
    logger.info(f'Encoding {n_values - 1:,} distinct values of "{column.name}" with {column.model}')
    step = max(_LEAST_IN_A_TASK, -(-n_values // _MOST_TASKS))

    def part(start: int) -> Iterator[pa.Table]:
        yield distinct.get()[start : start + step]

    parts = engine.read([partial(part, start) for start in range(0, n_values, step)])
    rows = engine.map_on_actors(parts, partial(_encode, column))

    def join() -> Encoded:
        table = rows.collect()
        vectors = table["vector"].combine_chunks().flatten().to_numpy().reshape(-1, column.d)
        if len(lost := table["unreadable"].drop_null()):
            logger.warning(pretrained.describe_unreadable(column, lost))
        return Encoded(table["hash"].to_numpy(), vectors)

    return engine.run([join])[0]


def _with_model(column: Column, options: TableOptions, engine: Engine) -> Column:
    named = options.text_model if column.kind == "text" else options.image_model
    if named == _NO_MODEL:
        return column
    model = named or pretrained.DEFAULT_MODELS[column.kind]
    try:
        return run_one(engine, partial(pretrained.with_model, column, model))
    except InputError as error:
        if named or column.name in options.image:
            raise
        fate = "uses only its words and word pairs" if column.kind == "text" else "is left out"
        logger.warning(f'"{column.name}" {fate}. {error}')
        return column


def _read(column: Column, piece: Piece) -> Iterator[pa.Table]:
    for batch in piece.read([column.name]):
        values = pretrained.contents(column, batch[column.name], piece.folders)
        values = pa.concat_arrays([pa.nulls(1, values.type), values]).unique()
        wide = pa.large_string() if values.type == pa.string() else pa.large_binary()
        yield pa.table({"hash": hash_texts(values), "value": values.cast(wide)})


def _distinct(found: Rows) -> pa.Table:
    """Sorts the distinct values by hash, so that batches do not depend on how the table is cut."""
    table = found.collect()
    return table.take(np.unique(table["hash"].to_numpy(), return_index=True)[1])


def _encode(column: Column, table: pa.Table) -> pa.Table:
    values = table["value"].combine_chunks()
    vectors = pretrained.encode(column, values)
    packed = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), column.d)
    unreadable = pretrained.unreadable(values, vectors)
    return pa.table({"hash": table["hash"], "vector": packed, "unreadable": unreadable})
