"""Errors as they come back from Ray."""

from collections.abc import Iterator
from contextlib import contextmanager

from tabray.errors import InputError


@contextmanager
def plain_input_errors() -> Iterator[None]:
    """Ray wraps a worker's error in its traceback, several times over. Users get the message."""
    try:
        yield
    except Exception as error:
        pending: list[BaseException | None] = [error]
        while pending:
            cause = pending.pop()
            if type(cause) is InputError:
                raise InputError(*cause.args) from None
            if cause is not None:
                pending += [cause.__cause__, getattr(cause, "cause", None)]
                pending += getattr(cause, "worker_failures", {}).values()
        raise
