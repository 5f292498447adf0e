"""Reads a log, and tells which of its columns describe the item and which the request."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from tabray.engine.protocol import run_one
from tabray.errors import InputError, naming
from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.features.joins import value_keys
from tabray.features.leaks import agreement
from tabray.features.profile import Profile
from tabray.preprocess.pretrained import with_models
from tabray.preprocess.read import Layout, ParsedTable, read_and_split
from tabray.preprocess.sources import ItemsFile, TableContext
from tabray.retrieval.data import items_of
from tabray.table.ids import id_texts
from tabray.table.kinds import infer_schema
from tabray.table.options import CsvOptions
from tabray.table.schema import Column, Schema

_OF_THE_ITEM, _OF_ONE_USER = 0.5, 0.9  # the least `agreement` for either
_NEARLY_ALL = 0.9  # of the rows, having a value of their own


@dataclass(frozen=True)
class ParsedLog:
    """A log's rows, and the fields that each tower gets."""

    table: ParsedTable
    users: Fields  # the user first, then the context, and the time
    items: Fields  # the item first, then its attributes
    dropped: dict[str, str]
    warnings: tuple[str, ...]


def read_log(run: TableContext) -> ParsedLog:
    """Parses and splits the log. A column that tells the item must not reach the user tower."""
    options, listed = run.sources.options(run.job), run.sources.items
    table = read_and_split(replace(run, job=replace(run.job, table=options)))
    require_training_rows(run, len(table.sample))
    fields, dropped = table.layout.fields, dict(table.layout.dropped)
    columns = {column.name: column for column in fields.columns}
    user, item = columns.pop(str(options.user)), columns.pop(str(options.item))
    time = columns.pop(options.time or "", None)
    sides: dict[str, list[Column]] = {"context": [user], "attribute": [item]}
    for column in (c for c in columns.values() if not (listed and listed.holds(c.name))):
        if (side := _side_of(column, table.sample, fields, item)) in sides:
            sides[side].append(column)
        else:
            dropped[column.name] = side
    warnings = table.layout.warnings
    if listed:
        with naming(listed.table.name):
            schema = run_one(run.engine, lambda: _infer_attributes(listed, run.job.csv))
        schema = with_models(schema, options, run.engine)
        sides["attribute"] += schema.columns
        dropped, warnings = dropped | schema.dropped, warnings + schema.warnings
    users = Fields.of(sides["context"], None)
    of_time = [f for f in fields.numbers if f.column == time and f.aspect in ("", "trend")]
    users = replace(users, numbers=(*users.numbers, *of_time))
    return ParsedLog(table, users, Fields.of(sides["attribute"], None), dropped, warnings)


def read_log_again(run: TableContext, earlier: Profile, splits: bool = True) -> ParsedLog:
    """Parses and splits new events as an earlier run's were. They may lack some columns."""
    users, items = (side.fields.spelled(run.job.csv) for side in (earlier, items_of(earlier)))
    kinds = ("ids", "numbers", "bags", "vectors")
    both = Fields(*(getattr(users, kind) + getattr(items, kind) for kind in kinds))
    table = read_and_split(run, Layout(both.only(run.sources.data.schema.names), (), {}), splits)
    return ParsedLog(table, users, items, {}, table.layout.warnings)


def require_training_rows(run: TableContext, n_rows: int) -> None:
    if not n_rows:
        raise InputError(f"{run.sources.data.name} has no training row with a user and an item.")


def _side_of(column: Column, sample: Block, fields: Fields, item: Column) -> str:
    """`attribute`, `context`, or why the column is left out."""
    values, items = (
        value_keys(sample, fields, [field.name for field in fields.all if field.column == of])
        for of in (column, item)
    )
    if (n_values := len(np.unique(values))) == 1:
        return "the same in every training row"
    by_item = agreement(items, values, is_amount=False)
    if column.kind == "numeric":
        numbers = pd.Series(fields.values(sample, column.name)[:, 0])
        ranks = numbers.rank(na_option="top").to_numpy()
        by_item = max(by_item, agreement(items, ranks, is_amount=True))
    if by_item >= _OF_THE_ITEM:
        return "attribute"
    if agreement(values, items, is_amount=False) >= _OF_THE_ITEM:
        return "it gives the item away"
    if column.kind == "time":
        return "times; name it with --time to predict the future"
    if column.kind == "categorical" and n_values > _NEARLY_ALL * len(sample):
        return "different in nearly every training row"
    is_of_one_user = agreement(values, sample.queries[:, 0], is_amount=False) >= _OF_ONE_USER
    if column.kind == "categorical" and is_of_one_user:
        return "each value is one user's, as a session's is"
    return "context"


def _infer_attributes(listed: ItemsFile, csv: CsvOptions) -> Schema:
    """The columns of --items besides the item. One that names each item tells nothing new."""
    if not (batches := [batch for piece in listed.table.pieces for batch in piece.read()]):
        raise InputError("It has no rows. Check the path.")
    table = pa.concat_tables(batches)
    schema = infer_schema(table, listed.options, csv, listed.table.pieces[0].folders)
    columns = [column for column in schema.columns if column.name != listed.options.categorical[0]]
    names = {
        column.name: "different for nearly every item"
        for column in columns
        if column.kind == "categorical"
        and len(id_texts(table[column.name]).unique()) > _NEARLY_ALL * len(table)
    }
    kept = tuple(column for column in columns if column.name not in names)
    return replace(schema, columns=kept, dropped=schema.dropped | names)
