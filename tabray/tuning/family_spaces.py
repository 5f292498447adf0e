"""What a trial's parameters mean for each family: the settings to train with, and their size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any, ClassVar

from tabray.features.aggregates import AGGREGATES
from tabray.features.aggregates.spec import NONE
from tabray.features.profile import Profile
from tabray.formats.records import from_stored
from tabray.models.network.screening import Alternative
from tabray.models.network.sizes import (
    SizeSettings,
    Sizing,
    as_dims,
    choose_sizing,
    learned_columns,
)
from tabray.training.config import NetworkConfig, Overrides
from tabray.tuning.dimensions import literal_values
from tabray.tuning.records import TrialRecord
from tabray.tuning.suggestions import Parameters, Suggestions

_MANY_VALUES = 50  # with fewer, each has so many rows that all statistics agree


@dataclass(frozen=True)
class NetworkSpace:
    """The networks that a search may try on one table."""

    family: ClassVar[str] = "network"
    suggestions: Suggestions
    config: NetworkConfig  # before any search
    pinned: Overrides  # what the user set for single columns
    profile: Profile
    sizes: SizeSettings
    room: int  # bytes, for the embeddings of a trial with their optimiser
    fidelity: float = 1.0  # the share of its epochs that a trial runs

    @cached_property
    def learned(self) -> Parameters:
        """The parameters that set to `learned` every embedding size that may be."""
        return self.suggestions.parameters({("categorical", "dim"): "learned"})

    def sized_columns(self) -> tuple[str, ...]:
        return tuple(learned_columns(self._with(self.learned)))

    def full_config(self, parameters: Parameters, sizes: dict[str, int]) -> NetworkConfig:
        """The config with all its epochs. A size that is not yet learned is the widest."""
        config = self._with(parameters)
        dims = {name: sizes.get(name, self.sizes.widest) for name in learned_columns(config)}
        return config.with_overrides(as_dims(dims))

    def settings(self, trial: TrialRecord, fidelity: float | None = None) -> NetworkConfig:
        """The trial's config, by default with the share of its epochs that trials run."""
        config = self.full_config(trial.parameters, trial.sizes)
        epochs = max(0.001, config.training.epochs * (fidelity or self.fidelity))
        seed_offset = config.training.seed_offset + trial.seed_offset
        return replace(
            config, training=replace(config.training, epochs=epochs, seed_offset=seed_offset)
        )

    def work(self, parameters: Parameters) -> float:
        """About how long a trial trains, in no unit: layers take as long as all else by default."""
        config = self.full_config(parameters, {})
        layers, usual = (
            of.members * of.width * (1 + sum(of.widths[1:]) / 256)
            for of in (config.network, self.config.network)
        )
        return config.training.epochs * (1 + layers / usual)

    def widest(self) -> Parameters | None:
        """The network to screen: with every aggregate, and the widest sizes if there is room."""
        dimensions, widest = self.suggestions.dimensions, dict(self.suggestions.defaults)
        for name, path in self.suggestions.paths.items():
            if path[0] == "columns" and path[2] in AGGREGATES and widest.get(name) in (NONE, None):
                widest[name] = next(v for v in literal_values(dimensions[path]) if v != NONE)
        wide = widest | dict.fromkeys(self.learned, self.sizes.widest)
        if self.learned and self.sized_columns() and self._has_room(self.full_config(wide, {})):
            return wide
        return widest if self.alternatives(widest) else None

    def alternatives(self, widest: Parameters) -> list[Alternative]:
        """What screening tries: each column without all inputs and each, then other statistics."""
        config, dimensions = self.full_config(widest, {}), self.suggestions.dimensions
        columns = sorted(self.profile.ids, key=lambda name: -self.profile.ids[name].n_values)

        def others(column: str, key: str) -> list[Any]:
            values = literal_values(dimensions.get(("columns", column, key), ()))
            return [v for v in values if v != getattr(config.encodings.ids[column], key)]

        removals = []
        for column in columns:
            inputs = [k for k in (*AGGREGATES, "encoder", "statistic") if NONE in others(column, k)]
            if inputs[1:]:
                removals.append(Alternative(column, dict.fromkeys(inputs, NONE)))
            removals += [Alternative(column, {key: NONE}) for key in inputs]
        variants = []
        for column in (name for name in columns if self.profile.ids[name].n_values >= _MANY_VALUES):
            now = config.encodings.ids[column]
            kinds = [kind for kind in others(column, "statistic") if kind != NONE]
            changes = [{"statistic": kind} for kind in kinds]
            if "ordered" in (now.statistic, *kinds):
                ordered = {"statistic": "ordered"} if "ordered" in kinds else {}
                keys = ("permutations", "recency", "lag")
                changes += [ordered | {key: v} for key in keys for v in others(column, key)]
            changes += [{"prior_weight": value} for value in others(column, "prior_weight")]
            variants.append([Alternative(column, change) for change in changes])
        return [*removals, *filter(None, chain(*zip_longest(*variants)))]  # each column in turn

    def choices(self, records: Sequence[TrialRecord]) -> Parameters:
        """The screened network's parameters, with the alternatives taken and learned sizes."""
        if not (screened := screened_trial(records)):
            return {}
        taken = (each.overrides for each in alternatives_of(records) if each.is_taken)
        changes = {path: value for overrides in taken for path, value in overrides.items()}
        chosen = screened.parameters | self.suggestions.parameters(changes)
        return chosen | (self.learned if front_of(records) else {})

    def describe(self, parameters: Parameters, records: Sequence[TrialRecord]) -> dict[str, Any]:
        """The journal's attributes for a trial's size, given the trials before it."""
        sizes = self.learned_sizes(records)
        config = self.full_config(parameters, sizes)
        n_bytes = config.embedding_bytes(self.profile)
        is_over_cap = n_bytes > self.sizes.max_bytes or not self._has_room(config)
        described = {"n_bytes": n_bytes, "is_over_cap": is_over_cap}
        return described | ({"sizes": sizes} if "learned" in parameters.values() else {})

    def learned_sizes(self, records: Sequence[TrialRecord]) -> dict[str, int]:
        front = front_of(records)
        return choose_sizing(front, self.sizes).sizes if front else {}

    def _has_room(self, config: NetworkConfig) -> bool:
        return sum(table.n_bytes for table in config.tables(self.profile)) <= self.room

    def _with(self, parameters: Parameters) -> NetworkConfig:
        return self.config.with_overrides({**self.pinned, **self.suggestions.overrides(parameters)})


@dataclass(frozen=True)
class BaselineSpace:
    """The settings of a baseline that a search may try. It has no embeddings to size."""

    family: str
    suggestions: Suggestions
    defaults: Any

    def settings(self, trial: TrialRecord) -> Any:
        overrides = self.suggestions.overrides(trial.parameters)
        settings = replace(self.defaults, **{path[1]: value for path, value in overrides.items()})
        return replace(settings, seed_offset=settings.seed_offset + trial.seed_offset)

    def describe(self, parameters: Parameters, records: Sequence[TrialRecord]) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class TowerSpace(BaselineSpace):
    """The towers that a search may try on one log. They are not screened."""

    profile: Profile
    room: int  # bytes, for the embeddings of a trial with their optimiser

    def settings(self, trial: TrialRecord) -> NetworkConfig:
        offset = {
            ("training", "seed_offset"): self.defaults.training.seed_offset + trial.seed_offset
        }
        return self.defaults.with_overrides(self.suggestions.overrides(trial.parameters) | offset)

    def describe(self, parameters: Parameters, records: Sequence[TrialRecord]) -> dict[str, Any]:
        config = self.defaults.with_overrides(self.suggestions.overrides(parameters))
        is_over_cap = sum(table.n_bytes for table in config.tables(self.profile)) > self.room
        return {"n_bytes": config.embedding_bytes(self.profile), "is_over_cap": is_over_cap}


def screened_trial(records: Sequence[TrialRecord]) -> TrialRecord | None:
    """The trial whose network was screened. Format 1 measured only its sizes."""
    return next((r for r in records if r.measured.keys() & {"alternatives", "front"}), None)


def alternatives_of(records: Sequence[TrialRecord]) -> list[Alternative]:
    trial = screened_trial(records)
    return from_stored(list[Alternative], trial.measured.get("alternatives", []) if trial else [])


def front_of(records: Sequence[TrialRecord]) -> list[Sizing]:
    """The front of loss against bytes that screening estimated."""
    trial = screened_trial(records)
    return from_stored(list[Sizing], trial.measured.get("front", []) if trial else [])
