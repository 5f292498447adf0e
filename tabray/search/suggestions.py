"""Turns Optuna's suggestions into a recipe."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tabray.search.choices import SECTIONS
from tabray.search.space import Dimension, Range
from tabray.training.recipe import Choices, Path, Recipe

if TYPE_CHECKING:
    from optuna import Trial

# A setting is suggested only where the one it depends on gives it a meaning.
_NEEDS = {
    "dim": ("encoder", ("embedding", "hash", "qr")),
    "buckets": ("encoder", ("hash",)),
    "bins": ("encoder", ("bins", "ple")),
    "permutations": ("statistic", ("ordered",)),
    "folds": ("statistic", ("kfold", "beta")),
}


@dataclass(frozen=True)
class Suggestions:
    defaults: Recipe
    pinned: Choices
    dimensions: Mapping[Path, Dimension]

    def first_trial(self) -> dict[str, Any]:
        """The defaults as Optuna parameters, as far as the space holds them."""
        return {
            parameter_name(path): self._settings[path]
            for path, dimension in self.dimensions.items()
            if path in self._settings and self._settings[path] in dimension
        }

    def suggest(self, trial: "Trial") -> None:
        first = self.first_trial() if trial.number == 0 else None
        for path in sorted(self.dimensions, key=lambda path: path[-1] in _NEEDS):
            name, dimension = parameter_name(path), self.dimensions[path]
            if (first is not None and name not in first) or not self._matters(path, trial.params):
                continue
            if not isinstance(dimension, Range):
                trial.suggest_categorical(name, dimension)
            elif isinstance(dimension.low, int):
                trial.suggest_int(name, dimension.low, dimension.high, log=dimension.log)
            else:
                trial.suggest_float(name, dimension.low, dimension.high, log=dimension.log)

    def recipe(self, parameters: Mapping[str, Any]) -> Recipe:
        suggested = {self._paths[name]: value for name, value in parameters.items()}
        return self.defaults.with_choices({**self.pinned, **suggested})

    def _matters(self, path: Path, parameters: Mapping[str, Any]) -> bool:
        if path[-1] not in _NEEDS:
            return True
        key, values = _NEEDS[path[-1]]
        owner = (*path[:-1], key)
        if owner in self.dimensions:
            return parameters.get(parameter_name(owner), values[0]) in values
        is_shared = any((kind, key) in self.dimensions for kind in ("categorical", "numeric"))
        return is_shared or self._settings.get(owner, values[0]) in values

    @cached_property
    def _settings(self) -> dict[Path, Any]:
        return self.defaults.with_choices(self.pinned).as_choices()

    @cached_property
    def _paths(self) -> dict[str, Path]:
        return {parameter_name(path): path for path in self.dimensions}


def parameter_name(path: Path) -> str:
    """`tailnum.dim`, unless that could be taken for another section's setting."""
    is_clear = path[0] == "columns" and path[1].split(".")[0] not in (*SECTIONS, "columns")
    return ".".join(path[1:] if is_clear else path)
