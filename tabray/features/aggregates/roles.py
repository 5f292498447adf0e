"""Shared ids: columns that hold the same things in two roles, such as sender and receiver."""

from functools import cached_property

import numpy as np

from tabray.features.aggregates.base import AggregateEncoder, Sample
from tabray.features.aggregates.spec import Aggregate
from tabray.features.bags import overlap
from tabray.features.block import Block
from tabray.features.id_stats import FoldSums, sum_by_subfold
from tabray.features.keys import Factor, Key, each_key
from tabray.features.statistic_encoder import StatisticEncoder
from tabray.features.statistics import Prior, StatisticSettings
from tabray.machine.transfer import CPU, to_device

_MIN_OVERLAP = 0.2
_FEWEST_VALUES = 10  # with fewer, each role has rows enough of its own
_N_COMPARED = 50_000


class OtherRole(AggregateEncoder):
    """The target statistic of the rows that have this row's ids in the other columns."""

    @classmethod
    def propose(cls, key: Key, named: str | None, sample: Sample) -> list[list[Aggregate]]:
        """The id in another column's role, and the reversed pair: for the most alike column."""
        (one,) = key
        other = sample.profile.ids[named].key[0] if named else _most_alike(one, sample)
        if other is None:
            return []
        pair = tuple(sorted((one, other), key=lambda factor: factor.position))
        roles = ((key, (other,)), (pair, pair[::-1]))
        return [[Aggregate(one.name, "shares", *each) for each in roles]]

    def sums(self, block: Block) -> FoldSums:
        (hashes,) = each_key([self.aggregate.sources], block)
        return sum_by_subfold(hashes, block.subfold, self.row_sums(block))

    def inputs(self, sums: np.ndarray, block: Block) -> np.ndarray:
        return self._statistic.inputs(self._statistic.prior.estimate(to_device(sums, CPU))).numpy()

    @cached_property
    def _statistic(self) -> StatisticEncoder:
        profile, (first, *others) = self.profile, self.aggregate.sources
        log_count = 0.0 if others else profile.ids[first.name].typical_log_count
        prior = Prior.of(profile.labels, self.settings.prior_weight)
        return StatisticEncoder(StatisticSettings(), prior, log_count)


def _most_alike(one: Factor, sample: Sample) -> Factor | None:
    """The column whose ids overlap this one's most, if any overlaps enough."""
    ids = sample.profile.ids
    if ids[one.name].n_values < _FEWEST_VALUES:
        return None
    hashes = sample.block.hashes[:: 1 + len(sample.block) // _N_COMPARED].T
    likeness = {
        other: overlap(hashes[one.position], hashes[other.position])
        for other in sample.profile.largest_ids
        if other != one and ids[other.name].n_values >= _FEWEST_VALUES
    }
    alike = [other for other in likeness if likeness[other] >= _MIN_OVERLAP]
    return max(alike, key=likeness.__getitem__, default=None)
