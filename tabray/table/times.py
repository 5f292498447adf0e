"""Timestamps and dates, typed or as text, as seconds since 1970."""

import re
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError
from tabray.table.cells import Cells, Parsed, floats, is_missing, mask, parse_text, plain
from tabray.table.ids import id_texts

DAY_FIRST, MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"
EPOCH = "%s"

_EPOCH_SECONDS = (1e8, 5e9)  # 1973 to 2128: narrow enough that a number's size tells its unit
# As MySQL and PostgreSQL write a date that is not there.
_NO_DATE = r"(?i)^\s*(0+[-/.]0+[-/.]0+([T ][0:.]+Z?)?|[+-]?infinity)\s*$"

_DATES = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}-\d\d",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d",  # but not version 1.2.10
    r"\d\d?[-/. ]+[a-z]{3,9}[-/., ]+\d\d(?:\d\d)?|[a-z]{3,9}[-. ]+\d\d?[-, ]+\d{4}",
)
_INSTANT = (
    rf"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{'|'.join(_DATES)})"
    r"(?:[T, ]+(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r"[ \x{202f}]?(?P<half>[ap]m)? ?(?:Z|UTC|GMT)?"
    r"(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
# Formats of a date whose separators have been made slashes.
_UNAMBIGUOUS = "%Y/%m/%d %Y/%m %d/%b/%Y %d/%B/%Y %b/%d/%Y %B/%d/%Y %d/%b/%y".split()  # noqa: SIM905


def is_time(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(dtype) or pa.types.is_date(dtype))


def parse_times(cells: Cells, date_format: str | None = None) -> Parsed:
    """Seconds since 1970. A value with a zone becomes UTC; one without is taken as it stands.

    Text that misses `date_format` is still read if it is unambiguous, or differs only in its
    separators and time of day. Formats joined by "|" are tried in turn.
    """
    cells = plain(cells)
    if is_time(cells.type):
        return Parsed(_seconds(cells.to_numpy(zero_copy_only=False)))
    text = id_texts(cells)
    parse = partial(_parse_written, date_format=date_format)
    if (parsed := parse_text(text, parse)).unreadable is None:
        return parsed
    is_unread = np.isnan(parsed.values) & ~mask(is_missing(text))
    unread = text.filter(is_unread)
    unread = unread.filter(pc.invert(pc.match_substring_regex(unread, _NO_DATE)))
    return Parsed(parsed.values, unread[0].as_py() if len(unread) else None)


def parse_either_order(cells: Cells, name: str) -> Parsed:
    """Read a column in which day or month may come first, so that each cell must show which.

    With dots the day comes first, as it does wherever they are used, unless a date forbids it.
    """
    if (parsed := parse_times(cells)).unreadable is None:
        return parsed
    day_first, month_first = (parse_times(cells, one).values for one in (DAY_FIRST, MONTH_FIRST))
    is_unclear = np.abs(day_first - month_first) > 0
    needs_month_first = np.isnan(day_first) & ~np.isnan(month_first)
    if not needs_month_first.any():
        is_dotted = mask(pc.match_substring_regex(id_texts(cells), r"^\D*\d\d?\."))
        is_unclear &= ~is_dotted
    if len(unclear := np.flatnonzero(is_unclear)):
        raise InputError(
            f'Column "{name}" has the date "{cells[unclear[0]]}", and the training rows do not '
            "show whether day or month comes first. Write it as YYYY-MM-DD, or say which with "
            f"--date-format {DAY_FIRST} or --date-format {MONTH_FIRST}."
        )
    values = np.where(needs_month_first, month_first, day_first)
    return Parsed(values, parse_times(plain(cells).filter(np.isnan(values))).unreadable)


def is_for_digits(date_format: str) -> bool:
    """Whether it reads only what would otherwise be numbers, as %s and %Y%m%d do."""
    return bool(re.fullmatch(r"(%[sYymdjHMS]\|?)+", date_format))


def preferring(given: str, known: str | None) -> str:
    """`given`, then the `known` formats of the other sort: for digits, or for written dates."""
    sorts = set(map(is_for_digits, given.split("|")))
    others = [one for one in (known or "").split("|") if one and is_for_digits(one) not in sorts]
    return "|".join([given, *others])


def find_date_format(cells: Cells, name: str) -> str | None:
    """Whether day or month comes first; None if it makes no difference or these aren't dates."""
    if parse_times(cells).unreadable is None:
        return None
    day_first, month_first = parse_times(cells, DAY_FIRST), parse_times(cells, MONTH_FIRST)
    if day_first.unreadable is None and month_first.unreadable is None:
        differ = np.flatnonzero(np.abs(day_first.values - month_first.values) > 0)
        raise InputError(
            f'Column "{name}" has dates such as "{cells[differ[0] if len(differ) else 0]}", and '
            f"none shows whether day or month comes first. Say which with --date-format "
            f'{DAY_FIRST} or --date-format {MONTH_FIRST}, or pass --categorical "{name}".'
        )
    if day_first.unreadable is None:
        return DAY_FIRST
    return MONTH_FIRST if month_first.unreadable is None else None


def _seconds(instants: np.ndarray) -> np.ndarray:
    # Through one unit, so that an instant gives the same float however it was stored.
    exact = (instants.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    tick = np.ones((), instants.dtype.str.replace("M", "m")) / np.timedelta64(1, "s")
    rough = instants.view(np.int64) * tick
    return np.where(np.abs(rough - exact) > 1, rough, exact)  # NumPy wraps the far ones around


def _strptime(text: pa.Array, date_format: str) -> np.ndarray:
    # Arrow's strptime would turn 31 February into March, and has no fractions of a second.
    cells = text.to_numpy(zero_copy_only=False)
    instants = pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)
    return _seconds(instants.tz_localize(None).to_numpy())


def _parse_written(text: pa.Array, date_format: str | None) -> np.ndarray:
    if date_format is None or date_format in (DAY_FIRST, MONTH_FIRST):
        return _parse_usual(text, date_format)
    date_format, _, others = date_format.partition("|")
    if date_format in (DAY_FIRST, MONTH_FIRST):
        seconds = _parse_usual(text, date_format)
    else:
        seconds = _since_epoch(text) if date_format == EPOCH else _strptime(text, date_format)
    if (missed := np.isnan(seconds)).any():
        day_first = 0 <= date_format.find("%d") < date_format.find("%m")
        month_first = date_format.startswith("%m")
        order = DAY_FIRST if day_first else MONTH_FIRST if month_first else None
        if not others or (order and not is_for_digits(date_format)):
            seconds[missed] = _parse_usual(text.filter(missed), order)
    if others and (missed := np.isnan(seconds)).any():
        seconds[missed] = _parse_written(text.filter(missed), others)
    return seconds


def _since_epoch(text: pa.Array) -> np.ndarray:
    """Seconds, from counts of seconds, milliseconds, microseconds or nanoseconds since 1970."""
    is_plain = pc.match_substring_regex(text, r"^\d+(\.\d+)?([eE]\+?\d\d?)?$")
    readings = floats(pc.if_else(is_plain, text, None))[:, None] / [1, 1e3, 1e6, 1e9]
    low, high = _EPOCH_SECONDS
    return np.fmin.reduce(np.where((low <= readings) & (readings < high), readings, np.nan), axis=1)


def _parse_usual(text: pa.Array, order: str | None) -> np.ndarray:
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):  # ISO 8601, much faster than the general way below
            text[:50].cast(pa.timestamp("us", zone))
            return _seconds(text.cast(pa.timestamp("us", zone)).to_numpy(zero_copy_only=False))
    parts = pc.extract_regex(text, _INSTANT)
    dates = pc.replace_substring_regex(pc.struct_field(parts, "date"), "[-., ]+", "/")
    formats = [*_UNAMBIGUOUS, order, order.replace("%Y", "%y")] if order else _UNAMBIGUOUS
    midnight = parse_text(dates, lambda distinct: _first_reading(distinct, formats)).values
    return midnight + _seconds_into_day(parts)


def _first_reading(dates: pa.Array, formats: list[str]) -> np.ndarray:
    seconds = np.full(len(dates), np.nan)
    for date_format in formats:
        if (unread := np.isnan(seconds)).any():
            seconds[unread] = _strptime(dates.filter(unread), date_format)
    return seconds


def _seconds_into_day(parts: pa.StructArray) -> np.ndarray:
    def number(field: str) -> np.ndarray:
        digits = pc.replace_substring(pc.struct_field(parts, field), ",", ".")
        return floats(pc.utf8_lpad(digits, 1, "0"))

    def equals(field: str, value: str) -> np.ndarray:
        return mask(pc.equal(pc.utf8_lower(pc.struct_field(parts, field)), value))

    hour = number("hour")
    hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "pm"))
    zone = (60 * number("zone_hour") + number("zone_minute")) * np.where(equals("sign", "-"), -1, 1)
    return 60 * (60 * hour + number("minute") - zone) + number("second")
