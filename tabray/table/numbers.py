"""Numbers, typed or written as people and spreadsheets write them."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError
from tabray.table.cells import Cells, Parsed, floats, is_number, parse_text, plain

LIMIT = 1e30  # leaves room for arithmetic in float32

_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"
_REWRITES = (
    (rf"{_SPACE}?\p{{Sc}}{_SPACE}?|{_SPACE}?%$", ""),
    (r"^\x{2212}(.*)$", r"-\1"),
    (r"^\((.*)\)$|^(.*)-$", r"-\1\2"),  # as accountants write a minus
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
        raise InputError(
            f'Column "{name}" has values such as "{with_comma[0]}", where the comma may mark '
            'decimals or thousands. Say which with --decimal "," or --decimal ".", or pass '
            f'--categorical "{name}".'
        )
    return marks if len(marks) == 1 else usual


def _parse_written(text: pa.Array, decimal: str) -> Parsed:
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            floats(text[:50])  # Arrow is slow to fail on a long array
            return Parsed(floats(text))
    return parse_text(text, lambda distinct: _parse_decorated(distinct, decimal))


def _parse_decorated(text: pa.Array, decimal: str) -> np.ndarray:
    """Read numbers with thousands separators, currency signs or percent signs."""
    scale = np.where(pc.ends_with(text, "%").to_numpy(zero_copy_only=False), 100.0, 1.0)
    for pattern, replacement in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    separator = rf"(?:[{',' if decimal == '.' else '.'}'\x{{2019}}]|{_SPACE})"
    whole = rf"(\d+|[1-9]\d{{0,2}}({separator}\d\d)*({separator}\d{{3}})+)"
    number = rf"^[+-]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    text = pc.if_else(pc.match_substring_regex(text, number, ignore_case=True), text, None)
    text = pc.replace_substring_regex(text, separator, "")
    return floats(pc.replace_substring(text, decimal, ".")) / scale
