"""How often each id had each class, for a target with more classes than get a statistic.

A statistic has a column for each class, so only the commonest classes get one. These counts are
sparse: they are the totals of a key made of an id and the row's own class.
"""

from collections.abc import Sequence

import numpy as np

from tabray.features.block import Block
from tabray.features.id_stats import IdStats, Totals, spans
from tabray.features.keys import Factor, Key, class_range, classes_of
from tabray.features.labels import MAX_STATISTIC_CLASSES, Label
from tabray.features.profile import Profile
from tabray.features.statistics import Prior, fixed_folds, seen_by_fold

_MOST_COUNTS = 2048  # for a row, over all of a target's ids
_MOST_IDS = 8


def class_keys(profile: Profile) -> list[Key]:
    """The keys to count: of the ids with most values, whose embeddings have the fewest rows."""
    ids = sorted(profile.ids.values(), key=lambda key: -key.n_values)[:_MOST_IDS]
    return [
        (key.key[0], Factor(label.name, "class", position))
        for position, label in enumerate(profile.labels)
        if len(label.shares) > MAX_STATISTIC_CLASSES
        for key in ids[: _MOST_COUNTS // len(label.shares)]
    ]


class ClassCounts:
    """The encoder of one such key: a block in, float32 [n, n_classes] out."""

    def __init__(self, key: Key, labels: Sequence[Label], totals: Totals) -> None:
        self.key, self.totals, self.prior = key, totals, Prior.of(labels, 0)
        self.target = key[1].position
        self.n_classes = labels[self.target].n_outputs

    def for_new_rows(self, block: Block) -> np.ndarray:
        rows, pairs = self._pairs(block)
        return self._dense(len(block), rows, pairs, self.counts(self.totals.sums[pairs]))

    def by_fold(self, stats: IdStats, is_timed: bool) -> np.ndarray:
        """The counts [n_pairs, n_folds] that each fold may see, of the other or earlier folds."""
        return seen_by_fold(stats, self.counts, is_timed)

    def for_training_rows(self, block: Block, by_fold: np.ndarray) -> np.ndarray:
        rows, pairs = self._pairs(block)
        return self._dense(
            len(block), rows, pairs, by_fold[pairs, fixed_folds(block.subfold)[rows]]
        )

    def counts(self, sums: np.ndarray) -> np.ndarray:
        return self.prior.masses(sums)[:, self.target]

    def _pairs(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Each row's index once for every class that its id had, and that pair's in the totals."""
        return spans(self.totals.hashes, *class_range(block.hashes[:, self.key[0].position]))

    def _dense(
        self, n_rows: int, rows: np.ndarray, pairs: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        dense = np.zeros((n_rows, self.n_classes), np.float32)
        dense[rows, classes_of(self.totals.hashes[pairs])] = counts
        return dense
