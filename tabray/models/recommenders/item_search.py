"""The items that one model chooses from, and the search among them."""

from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, issparse

from tabray.features.block import Block
from tabray.features.joins import clear_rows, overlaid, projected
from tabray.models.recommenders.network import TowerModel
from tabray.models.recommenders.saved import LogModels
from tabray.retrieval.approximate import ApproximateIndex
from tabray.retrieval.catalogue import Catalogue
from tabray.retrieval.data import items_of
from tabray.retrieval.exact import TopLists, exact_lists
from tabray.retrieval.requests import Requests
from tabray.table.ids import NULL_HASH

LARGE_CATALOGUE = 50_000  # items, below which every list is exact
_WORTH_AN_INDEX = 2e9  # scores
_N_SAMPLED_USERS, _N_NEIGHBOURS, _FEWEST_COMPARED = 256, 10, 2000


class ItemSearch:
    """One model's lists from the run's catalogue, or from other `candidates`."""

    def __init__(self, models: LogModels, name: str, candidates: Catalogue | None = None) -> None:
        self._models, self._model = models, models.load(name)
        self.candidates = models.catalogue if candidates is None else candidates
        self._known = models.catalogue.find(self.candidates.hashes)
        self._index: ApproximateIndex | None = None

    @cached_property
    def ids(self) -> pa.Array:
        """The candidates' ids, in the type that the log had them in."""
        return items_of(self._models.profile).fields.ids[0].column.typed(self.candidates.ids)

    def lists(self, requests: Requests, k: int, leaves_seen: bool, exact: bool = False) -> TopLists:
        """Indices of candidates. Many lists from a large catalogue come from an index."""
        users = self._model.user_vectors(requests)
        seen = self._seen(requests) if leaves_seen else None
        if not exact and len(requests) * len(self.candidates) >= _WORTH_AN_INDEX:
            self.build_index()
        if self._index and not exact:
            return self._index.lists(users, k, seen)
        return exact_lists(users, self.vectors, k, seen)

    def build_index(self) -> None:
        """Indexes a large catalogue, if the model's vectors lend themselves to it."""
        if self._index or len(self.candidates) < LARGE_CATALOGUE or self.vectors.shape[1] == 1:
            return
        histories, fields = self._models.histories, self._models.profile.fields
        hashes = histories.users[:: 1 + len(histories.users) // _N_SAMPLED_USERS, None]
        block = projected(Block.of(hashes=hashes), fields.only([fields.ids[0].name]), fields)
        sample = Requests.of(block, histories)
        if not issparse(users := self._model.user_vectors(sample)):
            self._index = ApproximateIndex(self.vectors, users, self._seen(sample))

    @cached_property
    def vectors(self) -> np.ndarray:
        """Each candidate's. One that no training row had is placed by its attributes."""
        models, known, vectors = self._models, self._known, self._model.item_vectors
        fields, is_whole = items_of(models.profile).fields, self.candidates is models.catalogue
        has_events = models.histories.popularity(len(models.catalogue)) > 0
        new = np.flatnonzero((known < 0) | ~has_events[known])
        is_placed = isinstance(self._model, TowerModel) or len(fields.all) == 1 or not len(new)
        if is_whole and is_placed:
            return vectors
        chosen = np.array(vectors[known], order="F" if vectors.flags.f_contiguous else "C")
        block = models.catalogue.block[known[new]]
        clear_rows(block, known[new] < 0)
        block = overlaid(block, self.candidates.block[new], fields)
        if isinstance(self._model, TowerModel):
            chosen[new] = self._model.of_items(block, known[new])
        elif len(fields.all) > 1 and len(new):
            chosen[new] = self._neighbours(block, np.flatnonzero(has_events)) @ vectors
        else:
            chosen[new] = 0
        return chosen

    def _neighbours(self, block: Block, others: np.ndarray) -> csr_array:
        """[n, n_items]: shares of the `others` whose attributes the item tower finds most alike."""
        models, most = self._models, max(_FEWEST_COMPARED, int(_WORTH_AN_INDEX / len(block)))
        others = others[:: 1 + len(others) // most]
        both = Block.concatenate([block, models.catalogue.block[others]])
        both.hashes[:, 0] = NULL_HASH
        vectors = models.network.of_items(both, np.zeros(len(both), int))[:, :-1]
        vectors -= vectors[len(block) :].mean(axis=0)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
        nearest = exact_lists(vectors[: len(block)], vectors[len(block) :], _N_NEIGHBOURS).items
        shares = np.full(nearest.size, 1 / nearest.shape[1], np.float32)
        pairs = (np.arange(len(block)).repeat(nearest.shape[1]), others[nearest.ravel()])
        return csr_array((shares, pairs), (len(block), len(models.catalogue)))

    def _seen(self, requests: Requests) -> csr_array:
        seen = requests.had.matrix(len(self._models.catalogue))
        if self.candidates is self._models.catalogue:
            return seen
        users, items = seen.tocoo().coords
        items = self.candidates.find(self._models.catalogue.hashes[items])
        pairs = (users[items >= 0], items[items >= 0])
        return csr_array((np.ones(len(pairs[0])), pairs), (len(requests), len(self.candidates)))
