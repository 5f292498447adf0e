"""The one error that means "the input is wrong", as opposed to "tabray is"."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tabray.credentials import redacted


class InputError(ValueError):
    """A mistake in a path, table or setting. The message says what, where and what to do."""

    def __init__(self, message: object = "") -> None:
        super().__init__(redacted(str(message)))  # it may quote any setting or cell


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Prefix an `InputError` with the file that it came from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


@contextmanager
def plain_interrupts() -> Iterator[None]:
    """Raise a Ctrl-C as such where a library made it an error, as CatBoost does in a callback."""
    handled = sys.exception()  # CatBoost then leaves it as the context of every later error
    try:
        yield
    except Exception as error:
        earlier = error.__context__
        while earlier is not None and earlier is not handled:
            if isinstance(earlier, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            earlier = earlier.__context__
        raise


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence offering the known name nearest to `name`, or nothing if none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""


def require_range(settings: object, **ranges: tuple[float, float]) -> None:
    """Refuse a numeric setting outside its closed range. Other values (rules, None) pass."""
    for name, (low, high) in ranges.items():
        value = getattr(settings, name)
        for number in value if isinstance(value, tuple) else (value,):
            if isinstance(number, int | float) and not low <= number <= high:
                raise InputError(f"{name} must be between {low:,} and {high:,}, not {number}.")
