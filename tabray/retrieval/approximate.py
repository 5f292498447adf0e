"""Each user's best items from a Faiss index, which is searched as widely as its lists need."""

import math
import threading
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from tabray.logs import logger
from tabray.machine.hardware import current_threads
from tabray.retrieval.exact import TopLists, best_of_lists, exact_lists

LEAST_RECALL = 0.98  # of the exact lists, on a sample of users
_N_LONGEST = 16_384
_ROWS_PER_CELL = 48  # that k-means is fitted on
# The cells to probe, and how many times the items asked for are scored again exactly.
_EFFORTS = ((4, 4), (16, 8), (64, 16), (256, 32), (1024, 64))
_MOST_ASKED = 512  # items for one user, beyond which scoring them all is as quick


class ApproximateIndex:
    """Cells of items with 4-bit codes, beside the longest vectors, which are always scored.

    Those are of popular items. They fill most lists, yet lie far from their cell's centre.
    """

    def __init__(self, items: np.ndarray, sample: np.ndarray, seen: csr_array | None) -> None:
        """`sample` has the vectors of some typical users, who have `seen` those items."""
        import faiss

        logger.info(f"Indexing {len(items):,} items")
        faiss.omp_set_num_threads(current_threads())
        self._items, self._sample, self._seen = items, sample, seen
        by_length = np.argsort(-np.vecdot(items, items), kind="stable")
        self._longest, self._rest = map(np.sort, np.split(by_length, [_N_LONGEST]))
        self._of_longest, rest = items[self._longest], items[self._rest]
        n_cells, n_codes = 2 ** round(math.log2(len(rest)) / 2), -(-items.shape[1] // 4) * 2
        # The rotation spreads popularity, which varies far more than the rest, over all codes.
        layout = f"RR{2 * n_codes},IVF{n_cells},PQ{n_codes}x4fsr,RFlat"
        self._index: Any = faiss.index_factory(items.shape[1], layout, faiss.METRIC_INNER_PRODUCT)
        self._cells = faiss.extract_index_ivf(self._index)
        self._index.train(rest[:: max(1, len(rest) // (_ROWS_PER_CELL * n_cells))])
        self._index.add(rest)
        self._efforts: dict[int, tuple[int, int] | None] = {}
        self._searching = threading.Lock()  # the effort is set on the index

    def lists(self, users: np.ndarray, k: int, seen: csr_array | None) -> TopLists:
        with self._searching:
            if k not in self._efforts:
                self._efforts[k] = self._least_effort(k) if 2 * k <= _MOST_ASKED else None
            if effort := self._efforts[k]:
                return self._search(users, k, seen, effort)
        return exact_lists(users, self._items, k, seen)

    def _least_effort(self, k: int) -> tuple[int, int] | None:
        lasts = exact_lists(self._sample, self._items, k, self._seen).scores[:, -1:]
        for effort in _EFFORTS:
            found = self._search(self._sample, k, self._seen, effort).scores
            # By score, since items that tie with the last are as right as it is.
            if np.mean(found >= lasts - 1e-5 * np.abs(lasts)) >= LEAST_RECALL:
                return effort
        logger.info("The index misses too many items, so the lists are exact")
        return None

    def _search(
        self, users: np.ndarray, k: int, seen: csr_array | None, effort: tuple[int, int]
    ) -> TopLists:
        self._cells.nprobe, self._index.k_factor = effort
        seen = csr_array((len(users), len(self._items))) if seen is None else seen
        best = exact_lists(users, self._of_longest, k, seen[:, self._longest])
        lists = TopLists(self._longest[best.items], best.scores.copy())
        # A user whose best were ones that they had is asked about again, for more.
        waiting, n_asked = np.arange(len(users)), 2 * k
        while len(waiting) and n_asked <= _MOST_ASKED:
            scores, items = self._index.search(users[waiting], n_asked)
            scores[items < 0], items = -np.inf, self._rest[items]
            lowest, rows = scores[:, -1].copy(), waiting.repeat(n_asked)
            scores[seen[rows, items.ravel()].reshape(items.shape) > 0] = -np.inf
            longest = TopLists(self._longest[best.items[waiting]], best.scores[waiting])
            found = best_of_lists([longest, TopLists(items, scores)], k)
            lists.items[waiting] = found.items
            lists.scores[waiting] = found.scores
            waiting, n_asked = waiting[found.scores[:, -1] < lowest], 4 * n_asked
        if len(short := np.union1d(waiting, np.flatnonzero(lists.items[:, -1] < 0))):
            found = exact_lists(users[short], self._items, k, seen[short])
            lists.items[short], lists.scores[short] = found
        return lists
