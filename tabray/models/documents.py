"""A saved model's files: dataclasses as versioned JSON, and arrays as safetensors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, TypeVar

from pydantic import TypeAdapter
from safetensors import SafetensorError

from tabray.errors import InputError
from tabray.storage import Location

FORMAT = 2  # it only adds to format 1
_DAMAGE = (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError)

T = TypeVar("T")


def write_document(path: Location, document: Any) -> None:
    path.write_bytes(json.dumps({"format": FORMAT, **asdict(document)}, allow_nan=False).encode())


def read_document(path: Location, kind: type[T]) -> T:
    with reading(path):
        content = json.loads(path.read_bytes())
        if content["format"] not in range(1, FORMAT + 1):
            raise InputError(
                f"{path} has format {content['format']}, but tabray reads up to {FORMAT}. "
                "Upgrade it."
            )
        return TypeAdapter(kind).validate_python(content)


@contextmanager
def reading(path: Location, *library_errors: type[Exception]) -> Iterator[None]:
    """Name the file if it turns out to be missing, cut short or something else."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *library_errors)
    try:
        yield
    except InputError:
        raise
    except damage as error:
        raise InputError(f"{path} is missing or damaged. Copy the model again.") from error
