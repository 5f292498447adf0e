"""The interface of an aggregate's encoder, and the sums that a training row may see."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from tabray.features.aggregates.spec import Aggregate
from tabray.features.block import Block
from tabray.features.id_stats import FoldSums, IdStats, Totals, extend_id_stats, sum_by_subfold
from tabray.features.keys import Key, KeyHasher
from tabray.features.labels import row_sums
from tabray.features.profile import Profile
from tabray.features.statistics import StatisticSettings, VisibleSums

Transform = Callable[[Block], np.ndarray]  # to float32 [n, d]


@dataclass(frozen=True)
class Sample:
    """Some training rows, from which aggregates are proposed."""

    block: Block
    profile: Profile
    max_values: int  # that an aggregate may hold


@dataclass(frozen=True)
class AggregateEncoder(ABC):
    """Sums rows up by a key, and turns the sums into inputs. No row sees its own fold."""

    aggregate: Aggregate
    profile: Profile
    settings: StatisticSettings = StatisticSettings()  # noqa: RUF009 (it is frozen)

    takes: ClassVar[str] = "categorical"  # the kind of column that its setting names
    inner_bits: ClassVar[np.uint64 | None] = None  # of a hash, that tell one id's values apart

    @classmethod
    @abstractmethod
    def propose(cls, key: Key, named: str | None, sample: Sample) -> list[list[Aggregate]]:
        """The ways to describe an id, the likeliest first; with the `named` column, if any."""

    def sums(self, block: Block) -> FoldSums:
        """What these training rows add. The first column counts them."""
        return sum_by_subfold(self.hashes(block), block.subfold, self.row_sums(block))

    def totals(self, stats: IdStats) -> Totals:
        """All that `for_new_rows` needs, which is saved with the model."""
        return stats.totals

    def extended(self, old: Totals, new: IdStats, max_values: int) -> IdStats:
        """The sums of an update's rows, on top of the earlier ones."""
        return extend_id_stats(old, new, max(0, max_values - len(old.hashes)), 1)

    def for_new_rows(self, totals: Totals, block: Block) -> np.ndarray:
        return self.inputs(totals.sums.take(totals.find(self.hashes(block)), axis=0), block)

    def for_training(self, stats: IdStats, seed: int) -> Transform:
        """The transform of training rows under one draw of the folds."""
        visible = VisibleSums(stats, self.settings, self.profile.time is not None, seed)
        return lambda block: self.inputs(visible(self.hashes(block), block), block)

    def hashes(self, block: Block) -> np.ndarray:
        """What each row looks up."""
        return self._hasher(block)[0]

    def row_sums(self, block: Block) -> np.ndarray:
        return row_sums(self.profile.labels, block.targets, block.weight)

    def inputs(self, sums: np.ndarray, block: Block) -> np.ndarray:
        """The inputs of rows that see these sums."""
        raise NotImplementedError

    @cached_property
    def _hasher(self) -> KeyHasher:
        return KeyHasher([self.aggregate.key])
