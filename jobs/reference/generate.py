"""Writes docs/reference/ from the code. `make reference` runs it."""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import Field, fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints
from unittest.mock import patch

import click
import yaml

import tabray
from tabray.api.loaded import LoadedModel
from tabray.api.results import ColumnProfile, Scores
from tabray.cli import main
from tabray.config.job import RunOptions
from tabray.config.overrides import SECTIONS
from tabray.features.numbers import NUMBER_ENCODERS
from tabray.mlflow import load_model, log_model, save_model
from tabray.tuning.space import Strategy

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
NOTES = yaml.safe_load(Path(__file__).with_name("meanings.yaml").read_text())

_NOTICE = "<!-- Written by `make reference`. Edit the code, or jobs/reference/meanings.yaml. -->"
_LONGEST_ARGUMENTS = 70  # beyond which each gets a line
_REGISTERED = {"numeric.encoder": [*NUMBER_ENCODERS, "none"]}  # typed as plain strings
_TYPE_NAMES = {int: "integer", float: "number", str: "name", bool: "`true`, `false`"}


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    parts = {"commands.md": _commands(), "settings.md": _settings(), "python.md": _python()}
    return {name: "\n\n".join([_NOTICE, *blocks]) + "\n" for name, blocks in parts.items()}


def _commands() -> Iterator[str]:
    yield "# Commands and flags"
    yield NOTES["pages"]["commands"].strip()
    groups: dict[str, dict[str, str]] = {}
    for name, command in main.commands.items():
        context = click.Context(command, info_name=f"tabray {name}")
        yield f"## tabray {name}"
        yield f"```\n{command.get_usage(context).removeprefix('Usage: ')}\n```"
        yield inspect.cleandoc(command.help or "")
        by_group: dict[str, dict[str, str]] = {}
        for option in command.params:
            if isinstance(option, click.Option):
                spelling = " / ".join([*option.opts, *option.secondary_opts])
                usage = f"`{spelling} {option.metavar}`" if option.metavar else f"`{spelling}`"
                by_group.setdefault(getattr(option, "group", ""), {})[usage] = option.help or ""
        if ungrouped := by_group.pop("", None):
            yield _table(["Flag", "Meaning"], ungrouped.items())
        if by_group:
            links = (f"[{group}](#{group.lower()}-flags)" for group in by_group)
            yield f"It takes the flags under {', '.join(links)}."
        groups |= by_group
    for group, flags in groups.items():
        yield f"## {group} flags"
        yield _table(["Flag", "Meaning"], flags.items())


def _settings() -> Iterator[str]:
    yield "# Settings"
    yield NOTES["pages"]["settings"].strip()
    headings = ["Setting", "Default", "Values", "Meaning"]
    for section, kind in {**SECTIONS, "search": Strategy}.items():
        yield f"## {section}"
        yield NOTES["sections"][section].strip()
        yield _table(headings, [_setting(f"{section}.{f.name}", kind, f) for f in fields(kind)])
    yield "## Without a section"
    (max_ids,) = (field for field in fields(RunOptions) if field.name == "max_ids")
    yield _table(headings, [_setting("max_ids", RunOptions, max_ids)])


def _setting(key: str, kind: type, field: Field[Any]) -> list[str]:
    """A setting's row. Its meaning is from meanings.yaml, or else the comment beside its field."""
    meaning = NOTES["meanings"].get(key) or _comment(kind, field.name)
    if not meaning:
        raise ValueError(f"{key} has no meaning. Comment on its field, or add to meanings.yaml.")
    hint = Literal[tuple(_REGISTERED[key])] if key in _REGISTERED else None
    values = _values(hint or get_type_hints(kind)[field.name], _ranges(kind).get(field.name))
    default = NOTES["defaults"].get(key, "{}").format(_literal(field.default))
    return [f"`{key}`", default, ", ".join(values), meaning[0].upper() + meaning[1:]]


def _comment(kind: type, name: str) -> str:
    owner = next(base for base in kind.__mro__ if name in inspect.get_annotations(base))
    found = re.search(rf"(?m)^    {name}: .*?  # (.*)$", inspect.getsource(owner))
    return found[1] if found else ""


def _ranges(kind: type) -> dict[str, tuple[float, float]]:
    """The ranges that the class gives to `require_range` when it is built."""
    ranges: dict[str, tuple[float, float]] = {}
    with ExitStack() as stack:
        for module in {sys.modules[base.__module__] for base in kind.__mro__}:
            if hasattr(module, "require_range"):
                record = patch.object(module, "require_range", lambda _, **new: ranges.update(new))
                stack.enter_context(record)
        kind()
    return ranges


def _values(hint: Any, bounds: tuple[float, float] | None) -> list[str]:
    if get_origin(hint) in (Union, UnionType):
        choices = (choice for choice in get_args(hint) if choice is not type(None))
        return [value for choice in choices for value in _values(choice, bounds)]
    if get_origin(hint) is Literal:
        return [_literal(value) for value in get_args(hint)]
    span = f" from {_literal(bounds[0])} to {_literal(bounds[1])}" if bounds else ""
    return [_TYPE_NAMES[hint] + span]


def _literal(value: object) -> str:
    if isinstance(value, str | bool):
        return f"`{str(value).lower()}`"
    return "unset" if value is None else f"{value:,}".removesuffix(".0")


def _python() -> Iterator[str]:
    yield "# Python"
    yield NOTES["pages"]["python"].strip()
    public = {f"tabray.{name}": getattr(tabray, name) for name in tabray.__all__}
    public |= {f"tabray.mlflow.{f.__name__}": f for f in (log_model, save_model, load_model)}
    functions = {name: value for name, value in public.items() if inspect.isfunction(value)}
    for name, function in functions.items():
        yield f"## {name}"
        yield from _function(name, function)
    classes = {name: value for name, value in public.items() if name not in functions}
    returned = {kind.__name__: kind for kind in (LoadedModel, Scores, ColumnProfile)}
    for name, kind in (returned | classes).items():
        yield f"## {name}"
        yield from _class(name, kind)


def _class(name: str, kind: type) -> Iterator[str]:
    yield inspect.cleandoc(kind.__doc__ or "")
    own = [base for base in reversed(kind.__mro__) if base.__module__.startswith("tabray.")]
    members = {key: v for base in own for key, v in vars(base).items() if not key.startswith("_")}
    attributes = [f"- `{key}`: {v.__doc__}" for key, v in members.items() if _is_described(v)]
    if hasattr(kind, "get_params"):  # an estimator, whose fields are its arguments
        parameters = inspect.signature(kind).parameters.values()
        yield _call(name, ", ".join(["*", *(f"{p.name} = {p.default}" for p in parameters)]))
    elif is_dataclass(kind):
        attributes[:0] = [f"- `{f.name}`: {_comment(kind, f.name)}" for f in fields(kind)]
    if name == "tabray.Run":
        yield from _function(name, vars(kind)["__init__"])
    if attributes:
        yield "\n".join(attributes)
    for method, function in members.items():
        if inspect.isfunction(function) and function.__module__.startswith("tabray."):
            yield from _function(f"{kind.__name__}.{method}", function)


def _is_described(member: object) -> bool:
    return isinstance(member, property) and bool(member.__doc__)


def _function(name: str, function: Any) -> Iterator[str]:
    """Its signature as the source spells it, and then its docstring."""
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(node, ast.FunctionDef) and node.returns
    arguments = ast.unparse(node.args).removeprefix("self, ").replace("=", " = ").replace("'", '"')
    yield _call(name, arguments, ast.unparse(node.returns).strip("'"))
    if function.__doc__:
        yield inspect.cleandoc(function.__doc__)


def _call(name: str, arguments: str, returned: str = "None") -> str:
    if len(arguments) > _LONGEST_ARGUMENTS:
        arguments = "\n    " + re.sub(r", (?=\*|\w+:|\w+ =)", ",\n    ", arguments) + ",\n"
    arrow = "" if returned == "None" else f" -> {returned}"
    return f"```\n{name}({arguments}){arrow}\n```"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


if __name__ == "__main__":
    for file, text in pages().items():
        (FOLDER / file).write_text(text)
