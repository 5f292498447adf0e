"""Warnings about columns that were probably meant otherwise, each with the flag to pass."""

import re
import shlex
import warnings
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from tabray.table import lists
from tabray.table.cells import Parsed, without_missing
from tabray.table.ids import id_texts
from tabray.table.integers import why_ids
from tabray.table.numbers import parse_numbers
from tabray.table.options import CsvOptions, TableOptions
from tabray.table.schema import Column, Schema, Target
from tabray.table.times import DAY_FIRST, EPOCH, MONTH_FIRST, parse_times
from tabray.table.zones import utc_offsets

_N_INSPECTED, _N_TELLING = 5000, 20
_YEAR = 365.25 * 86400
# Formats of dates in digits: what to call them, and the years in which they are likely.
_DIGITS = {
    "%Y%m%d": (r"^\d{8}$", "dates written as yyyymmdd", 1900, 2100),
    "%Y%m%d%H%M%S": (r"^\d{14}$", "times written as yyyymmddhhmmss", 1900, 2100),
    EPOCH: (r"^\d{9,}(\.\d{1,6})?$", "times counted from 1970", 1995, 2040),
}
# Of months, web servers' logs and SAS, which pandas does not guess.
_WRITTEN = ("%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%d/%b/%Y:%H:%M:%S %z", "%d%b%Y", "%d%b%Y:%H:%M:%S")
_HAS_YEAR = re.compile(r".{0,30}(19|20)\d\d.{0,30}|[a-z]{3}-\d\d", re.I)
_MEASUREMENT = r"^\D{0,6}[\d.,' ]*\d[.,]\d+\D{0,6}$"
_COUNT = re.compile(r"count|cnt|claims|(^|_)(n|nb|num)_", re.I)


def find_hints(
    schema: Schema, cells: Mapping[str, pa.Array], options: TableOptions, csv: CsvOptions
) -> Iterator[str]:
    """The warnings about `schema`, given the `cells` that it was inferred from."""
    for target in schema.targets:
        if not target.declared and not options.loss:
            yield from _target_hints(target, cells[target.name])
    dates = {}
    for column in schema.columns:
        if column.kind == "time":
            yield from _zone_hints(column, cells[column.name])
        elif column.name not in options.kinds and column.kind in ("categorical", "numeric"):
            distinct = _distinct(cells[column.name])
            if date_format := _date_format(column, distinct):
                dates[column.name] = date_format
            elif column.kind == "categorical" and len(distinct):
                hint = _stray_hint(column.name, distinct) or _list_hint(column.name, distinct)
                yield from filter(None, [hint])
    # One flag that reads them all, since it cannot be repeated.
    formats = dict.fromkeys(filter(None, [csv.date_format, *sorted(dates.values())]))
    for name, date_format in dates.items():
        what = _DIGITS[date_format][1] if date_format in _DIGITS else "dates"
        yield (
            f'"{name}" looks like {what}. To read it as such, with weekdays and '
            f"seasons, pass --date-format {shlex.quote('|'.join(formats))}."
        )


def _distinct(cells: pa.Array) -> pa.Array:
    """The first distinct values, and the last, where the surprises are."""
    distinct = cells.unique()
    if len(distinct) > _N_INSPECTED:
        distinct = pa.concat_arrays([distinct[: _N_INSPECTED // 2], distinct[-_N_INSPECTED // 2 :]])
    return without_missing(id_texts(distinct))


def _target_hints(target: Target, cells: pa.Array) -> Iterator[str]:
    name = target.name
    values, unreadable = parse_numbers(cells, target.decimal or ".")
    if target.task == "regression":
        if reason := why_ids(name, cells, values):
            yield (
                f'Target "{name}" looks like an id ({reason}), but is predicted as a quantity. If '
                "it is one, pass --task regression. To predict which id, pass --task multiclass."
            )
    elif target.task == "multiclass" and unreadable is None:
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if distinct[0] == 0 and (counts[-1] < counts.max() / 2 or _COUNT.search(name)):
            yield (
                f'Target "{name}" looks like a count, from 0 to {distinct[-1]:g}, but is predicted '
                "as classes. For the expected count, pass --loss poisson."
            )
    elif example := _measurement(_distinct(cells)):
        yield (
            f'Target "{name}" has values such as "{example:.40}", and each is a class. If they are '
            "quantities, write them without their unit."
        )


def _zone_hints(column: Column, cells: pa.Array) -> Iterator[str]:
    if column.clock is None:
        offsets = utc_offsets(cells, seconds := column.read(cells))[~np.isnan(seconds)]
        if np.isnan(offsets).any() and np.nan_to_num(offsets).any():
            yield (
                f'Only some times in "{column.name}" have a zone, and the others are taken for '
                "UTC. If they are local times, give all a zone, or none."
            )


def _date_format(column: Column, distinct: pa.Array) -> str | None:
    """A --date-format that reads every value, if the column needs one."""
    if len(distinct) < 3 or "named like" in column.reason:
        return None
    for date_format, (pattern, _, first, last) in _DIGITS.items():
        if pc.all(pc.match_substring_regex(distinct, pattern)).as_py():
            seconds = parse_times(distinct, date_format).values
            years = 1970 + seconds / _YEAR
            if ((first <= years) & (years < last)).all() and np.ptp(seconds) >= 3600:
                return date_format
    first = distinct[0].as_py()
    if column.kind != "categorical" or first.isdigit() or not _HAS_YEAR.fullmatch(first):
        return None
    if parse_times(distinct[:1], DAY_FIRST).unreadable is None:  # see `_stray_hint`
        return None
    with warnings.catch_warnings(action="ignore"):  # that the day comes first
        guess = guess_datetime_format(first) or ""
    for date_format in (*[guess] * ("%Y" in guess and "%d" in guess), *_WRITTEN):
        if not any(parse_times(part, date_format).unreadable for part in (distinct[:1], distinct)):
            return date_format
    return None


def _stray_hint(name: str, distinct: pa.Array) -> str | None:
    """The hint for a column that would be numbers or dates, but for a few values."""
    if len(distinct) <= _N_TELLING:
        return None
    numbers = [parse_numbers(distinct, mark) for mark in ".,"]
    # Among whole numbers, a few with letters are most likely ids too.
    readings = [("numbers", read) for read in numbers if _are_quantities(name, distinct, read)]
    if np.isfinite(parse_times(distinct[:50], DAY_FIRST).values).any():
        readings += [("dates", parse_times(distinct, one)) for one in (DAY_FIRST, MONTH_FIRST)]
    for what, (values, stray) in sorted(readings, key=lambda one: np.isnan(one[1].values).sum()):
        if stray and np.isnan(values).mean() < 0.2:
            return (
                f'"{name}" holds {what}, but also "{stray:.40}", so it is read as ids. If that '
                f"means no value, pass --null {shlex.quote(stray[:40])}."
            )
        if not stray and what == "dates":
            return (
                f'"{name}" holds dates that --date-format does not describe, so it is read as ids. '
                f"Add their format after a \"|\", as in '%Y%m%d|{DAY_FIRST}'."
            )
    if numbers[0].unreadable and numbers[1].unreadable and (example := _measurement(distinct)):
        return (
            f'"{name}" has values such as "{example:.40}", which are read as ids. If they are '
            "quantities, write them without their unit."
        )
    return None


def _are_quantities(name: str, distinct: pa.Array, parsed: Parsed) -> bool:
    values, is_read = parsed.values, ~np.isnan(parsed.values)
    return bool(is_read.any()) and not why_ids(name, distinct.filter(is_read), values[is_read])


def _measurement(distinct: pa.Array) -> str | None:
    """A value such as "12.5 kg", if most are like it."""
    alike = distinct.filter(pc.match_substring_regex(distinct, _MEASUREMENT))
    if len(alike) <= max(_N_TELLING, len(distinct) / 2):
        return None
    with_unit = alike.filter(pc.match_substring_regex(alike, r"[^\d.,' -]"))
    return str((with_unit if len(with_unit) else alike)[0])


def _list_hint(name: str, distinct: pa.Array) -> str | None:
    separator = lists.find_separator(distinct)
    if separator in (None, " "):
        return None
    joined = distinct.filter(pc.match_substring(distinct, separator))
    split = pc.split_pattern(distinct, separator)
    items, n_items = split.flatten(), lists.lengths(split)
    flag = "--history"
    if n_items.min() == n_items.max() > 2 and (parse_numbers(items).values % 1 > 0).mean() > 0.5:
        flag = "--vector"
    # Addresses such as "Nice, Alpes" are no lists: their parts are as many as the wholes.
    elif len(joined) < len(distinct) / 5 or (
        separator != "|" and len(id_texts(items).unique()) >= len(distinct)
    ):
        return None
    return (
        f'"{name}" has cells such as "{joined[0].as_py():.40}", and each is read as one id. If '
        f"they are lists, pass {flag} {shlex.quote(name)}."
    )
