"""The towers as a model family: trained on an engine's workers, and resumable."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tabray.embeddings.files import MappedRows, SavedMatrix, shard_path, write_shard
from tabray.features.block import Block
from tabray.features.encoder import Encoder
from tabray.features.encodings import Encodings
from tabray.features.profile import Profile
from tabray.formats.records import read_document, reading
from tabray.models.family import FitTask
from tabray.models.network.family import refit_network, save_best, stopped_early, train_network
from tabray.models.network.growth import grown_rows
from tabray.models.network.model import CONFIG_FILE
from tabray.models.network.totals import load_totals
from tabray.models.recommenders.family import Fitted, LogFamily
from tabray.retrieval.config import TowerConfig, TowerSettings, default_towers
from tabray.retrieval.data import items_of
from tabray.retrieval.requests import Requests
from tabray.retrieval.towers import Towers
from tabray.retrieval.vectors import TowerVectors, item_priors
from tabray.storage import Location, copy_file
from tabray.training.checkpoints import NETWORK_FILE, load_network
from tabray.training.config import Overrides

if TYPE_CHECKING:
    from tabray.models.recommenders.saved import LogModels

_SHARE_OF_EPOCHS = 0.5  # in an update


class TowerFamily(LogFamily[TowerConfig]):
    name = title = "network"
    sections: Mapping[str, type] = {"towers": TowerSettings}

    def settings(self, profile: Profile, overrides: Overrides) -> TowerConfig:
        config = default_towers(profile).with_overrides(overrides)
        config.encodings.check()
        config.items.check()
        return config

    def as_overrides(self, settings: TowerConfig) -> Overrides:
        return settings.as_overrides()

    def fit(self, task: FitTask, settings: TowerConfig) -> Fitted:
        checkpoints, notes = train_network(task, settings)
        return replace(self.save(task, settings, checkpoints.root), notes=notes)

    def refit(self, task: FitTask, fitted: Fitted) -> None:
        refit_network(task, fitted.settings, fitted.history, fitted.folder, "trust")

    def save(self, task: FitTask, settings: TowerConfig, trial: Location) -> Fitted:
        history = save_best(task, settings, trial)
        return Fitted(settings, task.folder, stopped_early(history, settings), history=history)

    def load(self, folder: Location, models: "LogModels") -> "TowerModel":
        return TowerModel(folder, models)


class TowerModel:
    """Saved towers that are ready to make vectors."""

    def __init__(self, folder: Location, models: "LogModels") -> None:
        profile, self._models = models.profile, models
        self.config = config = read_document(folder / CONFIG_FILE, TowerConfig)
        users = Encoder(profile, config.encodings, load_totals(folder, range(len(profile.keys))))
        items = Encoder(items_of(profile), config.items, models.item_totals)
        towers = Towers(users.shape, items.shape, config.network, seed=0).eval()
        with reading(folder / NETWORK_FILE):
            load_network(towers, folder)
        rows = MappedRows(folder, config.tables(profile))
        self._vectors = TowerVectors(towers, profile, users, items, rows.pull)

    @cached_property
    def item_vectors(self) -> np.ndarray:
        catalogue = self._models.catalogue
        return self.of_items(catalogue.block, np.arange(len(catalogue)))

    def of_items(self, block: Block, indices: np.ndarray) -> np.ndarray:
        """The vectors of items that have these indices in the catalogue, or -1."""
        n_items = len(self._models.catalogue) + int(np.sum(indices < 0))
        priors = item_priors(self._models.histories, n_items, self.config.towers.half_life)
        return self._vectors.of_items(block, priors[indices])

    def user_vectors(self, requests: Requests) -> np.ndarray:
        return self._vectors.of_users(requests, self.item_vectors)


def continued_config(earlier: "LogModels", profile: Profile) -> TowerConfig:
    """The earlier towers' config, with sizes that stay as the ids grow, and a shorter schedule."""
    config, usual = earlier.network.config, default_towers(profile).training

    def frozen(encodings: Encodings, old: Profile) -> Encodings:
        return replace(encodings, ids={n: s.frozen(old.ids[n]) for n, s in encodings.ids.items()})

    epochs = min(config.training.epochs, _SHARE_OF_EPOCHS * usual.epochs)
    return replace(
        config,
        encodings=frozen(config.encodings, earlier.profile),
        items=frozen(config.items, items_of(earlier.profile)),
        training=replace(config.training, epochs=epochs),
    )


def write_grown(earlier: "LogModels", config: TowerConfig, new: Profile, folder: Location) -> None:
    """Copies the earlier weights, with `new`'s rows. A new id starts as an unseen one was."""
    source, old = earlier.files.verified("network"), earlier.profile
    folder.mkdir(parents=True, exist_ok=True)
    copy_file(source / NETWORK_FILE, folder / NETWORK_FILE)
    sides = ((config.encodings, old, new), (config.items, items_of(old), items_of(new)))
    owners = [side for side in sides for _ in side[0].lookups(side[1])]
    shapes = zip(owners, config.tables(old), config.tables(new), strict=True)
    for index, (side, before, after) in enumerate(shapes):
        matrix = SavedMatrix(source, name := f"embeddings-{index}", before)
        write_shard(shard_path(folder, name, 0, 1), after, grown_rows(matrix, *side))


TOWERS = TowerFamily()
