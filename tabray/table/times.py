"""Timestamps and dates, typed or as text, as seconds since 1970."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError
from tabray.table.cells import Cells, Parsed, floats, parse_text, plain
from tabray.table.ids import id_keys

DAY_FIRST, MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"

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
    separators and time of day.
    """
    cells = plain(cells)
    if is_time(cells.type):
        return Parsed(_seconds(cells.to_numpy(zero_copy_only=False)))
    return parse_text(id_keys(cells), lambda text: _parse_written(text, date_format))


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
    return (instants.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _strptime(text: pa.Array, date_format: str) -> np.ndarray:
    # Arrow's strptime would turn 31 February into March, and has no fractions of a second.
    cells = text.to_numpy(zero_copy_only=False)
    instants = pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)
    return _seconds(instants.tz_localize(None).to_numpy())


def _parse_written(text: pa.Array, date_format: str | None) -> np.ndarray:
    if date_format in (None, DAY_FIRST, MONTH_FIRST):
        return _parse_usual(text, date_format)
    assert date_format is not None
    seconds = _strptime(text, date_format)
    missed = np.isnan(seconds)
    if missed.any():
        day_first = 0 <= date_format.find("%d") < date_format.find("%m")
        month_first = date_format.startswith("%m")
        order = DAY_FIRST if day_first else MONTH_FIRST if month_first else None
        seconds[missed] = _parse_usual(text.filter(missed), order)
    return seconds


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
        same = pc.equal(pc.utf8_lower(pc.struct_field(parts, field)), value)
        return same.fill_null(False).to_numpy(zero_copy_only=False)

    hour = number("hour")
    hour = np.where(equals("half", ""), hour, hour % 12 + 12 * equals("half", "pm"))
    zone = (60 * number("zone_hour") + number("zone_minute")) * np.where(equals("sign", "-"), -1, 1)
    return 60 * (60 * hour + number("minute") - zone) + number("second")
