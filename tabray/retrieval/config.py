"""Every setting of the towers, and their defaults for a log."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from tabray.embeddings.store import TableShape
from tabray.errors import require_range
from tabray.features.encodings import KINDS, Encodings
from tabray.features.profile import Profile
from tabray.formats.records import stored_as
from tabray.network.network import NetworkSettings
from tabray.retrieval.data import items_of, user_and_item
from tabray.training.config import (
    NetworkConfig,
    Overrides,
    SettingPath,
    TrainingSettings,
    changed_encodings,
    section,
    tables_of,
)
from tabray.training.defaults import default_config

_OF_COLUMNS = {"encoder", "dim", "buckets", "dropout", "bins", "content", "item"}
_OF_THE_NETWORK = {"width", "dropout", "number_dim"}
_NOT_OF_TRAINING = {"precision", "listwise"}
_MOST_WIDTH, _MOST_FLOATS = 256, 1 << 26  # of one item's vector, and of all of them
_WORK = 1 << 28  # events times the width, beyond which a wider vector is not worth its time
_PASSED_EVENTS, _STEPS_IN_AN_EPOCH = 4_000_000, 40
_MANY_ITEMS = 100_000  # to score for each validation user


@stored_as("TowerSettings")
@dataclass(frozen=True)
class TowerSettings:
    negatives: int = 1024  # items that each step draws, to set every event's own item against
    parts: int = 6  # that a user's events are cut into, each predicted from the others or earlier
    half_life: float = 0.1  # under --time, the share of the log over which an event's weight halves

    def __post_init__(self) -> None:
        require_range(self, negatives=(1, 1 << 20), parts=(2, 256), half_life=(0.001, 1000))


@stored_as("TowerRecipe")
@dataclass(frozen=True, kw_only=True)
class TowerConfig(NetworkConfig):
    """A network of two towers. `encodings` are the user tower's."""

    items: Encodings
    towers: TowerSettings = field(default_factory=TowerSettings)

    learner: ClassVar[str] = "tabray.retrieval.learner:TowerLearner"

    def tables(self, profile: Profile) -> list[TableShape]:
        """The user tower's tables, then the item tower's."""
        return super().tables(profile) + tables_of(self.items, items_of(profile))

    def with_overrides(self, overrides: Overrides) -> Self:
        """An item's own embedding is its vector, so its size and `network.width` are one."""
        item = ("columns", next(iter(self.items.ids)), "dim")
        width = overrides.get(("network", "width"), overrides.get(item, self.network.width))
        overrides = {**overrides, item: width, ("network", "width"): width}
        return replace(
            super().with_overrides(overrides),
            items=changed_encodings(self.items, overrides),
            towers=replace(self.towers, **section(overrides, "towers")),
        )

    def as_overrides(self) -> dict[SettingPath, Any]:
        settings = NetworkConfig(self.items).as_overrides() | super().as_overrides()
        settings |= {("towers", key): value for key, value in vars(self.towers).items()}
        del settings["columns", next(iter(self.items.ids)), "dim"]
        return {path: value for path, value in settings.items() if is_tower_setting(path)}


def is_tower_setting(path: SettingPath) -> bool:
    if path[0] == "columns" or path[0] in KINDS:
        return path[-1] in _OF_COLUMNS
    if path[0] == "training":
        return path[1] not in _NOT_OF_TRAINING
    return path[0] == "towers" or (path[0] == "network" and path[1] in _OF_THE_NETWORK)


def default_width(profile: Profile) -> int:
    """The size of a user's and an item's vector: as wide as the catalogue and the log allow."""
    n_items = items_of(profile).n_rows
    most = min(
        _MOST_WIDTH, n_items / 8, max(32, min(_MOST_FLOATS / n_items, _WORK / profile.n_rows))
    )
    return 2 ** int(np.log2(max(16, most)))


def default_towers(profile: Profile) -> TowerConfig:
    items, n_events = items_of(profile), profile.n_rows
    user, item = user_and_item(profile)
    overrides: dict[SettingPath, Any] = {
        ("categorical", "statistic"): "none",
        ("network", "width"): default_width(profile),
        ("columns", user, "dropout"): 0.5,
        # Without its id, an item must be told by its attributes, as a new one is.
        ("columns", item, "dropout"): 0.1 * (len(items.fields.all) > 1),
    }
    if (position := profile.time_position) is not None:
        overrides["columns", profile.fields.numbers[position].name, "encoder"] = "none"
    training = TrainingSettings(
        epochs=float(np.clip(_PASSED_EVENTS // n_events, 2, 20)),
        batch_size=int(2 ** np.clip(round(np.log2(n_events / _STEPS_IN_AN_EPOCH)), 7, 12)),
        learning_rate=0.0003,
        embedding_learning_rate=0.025,
        embedding_decay=0.35,
        evaluations=4 if items.n_rows > _MANY_ITEMS else 8,
        patience=8,
        list_rows=1024,
    )
    if profile.time:  # where a closer fit to the past does not carry over
        epochs = max(2.0, training.epochs / 2)
        training = replace(
            training, epochs=epochs, embedding_learning_rate=0.013, embedding_decay=1.0
        )
    users, of_items = (default_config(side).encodings for side in (profile, items))
    config = TowerConfig(users, NetworkSettings(dropout=0.3), training, items=of_items)
    return config.with_overrides(overrides)
