"""Reading job and search-space files."""

from typing import Any

import yaml

from tabray.credentials import redacted
from tabray.errors import InputError
from tabray.storage import Location, reaching

FORMAT = 1
MAX_BYTES = 2 << 20
MAX_DEPTH = 8
_NULLS = ("", "~", "null")


def read_yaml(path: Location) -> dict[str, Any]:
    """Reads a mapping whose scalars all stay text, since a column may be called `no` or `010`."""
    try:
        with reaching(path, "Check the path."), path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MB. Check the path.")
        _check_structure(path, content)
        document = yaml.load(content, _Loader) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {_without_lines(error)}") from None
    if not isinstance(document, dict):
        raise InputError(f'{path} must hold lines of "key: value".')
    if (version := document.pop("format", str(FORMAT))) != str(FORMAT):
        raise InputError(
            f"{path} has format {version}, and this tabray reads {FORMAT}. Upgrade it."
        )
    return document


def write_yaml(path: Location, document: dict[str, Any]) -> None:
    text = yaml.safe_dump(
        {"format": FORMAT, **document}, sort_keys=False, allow_unicode=True, default_flow_style=None
    )
    path.write_bytes(text.encode())


def _without_lines(error: yaml.YAMLError) -> str:
    """The error's text, without the quoted line, which may hold a secret cut from its address."""
    if isinstance(error, yaml.MarkedYAMLError):
        for mark in filter(None, (error.context_mark, error.problem_mark)):
            mark.buffer = None
    return redacted(str(error))


def _check_structure(path: Location, content: bytes) -> None:
    depth = 0
    for event in yaml.parse(content, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"{path} is nested more than {MAX_DEPTH} deep. Flatten it.")
        if isinstance(event, yaml.AliasEvent):
            raise InputError(f"{path} uses the alias *{event.anchor}. Write the value out.")


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, value in node.value:
            if key.value in seen:
                problem = f'"{key.value}" is given twice'
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
            if isinstance(value, yaml.ScalarNode) and not value.style and value.value in _NULLS:
                mapping[key.value] = None
        return mapping
