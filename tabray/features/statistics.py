"""Target statistics: what a training row may know of its value's targets without leaking its own.

An estimate is a matrix shaped like the fold sums: each target's count, then each channel's
smoothed mean. Rows that are not trained on get the estimate over all training rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tabray.errors import require_range
from tabray.features.block import Block
from tabray.features.id_stats import IdStats, search, sum_by_subfold, value_hashes
from tabray.features.labels import Label
from tabray.table.hashing import uniform
from tabray.table.split import N_SUBFOLDS

Statistic = Literal[
    "ordered", "analytic", "kfold", "holdout", "loo", "noisy_loo", "greedy", "beta", "count", "none"
]
N_HOLDOUT_SUBFOLDS = N_SUBFOLDS // 4
_N_FIXED_FOLDS = 8


@dataclass(frozen=True)
class StatisticSettings:
    statistic: Statistic = "kfold"
    permutations: int = 4
    folds: int = 8
    prior_weight: float = 2.0
    # For `ordered` by time. How often a row's weight halves from the last row back to the first,
    # and the share of the rows just before a training row that it may not see, as a new row cannot.
    recency: float = 0.0
    lag: float = 0.0
    # Under --time, how long the model will be in use, as a share of the training rows' time.
    horizon: float = 0.25

    def __post_init__(self) -> None:
        require_range(self, permutations=(1, 64), folds=(2, N_SUBFOLDS), prior_weight=(0.001, 1e6))
        require_range(self, recency=(0, 64), lag=(0, 0.5), horizon=(0, 1))


@dataclass(frozen=True)
class Prior:
    """The targets' overall means, towards which a value's means are smoothed."""

    means: np.ndarray  # [n_channels]
    targets: np.ndarray  # [n_channels]: the target each channel belongs to
    is_share: np.ndarray  # [n_channels]: a class's share, as opposed to a value's mean
    weight: float

    @classmethod
    def of(cls, labels: Sequence[Label], weight: float) -> "Prior":
        channels = [
            (mean, target, label.task != "regression")
            for target, label in enumerate(labels)
            for mean in [label.shares[index] for index in label.statistic_classes] or [0.0]
        ]
        means, targets, is_share = zip(*channels, strict=True)
        return cls(np.array(means, np.float32), np.array(targets), np.array(is_share), weight)

    @property
    def n_targets(self) -> int:
        return int(self.targets[-1]) + 1

    @property
    def channels(self) -> slice:
        return slice(self.n_targets, self.n_targets + len(self.means))

    def masses(self, sums: np.ndarray) -> np.ndarray:
        """The summed weights [..., n_targets] if the rows have any, else the counts."""
        weights = sums[..., self.channels.stop :]
        return weights.clip(0) if weights.shape[-1] else sums[..., : self.n_targets]

    def estimate(self, sums: np.ndarray) -> np.ndarray:
        estimate, masses = sums.copy(), self.masses(sums)
        for channel, (mean, target) in enumerate(zip(self.means, self.targets, strict=True)):
            column = estimate[..., self.n_targets + channel]
            column += self.weight * mean
            column /= masses[..., target] + self.weight
        return estimate


# Statistics that are the same for every row of an entry: [n_entries, n_targets + n_channels].


def ordered(stats: IdStats, prior: Prior, orders: Sequence[np.ndarray]) -> np.ndarray:
    """The estimate from earlier subfolds, averaged over several orders of the subfolds."""
    subfolds = [
        (entries, stats.values[entries], stats.fold_sums.sums.take(entries, 0))
        for entries in _entries_by_group(stats.subfolds, N_SUBFOLDS)
    ]
    mean, earlier = np.zeros_like(stats.fold_sums.sums), np.empty_like(stats.fold_sums.sums)
    for order in orders:
        running = stats.sums_at_start()
        for entries, values, sums in (subfolds[subfold] for subfold in order):
            before = running.take(values, axis=0)
            _put_rows(earlier, entries, before)
            _put_rows(running, values, before + sums)
        mean += prior.estimate(earlier)
    return mean / np.float32(len(orders))


def by_time(stats: IdStats, settings: StatisticSettings) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sums that each entry may see, and those of each value after the last subfold."""
    by_subfold = _entries_by_group(stats.subfolds, N_SUBFOLDS)
    fading = np.float32(0.5 ** (settings.recency / N_SUBFOLDS))
    n_hidden = round(settings.lag * N_SUBFOLDS)
    running = stats.sums_at_start()
    earlier = running.take(stats.values[:-1], axis=0)
    for subfold, entries in enumerate(by_subfold):
        if settings.recency:
            running *= fading
        values = stats.values[entries]
        _put_rows(running, values, running.take(values, 0) + stats.fold_sums.sums.take(entries, 0))
        for later in by_subfold[subfold + 1 + n_hidden :][:1]:
            _put_rows(earlier, later, running.take(stats.values[later], axis=0))
    return earlier, running


def out_of_fold(stats: IdStats, prior: Prior, fold_of_subfold: np.ndarray) -> np.ndarray:
    """The estimate from the subfolds of the other folds."""
    others = np.empty_like(stats.fold_sums.sums)
    folds = fold_of_subfold.astype(np.uint8)[stats.subfolds]
    for entries in _entries_by_group(folds, int(fold_of_subfold.max()) + 1):
        values = stats.values[entries]
        in_fold = _sum_by_value(values, stats.fold_sums.sums.take(entries, axis=0))
        _put_rows(others, entries, stats.totals.sums.take(values, axis=0) - in_fold)
    return prior.estimate(others)


def holdout(stats: IdStats, prior: Prior) -> np.ndarray:
    """The estimate from the first subfolds, whose rows are then not trained on."""
    set_aside = stats.fold_sums.sums * (stats.subfolds < N_HOLDOUT_SUBFOLDS)[:, None]
    values = stats.values[:-1]
    return prior.estimate(stats.sums_at_start()[values] + _sum_by_value(values, set_aside))


def entry_estimates(
    stats: IdStats,
    prior: Prior,
    settings: StatisticSettings,
    is_timed: bool,
    rng: np.random.Generator,
) -> np.ndarray | None:
    """One epoch's draw of a statistic that is made of subfolds; None for the others."""
    match settings.statistic:
        case "ordered" if is_timed:
            return prior.estimate(by_time(stats, settings)[0])
        case "ordered":
            orders = [rng.permutation(N_SUBFOLDS) for _ in range(settings.permutations)]
            return ordered(stats, prior, orders)
        case "kfold" | "beta":
            return out_of_fold(stats, prior, draw_folds(rng, settings.folds))
        case "holdout":
            return holdout(stats, prior)
    return None


def draw_folds(seed: int | np.random.Generator, n_folds: int) -> np.ndarray:
    """Each subfold's fold. Statistics and aggregates of one seed must agree on them."""
    return (np.random.default_rng(seed).permutation(N_SUBFOLDS) % n_folds).astype(np.uint8)


class VisibleSums:
    """The sums that a training row may see of any value: those of other folds, or earlier times."""

    def __init__(
        self, stats: IdStats, settings: StatisticSettings, is_timed: bool, seed: int
    ) -> None:
        self._stats, self._horizon, self._seed = stats, settings.horizon, seed
        codes, sums = stats.fold_sums.codes, stats.fold_sums.sums
        self._folds = None if is_timed else draw_folds(seed, settings.folds)
        if self._folds is None:
            self._sums = np.pad(sums, ((1, 0), (0, 0))).cumsum(0, "f8")
            self._start = stats.sums_at_start()
        else:
            in_fold = sum_by_subfold(codes, self._folds[stats.subfolds], sums)
            self._stats = replace(stats, fold_sums=in_fold)
            self._sums = np.pad(in_fold.sums, ((0, 1), (0, 0)))

    def __call__(self, hashes: np.ndarray, block: Block) -> np.ndarray:
        stats, values = self._stats, self._stats.totals.find(hashes)
        if self._folds is not None:
            entries = stats.find(hashes, self._folds[block.subfold])
            return stats.totals.sums.take(values, axis=0) - self._sums.take(entries, axis=0)
        staleness = self._horizon * N_SUBFOLDS * uniform(block.row_number, self._seed, "staleness")
        n_seen = (block.subfold - np.floor(staleness)).clip(0).astype(np.uint64)
        first, end = (search(stats.fold_sums.codes, value_hashes(hashes) + n) for n in (0, n_seen))
        earlier = self._sums.take(end, axis=0) - self._sums.take(first, axis=0)
        return self._start.take(values, axis=0) + earlier.astype(np.float32)


def fixed_folds(subfolds: np.ndarray) -> np.ndarray:
    return subfolds // (N_SUBFOLDS // _N_FIXED_FOLDS)


def seen_by_fold(
    stats: IdStats, count: Callable[[np.ndarray], np.ndarray], is_timed: bool
) -> np.ndarray:
    """[n_values + 1, n_folds]: the `count` of the sums that each of the `fixed_folds` may see."""
    in_fold = np.zeros((len(stats.totals.sums), _N_FIXED_FOLDS), np.float32)
    np.add.at(
        in_fold, (stats.values[:-1], fixed_folds(stats.subfolds)), count(stats.fold_sums.sums)
    )
    seen = in_fold.cumsum(axis=1) if is_timed else in_fold.sum(axis=1, keepdims=True)
    return count(stats.sums_at_start())[:, None] + (seen - in_fold).clip(0)


def row_estimates(
    statistic: Statistic, totals: np.ndarray, evidence: np.ndarray, prior: Prior, noise: np.ndarray
) -> np.ndarray:
    """A statistic that is made from each row's value's totals, and the row's share of them."""
    if statistic in ("greedy", "count"):
        return prior.estimate(totals)
    others = totals - evidence
    if statistic == "loo":
        return prior.estimate(others)
    counts, sums = others[:, : prior.n_targets], others[:, prior.channels]
    n_others, masses = counts[:, prior.targets], prior.masses(others)[:, prior.targets]
    mean = np.where(n_others > 0, sums / np.maximum(masses, 1e-3), prior.means)  # not smoothed
    if statistic == "noisy_loo":
        spread = np.where(n_others > 0, np.maximum(0.05, 1 / np.maximum(n_others, 1)), 0)
        return np.hstack([counts, mean + spread * noise], dtype=np.float32)
    # That leaves `analytic`, the limit of `ordered` over all orders of the rows.
    from scipy.special import digamma

    n_rows, weight = n_others.astype(np.float64) + 1, prior.weight
    pull = weight * (digamma(n_rows + weight) - digamma(weight)) / n_rows
    return np.hstack([counts, mean + (prior.means - mean) * pull], dtype=np.float32)


def _entries_by_group(groups: np.ndarray, n_groups: int) -> list[np.ndarray]:
    ends = np.cumsum(np.bincount(groups, minlength=n_groups))
    return np.split(np.argsort(groups, kind="stable"), ends[:-1])


def _sum_by_value(values: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Gives each row of `sums` the total of the rows that have its value."""
    columns = [np.bincount(values, column)[values] for column in sums.T]
    return np.stack(columns, axis=1, dtype=np.float32)


def _put_rows(matrix: np.ndarray, indices: np.ndarray, rows: np.ndarray) -> None:
    """`matrix[indices] = rows`, several times faster: each row moves as one opaque item."""
    row = np.dtype((np.void, matrix.shape[1] * matrix.itemsize))
    matrix.view(row)[:, 0][indices] = rows.view(row)[:, 0]
