"""Each user's best items from a Faiss index, which is searched as widely as its lists need."""

import math
import threading
from itertools import count
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from tabray.logs import logger
from tabray.machine.hardware import current_threads
from tabray.retrieval.exact import TopLists, best_of_lists, exact_lists

LEAST_RECALL = 0.98  # of the exact lists, on a sample of users
_ROWS_PER_CELL = 48  # that k-means is fitted on
_FIRST_PROBES, _MOST_REFINED = 4, 64
_MOST_ASKED = 512  # items for one user, beyond which scoring them all is as quick


class ApproximateIndex:
    """Cells of items with 4-bit codes. The best by their codes are scored again exactly."""

    def __init__(self, items: np.ndarray, sample: np.ndarray, seen: csr_array | None) -> None:
        """`sample` has the vectors of some typical users, who have `seen` those items."""
        import faiss

        logger.info(f"Indexing {len(items):,} items")
        faiss.omp_set_num_threads(current_threads())
        self._items, self._sample, self._seen = items, sample, seen
        self._n_cells, n_codes = 2 ** round(math.log2(len(items)) / 2), -(-items.shape[1] // 4) * 2
        # The rotation spreads popularity, which varies far more than the rest, over all codes.
        layout = f"RR{2 * n_codes},IVF{self._n_cells},PQ{n_codes}x4fsr,RFlat"
        self._index: Any = faiss.index_factory(items.shape[1], layout, faiss.METRIC_INNER_PRODUCT)
        self._cells = faiss.extract_index_ivf(self._index)
        self._index.train(items[:: max(1, len(items) // (_ROWS_PER_CELL * self._n_cells))])
        self._index.add(items)
        self._efforts: dict[int, tuple[int, int] | None] = {}
        self._searching = threading.Lock()  # the effort is set on the index

    def lists(self, users: np.ndarray, k: int, seen: csr_array | None) -> TopLists:
        with self._searching:
            if k not in self._efforts:
                self._efforts[k] = self._least_effort(k) if 2 * k <= _MOST_ASKED else None
            if effort := self._efforts[k]:
                return self._search(users, k, seen, *effort)
        return exact_lists(users, self._items, k, seen)

    def _least_effort(self, k: int) -> tuple[int, int] | None:
        """How many cells to probe, and how many times the list to score again. None if none do."""
        exact = exact_lists(self._sample, self._items, k, self._seen).scores
        for doublings in range(int(math.log2(self._n_cells / _FIRST_PROBES)) + 1):
            effort = _FIRST_PROBES << doublings, min(_MOST_REFINED, 4 << doublings // 2)
            found = self._search(self._sample, k, self._seen, *effort).scores
            # By score, since items that tie with the last are as right as it is.
            if np.mean(found >= exact[:, -1:] - 1e-5 * np.abs(exact[:, -1:])) >= LEAST_RECALL:
                return effort
        return None

    def _search(
        self, users: np.ndarray, k: int, seen: csr_array | None, n_probes: int, n_refined: int
    ) -> TopLists:
        """Asks for more and more items for the users whose best were ones that they had."""
        self._cells.nprobe, self._index.k_factor = n_probes, n_refined
        lists = TopLists(np.full((len(users), k), -1), np.empty((len(users), k), np.float32))
        for n_asked in (2 * k << 2 * turn for turn in count()):
            if not len(short := np.flatnonzero(lists.items[:, -1] < 0)):
                break
            had = None if seen is None else seen[short]
            if n_asked > _MOST_ASKED:
                found = exact_lists(users[short], self._items, k, had)
                lists.items[short], lists.scores[short] = found
                break
            scores, items = self._index.search(users[short], n_asked)
            scores[items < 0] = -np.inf
            if had is not None:
                rows = np.arange(len(short)).repeat(n_asked)
                scores[had[rows, items.ravel().clip(0)].reshape(items.shape) > 0] = -np.inf
            lists.items[short], lists.scores[short] = best_of_lists([TopLists(items, scores)], k)
        return lists
