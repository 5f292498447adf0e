"""`Fields.parse` in a graph: raw cells to the ids' hashes and the numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from tabray.features.fields import ASPECTS, MONTHLY, Field
from tabray.features.profile import Profile
from tabray.models.onnx.graph import Value, joined, traced, where
from tabray.table.numbers import LIMIT
from tabray.table.schema import Column

INPUT_TYPES = {"categorical": np.dtype(object), "numeric": np.dtype("f8"), "time": np.dtype("i8")}
NULL_TIME = np.iinfo(np.int64).min
_DAY, _CYCLE_DAYS = 86400.0, 146_097  # after which the calendar repeats
_BY_CALENDAR = ("weekday", *MONTHLY)


@dataclass(frozen=True)
class Numbers:
    """The fields of numbers, followed by the ids that are made of times."""

    names: list[str]
    values: Value  # float32 [n, n_fields], with the median where one is missing
    is_missing: Value

    @classmethod
    def of(cls, profile: Profile, cells: Mapping[str, Value]) -> "Numbers":
        """`cells` has the columns [n, n_columns] of each kind that the table has."""
        fields = [*profile.fields.numbers, *(f for f in profile.fields.ids if f.aspect)]
        values, missing = [], []
        made: list[Field] = []  # what `values` holds
        read: list[Column] = []  # and `missing`
        if columns := columns_of(profile, "numeric"):
            missing.append(_is_missing(cells["numeric"], columns))
            values.append(_from_origin(cells["numeric"].clip(-LIMIT, LIMIT), columns))
            made += map(Field, columns)
            read += columns
        if columns := columns_of(profile, "time"):
            missing.append(cells["time"] == NULL_TIME)
            seconds = _from_origin(cells["time"] / 1e6, columns)
            values.append(_calendar(seconds))
            made += (Field(column, aspect) for column in columns for aspect in _BY_CALENDAR)
            for aspect in dict.fromkeys(
                f.aspect for f in fields if f.aspect not in ("", *_BY_CALENDAR)
            ):
                values.append(traced(ASPECTS[aspect], seconds))
                made += (Field(column, aspect) for column in columns)
            read += columns
        at = {field.name: index for index, field in enumerate(made)}
        column_at = {column.name: index for index, column in enumerate(read)}
        is_missing = joined(missing)[:, [column_at[field.column.name] for field in fields]]
        known = joined(values).astype("f4")[:, [at[field.name] for field in fields]]
        medians = np.zeros(len(fields), np.float32)
        medians[: len(profile.distributions)] = [each.median for each in profile.distributions]
        return cls([field.name for field in fields], where(is_missing, medians, known), is_missing)


def columns_of(profile: Profile, kind: str) -> list[Column]:
    return [column for column in profile.fields.columns if column.kind == kind]


def null_numbers(column: Column) -> np.ndarray:
    """The numbers that --null named."""
    numbers = pd.to_numeric(np.array(column.nulls, object), errors="coerce").astype(float)
    return numbers[np.isnan(column.read(pa.array(numbers))) & ~np.isnan(numbers)]


def padded(rows: Sequence[Sequence[float] | np.ndarray], filling: float) -> np.ndarray:
    """Rows of any lengths as a matrix, of at least one column."""
    matrix = np.full((len(rows), max(1, *map(len, rows))), filling, float)
    for target, row in zip(matrix, rows, strict=True):
        target[: len(row)] = row
    return matrix


def _is_missing(cells: Value, columns: Sequence[Column]) -> Value:
    is_missing = cells.isnan()
    for markers in padded(list(map(null_numbers, columns)), np.nan).T:
        if not np.isnan(markers).all():
            is_missing = is_missing.logical_or(cells == markers)
    return is_missing


def _from_origin(values: Value, columns: Sequence[Column]) -> Value:
    origins = np.array([column.origin for column in columns])
    return values - origins if origins.any() else values


def _calendar(seconds: Value) -> Value:
    """For each column, the aspects that a table of days holds."""
    days = np.arange(_CYCLE_DAYS) * _DAY
    table = np.column_stack([ASPECTS[aspect](days) for aspect in _BY_CALENDAR]).astype(np.int8)
    day = traced(ASPECTS["date"], seconds).astype("i8") % _CYCLE_DAYS
    return day.rows_of(table).flatten().astype("f8")
