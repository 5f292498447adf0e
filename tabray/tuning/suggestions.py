"""One family's dimensions as Optuna parameters, and parameters as settings."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from optuna import Trial
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from tabray.config.overrides import RESERVED_NAMES
from tabray.features.encodings import KINDS
from tabray.training.config import NetworkConfig, Overrides, SettingPath
from tabray.tuning.dimensions import Dimension, Range, Written, resolve

Parameters = dict[str, Any]

_MOST_LISTED = 4  # changes
_EMBEDDED = ("embedding", "hash", "qr", "semantic", "pairs", "words", "attention", "mean")
# A setting is suggested only where the one it depends on gives it a meaning.
_NEEDS = {
    "dim": ("encoder", (*_EMBEDDED, "components")),
    "dropout": ("encoder", _EMBEDDED),
    "buckets": ("encoder", ("hash", "pairs", "words", "attention", "mean")),
    "bins": ("encoder", ("bins", "ple")),
    "permutations": ("statistic", ("ordered",)),
    "recency": ("statistic", ("ordered",)),
    "lag": ("statistic", ("ordered",)),
    "folds": ("statistic", ("kfold", "beta")),
}


def spelled_out(config: NetworkConfig, baselines: Overrides) -> dict[SettingPath, Any]:
    """Every setting, each column's kind, and the settings on which all of a kind agree."""
    settings = {**config.as_overrides(), **baselines}
    kinds = {name: kind for kind, names in config.encodings.by_kind.items() for name in names}
    by_kind: dict[SettingPath, set[Any]] = {}
    for path, value in settings.items():
        if path[0] == "columns" and path[1] in kinds:
            by_kind.setdefault((kinds[path[1]], path[2]), set()).add(value)
    settings |= {("columns", name, "kind"): kind for name, kind in kinds.items()}
    return settings | {path: values.pop() for path, values in by_kind.items() if len(values) == 1}


@dataclass(frozen=True)
class Suggestions:
    """Translates between one family's settings and its Optuna parameters."""

    settings: Overrides  # before any search, from `spelled_out`
    dimensions: Mapping[SettingPath, Dimension]

    @cached_property
    def paths(self) -> dict[str, SettingPath]:
        """Each parameter's setting, in a sequence where it follows the one that it depends on."""
        ordered = sorted(self.dimensions, key=lambda path: path[-1] in _NEEDS)
        return {parameter_name(path): path for path in ordered}

    @cached_property
    def defaults(self) -> Parameters:
        """The parameters at their defaults, as far as the dimensions hold those."""
        return {
            name: self.settings[path]
            for name, path in self.paths.items()
            if path in self.settings and self.settings[path] in self.dimensions[path]
        }

    @cached_property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {name: _distribution(self.dimensions[path]) for name, path in self.paths.items()}

    def suggest(self, trial: Trial, names: Collection[str] | None = None) -> Parameters:
        """The trial's values for those `names`, or for all, as far as they matter."""
        chosen: Parameters = {}
        for name, path in self.paths.items():
            if (names is not None and name not in names) or not self._matters(path, chosen):
                continue
            dimension = self.dimensions[path]
            if not isinstance(dimension, Range):
                chosen[name] = trial.suggest_categorical(name, dimension)
            else:
                suggest = trial.suggest_int if type(dimension.low) is int else trial.suggest_float
                chosen[name] = suggest(name, dimension.low, dimension.high, log=dimension.log)
        return chosen

    def effective(self, parameters: Parameters) -> Parameters:
        """The parameters, without those that others make irrelevant."""
        return {k: v for k, v in parameters.items() if self._matters(self.paths[k], parameters)}

    def overrides(self, parameters: Parameters) -> dict[SettingPath, Any]:
        return {self.paths[name]: value for name, value in parameters.items()}

    def parameters(self, overrides: Overrides) -> Parameters:
        """The overrides that the dimensions hold. A kind's setting stands for its columns' too."""
        found = {}
        for name, path in self.paths.items():
            shared = (self._kind(path[1]), path[2]) if path[0] == "columns" else path
            value = overrides.get(path, overrides.get(shared))
            if value is not None and value in self.dimensions[path]:
                found[name] = value
        return found

    def start(self, change: Mapping[SettingPath, Written]) -> Parameters:
        """The parameters of a start, whose values may be multiples of the defaults."""
        values = {path: resolve(path, v, self.settings.get(path)) for path, v in change.items()}
        return self.parameters({p: v[0] for p, v in values.items() if v and isinstance(v, tuple)})

    def of_columns(self, parameters: Parameters) -> Parameters:
        return {name: v for name, v in parameters.items() if self.paths[name][0] == "columns"}

    def of_sizes(self, parameters: Parameters) -> Parameters:
        """Those that decide the embeddings' bytes."""
        return {
            n: v
            for n, v in parameters.items()
            if self.paths[n][-1] in ("encoder", "dim", "buckets")
        }

    def change(self, before: Parameters, after: Parameters) -> str:
        """What differs, in a few words. Columns with the same change are named together."""
        columns: dict[str, list[str]] = {}
        for name, value in after.items():
            path = self.paths[name]
            if value != before.get(name, self.settings.get(path)):
                text = f"{value:.3g}" if isinstance(value, float) else value
                is_column = path[0] == "columns"
                columns.setdefault(f"{path[2] if is_column else name}={text}", []).extend(
                    path[1:2] if is_column else ()
                )
        changes = [_for_columns(change, names) for change, names in columns.items()]
        changes.sort(key=lambda change: " for " in change)
        rest = len(changes) - _MOST_LISTED
        return "; ".join(changes[:_MOST_LISTED] + [f"{rest} more"] * (rest > 0))

    def _kind(self, column: str) -> str:
        return self.settings["columns", column, "kind"]

    def _matters(self, path: SettingPath, parameters: Parameters) -> bool:
        if path[-1] not in _NEEDS:
            return True
        key, values = _NEEDS[path[-1]]
        owner = (*path[:-1], key)
        if path[0] in KINDS:  # any of its columns may have an owner's value
            if any(other[0] == "columns" and other[2] == key for other in self.dimensions):
                return True
        elif path[0] == "columns" and owner not in self.dimensions:
            shared = parameter_name((self._kind(path[1]), key))
            return parameters.get(shared, self.settings[owner]) in values
        return parameters.get(parameter_name(owner), self.settings.get(owner, values[0])) in values


def _for_columns(change: str, names: list[str]) -> str:
    listed = f"{len(names)} columns" if len(names) > 3 else ", ".join(names)
    return f"{change} for {listed}" if names else change


def parameter_name(path: SettingPath) -> str:
    """A setting's name in Optuna and Tune: a column's is `tailnum.dim`, where that is clear."""
    is_clear = path[0] == "columns" and path[1].split(".")[0] not in RESERVED_NAMES
    return ".".join(path[1:] if is_clear else path)


def _distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    kind = IntDistribution if type(dimension.low) is int else FloatDistribution
    return kind(dimension.low, dimension.high, log=dimension.log)
