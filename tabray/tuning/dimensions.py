"""The values that one setting may take in a search."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tabray.config.overrides import check_name, check_override, validated
from tabray.errors import InputError, require_range
from tabray.formats.records import stored_as
from tabray.models import BASELINES
from tabray.training.config import SettingPath

DEFAULT = "default"  # in a list, whatever the setting is for this table


@stored_as("Range")
@dataclass(frozen=True)
class Range:
    low: Any
    high: Any
    log: bool = False

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high


@dataclass(frozen=True)
class Multiples:
    """Multiples of the default, for a setting whose default follows the table."""

    times: tuple[float, ...]

    def __post_init__(self) -> None:
        require_range(self, times=(1e-6, 1e6))


Dimension = Range | tuple[Any, ...]
Written = Dimension | Multiples


def is_written_as_mapping(value: Any) -> bool:
    """Whether this is a range or multiples, and not the settings of a column called `low`."""
    return isinstance(value, Mapping) and any(
        not isinstance(value.get(key, {}), Mapping) for key in ("low", "high", "times")
    )


def read_dimension(path: SettingPath, written: Any) -> Written:
    name = ".".join(path)
    if path[0] in ("sizes", "ensemble") or (
        path[0] in BASELINES and path[-1] in ("max_seconds", "max_rows")
    ):
        raise InputError(f"{name} cannot be searched. Give it with --set.")
    check_name(path)
    values = written.get("times", written) if isinstance(written, Mapping) else written
    if values == []:
        raise InputError(f"{name} has an empty list. Give it a value, or remove it.")
    if not isinstance(written, Mapping):
        listed = values if isinstance(values, list) else [values]
        return tuple(dict.fromkeys(v if v == DEFAULT else check_override(path, v) for v in listed))
    if "times" in written:
        return validated(Multiples, written, f"{name}.")
    given = validated(Range, {"low": None, "high": None, **written}, f"{name}.")
    low, high = check_override(path, given.low), check_override(path, given.high)
    if not all(type(end) in (int, float) for end in (low, high)) or low > high:
        raise InputError(f"{name} needs two numbers, low and then high, or a list of values.")
    if given.log and low <= 0:
        raise InputError(f"{name} is searched on a log scale, so its low must be above zero.")
    return Range(low, high, given.log)


def resolve(path: SettingPath, written: Written, default: Any) -> Dimension:
    """The values to try on this table: none, if they rest on a default that does not suit."""
    if isinstance(written, Range):
        return written
    if isinstance(written, tuple):
        values = [default if value == DEFAULT else value for value in written]
    else:
        values = []
        for factor in written.times if type(default) in (int, float) else ():
            value = round(default * factor, None if isinstance(default, int) else 12)
            with suppress(InputError):  # beyond the setting's limits
                values.append(check_override(path, value))
    return tuple(dict.fromkeys(value for value in values if value is not None))


def literal_values(written: Written) -> tuple[Any, ...]:
    """The values that the file spells out: a list's, or the two ends of a range."""
    if isinstance(written, Range):
        return written.low, written.high
    return () if isinstance(written, Multiples) else tuple(v for v in written if v != DEFAULT)
