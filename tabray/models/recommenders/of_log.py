"""The lists of a run on a log."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from tabray.features.block import Block
from tabray.features.joins import projected
from tabray.models.recommenders.item_search import ItemSearch
from tabray.models.recommenders.recommender import ListOptions, Recommender, Warn
from tabray.models.recommenders.saved import LogModels
from tabray.models.saved import SavedModel, check_model
from tabray.retrieval.catalogue import Catalogue
from tabray.retrieval.data import items_of, user_and_item
from tabray.retrieval.exact import TopLists
from tabray.retrieval.requests import Requests
from tabray.table.options import CsvOptions
from tabray.table.source import Data, Table, open_present


class _Opened:
    """A run's models, and its latest search, whose vectors and index are worth keeping."""

    def __init__(self, saved: SavedModel) -> None:
        self.models = LogModels(saved.files)
        self._latest: tuple[str, Catalogue | None, ItemSearch] | None = None

    def search(self, name: str, candidates: Catalogue | None) -> ItemSearch:
        if not (latest := self._latest) or latest[0] != name or latest[1] is not candidates:
            latest = self._latest = name, candidates, ItemSearch(self.models, name, candidates)
        return latest[2]


_OPENED = WeakKeyDictionary[SavedModel, _Opened]()


def _opened(saved: SavedModel) -> _Opened:
    return _OPENED.get(saved) or _OPENED.setdefault(saved, _Opened(saved))


class LogRecommender(Recommender):
    def __init__(
        self, saved: SavedModel, options: ListOptions, items: Catalogue | None, warn: Warn
    ) -> None:
        super().__init__(saved, options, warn)
        spec, profile = saved.lists, saved.profile
        check_model(options.model, spec.models)
        opened = _opened(saved)
        self._models = opened.models
        self._search = opened.search(
            spec.shipped if options.model == "best" else options.model, items
        )
        asked = {column.name for column in profile.fields.columns} - {profile.time}
        self.fields = profile.fields.spelled(options.csv).only(asked)
        self.user, self.item = user_and_item(profile)
        self.ids = self._search.ids

    def load(self) -> None:
        if not self._options.exact:
            self._search.build_index()
        len(self._search.vectors)

    def _lacks(self, table: Table, columns: Sequence[str]) -> None:
        named = ", ".join(f'"{name}"' for name in columns)
        self._warn(f"{table.name} lacks {named:.500}, so the lists are made without that context.")

    def _lists(self, users: Block, k: int) -> TopLists:
        block, options = projected(users, self.fields, self._saved.profile.fields), self._options
        requests = Requests.of(block, self._models.histories)
        return self._search.lists(requests, k, not options.include_seen, options.exact)


def read_candidates(saved: SavedModel, items: Data, csv: CsvOptions, warn: Warn) -> Catalogue:
    fields = items_of(saved.profile).fields.spelled(csv)
    item, *attributes = (column.name for column in fields.columns)
    candidates = Catalogue.read(fields, table := open_present(items, [item], attributes, csv), warn)
    absent = ", ".join(f'"{name}"' for name in attributes if name not in table.schema.names)
    if absent and (n_new := np.sum(_opened(saved).models.catalogue.find(candidates.hashes) < 0)):
        warn(f"{table.name} lacks {absent:.500}, so its {n_new:,} new item(s) go without.")
    return candidates
