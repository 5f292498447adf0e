"""Numbers, typed or written as people and spreadsheets write them."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError
from tabray.table.cells import Cells, Parsed, floats, is_number, mask, parse_text, plain

LIMIT = 1e30  # leaves room for arithmetic in float32
_COARSE = 1e-4  # of the spread; rounding to less does no harm

_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"
# Letters need a space or cents beside them, since RM101 is a room.
_CURRENCY = (
    r"(?:USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|AUD|CAD|NZD|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RON|RUB|ZAR"
    r"|KRW|SGD|HKD|AED|kr|Kr|zł|Kč|Ft|lei|Fr|Rs|Rp|RM|TL)\.?"
)
_SIGN = r"(?:[A-Z]{1,3}[$¥£]|\$(?:US|CA|AU)|\p{Sc}|円|元|원)"
_DASH = r"[-\x{2013}\x{2014}]"
_REWRITES = (
    (rf"^([-(]?){_CURRENCY}{_SPACE}+|{_SPACE}+{_CURRENCY}(\)?)$", r"\1¤\2"),
    (rf"^([-(]?){_CURRENCY}(\d[\d.,]*[.,]\d\d\)?)$", r"\1¤\2"),
    (rf"^{_SIGN}{_SPACE}*{_DASH}$|^{_DASH}{_SPACE}*{_SIGN}$", "0"),  # as accountants write zero
    (rf"{_SPACE}*{_SIGN}{_SPACE}*|{_SPACE}?%(\)?)$", r"\1"),
    (r"^\x{2212}(.*)$", r"-\1"),
    (r"^\((.*)\)$|^(.*)[-\x{2212}]$", r"-\1\2"),  # as accountants write a minus
)


def parse_numbers(cells: Cells, decimal: str = ".") -> Parsed:
    """Cells as float64 within ±LIMIT. `decimal` is the decimal mark of those that are text."""
    cells = plain(cells)
    if pa.types.is_duration(cells.type):
        parsed = Parsed(cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    elif is_number(cells.type) or pa.types.is_boolean(cells.type):
        parsed = Parsed(floats(cells))
    else:
        parsed = _parse_written(cells.cast(pa.string()), decimal)
    return Parsed(np.minimum(np.maximum(parsed.values, -LIMIT), LIMIT), parsed.unreadable)


def possible_marks(cells: Cells) -> str:
    """The decimal marks under which every cell is a number: "", ".", "," or ".,"."""
    cells = plain(cells)
    if not pa.types.is_string(cells.type):
        return ".,"
    return "".join(
        mark
        for mark in ".,"
        # The first cells rule out most columns of text cheaply.
        if all(parse_numbers(part, mark).unreadable is None for part in (cells[:50], cells))
    )


def find_decimal(cells: Cells, name: str, usual: str | None = None) -> str | None:
    """The decimal mark of a column, or `usual` if its cells leave that open."""
    cells = plain(cells)
    if not pa.types.is_string(cells.type):
        return usual
    with_comma = cells.filter(pc.match_substring(cells, ","))
    if not len(with_comma) and usual is None:
        return "." if pc.any(pc.match_substring(cells, ".")).as_py() else None
    marks = possible_marks(cells)
    if len(marks) == 2 and usual is None:
        raise _ambiguous(name, with_comma[0], f', or pass --categorical "{name}"')
    return marks if len(marks) == 1 else usual


def parse_either_mark(cells: Cells, name: str) -> Parsed:
    """Read a column whose decimal mark is not known, so that each cell must show it.

    "1.500" is one and a half. Beside "2,5" it is refused, as "1,500" is anywhere.
    """
    cells, parsed = plain(cells), parse_numbers(cells)
    if not pa.types.is_string(cells.type) or not pc.any(pc.match_substring(cells, ",")).as_py():
        return parsed
    point, comma = parsed.values, parse_numbers(cells, ",").values
    needs_comma = np.isnan(point) & ~np.isnan(comma)
    has_comma = mask(pc.match_substring(cells, ","))
    if len(unclear := np.flatnonzero((abs(point - comma) > 0) & (has_comma | needs_comma.any()))):
        raise _ambiguous(name, cells[unclear[0]])
    unreadable = parse_numbers(cells.filter(~needs_comma)).unreadable
    return Parsed(np.where(needs_comma, comma, point), unreadable)


def find_origin(values: np.ndarray, orders_rows: bool = False) -> float:
    """What to subtract before rounding to float32: zero, unless the rounding would show.

    It does for numbers far from zero and close together. If the values order the rows, it shows as
    soon as two of them can fall together.
    """
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < 2 or (distinct.astype(np.float32) == distinct).all():
        return 0.0
    low, middle, high = np.quantile(distinct, [0.25, 0.5, 0.75], method="nearest")
    step, spread = float(np.spacing(np.float32(abs(middle)))), (high - low) or np.ptp(distinct)
    is_coarse = step > _COARSE * spread or (orders_rows and step > 1 and abs(middle) > spread)
    return float(middle) if is_coarse else 0.0


def _ambiguous(name: str, cell: object, advice: str = "") -> InputError:
    return InputError(
        f'Column "{name}" has values such as "{cell}", where the mark may be for decimals or '
        f'thousands. Say which with --decimal "," or --decimal "."{advice}.'
    )


def _parse_written(text: pa.Array, decimal: str) -> Parsed:
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            floats(text[:50])  # Arrow is slow to fail on a long array
            return Parsed(floats(text))
    return parse_text(text, lambda part: np.fmin(_parse_decorated(part, decimal), _durations(part)))


def _durations(text: pa.Array) -> np.ndarray:
    """Seconds, from text such as "2 days 03:00:00", as pandas writes a duration."""
    seconds = np.full(len(text), np.nan)
    is_duration = pc.match_substring_regex(text, r"^-?\d+ days( \+?\d\d:\d\d:\d\d(\.\d+)?)?$")
    if len(written := text.filter(is_duration)):
        lengths = pd.to_timedelta(written.to_pylist(), errors="coerce")
        seconds[mask(is_duration)] = lengths / pd.Timedelta(seconds=1)
    return seconds


def _parse_decorated(text: pa.Array, decimal: str) -> np.ndarray:
    """Read numbers with thousands separators, currency signs or percent signs."""
    if not pc.all(pc.string_is_ascii(text)).as_py():
        # Full-width digits and marks. Elsewhere NFKC would make 102 of 10².
        is_wide = pc.match_substring_regex(text, r"^[ -~\x{ff01}-\x{ff5e}\x{ffe0}-\x{ffe6}]+$")
        text = pc.if_else(is_wide, pc.utf8_normalize(text, "NFKC"), text)
    is_percent = mask(pc.ends_with(pc.utf8_rtrim(text, ")"), "%"))
    scale = np.where(is_percent, 100.0, 1.0)
    for pattern, replacement in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    separator = rf"(?:[{',' if decimal == '.' else '.'}'\x{{2019}}]|{_SPACE})"
    whole = rf"(\d+|[1-9]\d{{0,2}}({separator}\d\d)*({separator}\d{{3}})+)"
    number = rf"^[+-]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    text = pc.if_else(pc.match_substring_regex(text, number, ignore_case=True), text, None)
    text = pc.replace_substring_regex(text, separator, "")
    return floats(pc.replace_substring(text, decimal, ".")) / scale
