"""The files of a run on a log: its catalogue, its histories, and a model of each family."""

from functools import cached_property
from typing import Any, cast

from tabray.features.id_stats import Totals
from tabray.models import LOG_FAMILIES, family_of
from tabray.models.folder import ModelFolder
from tabray.models.network.totals import TOTALS_FILE, load_totals, save_totals
from tabray.models.recommenders.family import Retriever
from tabray.models.recommenders.network import TowerModel
from tabray.retrieval.catalogue import Catalogue
from tabray.retrieval.config import default_towers
from tabray.retrieval.data import LogData, items_of
from tabray.retrieval.histories import Histories
from tabray.storage import Location
from tabray.training.job import TrainingData

_FOLDER, _ITEMS_FILE, _HISTORIES_FILE = "log", "items.parquet", "histories.safetensors"


class LogModels:
    """Opens each part when it is first needed."""

    def __init__(self, files: ModelFolder) -> None:
        self.files, self.profile = files, files.profile
        self._loaded: dict[str, Retriever] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return LogModels, (self.files.unopened(),)  # a task maps the files again

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.load(self.files.verified(f"{_FOLDER}/{_ITEMS_FILE}"))

    @cached_property
    def histories(self) -> Histories:
        return Histories.load(self.files.verified(f"{_FOLDER}/{_HISTORIES_FILE}"))

    @cached_property
    def item_totals(self) -> list[Totals]:
        file = self.files.verified(f"{_FOLDER}/{TOTALS_FILE}")
        return load_totals(file.parent, range(len(items_of(self.profile).keys)))

    @property
    def network(self) -> TowerModel:
        return cast(TowerModel, self.load("network"))

    def load(self, name: str) -> Retriever:
        if name not in self._loaded:
            self._loaded[name] = LOG_FAMILIES[family_of(name)].load(self.files.verified(name), self)
        return self._loaded[name]


def save_log(model: Location, data: LogData) -> None:
    """Saves what all of a log's families share."""
    (folder := model / _FOLDER).mkdir(parents=True, exist_ok=True)
    data.catalogue.get().save(folder / _ITEMS_FILE)
    data.histories.get().save(folder / _HISTORIES_FILE)
    of_items = TrainingData(data.items, data.item_stats, data.train, data.valid)
    save_totals(folder, default_towers(data.profile).items, of_items)
