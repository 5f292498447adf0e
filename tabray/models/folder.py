"""Reads the files of a `model` folder, checking each one and loading it only when it is needed."""

from collections.abc import Mapping
from functools import cached_property
from typing import cast

from tabray.features.id_stats import Totals
from tabray.features.profile import Profile
from tabray.formats.documents import read_document
from tabray.models import DEFAULT_CATBOOST, FAMILIES
from tabray.models.checksums import verify
from tabray.models.family import Scorer
from tabray.models.network.model import TOTALS_FILE, NetworkModel, load_totals
from tabray.storage import Location

MANIFEST_FILE, PROFILE_FILE = "model.json", "profile.json"


class ModelFolder:
    """The models of each family in a folder. `elsewhere` has the folders of any outside it."""

    def __init__(
        self,
        folder: Location,
        checksums: Mapping[str, int] | None = None,
        elsewhere: Mapping[str, Location] | None = None,
    ) -> None:
        self._folder, self._checksums, self._elsewhere = folder, checksums or {}, elsewhere or {}
        self.profile = read_document(self.verified(PROFILE_FILE), Profile)
        self._loaded: dict[str, Scorer] = {}

    def verified(self, name: str) -> Location:
        """A file or folder of the model, once it is known to be whole."""
        verify(self._folder, self._checksums, name)
        return self._elsewhere.get(name, self._folder / name)

    def load(self, name: str) -> Scorer:
        if name not in self._loaded:
            family = FAMILIES["catboost" if name == DEFAULT_CATBOOST else name]
            self._loaded[name] = family.load(self.verified(name), self.profile)
        return self._loaded[name]

    @cached_property
    def id_totals(self) -> list[Totals]:
        """What training saw of each id, whichever model predicts."""
        file = self.verified(f"network/{TOTALS_FILE}")
        return load_totals(file.parent, range(len(self.profile.ids)))

    def network(self) -> NetworkModel:
        return cast(NetworkModel, self.load("network"))
