"""What a trial's parameters mean for each family: the settings to train with, and their size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

from tabray.features.profile import Profile
from tabray.formats.records import from_stored
from tabray.models.network.sizes import (
    SizeSettings,
    Sizing,
    as_dims,
    choose_sizing,
    learned_columns,
)
from tabray.training.config import NetworkConfig, Overrides
from tabray.tuning.records import TrialRecord
from tabray.tuning.suggestions import Parameters, Suggestions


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

    def settings(self, parameters: Parameters, sizes: dict[str, int]) -> NetworkConfig:
        config = self.full_config(parameters, sizes)
        epochs = max(0.001, config.training.epochs * self.fidelity)
        return replace(config, training=replace(config.training, epochs=epochs))

    def widest(self, base: Parameters) -> Parameters | None:
        """`base` at the widest sizes, from which sizes are learned, if any are and it fits."""
        widest = base | dict.fromkeys(self.learned, self.sizes.widest)
        is_useful = self.learned and self.sized_columns()
        return widest if is_useful and self._has_room(self.full_config(widest, {})) else None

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

    def settings(self, parameters: Parameters, sizes: dict[str, int]) -> Any:
        overrides = self.suggestions.overrides(parameters)
        return replace(self.defaults, **{path[1]: value for path, value in overrides.items()})


def front_of(records: Sequence[TrialRecord]) -> list[Sizing]:
    """The front of loss against bytes that the trial with the widest embeddings estimated."""
    found: list[Any] = next((r.measured["front"] for r in records if "front" in r.measured), [])
    return from_stored(list[Sizing], found)
