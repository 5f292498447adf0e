"""Tables in memory, as Arrow tables: frames of pandas, polars and others, and rows as dicts."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any, Protocol, TypeAlias, TypeGuard

import numpy as np
import pandas as pd
import pyarrow as pa

from tabray.errors import InputError
from tabray.table.cells import folded_name, is_extension, plain, with_extensions

_UNCONVERTIBLE = (pa.ArrowException, OverflowError, TypeError, UnicodeError)
_SEVERAL = list | tuple | set | dict | np.ndarray
_TIMES = (datetime, date, time, timedelta, np.datetime64, np.timedelta64)  # a datetime is a date
_ONLY_IN_POLARS = ("Object", "Int128", "UInt128")
_ABSENT = object()


class Frame(Protocol):
    """Anything with the Arrow stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Row: TypeAlias = Mapping[str, Any]
InMemory: TypeAlias = pa.Table | pd.DataFrame | Frame | Row | list[Row]


def is_frame(data: object) -> bool:
    return hasattr(type(data), "__arrow_c_stream__")


def is_in_memory(data: object) -> TypeGuard[InMemory]:
    return is_frame(data) or isinstance(data, Mapping | list)


def as_arrow(
    data: InMemory,
    names: Sequence[str] | None,
    *,
    singles: Collection[str] = (),
    optional: Collection[str] = (),
) -> pa.Table:
    """Convert data in memory. `names`, if given, lists the only columns worth converting.

    No cell of the columns `singles` may be a list, and a row may lack the `optional` ones.
    """
    if isinstance(data, pa.Table):
        return with_extensions(data)
    if isinstance(data, Mapping) and names and all(name in data for name in names):
        with suppress(*_UNCONVERTIBLE):  # one call, for the latency
            row = pa.array([{name: data[name] for name in names}], from_pandas=True)
            if not any(is_extension(field.type) for field in row.type):
                return pa.Table.from_struct_array(row)
    if isinstance(data, pd.DataFrame):
        columns = _only(names, _with_index(data))
    elif isinstance(data, Mapping | list):
        columns = _of_rows([data] if isinstance(data, Mapping) else data, names, optional)
    else:
        return with_extensions(_of_stream(data))
    folded = set(map(folded_name, singles))
    arrays = [_to_arrow(name, cells, folded_name(name) in folded) for name, cells in columns]
    return pa.Table.from_arrays(arrays, [name for name, _ in columns])


def categories(data: object, table: object) -> list[str]:
    """The columns that `data`'s library calls categorical. `table` is it after `as_arrow`."""
    if isinstance(data, pd.DataFrame):
        return [name for name, cells in _with_index(data) if cells.dtype == "category"]
    # In an Arrow table a dictionary is only a way to store values, as it is in Parquet.
    if isinstance(table, pa.Table) and not isinstance(data, pa.Table | pa.RecordBatch):
        return [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    return []


def index_names(frame: pd.DataFrame) -> list[Any]:
    """The named levels of the index that are not columns too."""
    named = [name for name in frame.index.names if name is not None]
    taken = set(map(str, frame.columns)) if named else ()
    return [name for name in named if str(name) not in taken]


def _with_index(frame: pd.DataFrame) -> list[tuple[str, pd.Series]]:
    """Columns, then index levels, as in `to_parquet`, so a frame and its file give one model."""
    levels = [(name, pd.Series(frame.index.get_level_values(name))) for name in index_names(frame)]
    return [(str(name), cells) for name, cells in (*frame.items(), *levels)]


def _only(names: Sequence[str] | None, columns: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """The columns in `names`; or all if one is absent, to suggest the one that was meant."""
    wanted = set(map(folded_name, names or ()))
    chosen = [(name, cells) for name, cells in columns if folded_name(name) in wanted]
    has_all = {folded_name(name) for name, _ in chosen} == wanted
    return chosen if wanted and has_all else columns


def _of_stream(frame: Any) -> pa.Table:
    objects = {}
    if (polars := sys.modules.get("polars")) and isinstance(frame, polars.DataFrame):
        # polars exports an object as its address, and 128-bit integers in a private format.
        odd = [name for name, dtype in frame.schema.items() if str(dtype) in _ONLY_IN_POLARS]
        objects = {name: _to_arrow(name, frame[name].to_list(), False) for name in odd}
        frame = frame.with_columns(polars.lit(None).alias(name) for name in odd)
    try:
        table = pa.RecordBatchReader.from_stream(frame).read_all()
    except pa.ArrowException as error:
        raise InputError(
            f"The {type(frame).__name__} cannot be read as a table: {str(error).rstrip('.')}. "
            "Give a path, a DataFrame, an Arrow table or a Ray Dataset."
        ) from error
    for name, cells in objects.items():
        table = table.set_column(table.schema.get_field_index(name), name, cells)
    return table


def _of_rows(
    rows: Sequence[Any], names: Sequence[str] | None, optional: Collection[str]
) -> list[tuple[str, Any]]:
    """The columns of these rows. Each row must have them all, in any case and padding."""
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError("Each row must be a dict from column names to values.")
    if not rows:
        return [(name, []) for name in names or ()]
    keys = list(dict.fromkeys(names or ())) or _keys_of(rows)
    may_lack, columns = set(map(folded_name, optional)), []
    for key in keys:
        cells = [row[key] if key in row else _respelt(row, key, keys) for row in rows]
        lacking = [index for index, cell in enumerate(cells) if cell is _ABSENT]
        if len(lacking) == len(rows):  # all that the first row has, to suggest the one meant
            return [(str(name), [row.get(name) for row in rows]) for name in rows[0]]
        if lacking and folded_name(key) not in may_lack:
            raise InputError(f'Row {lacking[0] + 1} has no "{key}". Give null for a missing value.')
        columns.append((str(key), [None if cell is _ABSENT else cell for cell in cells]))
    return columns


def _keys_of(rows: Sequence[Row]) -> list[Any]:
    """The first row's keys, then those of the others that are more than another spelling."""
    keys, seen = list(rows[0]), set(map(folded_name, rows[0]))
    for key in dict.fromkeys(key for row in rows for key in row):
        if folded_name(key) not in seen:
            seen.add(folded_name(key))
            keys.append(key)
    return keys


def _respelt(row: Row, key: Any, keys: Collection[Any]) -> Any:
    """The row's value under another spelling of `key`, which must not be another column's name."""
    folded = folded_name(key)
    similar = [name for name in row if folded_name(name) == folded and name not in keys]
    if len(similar) > 1:
        raise InputError(
            f'A row has both "{similar[0]}" and "{similar[1]}". Spell the name "{key}" exactly.'
        )
    return row[similar[0]] if similar else _ABSENT


def _to_arrow(name: str, cells: pd.Series | list[Any], is_single: bool) -> pa.Array:
    """One column as an array. Text stands in for mixed types, huge integers and other objects."""
    with suppress(*_UNCONVERTIBLE):
        array = pa.array(cells, from_pandas=True)
        if is_extension(array.type):
            return plain(array)
        # The bins of `pd.cut` are spelt as pandas yields them: see `interval_texts`.
        has_bins = pa.types.is_dictionary(array.type) and is_extension(array.type.value_type)
        if not has_bins and not _is_blurred(cells, array):
            return array
    for index, cell in enumerate(cells if is_single else ()):
        if isinstance(cell, _SEVERAL):
            raise InputError(
                f'Row {index + 1} has {cell!r:.60} in column "{name}". Give a single value.'
            )
    return pa.array(
        [str(cell).encode(errors="replace") for cell in cells],
        pa.string(),
        mask=pd.Series(cells, dtype=object).isna().to_numpy(bool),
    )


def _is_blurred(cells: pd.Series | list[Any], array: pa.Array) -> bool:
    """Whether Arrow gave a cell its neighbours' type: a time a date, 5 a time, or True 1.0."""
    if not isinstance(cells, list) and cells.dtype != "O":
        return False
    if pa.types.is_temporal(array.type):
        return len(_kinds_of_time(pd.Series(cells, dtype=object).dropna())) > 1
    return array.type == pa.float64() and any(isinstance(cell, bool) for cell in cells)


def _kinds_of_time(cells: Iterable[Any]) -> set[tuple[type | None, bool]]:
    """The types of time among the cells, each paired with whether it lacks a zone."""
    kinds = {(type(cell), getattr(cell, "tzinfo", None) is None) for cell in cells}
    return {(next((t for t in _TIMES if issubclass(kind, t)), None), bare) for kind, bare in kinds}
