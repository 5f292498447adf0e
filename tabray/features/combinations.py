"""Chooses which combinations of columns get a target statistic.

Forward selection on a sample: each candidate's leak-free statistic is scored by the squared error
it removes from a linear fit of the targets on everything chosen so far. A chosen pair makes its
triples candidates too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tabray.errors import require_range
from tabray.features.block import Block
from tabray.features.id_stats import build_id_stats, frequencies, sum_by_subfold
from tabray.features.keys import Factor, Key, each_key
from tabray.features.labels import row_sums
from tabray.features.profile import Profile
from tabray.features.statistics import Prior, StatisticSettings, entry_estimates
from tabray.formats.records import stored_as

MAX_FACTORS = 24
MAX_ORDER = 3
MAX_ENTRIES = 8_000_000  # over all combinations, or one for each row of a tenth of a larger table
_N_BINS = 32
_MAX_SCORES = 40_000_000  # numbers held for the candidates' statistics
_MIN_GAIN = 4.0  # in units of the residual variance, so two standard errors


@stored_as("CombinationSettings")
@dataclass(frozen=True)
class CombinationSettings(StatisticSettings):
    count: int = 24

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, count=(0, 256))


@dataclass(eq=False)
class _Candidate:
    key: Key
    statistic: np.ndarray  # [n_channels, n], with what is already explained taken out
    n_entries: float  # expected over the whole table


def choose_combinations(sample: Block, profile: Profile, count: int) -> list[Key]:
    """Up to `count` keys, the most useful first. `sample` holds training rows."""
    if not count:
        return []
    selection = _Selection(sample, profile)
    ids = [selection.candidate(key.key) for key in profile.keys]
    numbers = [selection.candidate((factor,)) for factor in _number_factors(profile, len(sample))]
    ranked = sorted(ids + numbers, key=selection.gain, reverse=True)[:MAX_FACTORS]
    factors = [candidate.key[0] for candidate in ranked]
    for candidate in ranked:
        if candidate.key[0].source != "value":  # the network sees ids and bins anyway
            selection.explain(candidate.statistic.copy(), ranked)

    candidates = [candidate for candidate in ranked if candidate.key[0].source == "value"]
    offered: set[frozenset[Factor]] = set()
    keys: list[Key] = list(combinations(factors, 2))
    chosen: list[Key] = []
    entries_left = float(max(MAX_ENTRIES, profile.n_rows // 10))
    while len(chosen) < count:
        for key in keys:
            if len({factor.name for factor in key}) == len(key) and frozenset(key) not in offered:
                offered.add(frozenset(key))
                candidates.append(selection.candidate(key))
                if len(candidates) * candidates[0].statistic.size > _MAX_SCORES:
                    candidates.sort(key=selection.gain, reverse=True)
                    del candidates[len(candidates) // 2 + 1 :]
        candidates = [candidate for candidate in candidates if candidate.n_entries <= entries_left]
        best = max(candidates, key=selection.gain, default=None)
        if best is None or selection.gain(best) < _MIN_GAIN:
            break
        candidates.remove(best)
        selection.explain(best.statistic, candidates)
        chosen.append(best.key)
        entries_left -= best.n_entries
        keys = [(*best.key, factor) for factor in factors] if len(best.key) < MAX_ORDER else []
    return chosen


def _number_factors(profile: Profile, n_sampled: int) -> list[Factor]:
    factors = []
    for position, field in enumerate(profile.fields.numbers):
        distribution = profile.distributions[position]
        if field.aspect and field.aspect != "weekday":
            continue  # the date and the hour are ids already
        if distribution.n_distinct <= n_sampled / 10:
            factors.append(Factor(field.name, "value", position))
        if distribution.n_distinct > 2 * _N_BINS:
            borders = tuple(distribution.bin_borders(_N_BINS).tolist())
            factors.append(Factor(field.name, "bin", position, borders))
    return factors


class _Selection:
    """The linear fit so far, kept by Gram-Schmidt for each channel of the targets."""

    def __init__(self, sample: Block, profile: Profile) -> None:
        self._sample, self._profile = sample, profile
        self._evidence = row_sums(profile.labels, sample.targets, sample.weight)
        self._settings = StatisticSettings("ordered" if profile.time else "kfold")
        self._prior = Prior.of(profile.labels, self._settings.prior_weight)
        # Rows scaled by the root of their weight make plain least squares a weighted one.
        self._scales = np.sqrt(self._prior.masses(self._evidence)[:, self._prior.targets].T)
        self._residual = self._centred(row_sums(profile.labels, sample.targets))
        self._basis = np.zeros((len(self._residual), 0, len(sample)), np.float32)
        self._variance = self._residual_variance()

    def candidate(self, key: Key) -> _Candidate:
        (hashes,), subfolds = each_key([key], self._sample), self._sample.subfold
        fold_sums = sum_by_subfold(hashes, subfolds, self._evidence)
        stats = build_id_stats([fold_sums], self._prior.n_targets)
        is_timed, rng = self._profile.time is not None, np.random.default_rng(0)
        estimates = entry_estimates(stats, self._prior, self._settings, is_timed, rng)
        assert estimates is not None
        statistic = self._centred(estimates.take(stats.find(hashes, subfolds), axis=0))
        for values, basis in zip(statistic, self._basis, strict=True):
            values -= basis @ values @ basis
        # The share of rows alone in their entry tells how fast entries still grow with rows.
        n_alone = np.sum(frequencies(fold_sums.sums, self._prior.n_targets) == 1)
        n_sampled = len(fold_sums.codes)
        n_entries = n_sampled * (self._profile.n_rows / len(hashes)) ** (n_alone / n_sampled)
        return _Candidate(key, statistic, n_entries)

    def gain(self, candidate: _Candidate) -> float:
        # A negative weight on a statistic is an artefact of the folds, not a signal.
        agreement = np.maximum(np.vecdot(candidate.statistic, self._residual), 0)
        size = np.vecdot(candidate.statistic, candidate.statistic) + 1e-3
        return float(np.mean(agreement**2 / size / self._variance))

    def explain(self, statistic: np.ndarray, others: Sequence[_Candidate]) -> None:
        direction = statistic / np.sqrt(np.vecdot(statistic, statistic) + 1e-6)[:, None]
        self._basis = np.concatenate([self._basis, direction[:, None]], axis=1)
        for values in (self._residual, *(candidate.statistic for candidate in others)):
            values -= np.vecdot(values, direction)[:, None] * direction
        self._variance = self._residual_variance()

    def _centred(self, estimates: np.ndarray) -> np.ndarray:
        channels = estimates[:, self._prior.channels] - self._prior.means
        return np.ascontiguousarray(channels.T * self._scales)

    def _residual_variance(self) -> np.ndarray:
        n_labelled = np.maximum(np.square(self._scales).sum(axis=1), 1)
        return np.vecdot(self._residual, self._residual) / n_labelled + 1e-9
