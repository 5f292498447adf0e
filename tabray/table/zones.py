"""Time zones: times written with and without one are read on the clock of the training rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError
from tabray.table.cells import Cells, as_text, floats, is_number, mask, plain
from tabray.table.times import is_time

LOCAL, OFFSETS = "local", "offsets"

_ZONE = (
    r"(?i)(?:[:T]\d\d(?:[.,]\d+)?|T\d{4,6}|[ap]m) ?"
    r"(?:Z|UTC|GMT|(?:Z|UTC|GMT)?(?P<sign>[+-])(?P<hour>\d\d):?(?P<minute>\d\d)?)\s*$"
)
_KNOWN_YEARS = (-9e9, 2e11)  # in seconds; zones have no rules beyond


def find_clock(cells: Cells, seconds: np.ndarray, date_format: str | None) -> str | None:
    """The zone of a column of times, `LOCAL` if it has none, or `OFFSETS` if they differ.

    None where a bare time is taken for UTC: if only some have a zone, or they count from 1970.
    """
    cells = plain(cells)
    if is_time(cells.type):
        return getattr(cells.type, "tz", None) or LOCAL
    offsets = utc_offsets(cells, seconds)[~np.isnan(seconds)]
    if np.isnan(offsets).all():
        return None if any(code in (date_format or "") for code in ("%s", "%z", "%Z")) else LOCAL
    if np.isnan(offsets).any():
        return None
    hours, minutes = divmod(abs(int(offsets[0])) // 60, 60)
    sign = "-" if offsets[0] < 0 else "+"
    return OFFSETS if np.ptp(offsets) else f"{sign}{hours:02}:{minutes:02}"


def on_clock(seconds: np.ndarray, cells: Cells, clock: str | None, name: str) -> np.ndarray:
    """`seconds`, as `parse_times` read them from `cells`, the way a column of that clock has them.

    Either way, a time keeps the hour that is written in it.
    """
    if clock is None or is_number(cells.type) or getattr(cells.type, "tz", None) == clock:
        return seconds
    offsets = utc_offsets(cells, seconds)
    if clock == LOCAL:
        return seconds + np.nan_to_num(offsets)
    if not (is_bare := np.isnan(offsets) & ~np.isnan(seconds)).any():
        return seconds
    if clock == OFFSETS:
        raise InputError(
            f'Column "{name}" has the time "{as_text(cells)[is_bare.argmax()]}" without a zone, '
            "but its training rows had several. Add the offset, as in 2024-06-30 14:00-07:00."
        )
    return np.where(is_bare, from_wall_clock(seconds, clock), seconds)


def zone_warning(cells: Cells, seconds: np.ndarray, clock: str | None, name: str) -> str | None:
    """A warning if these times have a zone and those of the training rows had none."""
    if clock != LOCAL or not np.nan_to_num(utc_offsets(cells, seconds)).any():
        return None
    return (
        f'Times in "{name}" have a zone, and those of the training rows had none. Their hours are '
        "taken as written, so convert them if the training rows were in another zone."
    )


def from_wall_clock(seconds: np.ndarray, zone: str) -> np.ndarray:
    """Local times in `zone` as UTC. Of an hour that the clocks repeat, the first is meant."""
    wall = _whole_seconds(seconds)
    instants = wall.tz_localize(zone, np.ones(len(wall), bool), "shift_forward").tz_convert(None)
    return seconds + (instants - wall).total_seconds().to_numpy()


def utc_offsets(cells: Cells, seconds: np.ndarray) -> np.ndarray:
    """How many seconds each cell's zone is ahead of UTC; NaN if it names none."""
    cells = plain(cells)
    if zone := getattr(cells.type, "tz", None):
        instants = _whole_seconds(seconds)
        wall = instants.tz_localize("UTC").tz_convert(zone).tz_localize(None)
        return np.where(np.isnan(seconds), np.nan, (wall - instants).total_seconds())
    if cells.type not in (pa.string(), pa.binary()):
        return np.full(len(cells), np.nan)
    encoded = as_text(cells).dictionary_encode(null_encoding="encode")
    parts = pc.extract_regex(encoded.dictionary, _ZONE)
    if parts.null_count == len(parts):
        return np.full(len(cells), np.nan)
    sign, hour, minute = parts.flatten()
    hours, minutes = (floats(pc.utf8_lpad(digits, 1, "0")) for digits in (hour, minute))
    is_behind = mask(pc.equal(sign, "-"))
    return (np.where(is_behind, -60, 60) * (60 * hours + minutes))[encoded.indices.to_numpy()]


def _whole_seconds(seconds: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.floor(np.nan_to_num(seconds).clip(*_KNOWN_YEARS)).astype("M8[s]"))
