"""A search-space file, and the dimensions it has for one table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path as FilePath
from typing import Any, Literal

from tabray.errors import InputError, naming, suggestion
from tabray.features.profile import Profile
from tabray.search.choices import (
    check_against_kind,
    check_choice,
    field_kinds,
    flatten,
    parse_path,
    validated,
)
from tabray.search.yaml_file import read_yaml
from tabray.training.recipe import Choices, Path

_READY_SPACES = FilePath(__file__).parent / "spaces"


@dataclass(frozen=True)
class Range:
    low: Any
    high: Any
    log: bool = False

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high


Dimension = Range | tuple[Any, ...]


@dataclass(frozen=True)
class Selector:
    kind: Literal["categorical", "numeric"] = "categorical"
    match: str = "*"
    min_cardinality: int = 0
    max_cardinality: int | None = None

    def fields(self, profile: Profile) -> Iterator[str]:
        cardinalities = {name: key.n_values for name, key in profile.ids.items()}
        for field, distribution in zip(profile.fields.numbers, profile.distributions, strict=True):
            cardinalities[field.name] = distribution.n_distinct
        for name, kind in field_kinds(profile).items():
            n_values = cardinalities[name]
            fits = self.min_cardinality <= n_values <= (self.max_cardinality or n_values)
            if kind == self.kind and fits and fnmatchcase(name, self.match):
                yield name


@dataclass(frozen=True)
class Space:
    named: dict[Path, Dimension]
    # Each column that a rule selects gets dimensions of its own. Later rules win.
    rules: tuple[tuple[Selector, dict[str, Dimension]], ...]

    @property
    def most_combinations(self) -> int:
        counts = self.named.get(("combinations", "count"), (0,))
        return counts.high if isinstance(counts, Range) else max(counts)

    def dimensions(self, profile: Profile, pinned: Choices) -> dict[Path, Dimension]:
        """What is left to search once the user's own settings are `pinned`."""
        kinds = field_kinds(profile)
        dimensions: dict[Path, Dimension] = {
            ("columns", name, key): dimension
            for selector, settings in self.rules
            for name in selector.fields(profile)
            for key, dimension in settings.items()
            if (selector.kind, key) not in pinned
        }
        for path, dimension in self.named.items():
            for value in _ends(dimension):
                check_against_kind(path, value, profile)
            if path[0] != "columns" or path[1] in kinds:
                dimensions[path] = dimension
        moot = "permutations" if profile.time else None  # time allows only one order
        return {
            path: d for path, d in dimensions.items() if path not in pinned and path[-1] != moot
        }


def read_space(name: str) -> Space:
    """From a file, or by the name of one in `search_spaces/`."""
    ready = {path.stem: path for path in _READY_SPACES.glob("*.yaml")}
    path = FilePath(name) if FilePath(name).is_file() else ready.get(name)
    if path is None:
        raise InputError(
            f'--space "{name}" is neither a file nor one of {", ".join(sorted(ready))}.'
            + suggestion(name, ready)
        )
    document = read_yaml(path)
    with naming(path):
        rules = document.pop("rules", None) or []
        if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
            raise InputError("rules must be a list, each item with its own keys.")
        entries = [(parse_path(key), value) for key, value in flatten(document, _is_range)]
        if not entries and not rules:
            raise InputError("There is nothing to search. Give a setting a list or a range.")
        return Space({key: _dimension(key, v) for key, v in entries}, tuple(map(_rule, rules)))


def _rule(rule: Mapping[str, Any]) -> tuple[Selector, dict[str, Dimension]]:
    conditions = {key: value for key, value in rule.items() if key in vars(Selector())}
    selector = validated(Selector, conditions, "rules.")
    settings = {key: value for key, value in rule.items() if key not in conditions}
    return selector, {key: _dimension((selector.kind, key), v) for key, v in settings.items()}


def _is_range(value: Any) -> bool:
    return isinstance(value, Mapping) and any(
        not isinstance(value.get(end, {}), Mapping) for end in ("low", "high")
    )


def _dimension(path: Path, written: Any) -> Dimension:
    name = ".".join(path)
    if path[0] == "catboost":
        raise InputError(f"{name} cannot be searched. Give it with --set.")
    if not isinstance(written, Mapping):
        values = written if isinstance(written, list) else [written]
        if not values:
            raise InputError(f"{name} has an empty list. Give it a value, or remove it.")
        return tuple(dict.fromkeys(check_choice(path, value) for value in values))
    given = validated(Range, {"low": None, "high": None, **written}, f"{name}.")
    low, high = check_choice(path, given.low), check_choice(path, given.high)
    if not all(type(end) in (int, float) for end in (low, high)) or low > high:
        raise InputError(f"{name} needs two numbers, low and then high, or a list of values.")
    if given.log and low <= 0:
        raise InputError(f"{name} is searched on a log scale, so its low must be above zero.")
    return Range(low, high, given.log)


def _ends(dimension: Dimension) -> tuple[Any, ...]:
    return (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension
