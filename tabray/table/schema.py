"""How each column is read. It is saved with a model, so that prediction reads as training did."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError
from tabray.table.cells import Cells, floats, is_missing
from tabray.table.ids import id_hashes, id_keys
from tabray.table.numbers import LIMIT, find_decimal, parse_numbers
from tabray.table.options import Kind, Task
from tabray.table.times import find_date_format, parse_times

MAX_CLASSES = 1000


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    reason: str
    # None where training left it open; text must then speak for itself.
    decimal: str | None = None
    date_format: str | None = None

    def read(self, cells: Cells) -> np.ndarray:
        """uint64 hashes for ids. For numbers and times (in seconds) float64, NaN if missing."""
        with _naming(self.name, cells):
            if self.kind == "categorical":
                return id_hashes(cells)
            if self.kind == "numeric":
                return _read_numbers(cells, self.name, self.decimal)
            return _read_times(cells, self.name, self.date_format)


@dataclass(frozen=True)
class Target:
    name: str
    task: Task
    reason: str
    classes: tuple[str, ...] = ()  # id keys, in order; empty for regression
    declared: bool = False  # the task comes from --task, so it may not change
    decimal: str | None = None
    text_labels: bool = False  # labels were typed as text, so "1" must not come back as 1
    spellings: tuple[tuple[str, str], ...] = ()  # (key, label) where they differ, as for "True"

    def read(self, cells: Cells) -> np.ndarray:
        """The value or class index as float64; NaN for null, infinity and an unknown class."""
        with _naming(self.name, cells):
            if self.task == "regression":
                values = _read_numbers(cells, self.name, self.decimal)
                return np.where(np.abs(values) < LIMIT, values, np.nan)
            return floats(pc.index_in(id_keys(cells), pa.array(self.classes, pa.string())))

    def labels(self, indices: np.ndarray) -> pa.Array:
        """The user's own label for each class index."""
        keys = pa.array(self.classes, pa.string())
        for dtype in () if self.text_labels else (pa.int64(), pa.float64(), pa.bool_()):
            with suppress(pa.ArrowInvalid):
                if id_keys(typed := keys.cast(dtype)).equals(keys):
                    return typed.take(indices.astype(np.int64))
        spelling = dict(self.spellings)
        labels = pa.array([spelling.get(key, key) for key in self.classes], pa.string())
        return labels.take(indices.astype(np.int64))

    def with_classes(self, keys: Iterable[str]) -> "Target":
        """This target with the classes among `keys`, the id keys of all its training labels."""
        if self.task == "regression":
            return self
        classes = sorted_classes(keys)
        if len(classes) < 2:
            found = f'only one class, "{classes[0]}",' if classes else "no labels"
            raise InputError(
                f'Target "{self.name}" has {found} in the training rows, so there is nothing to '
                "learn. Check --target, or add rows of other classes."
            )
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f'Target "{self.name}" has more than {MAX_CLASSES:,} classes. Merge the rare '
                "ones, or pass --task regression if it is a quantity."
            )
        if self.task == "binary" and len(classes) > 2:
            if self.declared:
                raise InputError(
                    f'Target "{self.name}" has {len(classes)} classes, such as '
                    f"{', '.join(classes[:5])}, but --task binary needs two. Use --task multiclass."
                )
            reason = f"{len(classes)} classes"
            return replace(self, task="multiclass", reason=reason, classes=classes)
        return replace(self, classes=classes)


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    targets: tuple[Target, ...]
    dropped: dict[str, str]  # name -> reason


def sorted_classes(keys: Iterable[str | None]) -> tuple[str, ...]:
    """The distinct labels in order. Among numbers or booleans, "NA" is a gap and not a class."""
    classes = sorted({key for key in keys if key is not None})
    text = pa.array(classes, pa.string())
    present = text.filter(pc.invert(is_missing(text))).to_pylist()
    if present and all(re.fullmatch(r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?", key) for key in present):
        return tuple(sorted(present, key=float))
    return tuple(present if present == ["false", "true"] else classes)


def _read_numbers(cells: Cells, name: str, decimal: str | None) -> np.ndarray:
    values, unreadable = parse_numbers(cells, decimal or find_decimal(cells, name) or ".")
    if unreadable is not None:
        raise InputError(
            f'Column "{name}" holds numbers, but has the value "{unreadable:.80}". Correct or '
            "empty that cell, set --decimal if it is a number, or train with --categorical."
        )
    return values


def _read_times(cells: Cells, name: str, date_format: str | None) -> np.ndarray:
    values, unreadable = parse_times(cells, date_format)
    if unreadable is not None and date_format is None:
        values, unreadable = parse_times(cells, find_date_format(cells, name))
    if unreadable is not None:
        raise InputError(
            f'Column "{name}" holds dates, but has the value "{unreadable:.80}". Correct or '
            "empty that cell, or describe it with --date-format."
        )
    return values


@contextmanager
def _naming(name: str, cells: Cells) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f'Column "{name}" has the type {cells.type}, which tabray cannot read. '
            "Convert it to numbers, text or timestamps."
        ) from error
