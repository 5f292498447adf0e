"""The models in a folder, each loaded when it is first asked for."""

from collections.abc import Mapping
from functools import cached_property
from typing import cast

import numpy as np

from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.features.tally import Totals
from tabray.models.catboost_model import CatBoostModel
from tabray.models.checksums import verify
from tabray.models.documents import read_document
from tabray.models.network_model import TOTALS_FILE, NetworkModel, load_totals
from tabray.storage import Location

PROFILE_FILE = "profile.json"


class Members:
    def __init__(self, folder: Location, checksums: Mapping[str, int] | None = None) -> None:
        self._folder, self._checksums = folder, checksums or {}
        self.profile = read_document(self.verified(PROFILE_FILE), Profile)
        self._loaded: dict[str, NetworkModel | CatBoostModel] = {}

    def verified(self, name: str) -> Location:
        """A file or folder of the model, once it is known to be whole."""
        verify(self._folder, self._checksums, name)
        return self._folder / name

    def load(self, name: str) -> NetworkModel | CatBoostModel:
        if name not in self._loaded:
            load = NetworkModel.load if name == "network" else CatBoostModel
            self._loaded[name] = load(self.verified(name), self.profile)
        return self._loaded[name]

    @cached_property
    def id_totals(self) -> list[Totals]:
        """What training saw of each id, whichever model predicts."""
        file = self.verified(f"{NetworkModel.FOLDER}/{TOTALS_FILE}")
        return load_totals(file.parent, range(len(self.profile.ids)))

    def network(self) -> NetworkModel:
        return cast(NetworkModel, self.load(NetworkModel.FOLDER))

    def scores(self, name: str, block: Block) -> list[np.ndarray]:
        return self.load(name).scores(block)
