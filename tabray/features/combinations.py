"""Chooses which combinations of columns get a target statistic.

Forward selection on a sample: each candidate's leak-free statistic is scored by the squared error
it removes from a linear fit of the targets on everything chosen so far. A chosen pair makes its
triples candidates too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from tabray.errors import require_range
from tabray.features.keys import Factor, Key
from tabray.features.linear_fit import LinearFit
from tabray.features.profile import Profile
from tabray.features.statistics import StatisticSettings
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
    timeline: Literal["auto", "none"] = "none"  # of those that the training rows chose

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, count=(0, 256))


def choose_combinations(fit: LinearFit) -> Iterator[Key]:
    """Yields keys, the most useful first. Each has joined the fit by then."""
    sample, profile = fit.sample, fit.profile
    numbers = [(factor,) for factor in _number_factors(profile, len(sample))]
    singles = fit.candidates([*(key.key for key in profile.keys), *numbers])
    ranked = sorted(singles, key=fit.gain, reverse=True)[:MAX_FACTORS]
    factors = [candidate.key[0] for candidate in ranked]
    for candidate in ranked:
        if candidate.key[0].source != "value":  # the network sees ids and bins anyway
            fit.explain(candidate.statistic.copy(), ranked)

    candidates = [candidate for candidate in ranked if candidate.key[0].source == "value"]
    offered: set[frozenset[Factor]] = set()
    keys: list[Key] = list(combinations(factors, 2))
    entries_left = float(max(MAX_ENTRIES, profile.n_rows // 10))
    while True:
        new = [key for key in keys if len({factor.name for factor in key}) == len(key)]
        new = [key for key in new if frozenset(key) not in offered]
        offered.update(map(frozenset, new))
        for candidate in fit.candidates(new):
            candidates.append(candidate)
            if len(candidates) * candidate.statistic.size > _MAX_SCORES:
                candidates.sort(key=fit.gain, reverse=True)
                del candidates[len(candidates) // 2 + 1 :]
        if entries_left < profile.n_rows:  # or even an entry for each row would fit
            candidates = [each for each in candidates if each.n_entries() <= entries_left]
        best = max(candidates, key=fit.gain, default=None)
        if best is None or fit.gain(best) < _MIN_GAIN:
            break
        candidates.remove(best)
        fit.explain(best.statistic, candidates)
        yield best.key
        entries_left -= best.n_entries()
        keys = [(*best.key, factor) for factor in factors] if len(best.key) < MAX_ORDER else []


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
