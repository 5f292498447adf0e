"""A search-space file, and the dimensions it has for one table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from tabray.config.overrides import (
    check_against_kind,
    check_override,
    flatten,
    parse_path,
    validated,
)
from tabray.config.yaml_file import read_yaml
from tabray.errors import InputError, naming, require_range, suggestion
from tabray.features.aggregates import AGGREGATES
from tabray.features.aggregates.spec import COMBINATIONS, NONE, Request
from tabray.features.combinations import CombinationSettings
from tabray.features.encodings import KINDS
from tabray.features.profile import Profile
from tabray.models import FAMILIES
from tabray.retrieval.config import is_tower_setting
from tabray.storage import Location, locate
from tabray.training.config import Overrides, SettingPath
from tabray.tuning.dimensions import (
    Dimension,
    Written,
    is_written_as_mapping,
    literal_values,
    read_dimension,
    resolve,
)

MAX_RULE_COLUMNS = 64
_READY_SPACES = Path(__file__).parent / "spaces"
PORTFOLIO_FILE = Path(__file__).with_name("portfolio.yaml")
_LOG_SPACE = Path(__file__).with_name("log_space.yaml")

Start = dict[SettingPath, Written]  # with one value for each


@dataclass(frozen=True)
class Strategy:
    """The `search` section of a search-space file."""

    sampler: Literal["structured", "tpe", "gp", "random"] = "structured"
    trials: int = 20  # unless the command gives a number or a budget
    trial_rows: int = 10_000_000  # the most that the defaults' trial trains on, over all epochs
    bytes_price: float = 0.0  # by what share the loss must fall to justify twice the embeddings
    bytes_share: float | None = None  # a cap on the embeddings, as a share of the default network's
    portfolio: int = 8  # how many of the portfolio's settings are tried
    patience: int = 12  # trials in which a family must gain 0.1%, unless --trials is given
    ensemble: bool = True  # whether several trials may be shipped together

    def __post_init__(self) -> None:
        require_range(self, trials=(1, 100_000), trial_rows=(1, 10**15), bytes_price=(0, 1))
        require_range(self, bytes_share=(1e-6, 1000), portfolio=(0, 100), patience=(1, 100_000))


@dataclass(frozen=True)
class Selector:
    """The conditions by which a rule selects columns."""

    kind: Literal["categorical", "numeric", "text", "history", "vector"] = "categorical"
    match: str = "*"
    min_cardinality: int = 0
    max_cardinality: int | None = None

    def fields(self, profile: Profile) -> list[str]:
        """The fields that it selects. If there are very many, those with most values."""
        sizes = dict.fromkeys(profile.fields.kinds, profile.n_rows)
        sizes |= {name: key.n_values for name, key in profile.ids.items()}
        for field, distribution in zip(profile.fields.numbers, profile.distributions, strict=True):
            sizes[field.name] = distribution.n_distinct
        selected = [
            name
            for name, kind in profile.fields.kinds.items()
            if kind == self.kind
            and self.min_cardinality <= sizes[name] <= (self.max_cardinality or sizes[name])
            and fnmatchcase(name, self.match)
        ]
        return sorted(selected, key=lambda name: -sizes[name])[:MAX_RULE_COLUMNS]


@dataclass(frozen=True)
class Space:
    named: dict[SettingPath, Written]
    # Each column that a rule selects gets dimensions of its own. Later rules win.
    rules: tuple[tuple[Selector, dict[str, Written]], ...]
    starts: tuple[Start, ...] = ()  # changes that are tried first, each on the best so far
    strategy: Strategy = Strategy()
    portfolio: tuple[Start, ...] = ()  # changes that are tried next, each on the defaults

    def most_combinations(self, pinned: Overrides) -> int:
        path = ("combinations", "count")
        counts = resolve(path, self.named.get(path, ()), CombinationSettings().count)
        return 0 if path in pinned else max(literal_values(counts), default=0)

    def unmatched(self, profile: Profile) -> list[str]:
        """The patterns of rules that select nothing, which may be misspelt."""
        return [s.match for s, _ in self.rules if s.match != "*" and not s.fields(profile)]

    def aggregates(self, profile: Profile, pinned: Overrides) -> list[Request]:
        """The aggregates that a trial may ask for."""
        return [
            request
            for path, dimension in self._written(profile, pinned).items()
            if path[-1] in AGGREGATES
            for value in literal_values(dimension)
            for request in _requests(path, value, profile)
        ]

    def dimensions(
        self, profile: Profile, pinned: Overrides, defaults: Overrides, widest: int
    ) -> dict[SettingPath, Dimension]:
        """What is left to search once the user's own settings are `pinned`."""
        kinds, written = profile.fields.kinds, self._written(profile, pinned)
        # Settings of something that the table lacks would spend trials on no change.
        moot = set(KINDS) - set(kinds.values())
        # Under --time, the rows have one order.
        moot |= {"permutations"} if profile.time else {"recency", "lag", "horizon"}
        moot |= set() if profile.combinations else {"combinations"}
        moot |= set() if profile.ids or profile.fields.bags else _ABOUT_IDS
        dimensions = {
            path: resolve(path, dimension, defaults.get(path))
            for path, dimension in written.items()
            if not moot & {path[0], path[-1]}
        }
        built = {aggregate.request for aggregate in profile.aggregates}
        for path in [path for path in dimensions if path[-1] in AGGREGATES]:
            values = literal_values(dimensions[path])
            useful = {value for value in values if built & {*_requests(path, value, profile)}}
            dimensions[path] = tuple(v for v in values if useful and v in (NONE, *useful))
        return {
            # Sizes are learned from a trial at the widest.
            path: (*d, widest) if isinstance(d, tuple) and "learned" in d and widest not in d else d
            for path, d in dimensions.items()
            if d
        }

    def _written(self, profile: Profile, pinned: Overrides) -> dict[SettingPath, Written]:
        """Each setting's values as the file has them, with the rules applied to the columns."""
        written: dict[SettingPath, Written] = {
            ("columns", name, key): dimension
            for selector, settings in self.rules
            for name in selector.fields(profile)
            for key, dimension in settings.items()
            if (selector.kind, key) not in pinned
        }
        for path, dimension in self.named.items():
            for value in literal_values(dimension):
                check_against_kind(path, value, profile)
            if path[0] != "columns" or path[1] in profile.fields.kinds:
                written[path] = dimension
        return {path: dimension for path, dimension in written.items() if path not in pinned}


def _requests(path: SettingPath, value: str, profile: Profile) -> list[Request]:
    """What one value of an aggregate's setting asks for."""
    columns = {"categorical": [*profile.ids], "combinations": [COMBINATIONS]}.get(
        path[0], path[1:2]
    )
    return [Request(column, path[-1], value) for column in columns if value != NONE]


_ABOUT_IDS = {"embedding_learning_rate", "embedding_decay", "interactions"}
_ABOUT_IDS |= {"one_hot_max_size", "max_ctr_complexity"}


def read_space(name: str, of_format_1: bool = False) -> Space:
    """Reads a space from a file, or by the name of one in `search_spaces/`."""
    folder = _READY_SPACES / "format-1" if of_format_1 else _READY_SPACES
    ready = {path.stem: path for path in folder.glob("*.yaml")}
    if (path := _own_file(name) or ready.get(name)) is None:
        raise InputError(
            f'--space "{name}" is neither a file nor one of {", ".join(sorted(ready))}.'
            + suggestion(name, ready)
        )
    space = _read_file(path)
    for family in FAMILIES.values():  # a space that is silent on one must not leave it untuned
        if family.search_space and not any(key[0] in family.sections for key in space.named):
            more = _read_file(family.search_space)
            named, starts = space.named | more.named, space.starts + more.starts
            space = replace(space, named=named, starts=starts)
    portfolio = _mappings(read_yaml(PORTFOLIO_FILE), "portfolio")[: space.strategy.portfolio]
    return replace(space, portfolio=tuple(map(read_start, portfolio)))


def read_log_space(name: str) -> Space:
    """A file's space, or for the name of a ready one the space of logs with its strategy."""
    if (file := _own_file(name)) is None:
        return replace(_read_file(_LOG_SPACE), strategy=read_space(name).strategy)
    written = _read_file(file)
    paths = [*written.named, *((s.kind, key) for s, keys in written.rules for key in keys)]
    if other := next((path for path in paths if not is_tower_setting(path)), None):
        raise InputError(f"{name}: {'.'.join(other)} cannot be searched on a log. Drop it.")
    return written


def _own_file(name: str) -> Location | None:
    """The user's file, unless the name can only be that of a ready space."""
    file = locate(name)
    return file if "://" in name or file.is_file() else None


def _read_file(path: Location) -> Space:
    document = read_yaml(path)
    with naming(path):
        rules, starts = (_mappings(document, key) for key in ("rules", "starts"))
        entries = dict(flatten(document, is_written_as_mapping))
        search_keys = [key for key in entries if key.startswith("search.")]
        strategy = {key.removeprefix("search."): entries.pop(key) for key in search_keys}
        if not entries and not rules:
            raise InputError("There is nothing to search. Give a setting a list or a range.")
        named = {parse_path(key): value for key, value in entries.items()}
        return Space(
            {key: read_dimension(key, value) for key, value in named.items()},
            tuple(map(_rule, rules)),
            tuple(map(read_start, starts)),
            validated(Strategy, strategy, "search."),
        )


def _mappings(document: dict[str, Any], key: str) -> list[Mapping[str, Any]]:
    items = document.pop(key, None) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise InputError(f"{key} must be a list, each item with its own keys.")
    return items


def _rule(rule: Mapping[str, Any]) -> tuple[Selector, dict[str, Written]]:
    conditions = {key: value for key, value in rule.items() if key in vars(Selector())}
    selector = validated(Selector, conditions, "rules.")
    settings = {key: value for key, value in rule.items() if key not in conditions}
    return selector, {key: read_dimension((selector.kind, key), v) for key, v in settings.items()}


def read_start(start: Mapping[str, Any]) -> Start:
    changes: Start = {}
    for key, value in flatten(start, is_written_as_mapping):
        if isinstance(value, Mapping):
            if isinstance(value.get("times", []), list):
                raise InputError(
                    f"In a start, {key} takes one value, or a multiple like {{times: 2}}."
                )
            changes[parse_path(key)] = read_dimension(parse_path(key), {"times": [value["times"]]})
        else:
            changes[parse_path(key)] = (check_override(parse_path(key), value),)
    return changes
