"""The one error that means "the input is wrong", as opposed to "tabray is"."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in a path, table or setting. The message says what, where and what to do."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence offering the known name nearest to `name`, or nothing if none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""
