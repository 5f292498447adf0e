"""NDCG, MRR and GAUC: means over queries of how well each one's rows are put in order.

Rows with equal scores count as if they came in every order, so the order of the table is no help.
"""

import numpy as np

from tabray.features.runs import owners_of, run_starts


def list_length(metric: str) -> int:
    """The K of `ndcg@K`."""
    return int(metric.partition("@")[2])


def discounts(ranks: np.ndarray, k: int) -> np.ndarray:
    """NDCG's weight for each rank, counted from zero."""
    return np.where(ranks < k, 1 / np.log2(ranks + 2), 0.0)


class Queries:
    """The queries whose rows differ in their label. Any order is right for the others.

    For MRR and GAUC, a row is relevant if its label is above its query's mean.
    """

    def __init__(self, queries: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        order = np.lexsort((-labels, queries))
        starts = run_starts(queries[order])
        differs = labels[order[starts[:-1]]] > labels[order[starts[1:] - 1]]
        self._rows = order[differs[owners_of(starts)]]  # by query, and the best first
        starts = run_starts(queries[self._rows])
        self._owners, self._sizes = owners_of(starts), np.diff(starts)
        self._ranks = np.arange(len(self._rows)) - starts[self._owners]
        self._labels = labels[self._rows]
        self._is_relevant = self._labels > (self._sums(self._labels) / self._sizes)[self._owners]
        self._is_relevant[starts[:-1]], self._is_relevant[starts[1:] - 1] = True, False  # rounding
        self._weights = self._sums(weights[self._rows]) / self._sizes

    def __len__(self) -> int:
        return len(self._sizes)

    def measure(self, name: str, scores: np.ndarray) -> float:
        """The metric of that name, or NaN if there is no query to measure it on."""
        if not len(self):
            return np.nan
        order = np.lexsort((-scores[self._rows], self._owners))
        ties = run_starts(self._owners, scores[self._rows[order]])
        if name == "gauc":
            return float(np.average(self._auc(order, ties), weights=self._weights * self._sizes))
        if name == "mrr":
            return float(np.average(self._reciprocal_rank(order, ties), weights=self._weights))
        weights = discounts(self._ranks, list_length(name))
        gains, ideal = _tie_means(self._labels[order], ties), self._sums(self._labels * weights)
        return float(np.average(self._sums(gains * weights) / ideal, weights=self._weights))

    def _auc(self, order: np.ndarray, ties: np.ndarray) -> np.ndarray:
        n_relevant = self._sums(self._is_relevant)
        ranks = self._sums(_tie_means(self._ranks, ties) * self._is_relevant[order])
        n_wrong = ranks - n_relevant * (n_relevant - 1) / 2
        return 1 - n_wrong / (n_relevant * (self._sizes - n_relevant))

    def _reciprocal_rank(self, order: np.ndarray, ties: np.ndarray) -> np.ndarray:
        from scipy.special import gammaln

        tie_of_row, is_relevant = owners_of(ties), self._is_relevant[order]
        relevant = np.flatnonzero(is_relevant)
        first_ties = tie_of_row[relevant[run_starts(self._owners[relevant])[:-1]]]
        rows = np.flatnonzero(tie_of_row == first_ties[self._owners])
        tie = tie_of_row[rows]
        sizes, n_others = np.diff(ties)[tie], np.bincount(tie_of_row, ~is_relevant).astype(int)[tie]
        # The chance that all the rows before this one in its tie are not relevant, and it is.
        before = rows - ties[tie]
        logs = gammaln(n_others + 1) - gammaln(np.maximum(0, n_others - before + 1))
        chances = np.exp(logs + gammaln(sizes - before) - gammaln(sizes + 1)) * (sizes - n_others)
        return np.bincount(self._owners[rows], chances / (1 + self._ranks[rows]))

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._owners, values)


def _tie_means(values: np.ndarray, ties: np.ndarray) -> np.ndarray:
    sizes = np.diff(ties)
    return np.repeat(np.add.reduceat(values, ties[:-1]) / sizes, sizes)
