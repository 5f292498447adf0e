"""Settings by name: the one vocabulary of `--set`, job files and search spaces."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from tabray.config.ensemble import EnsembleSettings
from tabray.errors import InputError, suggestion
from tabray.features.encodings import KINDS
from tabray.features.fields import ASPECTS, TEXT_VECTOR
from tabray.features.profile import Profile
from tabray.models import FAMILIES, LOG_FAMILIES
from tabray.training.config import SettingPath

T = TypeVar("T")

SECTIONS = {name: kind for family in FAMILIES.values() for name, kind in family.sections.items()}
SECTIONS["ensemble"] = EnsembleSettings
SECTIONS |= {
    name: kind for family in LOG_FAMILIES.values() for name, kind in family.sections.items()
}
# A column of such a name needs `columns.` before it. Journals hold names made by this rule.
RESERVED_NAMES = (*FAMILIES["network"].sections, "catboost", "columns")
_COLUMN_SETTINGS = {field.name for kind, _ in KINDS.values() for field in fields(kind)}
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def parse_path(key: str) -> SettingPath:
    """Splits a dotted key. A column's name may have dots, as in `columns.a.b.dim`.

    `columns.` may be left out where that is clear, as in `user.dim`.
    """
    section, _, rest = key.partition(".")
    if rest and section not in RESERVED_NAMES and key.rpartition(".")[2] in _COLUMN_SETTINGS:
        return ("columns", *key.rsplit(".", 1))
    if section == "columns" and "." in rest:
        return (section, *rest.rsplit(".", 1))
    if section in SECTIONS and rest:
        return section, rest
    if section == "columns" or section in SECTIONS:
        example = "columns.NAME.dim" if section == "columns" else f"{section}.NAME"
        raise InputError(f'"{key}" names no setting. Write it as {example}.')
    raise InputError(f'"{key}" is not a setting.{suggestion(section, [*SECTIONS, "columns"])}')


def flatten(
    document: Mapping[str, Any], is_value: Callable[[Any], bool] = lambda _: False, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yields nested keys as dotted ones, so that a file may use either."""
    for key, value in document.items():
        if isinstance(value, Mapping) and not is_value(value):
            yield from flatten(value, is_value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def validated(settings: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Builds a dataclass of settings from what a person typed."""
    for key in values:
        _check_key(key, [settings], prefix)
    try:
        return _adapter(settings).validate_python(values)
    except ValidationError as error:
        problems = error.errors()
        if isinstance(cause := problems[0].get("ctx", {}).get("error"), InputError):
            raise InputError(f"{prefix}{cause}") from None
        key = str(problems[0]["loc"][0])
        needs = " or ".join(
            problem["msg"].removeprefix("Input should be ").split(", unable")[0]
            for problem in problems
            if problem["loc"][0] == key
        )
        message = f"{prefix}{key} is {values.get(key)!r:.80}, but must be {needs}."
        raise InputError(message) from None


def check_name(path: SettingPath) -> None:
    sections = tuple(KINDS) if path[0] == "columns" else path[:1]
    _check_key(path[-1], [SECTIONS[name] for name in sections], ".".join(path[:-1]) + ".")


def _check_key(key: str, settings: Collection[type], prefix: str) -> None:
    known = dict.fromkeys(field.name for kind in settings for field in fields(kind))
    if key not in known:
        advice = suggestion(key, known) or f" There are: {', '.join(known)}."
        raise InputError(f'"{prefix}{key}" is not a setting.{advice}')


def check_override(path: SettingPath, value: Any, kind: str | None = None) -> Any:
    """The value in its setting's type. A column of unknown `kind` may have any kind's settings."""
    prefix, key = ".".join(path[:-1]) + ".", path[-1]
    sections = [kind or path[0]] if kind or path[0] != "columns" else _kinds_with(path)
    for section in sections[1:]:
        with suppress(InputError):
            return getattr(validated(SECTIONS[section], {key: value}), key)
    return getattr(validated(SECTIONS[sections[0]], {key: value}, prefix), key)


def _kinds_with(path: SettingPath) -> list[str]:
    check_name(path)
    return [kind for kind in KINDS if path[-1] in {f.name for f in fields(SECTIONS[kind])}]


def check_column_names(paths: Collection[SettingPath], columns: Collection[str]) -> None:
    for path in paths:
        if path[0] == "columns" and path[1] not in columns:
            column, _, aspect = path[1].rpartition(":")
            if column not in columns or aspect not in (*ASPECTS, TEXT_VECTOR):
                raise InputError(
                    f'{".".join(path)} names the column "{path[1]}", which is not among the '
                    f"table's features.{suggestion(path[1], [*columns, *SECTIONS])}"
                )


def check_against_kind(path: SettingPath, value: Any, profile: Profile) -> None:
    """Refuses a column's setting that does not suit the kind inferred for the column."""
    if path[0] != "columns":
        return
    of_times = [field for field in profile.fields.all if field.column.kind == "time"]
    if aspects := [field.name for field in of_times if field.column.name == path[1]]:
        raise InputError(f'"{path[1]}" holds times. Set one of {", ".join(aspects)} instead.')
    if kind := profile.fields.kinds.get(path[1]):
        try:
            check_override(path, value, kind)
        except InputError as error:
            raise InputError(f'{error} The column "{path[1]}" is {kind}.') from None
