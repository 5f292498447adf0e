"""Cells unlike any in a sample, which would change what their column is taken for."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.table import lists
from tabray.table.cells import Parsed, is_missing, mask, plain, without_missing
from tabray.table.ids import id_texts
from tabray.table.kinds import BALANCED_CLASSES, is_supported
from tabray.table.numbers import parse_numbers, possible_marks
from tabray.table.options import CsvOptions, TableOptions
from tabray.table.times import DAY_FIRST, MONTH_FIRST, parse_times

Surprise: TypeAlias = Callable[[pa.Array], np.ndarray]  # cells -> which of them are surprising
_Reader: TypeAlias = Callable[[pa.Array], Parsed]


def find_surprises(sample: pa.Table, options: TableOptions, csv: CsvOptions) -> dict[str, Surprise]:
    """A test for surprising cells, for each column that the sample leaves in doubt."""
    surprises = {}
    for name in sample.column_names:
        n_few = BALANCED_CLASSES if name in options.target else 1
        guessed = name not in (*options.kinds, options.time, options.weight, options.exposure)
        if name != options.group and (test := _surprise(plain(sample[name]), n_few, guessed, csv)):
            surprises[name] = test
    return surprises


def _surprise(cells: pa.Array, n_few: int, is_guessed: bool, csv: CsvOptions) -> Surprise | None:
    if not is_supported(cells.type):
        return None if _is_filled(cells).any() else _is_filled
    # The first cells rule out most columns cheaply.
    if all(_n_values(part) <= n_few for part in (cells[:1000], cells)):
        return partial(_is_new, id_texts(cells.unique()))
    if not is_guessed or not pa.types.is_string(cells.type):
        return None
    if marks := possible_marks(cells):
        mark = csv.decimal if csv.decimal and csv.decimal in marks else marks[0]
        is_unreadable = partial(_is_unreadable, [partial(parse_numbers, decimal=mark)])
        if _is_code(cells).any():
            return is_unreadable
        return lambda others: is_unreadable(others) | _is_code(others)

    def readers(*formats: str | None) -> list[_Reader]:
        tried = [partial(parse_times, date_format=one) for one in formats]
        tried = [read for read in tried if not read(cells[:50]).unreadable]
        return [read for read in tried if not read(cells).unreadable]

    # If both orders of day and month fit, a date that fits only one is news too.
    fitting = readers(csv.date_format) or readers(DAY_FIRST, MONTH_FIRST)
    return partial(_is_unreadable, fitting) if fitting else None


def _n_values(cells: pa.Array) -> int:
    return len(without_missing(id_texts(cells.unique())).unique())


def _is_filled(cells: pa.Array) -> np.ndarray:
    return lists.lengths(cells) > 0 if lists.is_list(cells.type) else mask(cells.is_valid())


def _is_code(cells: pa.Array) -> np.ndarray:
    """Digits that would be another id once read as a number, such as 01234."""
    return mask(pc.match_substring_regex(cells, r"^\s*(0\d+|\d+[eE]\d+|\d{17,})\s*$"))


def _is_new(known: pa.Array, cells: pa.Array) -> np.ndarray:
    encoded = cells.dictionary_encode(null_encoding="encode")
    is_known = mask(pc.is_in(id_texts(encoded.dictionary), known))
    return ~is_known[encoded.indices.to_numpy()]


def _is_unreadable(readers: list[_Reader], cells: pa.Array) -> np.ndarray:
    found = np.zeros(len(cells), bool)
    for values, unreadable in (read(cells) for read in readers):
        if unreadable is not None:
            found |= np.isnan(values) & ~mask(is_missing(cells))
    return found
