"""How many different partners an id has had, such as the shops that a customer has been to."""

import numpy as np

from tabray.features.aggregates.base import AggregateEncoder, Sample, Transform
from tabray.features.aggregates.cooccurrence import partners
from tabray.features.aggregates.spec import Aggregate
from tabray.features.block import Block
from tabray.features.id_stats import IdStats, Totals, search
from tabray.features.keys import Key
from tabray.features.statistics import fixed_folds, seen_by_fold

PARTNER_BITS = np.uint64(2**29 - 1)  # the rest are the id's, so that its pairs sort together
_MOST_PARTNERS = 3


class DistinctPartners(AggregateEncoder):
    """It counts the rows of each pair, and then an id's pairs."""

    inner_bits = PARTNER_BITS

    @classmethod
    def propose(cls, key: Key, named: str | None, sample: Sample) -> list[list[Aggregate]]:
        others = partners(key[0], named, sample)[:_MOST_PARTNERS]
        return [[Aggregate(key[0].name, "distinct", key, (other,))] for other in others]

    def hashes(self, block: Block) -> np.ndarray:
        partner = block.hashes[:, self.aggregate.sources[0].position]
        return super().hashes(block) & ~PARTNER_BITS | partner & PARTNER_BITS

    def row_sums(self, block: Block) -> np.ndarray:
        return np.ones((len(block), 1), np.float32)

    def for_new_rows(self, totals: Totals, block: Block) -> np.ndarray:
        first, end = self._pairs(totals, block)
        return self.of_counts(end - first)

    def for_training(self, stats: IdStats, seed: int) -> Transform:
        seen = seen_by_fold(stats, lambda sums: sums[:, 0], self.profile.time is not None) > 0
        n_before = np.pad(seen.cumsum(axis=0, dtype=np.int32), ((1, 0), (0, 0)))

        def transform(block: Block) -> np.ndarray:
            (first, end), folds = self._pairs(stats.totals, block), fixed_folds(block.subfold)
            return self.of_counts(n_before[end, folds] - n_before[first, folds])

        return transform

    def _pairs(self, totals: Totals, block: Block) -> tuple[np.ndarray, np.ndarray]:
        ids, pairs = super().hashes(block), totals.hashes
        return search(pairs, ids & ~PARTNER_BITS), search(pairs, ids | PARTNER_BITS)

    def of_counts(self, counts: np.ndarray) -> np.ndarray:
        typical = self.profile.ids[self.aggregate.key[0].name].typical_log_count
        return ((np.log1p(counts, dtype=np.float32) - typical / 2) / 2)[:, None]
