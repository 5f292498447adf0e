"""Records: dataclasses tied to their schemas, so that a rename changes nothing that is stored."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any, TypeVar

from safetensors import SafetensorError

from tabray.errors import InputError
from tabray.formats.schemas import SCHEMAS
from tabray.storage import Location

T = TypeVar("T")

_DECLARED: dict[type, tuple[str, dict[str, str]]] = {}  # each class's schema, and attributes by key
FORMAT = 2  # it only adds to format 1
_DAMAGE = (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError)


def stored_as(schema: str, **renamed: str) -> Callable[[type[T]], type[T]]:
    """Declares a dataclass's schema. `renamed` maps stored keys to fields of another name."""

    def declare(kind: Any) -> Any:
        names = {key: renamed.get(key, key) for key in SCHEMAS[schema].replace("+", "").split()}
        if unmatched := set(names.values()) ^ {field.name for field in fields(kind)}:
            raise TypeError(
                f"{kind.__name__} differs from the schema {schema} in {sorted(unmatched)}. Tell "
                "`stored_as` of a renamed field, and add a new one to tabray/formats/schemas.py."
            )
        _DECLARED[kind] = schema, names
        kind.__pydantic_config__ = {"alias_generator": {v: k for k, v in names.items()}.get}
        return kind

    return declare


def stored_fields(kind: type) -> dict[str, str]:
    """The name of the field behind each stored key."""
    return _DECLARED[kind][1]


def as_stored(value: Any) -> Any:
    """`value`, with each dataclass in it as a dictionary of its stored keys."""
    return _converted(value, lambda _, entries: entries)


def from_stored(kind: type[T], content: Any) -> T:
    """The inverse of `as_stored`. Raises a ValueError if the content does not fit."""
    from pydantic import TypeAdapter

    return TypeAdapter(kind).validate_python(content)


def identity(*values: object) -> str:
    """A digest by which a stored run is known to have had these same inputs and settings."""
    return hashlib.sha256(repr(_converted(values, _Spelled)).encode()).hexdigest()[:16]


class _Spelled:
    """A record as `Name(key=value, ...)`. An added key counts only if it is not at its default."""

    def __init__(self, record: Any, entries: dict[str, Any]) -> None:
        schema, names = _DECLARED[type(record)]
        added = [key[1:] for key in SCHEMAS[schema].split() if key[0] == "+"]
        defaults = {field.name: _default(field) for field in fields(record)}
        unset = [key for key in added if getattr(record, names[key]) == defaults[names[key]]]
        listed = (f"{key}={value!r}" for key, value in entries.items() if key not in unset)
        self._text = f"{schema}({', '.join(listed)})"

    def __repr__(self) -> str:
        return self._text


def _default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


def _converted(value: Any, convert: Callable[[Any, dict[str, Any]], Any]) -> Any:
    if is_dataclass(value):
        names = stored_fields(type(value))
        entries = {key: _converted(getattr(value, name), convert) for key, name in names.items()}
        return convert(value, entries)
    if isinstance(value, dict):
        return {key: _converted(item, convert) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(_converted(item, convert) for item in value)
    return value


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
