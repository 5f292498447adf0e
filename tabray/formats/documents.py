"""Records as versioned JSON files, and one error for any stored file that is damaged."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from safetensors import SafetensorError

from tabray.errors import InputError
from tabray.formats.records import as_stored, from_stored
from tabray.storage import Location

FORMAT = 2  # it only adds to format 1
_DAMAGE = (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError)

T = TypeVar("T")


def write_document(path: Location, document: Any) -> None:
    content = {"format": FORMAT, **as_stored(document)}
    path.write_bytes(json.dumps(content, allow_nan=False).encode())


def read_document(path: Location, kind: type[T]) -> T:
    with reading(path):
        content = json.loads(path.read_bytes())
        if content["format"] not in range(1, FORMAT + 1):
            raise InputError(
                f"{path} has format {content['format']}, but tabray reads up to {FORMAT}. "
                "Upgrade it."
            )
        return from_stored(kind, content)


@contextmanager
def reading(path: Location, *library_errors: type[Exception]) -> Iterator[None]:
    """Names the file if it turns out to be missing, cut short or something else."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *library_errors)
    try:
        yield
    except InputError:
        raise
    except damage as error:
        raise InputError(f"{path} is missing or damaged. Copy the model again.") from error
