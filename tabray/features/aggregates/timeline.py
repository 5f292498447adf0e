"""An id in time: its last targets, how long ago they were, and their means at several half-lives.

The targets are summed for each id and short period. A code holds the id's hash above the period's
number, so each id's periods sort together and in order. Under --time a row looks back from a moment
before its own. Otherwise it looks both ways from its own date, at the rows of other folds.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tabray.features.aggregates.base import AggregateEncoder, Sample, Transform
from tabray.features.aggregates.spec import COMBINATIONS, Aggregate
from tabray.features.block import Block
from tabray.features.id_stats import (
    FoldSums,
    IdStats,
    Totals,
    extend_id_stats,
    frequencies,
    search,
    subset,
)
from tabray.features.keys import Factor, Key, each_key
from tabray.features.statistics import Prior, draw_folds
from tabray.table.hashing import uniform
from tabray.table.split import N_SUBFOLDS

_HALF_LIVES = (1 / 2048, 1 / 128, 1 / 8)  # as shares of the time that the training rows span
_MOST_PERIODS, _FEWEST_PERIODS = 2**14, 2**3  # in that span
_LAST_PERIOD = 2**22 - 1  # which leaves 192 spans for updates, and 64 for rows before the first
PERIOD_BITS = np.uint64((_LAST_PERIOD + 1) * N_SUBFOLDS - 1)
_PRIOR_ROWS = 0.1


class Timeline(AggregateEncoder):
    """Its constants are the training rows' first time, their span, and the periods in it."""

    takes, inner_bits = "time", PERIOD_BITS

    @classmethod
    def propose(cls, key: Key, named: str | None, sample: Sample) -> list[list[Aggregate]]:
        """By the --time column, or else by the timestamp with most values."""
        profile = sample.profile
        clocks = [
            position
            for position, field in enumerate(profile.fields.numbers)
            if field.aspect == "trend" and named in (None, field.column.name)
        ]
        if profile.time:
            clocks = [] if profile.time_position is None else [profile.time_position]
        if not clocks:
            return []
        position = max(clocks, key=lambda at: profile.distributions[at].n_distinct)
        _, first, *_, last, _ = profile.distributions[position].quantiles  # without stray dates
        n_periods, is_id = _MOST_PERIODS, not key[1:] and key[0].source == "id"
        if profile.n_rows > sample.max_values:  # or even a period for each row would fit
            (hashes,) = each_key([key], sample.block)
            n_values = profile.ids[key[0].name].n_values if is_id else len(np.unique(hashes))
            n_periods = int(np.clip(sample.max_values // n_values, _FEWEST_PERIODS, n_periods))
        time = Factor(profile.fields.numbers[position].column.name, "value", position)
        found = Aggregate(key[0].name if is_id else COMBINATIONS, "timeline", key, (time,))
        return [[replace(found, constants=(first, last - first, n_periods))]] * (last > first)

    def sums(self, block: Block) -> FoldSums:
        return super().sums(block[~np.isnan(self._periods(block))])

    def hashes(self, block: Block) -> np.ndarray:
        return self._codes(block, self._periods(block))

    def totals(self, stats: IdStats) -> Totals:
        return self._with_decayed_sums(stats.totals)

    def extended(self, old: Totals, new: IdStats, max_values: int) -> IdStats:
        """Forgets the oldest periods, if the new ones need their room."""
        n_kept = max(0, max_values - len(new.totals.hashes))
        latest = np.argsort(-period_of(old.hashes), kind="stable")[:n_kept]
        return extend_id_stats(subset(old, np.sort(latest), old.sums), new, max_values, 1)

    def for_new_rows(self, totals: Totals, block: Block) -> np.ndarray:
        return self._as_of(totals, block, 0.0)

    def for_training(self, stats: IdStats, seed: int) -> Transform:
        if self.profile.time:
            totals, most = self.totals(stats), self.settings.horizon * self.aggregate.constants[2]
            return lambda b: self._as_of(totals, b, most * uniform(b.row_number, seed, "staleness"))
        folds, sums = draw_folds(seed, self.settings.folds)[stats.subfolds], stats.fold_sums.sums
        by_entry = np.zeros((len(folds) + 1, 2 * self._width), np.float16)
        ids = np.cumsum(np.diff(stats.totals.hashes & ~PERIOD_BITS, prepend=np.uint64(0)) != 0)
        for fold in range(self.settings.folds):
            values = stats.values[entries := np.flatnonzero(folds == fold)]
            others = stats.totals.sums.copy()
            for column, in_fold in zip(others.T, sums.take(entries, axis=0).T, strict=True):
                np.subtract.at(column, values, in_fold)
            is_asked = np.zeros(len(ids) + 1, bool)
            is_asked[ids[values]] = True
            is_kept = is_asked[ids] & (frequencies(others[:-1], self._prior.n_targets) > 0)
            visible = self._with_decayed_sums(subset(stats.totals, np.flatnonzero(is_kept), others))
            codes = stats.totals.hashes[values]
            by_entry[entries] = self._inputs(visible, codes, period_of(codes))
        return lambda block: by_entry.take(stats.find(self.hashes(block), block.subfold), axis=0)

    def _as_of(self, totals: Totals, block: Block, staleness: np.ndarray | float) -> np.ndarray:
        """Under --time, a row sees neither its own period nor so many before it."""
        periods = self._periods(block)
        cut = periods - 1 - np.floor(staleness) if self.profile.time else periods
        inputs = self._inputs(totals, self._codes(block, cut), np.nan_to_num(periods))
        inputs[np.isnan(periods)] = 0
        return inputs

    def _inputs(self, totals: Totals, codes: np.ndarray, periods: np.ndarray) -> np.ndarray:
        """What rows of these `periods` see from those `codes` backwards, and perhaps forwards."""
        n_directions, known = len(totals.recent), totals.hashes
        inputs = np.zeros((len(codes), n_directions, self._width), np.float32)
        if len(known):
            after = search(known, codes)
            before = after - (known.take(after, mode="clip") != codes)
            for direction, nearest in enumerate((before, after)[:n_directions]):
                is_same_id = (known.take(nearest, mode="clip") ^ codes) <= PERIOD_BITS
                rows = np.flatnonzero(is_same_id & (nearest >= 0) & (nearest < len(known)))
                inputs[rows, direction] = self.seen(totals, direction, nearest[rows], periods[rows])
        return inputs.reshape(len(codes), n_directions * self._width)

    def seen(
        self, totals: Totals, direction: int, nearest: np.ndarray, periods: np.ndarray
    ) -> np.ndarray:
        """How near the id's nearest period is, its masses and means, and those by half-life."""
        last, n_targets = self._centred(totals.sums.take(nearest, axis=0)), self._prior.n_targets
        faded = (
            totals.recent[direction]
            .take(nearest, axis=0)
            .reshape(len(last), self._width - 1 - last.shape[1])
        )
        columns = np.empty((self._width, len(last)), np.float32)  # rows last, for long operations
        columns[1 : 1 + last.shape[1]], columns[1 + last.shape[1] :] = last.T, faded.T
        sums = columns[1:].reshape(1 + len(_HALF_LIVES), last.shape[1], len(last))
        masses = sums[:, :n_targets].clip(0)
        sums[:, n_targets:] /= masses[:, self._prior.targets] + _PRIOR_ROWS
        sums[:, :n_targets] = np.log(masses + 1) / 3
        gaps = periods - period_of(totals.hashes[nearest])
        columns[0] = nearness(gaps, self.aggregate.constants[2])
        return columns.T

    def _with_decayed_sums(self, totals: Totals) -> Totals:
        """Adds [n_directions, n_periods, n_half_lives, d]: up to each period, and from it on."""
        from tabray.features.aggregates.decay import decayed_sums  # prediction needs no Numba

        ids, periods = totals.hashes & ~PERIOD_BITS, period_of(totals.hashes)
        rates = np.log(2) / np.array(_HALF_LIVES) / self.aggregate.constants[2]
        sums = self._centred(totals.sums[:-1])
        recent = decayed_sums(ids, periods, sums, rates, 1 if self.profile.time else 2)
        return replace(totals, recent=recent)

    def _centred(self, sums: np.ndarray) -> np.ndarray:
        """Each target's mass, then each channel's departure from its mean, in deviations."""
        prior, masses = self._prior, self._prior.masses(sums)
        deviations = np.where(prior.is_share, np.sqrt(prior.means * (1 - prior.means)) + 0.1, 1)
        channels = (sums[:, prior.channels] - masses[:, prior.targets] * prior.means) / deviations
        return np.hstack([masses, channels], dtype=np.float32)

    def _periods(self, block: Block) -> np.ndarray:
        times = block.numbers[:, self.aggregate.sources[0].position].astype(np.float64)
        return periods_at(times, *self.aggregate.constants)

    def _codes(self, block: Block, periods: np.ndarray) -> np.ndarray:
        numbered = np.nan_to_num(periods).clip(0).astype(np.uint64) * np.uint64(N_SUBFOLDS)
        return super().hashes(block) & ~PERIOD_BITS | numbered

    @cached_property
    def _prior(self) -> Prior:
        return Prior.of(self.profile.labels, 0)

    @property
    def _width(self) -> int:
        return 1 + (1 + len(_HALF_LIVES)) * self._prior.channels.stop


def periods_at(times: np.ndarray, first: float, span: float, n_periods: float) -> np.ndarray:
    periods = np.floor((times - first) / span * n_periods) + (_LAST_PERIOD + 1) // 4
    return periods.clip(1, _LAST_PERIOD)


def nearness(gaps: np.ndarray, n_periods: float) -> np.ndarray:
    """The input for a period that is so many away. It is positive, and 0 is for no period."""
    shares = (np.abs(gaps) / n_periods).astype(np.float32).clip(1 / _MOST_PERIODS, 1)
    return (1 - np.log(shares)) / 4


def period_of(codes: np.ndarray) -> np.ndarray:
    return (codes & PERIOD_BITS).astype(np.int64) // N_SUBFOLDS
