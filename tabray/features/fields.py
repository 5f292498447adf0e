"""What both models see: the table's own columns, and what its timestamps and texts give."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from tabray.errors import InputError
from tabray.features.block import Block
from tabray.formats.records import stored_as
from tabray.table.cells import plain
from tabray.table.csv import CsvOptions
from tabray.table.hashing import mix
from tabray.table.ids import NULL_HASH, few_id_hashes
from tabray.table.schema import Column, Target, Weight
from tabray.table.times import preferring
from tabray.table.zones import zone_warning

_HOUR, _DAY = 3600.0, 86400.0
_PERIODS = {"time_of_day": 24.0, "weekday": 7.0, "season": 365.2425}
# What a time in seconds is turned into.
ASPECTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "date": lambda seconds: np.floor(seconds / _DAY),
    "hour": lambda seconds: np.floor(seconds / _HOUR) % 24,
    "time_of_day": lambda seconds: seconds / _HOUR % 24,
    "weekday": lambda seconds: (np.floor(seconds / _DAY) + 3) % 7,  # 1970 began on a Thursday
    "season": lambda seconds: seconds / _DAY % _PERIODS["season"],
    "trend": lambda seconds: seconds / _DAY,
    "day_of_month": lambda seconds: 1 + _days_into_month(seconds, 0),
    "days_to_month_end": lambda seconds: -1 - _days_into_month(seconds, 1),
}
MONTHLY = ("day_of_month", "days_to_month_end")
TEXT_VECTOR = "vector"
_FEW_ROWS = 256


@stored_as("Field")
@dataclass(frozen=True)
class Field:
    """A column, or one aspect of it, that the models see as a feature."""

    column: Column
    aspect: str = ""  # one of a timestamp's `ASPECTS`, or `TEXT_VECTOR`

    @property
    def name(self) -> str:
        return f"{self.column.name}:{self.aspect}" if self.aspect else self.column.name

    @property
    def period(self) -> float | None:
        return _PERIODS.get(self.aspect)


@stored_as("Fields")
@dataclass(frozen=True)
class Fields:
    ids: tuple[Field, ...]
    numbers: tuple[Field, ...]
    bags: tuple[Field, ...] = ()  # texts and histories
    vectors: tuple[Field, ...] = ()  # given, or made of a text or picture
    # No features: they are read only with the targets.
    group: Column | None = None
    weight: Weight | None = None
    query: Column | None = None  # it may be among the ids too
    exposure: Weight | None = None  # it divides the targets, and multiplies the weights

    @classmethod
    def of(cls, columns: Sequence[Column], time: str | None, monthly: bool = True) -> "Fields":
        """The fields of these columns. The table is split by `time`, whose dates never recur."""
        ids, numbers, bags = [], [], []
        for column in columns:
            if column.kind == "categorical":
                ids.append(Field(column))
            elif column.kind == "numeric":
                numbers.append(Field(column))
            elif column.kind in ("text", "history"):
                bags.append(Field(column))
            elif column.kind == "time":
                aspects = ["hour"] if column.name == time else ["date", "hour"]
                ids += [Field(column, aspect) for aspect in aspects]
                aspects = [*_PERIODS, "trend", *(MONTHLY if monthly else ())]
                numbers += [Field(column, aspect) for aspect in aspects]
        vectors = [Field(c, TEXT_VECTOR * (c.kind == "text")) for c in columns if c.d]
        return cls(tuple(ids), tuple(numbers), tuple(bags), tuple(vectors))

    @property
    def all(self) -> tuple[Field, ...]:
        return self.ids + self.numbers + self.bags + self.vectors

    @cached_property
    def kinds(self) -> dict[str, str]:
        """The section of settings that each field belongs to."""
        kinds = {field.name: "categorical" for field in self.ids}
        kinds |= {field.name: "numeric" for field in self.numbers}
        kinds |= {field.name: field.column.kind for field in self.bags}
        return kinds | {field.name: "vector" for field in self.vectors}

    @cached_property
    def bag_spans(self) -> dict[str, slice]:
        return _spans({field.name: field.column.width for field in self.bags})

    @cached_property
    def vector_spans(self) -> dict[str, slice]:
        return _spans({field.name: field.column.d for field in self.vectors})

    @property
    def given_vector_spans(self) -> list[slice]:
        """Without a pretrained model's vectors, whose last bits differ between machines."""
        return [self.vector_spans[field.name] for field in self.vectors if not field.column.model]

    @cached_property
    def spans(self) -> dict[str, tuple[str, slice]]:
        """Each field's array in a block, and its columns there."""
        by_array = {
            "bags": self.bag_spans,
            "vectors": self.vector_spans,
            "hashes": _spans({field.name: 1 for field in self.ids}),
            "numbers": _spans({field.name: 1 for field in self.numbers}),
        }
        return {n: (array, span) for array, spans in by_array.items() for n, span in spans.items()}

    def values(self, block: Block, name: str) -> np.ndarray:
        """One field's values [n, its width], in a block of these fields."""
        array, span = self.spans[name]
        return getattr(block, array)[:, span]

    def spelled(self, csv: CsvOptions) -> "Fields":
        """These fields, as they are read from a file with its --decimal or --date-format."""
        if not (csv.decimal or csv.date_format):
            return self

        def changed(reader: Any) -> Any:
            column = replace(reader.column, decimal=csv.decimal or reader.column.decimal)
            if csv.date_format:
                date_format = preferring(csv.date_format, column.date_format)
                column = replace(column, date_format=date_format)
            return replace(reader, column=column)

        kinds = (self.ids, self.numbers, self.bags, self.vectors)
        ids, numbers, bags, vectors = (tuple(map(changed, kind)) for kind in kinds)
        weight, exposure = (one and changed(one) for one in (self.weight, self.exposure))
        return Fields(ids, numbers, bags, vectors, self.group, weight, self.query, exposure)

    def only(self, names: Collection[str]) -> "Fields":
        """The fields of the columns of those names."""
        kinds = (self.ids, self.numbers, self.bags, self.vectors)
        ids, numbers, bags, vectors = (tuple(f for f in k if f.column.name in names) for k in kinds)
        return Fields(ids, numbers, bags, vectors)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(dict.fromkeys(field.column for field in self.all))

    def parse(
        self,
        table: pa.Table,
        targets: Sequence[Target],
        encoded: Mapping[str, np.ndarray],
        warn: Callable[[str], None] | None = None,
    ) -> Block:
        """Reads cells into a block, for training and prediction alike. Row numbers start at zero.

        `encoded` has the vectors of each column with a pretrained model.
        """
        n_rows = len(table)
        cells = self._read_few_ids(table) if n_rows <= _FEW_ROWS else {}
        for column in self.columns:
            if column.kind != "image" and column.name not in cells:
                written = table[column.name]
                cells[column.name] = parsed = column.read(written)
                if warn and (doubt := zone_warning(written, parsed, column.clock, column.name)):
                    warn(doubt)

        def values(field: Field) -> np.ndarray:
            read = cells[field.column.name]
            read = read - field.column.origin if field.column.origin else read
            return ASPECTS[field.aspect](read) if field.aspect else read

        ids = [hash_numbers(values(field)) if field.aspect else values(field) for field in self.ids]
        vectors = [(encoded if f.column.model else cells)[f.column.name] for f in self.vectors]
        labels = pack([target.read(table[target.name]) for target in targets], n_rows, "f8")
        groups = [self.group.read(table[self.group.name])] if targets and self.group else []
        queries, weights = [], []
        if targets and self.query:
            _refuse_negative_grades(targets, labels)
            queries.append(self.query.read(table[self.query.name]))
        if targets and (self.weight or self.exposure):
            labels, weight = self._weighted(table, targets, labels)
            weights.append(weight)
        return Block(
            row_number=np.arange(n_rows, dtype=np.uint64),
            part=np.zeros(n_rows, np.int8),
            subfold=np.zeros(n_rows, np.uint8),
            targets=labels,
            numbers=pack([values(field) for field in self.numbers], n_rows, "f4"),
            hashes=pack(ids, n_rows, "u8"),
            indices=pack([], n_rows, "i4"),
            bags=pack([cells[field.name] for field in self.bags], n_rows, "u8"),
            vectors=pack(vectors, n_rows, "f4"),
            groups=pack(groups, n_rows, "u8"),
            weights=pack(weights, n_rows, "f4"),
            queries=pack(queries, n_rows, "u8"),
        )

    def _weighted(
        self, table: pa.Table, targets: Sequence[Target], labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The labels, as rates if there is an exposure, and the rows' weights."""
        is_counted, weights = ~np.isnan(labels).all(axis=1), np.ones(len(table))
        if self.weight:
            weights = self.weight.read(table[self.weight.column.name], is_counted)
        if self.exposure:
            is_counted, name = is_counted & (weights > 0), self.exposure.column.name
            exposures = self.exposure.read(table[name], is_counted)
            for row, at in np.argwhere((labels > 0) & (is_counted & (exposures == 0))[:, None]):
                raise InputError(
                    f'Target "{targets[at].name}" has the value {labels[row, at]:g} in a row whose '
                    f'"{name}" is zero. Correct its exposure, or leave the row out.'
                )
            labels = labels / np.where(exposures > 0, exposures * self.exposure.unit, 1)[:, None]
            weights = weights * exposures
        weights = weights.astype("f4")
        return np.where(weights[:, None] > 0, labels, np.nan), weights

    def _read_few_ids(self, table: pa.Table) -> dict[str, np.ndarray]:
        """Hashes all id columns at once, or none if one fails, so that reading it names it."""
        if columns := {field.name: field.column for field in self.ids if not field.aspect}:
            with suppress(pa.ArrowException):
                cells = [plain(column.cleaned(table[name])) for name, column in columns.items()]
                if not any(pa.types.is_decimal(ids.type) for ids in cells):  # see `Column.format`
                    return dict(zip(columns, few_id_hashes(cells), strict=True))
        return {}


def hash_numbers(values: np.ndarray) -> np.ndarray:
    """Treat each distinct number as an id."""
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # adding zero merges -0.0 with 0.0
    return np.where(np.isnan(values), NULL_HASH, mix(bits))


def pack(columns: Sequence[np.ndarray], n_rows: int, dtype: str) -> np.ndarray:
    """Vectors [n] and matrices [n, d] side by side; there may be none."""
    if not columns:
        return np.empty((n_rows, 0), dtype)
    if all(column.ndim == 2 for column in columns):
        return np.concatenate(columns, axis=1, dtype=dtype)
    # Stacked as rows and transposed once: writing one strided column at a time is much slower.
    rows = [column.T if column.ndim == 2 else column[None] for column in columns]
    return np.ascontiguousarray(np.concatenate(rows, dtype=dtype).T)


def _refuse_negative_grades(targets: Sequence[Target], labels: np.ndarray) -> None:
    for row, index in np.argwhere(labels < 0)[:1]:
        raise InputError(
            f'Target "{targets[index].name}" has the value {labels[row, index]:g}, but NDCG under '
            "--query takes none below zero. Add a constant, so that the worst is 0."
        )


def _days_into_month(seconds: np.ndarray, months_ahead: int) -> np.ndarray:
    """Whole days since the first of this month, or of a later one."""
    days = np.floor(seconds / _DAY)
    months = np.nan_to_num(days).clip(-1e9, 1e9).astype("i8").view("M8[D]").astype("M8[M]")
    return days - (months + np.timedelta64(months_ahead, "M")).astype("M8[D]").view("i8")


def _spans(widths: Mapping[str, int]) -> dict[str, slice]:
    ends = accumulate(widths.values())
    return {name: slice(end - widths[name], end) for name, end in zip(widths, ends, strict=True)}
