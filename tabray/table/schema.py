"""How each column is read. It is saved with a model, so that prediction reads as training did."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError
from tabray.formats.records import stored_as
from tabray.objectives import LOSSES
from tabray.objectives.base import TWEEDIE_POWER
from tabray.table import lists
from tabray.table.cells import Cells, Parsed, as_text, plain
from tabray.table.classes import class_indices, respell_truths, sorted_classes
from tabray.table.ids import (
    first_id_hashes,
    id_hashes,
    id_texts,
    interval_texts,
    typed_ids,
    with_nulls,
)
from tabray.table.numbers import LIMIT, parse_either_mark, parse_numbers
from tabray.table.options import Kind, Task
from tabray.table.times import parse_either_order, parse_times
from tabray.table.zones import on_clock

MAX_CLASSES = 1000


@stored_as("Column")
@dataclass(frozen=True)
class Column:
    """A feature column: its kind, and how its cells are read."""

    name: str
    kind: Kind
    reason: str
    # None where training left it open; each cell must then show it.
    decimal: str | None = None
    date_format: str | None = None
    separator: str | None = None  # of lists that are written as text
    width: int = 0  # how many of a text's words, or of a history's ids, are kept
    d: int = 0  # the length of its vectors, be they given or made by `model`
    model: str | None = None  # the pretrained encoder of a text or picture
    typed_as_text: bool = False  # so its id "17" must not come back as 17
    nulls: tuple[str, ...] = ()  # from --null
    truths: tuple[str, ...] = ()  # its ids for false and true, if so
    clock: str | None = None  # see `zones.find_clock`
    origin: float = 0.0  # blocks hold the distance from it, in float32
    is_binned: bool = False  # its ids are intervals, such as (0, 5]
    # Of the model that first read it. Format 1 learned periods and decimal zeros otherwise.
    format: int = field(default=1, compare=False)
    revision: str | None = None  # the commit of a `model` on the Hugging Face Hub

    @property
    def wants_ordinals(self) -> bool:
        """Whether it learned a pandas period as Parquet stores it: by its number since 1970."""
        is_plain = self.kind in ("numeric", "categorical") and not self.typed_as_text
        return is_plain and self.format == 1

    def cleaned(self, cells: Cells) -> Cells:
        """The cells with their periods, null markers, booleans and intervals as in training."""
        if getattr(cells.type, "extension_name", "") == "pandas.period" and self.wants_ordinals:
            cells = cells.cast(cells.type.storage_type)
        cells = with_nulls(cells, self.nulls)
        if self.is_binned:
            return interval_texts(cells)
        return respell_truths(cells, self.truths) if self.truths else cells

    def spellings(self, cells: Cells) -> pa.Array:
        """Its ids as the texts that a model keeps of them."""
        cells = plain(self.cleaned(cells) if self.is_binned else cells)
        return cells if self.typed_as_text and cells.type == pa.string() else id_texts(cells)

    def typed(self, spellings: pa.Array) -> pa.Array:
        """Those texts as the user had them: as numbers, if they were."""
        return spellings if self.typed_as_text else typed_ids(spellings)

    def read(self, cells: Cells) -> np.ndarray:
        """uint64 hashes for ids, words and histories, the latest id first. Otherwise floats, NaN
        if missing; times are in seconds. Pictures are read by `features.pretrained`.
        """
        with naming_type(self.name, cells):
            cells = self.cleaned(cells)
            match self.kind:
                case "categorical":
                    return id_hashes(cells) if self.format > 1 else first_id_hashes(cells)
                case "numeric":
                    return _read_numbers(cells, self.name, self.decimal)
                case "text":
                    return lists.padded_hashes(lists.words(cells), self.width)
                case "history":
                    ids = lists.items(cells, self.separator)
                    return lists.padded_hashes(ids, self.width, from_the_end=True)
                case "vector":
                    return lists.vectors(lists.items(cells, self.separator), self.name, self.d)
            seconds = _read_times(cells, self.name, self.date_format)
            return on_clock(seconds, cells, self.clock, self.name)


@stored_as("Target")
@dataclass(frozen=True)
class Target:
    """A target column: its task, and its classes or loss."""

    name: str
    task: Task
    reason: str
    classes: tuple[str, ...] = ()  # id texts, in order; empty for regression
    declared: bool = False  # the task comes from --task, so it may not change
    decimal: str | None = None
    text_labels: bool = False  # labels were typed as text, so "1" must not come back as 1
    spellings: tuple[tuple[str, str], ...] = ()  # (id text, label) where they differ, as for "True"
    loss: str = "rmse"  # if it is a regression
    nulls: tuple[str, ...] = ()  # from --null
    quantiles: tuple[float, ...] = ()  # of the quantile loss
    power: float = TWEEDIE_POWER

    def read(self, cells: Cells) -> np.ndarray:
        """The value or class index as float64; NaN for null, infinity and an unknown class."""
        with naming_type(self.name, cells):
            cells = with_nulls(cells, self.nulls)
            if self.task == "regression":
                values = _read_numbers(cells, self.name, self.decimal)
                values = np.where(np.abs(values) < LIMIT, values, np.nan)
                if not LOSSES[self.loss].takes_negatives and len(negative := values[values < 0]):
                    raise InputError(
                        f'Target "{self.name}" has the value {negative[0]:g}, but --loss '
                        f"{self.loss} takes none below zero. Correct it, or use rmse or mae."
                    )
                return values
            return class_indices(cells, self.classes)

    def labels(self) -> pa.Array:
        """The user's label for each class."""
        texts = pa.array(self.classes, pa.string())
        if not self.text_labels:
            return typed_ids(texts)
        spelling = dict(self.spellings)
        return pa.array([spelling.get(text, text) for text in self.classes], pa.string())

    def with_classes(self, texts: Iterable[str]) -> "Target":
        """The target with its classes, from all its training labels' `texts`, commonest first."""
        if self.task == "regression":
            return self
        classes = sorted_classes(texts, self.task if self.declared else None)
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


@stored_as("Weight")
@dataclass(frozen=True)
class Weight:
    """A column of weights or of exposures. Its `reason` is the flag that named it."""

    column: Column
    unit: float = 1.0  # a training row's mean weight, so that weighted sums still count in rows

    def read(self, cells: Cells, is_needed: np.ndarray | bool = True) -> np.ndarray:
        """Each row's weight. An empty cell is zero in the rows that need none."""
        with naming_type(self.column.name, cells):
            cells = self.column.cleaned(cells)
            values, unreadable = _parse_numbers(cells, self.column.name, self.column.decimal)
        if unreadable is None:
            values = np.where(np.isnan(values) & ~np.asarray(is_needed), 0, values)
        if len(wrong := np.flatnonzero(~((values >= 0) & (values < LIMIT)))):
            cell = as_text(cells[wrong[0] :][:1])[0].as_py()  # Python cannot hold a far date
            found = "an empty cell" if cell is None else f'the value "{cell:.80}"'
            noun = "an exposure" if self.column.reason == "--exposure" else "a weight"
            raise InputError(
                f'{self.column.reason} column "{self.column.name}" has {found}. Give every row '
                f"{noun} of zero or more."
            )
        return values / self.unit


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    targets: tuple[Target, ...]
    dropped: dict[str, str]  # name -> reason
    warnings: tuple[str, ...] = ()


def _parse_numbers(cells: Cells, name: str, decimal: str | None) -> Parsed:
    return parse_numbers(cells, decimal) if decimal else parse_either_mark(cells, name)


def _read_numbers(cells: Cells, name: str, decimal: str | None) -> np.ndarray:
    values, unreadable = _parse_numbers(cells, name, decimal)
    if unreadable is not None:  # booleans count as numbers, written or typed
        digits = pc.replace_substring_regex(as_text(cells), r"(?i)^\s*true\s*$", "1")
        digits = pc.replace_substring_regex(digits, r"(?i)^\s*false\s*$", "0")
        values, unreadable = _parse_numbers(digits, name, decimal)
    if unreadable is not None:
        raise InputError(
            f'Column "{name}" holds numbers, but has the value "{unreadable:.80}". Correct or '
            "empty that cell, name it with --null, set --decimal if it is a number, or train with "
            "--categorical."
        )
    return values


def _read_times(cells: Cells, name: str, date_format: str | None) -> np.ndarray:
    parsed = parse_times(cells, date_format) if date_format else parse_either_order(cells, name)
    values, unreadable = parsed
    if unreadable is not None:
        raise InputError(
            f'Column "{name}" holds dates, but has the value "{unreadable:.80}". Correct or '
            "empty that cell, name it with --null, or describe it with --date-format."
        )
    return values


@contextmanager
def naming_type(name: str, cells: Cells) -> Iterator[None]:
    try:
        yield
    except lists.ListError as error:
        raise InputError(f'Column "{name}" has {error}') from None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f'Column "{name}" has the type {cells.type}, which tabray cannot read. '
            "Convert it to numbers, text or timestamps."
        ) from error
