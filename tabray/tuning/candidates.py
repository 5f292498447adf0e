"""What a trial's parameters mean for each side: the settings to train with, and their size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tabray.features.profile import Profile
from tabray.models.catboost_fit import CatBoostSettings
from tabray.training.recipe import Choices, Recipe
from tabray.tuning.records import Record
from tabray.tuning.sizes import Cut, SizeSettings, as_dims, choose_cut, learned_columns
from tabray.tuning.suggestions import Parameters, Suggestions


@dataclass(frozen=True)
class Networks:
    suggestions: Suggestions
    recipe: Recipe  # before any search
    pinned: Choices  # what the user set for single columns
    profile: Profile
    sizes: SizeSettings
    room: int  # bytes, for the embeddings of a trial with their optimiser
    fidelity: float = 1.0  # the share of its epochs that a trial runs

    @cached_property
    def learned(self) -> Parameters:
        """Every size that may be learned, set so."""
        return self.suggestions.parameters({("categorical", "dim"): "learned"})

    @property
    def widest(self) -> Parameters:
        return dict.fromkeys(self.learned, self.sizes.widest)

    def sized_columns(self) -> tuple[str, ...]:
        return tuple(learned_columns(self._with(self.learned)))

    def full_recipe(self, parameters: Parameters, sizes: dict[str, int]) -> Recipe:
        """A size that `sizes` has not learned yet is the widest."""
        recipe = self._with(parameters)
        dims = {name: sizes.get(name, self.sizes.widest) for name in learned_columns(recipe)}
        return recipe.with_choices(as_dims(dims))

    def settings(self, parameters: Parameters, sizes: dict[str, int]) -> Recipe:
        recipe = self.full_recipe(parameters, sizes)
        epochs = max(0.001, recipe.training.epochs * self.fidelity)
        return replace(recipe, training=replace(recipe.training, epochs=epochs))

    def has_room(self, parameters: Parameters, sizes: dict[str, int]) -> bool:
        tables = self.full_recipe(parameters, sizes).tables(self.profile)
        return sum(table.n_bytes for table in tables) <= self.room

    def describe(self, parameters: Parameters, sizes: dict[str, int]) -> dict[str, Any]:
        n_bytes = self.full_recipe(parameters, sizes).embedding_bytes(self.profile)
        described = {
            "n_bytes": n_bytes,
            "is_over_cap": n_bytes > self.sizes.max_bytes or not self.has_room(parameters, sizes),
        }
        return described | ({"sizes": sizes} if "learned" in parameters.values() else {})

    def learned_sizes(self, records: Sequence[Record]) -> dict[str, int]:
        front = front_of(records)
        return choose_cut(front, self.sizes).sizes if front else {}

    def _with(self, parameters: Parameters) -> Recipe:
        return self.recipe.with_choices({**self.pinned, **self.suggestions.choices(parameters)})


@dataclass(frozen=True)
class CatBoosts:
    suggestions: Suggestions
    defaults: CatBoostSettings

    @property
    def learned(self) -> Parameters:
        return {}

    widest = learned

    def sized_columns(self) -> tuple[str, ...]:
        return ()

    def settings(self, parameters: Parameters, sizes: dict[str, int]) -> CatBoostSettings:
        choices = self.suggestions.choices(parameters)
        return replace(self.defaults, **{path[1]: value for path, value in choices.items()})

    def has_room(self, parameters: Parameters, sizes: dict[str, int]) -> bool:
        return True

    def describe(self, parameters: Parameters, sizes: dict[str, int]) -> dict[str, Any]:
        return {}

    def learned_sizes(self, records: Sequence[Record]) -> dict[str, int]:
        return {}


def front_of(records: Sequence[Record]) -> list[Cut]:
    """What the trial at the widest sizes estimated, if it has run."""
    found: list[Any] = next((r.findings["front"] for r in records if "front" in r.findings), [])
    return [Cut(**cut) for cut in found]
