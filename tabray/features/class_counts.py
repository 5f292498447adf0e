"""How often each id had each class, for a target with more classes than get a statistic.

A statistic has a column for each class, so only the commonest classes get one. These counts are
sparse: they are the totals of a key made of an id and the row's own class.
"""

from dataclasses import dataclass

import numpy as np

from tabray.features.block import Block
from tabray.features.id_stats import IdStats, Totals
from tabray.features.keys import Factor, Key, class_range, classes_of
from tabray.features.labels import MAX_STATISTIC_CLASSES
from tabray.features.profile import Profile
from tabray.features.statistics import Prior
from tabray.table.split import N_SUBFOLDS

_MOST_COUNTS = 2048  # for a row, over all of a target's ids
_MOST_IDS = 8
_N_FOLDS = 8


def class_keys(profile: Profile) -> list[Key]:
    """For the ids with most values, whose embeddings have the fewest rows to learn from."""
    ids = sorted(profile.ids.values(), key=lambda key: -key.n_values)[:_MOST_IDS]
    return [
        (key.key[0], Factor(label.name, "class", position))
        for position, label in enumerate(profile.labels)
        if len(label.shares) > MAX_STATISTIC_CLASSES
        for key in ids[: _MOST_COUNTS // len(label.shares)]
    ]


@dataclass(frozen=True)
class ClassCounts:
    """The encoder of one such key: a block in, float32 [n, n_classes] out."""

    key: Key
    prior: Prior
    n_classes: int
    totals: Totals

    @property
    def target(self) -> int:
        return self.key[1].position

    def for_new_rows(self, block: Block) -> np.ndarray:
        rows, pairs = self._pairs(block)
        return self._dense(len(block), rows, pairs, self._counts(self.totals.sums[pairs]))

    def by_fold(self, stats: IdStats, is_timed: bool) -> np.ndarray:
        """[n_pairs, n_folds]: what each fold may see, the other folds or the earlier ones."""
        own = np.zeros((len(self.totals.sums), _N_FOLDS), np.float32)
        np.add.at(
            own, (stats.values[:-1], _fold(stats.subfolds)), self._counts(stats.fold_sums.sums)
        )
        seen = own.cumsum(axis=1) if is_timed else own.sum(axis=1, keepdims=True)
        return self._counts(stats.sums_at_start())[:, None] + (seen - own).clip(0)

    def for_training_rows(self, block: Block, by_fold: np.ndarray) -> np.ndarray:
        rows, pairs = self._pairs(block)
        return self._dense(len(block), rows, pairs, by_fold[pairs, _fold(block.subfold)[rows]])

    def _counts(self, sums: np.ndarray) -> np.ndarray:
        return self.prior.masses(sums)[:, self.target]

    def _pairs(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Each row's index once for every class that its id had, and that pair's in the totals."""
        first, last = class_range(block.hashes[:, self.key[0].position])
        starts = self.totals.hashes.searchsorted(first)
        sizes = self.totals.hashes.searchsorted(last, "right") - starts
        rows = np.repeat(np.arange(len(block)), sizes)
        return rows, np.arange(len(rows)) + (starts - sizes.cumsum() + sizes)[rows]

    def _dense(
        self, n_rows: int, rows: np.ndarray, pairs: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        dense = np.zeros((n_rows, self.n_classes), np.float32)
        dense[rows, classes_of(self.totals.hashes[pairs])] = counts
        return dense


def _fold(subfolds: np.ndarray) -> np.ndarray:
    return subfolds // (N_SUBFOLDS // _N_FOLDS)
