"""Target statistics: what a training row may know of its value's targets without leaking its own.

An estimate is a matrix shaped like the fold sums: each target's count, then each channel's
smoothed mean. Rows that are not trained on get the estimate over all training rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from tabray.errors import require_range
from tabray.features.block import Block
from tabray.features.id_stats import IdStats, search, sum_by_subfold, value_hashes
from tabray.features.labels import Label
from tabray.machine.transfer import to_device
from tabray.table.hashing import uniform
from tabray.table.split import N_SUBFOLDS

Statistic = Literal[
    "ordered", "analytic", "kfold", "holdout", "loo", "noisy_loo", "greedy", "beta", "count", "none"
]
N_HOLDOUT_SUBFOLDS = N_SUBFOLDS // 4
_N_FIXED_FOLDS = 8
# The sums that are spread over their subfolds at a time: in a CPU's cache, or in few GPU calls.
_CPU_SUMS, _GPU_SUMS = 1 << 13, 1 << 20

Sums = TypeVar("Sums", np.ndarray, Tensor)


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

    @property
    def of_statistic(self) -> "StatisticSettings":
        """Only the statistic's settings, without those that a subclass adds."""
        return StatisticSettings(
            **{name: getattr(self, name) for name in vars(StatisticSettings())}
        )

    @property
    def fades(self) -> bool:
        """Whether old rows count for less, under --time."""
        return self.statistic == "ordered" and self.recency > 0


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

    def masses(self, sums: Sums) -> Sums:
        """The summed weights [..., n_targets] if the rows have any, else the counts."""
        weights = sums[..., self.channels.stop :]
        return weights.clip(0) if weights.shape[-1] else sums[..., : self.n_targets]

    def estimate(self, sums: Tensor) -> Tensor:
        estimate, masses = sums[..., : self.channels.stop].clone(), self.masses(sums) + self.weight
        for channel, (mean, target) in enumerate(zip(self.means, self.targets, strict=True)):
            column = estimate[..., self.n_targets + channel]
            column.add_(self.weight * float(mean)).div_(masses[..., int(target)])
        return estimate


# Most statistics are the same for every row of an entry. Each is a visibility matrix
# [N_SUBFOLDS, N_SUBFOLDS + 1]: the weight at which a subfold's rows see the sums of each subfold,
# and last those from before an update.


def ordered(order: np.ndarray) -> np.ndarray:
    """Each subfold sees those that come before it in this order."""
    ranks = np.argsort(order)
    return _with_earlier(ranks < ranks[:, None])


def by_time(settings: StatisticSettings) -> np.ndarray:
    """Each subfold sees the earlier ones, faded by their age, but for the latest `lag`."""
    latest = np.arange(N_SUBFOLDS) - 1 - round(settings.lag * N_SUBFOLDS)
    ages = latest.clip(-1)[:, None] - np.append(np.arange(N_SUBFOLDS), -1)
    return np.where(ages < 0, 0, _fading(settings) ** ages.clip(0)).astype(np.float32)


def out_of_fold(fold_of_subfold: np.ndarray) -> np.ndarray:
    """Each subfold sees those of the other folds."""
    return _with_earlier(fold_of_subfold != fold_of_subfold[:, None])


def holdout() -> np.ndarray:
    """All see the first subfolds, whose rows are then not trained on."""
    return _with_earlier(np.tile(np.arange(N_SUBFOLDS) < N_HOLDOUT_SUBFOLDS, (N_SUBFOLDS, 1)))


def visibilities(
    settings: StatisticSettings, is_timed: bool, rng: np.random.Generator
) -> list[np.ndarray]:
    """One epoch's draw of a statistic's matrices. One that is made by row has none."""
    match settings.statistic:
        case "ordered" if is_timed:
            return [by_time(settings)]
        case "ordered":
            return [ordered(rng.permutation(N_SUBFOLDS)) for _ in range(settings.permutations)]
        case "kfold" | "beta":
            return [out_of_fold(draw_folds(rng, settings.folds))]
        case "holdout":
            return [holdout()]
    return []


def entry_estimates(
    stats: IdStats, prior: Prior, seen: Sequence[Tensor]
) -> Iterator[tuple[slice, Tensor]]:
    """Runs of entries with their estimates, averaged over the matrices, on the matrices' device."""
    assert stats.has_subfolds
    device, (n_values, d) = seen[0].device, stats.totals.sums[:-1].shape
    step = max(1, (_CPU_SUMS if device.type == "cpu" else _GPU_SUMS) // d)
    firsts = np.arange(0, n_values, step, dtype=np.int32)
    cuts = [*stats.values[:-1].searchsorted(firsts).tolist(), len(stats.values) - 1]
    subfolds = stats.subfolds
    for run, first in enumerate(firsts.tolist()):
        entries, n = slice(cuts[run], cuts[run + 1]), min(step, n_values - first)
        cells = to_device(subfolds[entries], device).long() * n
        cells += to_device(stats.values[entries], device) - first
        sums = seen[0].new_zeros(N_SUBFOLDS + 1, n, d)
        sums.view(-1, d).index_copy_(0, cells, to_device(stats.fold_sums.sums[entries], device))
        if stats.earlier is not None:
            sums[-1] = to_device(stats.earlier[first : first + n], device)
        visible = ((matrix @ sums.flatten(1)).view(-1, d).index_select(0, cells) for matrix in seen)
        total = prior.estimate(next(visible))
        for other in visible:
            total += prior.estimate(other)
        yield entries, total if len(seen) == 1 else total.div_(len(seen))


def faded_totals(stats: IdStats, settings: StatisticSettings) -> np.ndarray:
    """The sums of each value as a row after the last subfold sees them."""
    faded = stats.sums_at_start() * np.float32(_fading(settings) ** N_SUBFOLDS)
    weights = (_fading(settings) ** np.arange(N_SUBFOLDS)[::-1])[stats.subfolds]
    for column, sums in zip(faded.T, stats.fold_sums.sums.T, strict=True):
        column += np.bincount(stats.values[:-1], sums * weights, len(faded))
    return faded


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
    statistic: Statistic,
    totals: Tensor,
    evidence: Tensor,
    prior: Prior,
    draws: Callable[[int], Tensor],
) -> Tensor:
    """A statistic that is made from each row's value's totals, and the row's share of them.

    `draws` gives a uniform number for each row, for a channel's noise.
    """
    if statistic in ("greedy", "count"):
        return prior.estimate(totals)
    others = totals - evidence
    if statistic == "loo":
        return prior.estimate(others)
    columns, masses = list(others[..., : prior.channels.stop].unbind(-1)), prior.masses(others)
    for channel, (usual, target) in enumerate(
        zip(prior.means.tolist(), prior.targets.tolist(), strict=True)
    ):
        n_others, sums = columns[target], columns[prior.n_targets + channel]
        mean = (sums / masses[..., target].clamp(min=1e-3)).where(
            n_others > 0, usual
        )  # not smoothed
        if statistic == "noisy_loo":
            spread = (1 / n_others).clamp(0.05, 1).where(n_others > 0, 0)
            change = spread * torch.special.ndtri(draws(channel).clamp(min=1e-9))
        else:  # `analytic`, the limit of `ordered` over all orders of the rows
            n_rows, weight = n_others.double() + 1, prior.weight
            pull = (n_rows + weight).digamma() - torch.full_like(n_rows, weight).digamma()
            change = (usual - mean) * weight * pull / n_rows
        columns[prior.n_targets + channel] = mean + change.float()
    return torch.stack(columns, dim=-1)


def _with_earlier(is_seen: np.ndarray) -> np.ndarray:
    return np.column_stack([is_seen, np.ones(N_SUBFOLDS)]).astype(np.float32)


def _fading(settings: StatisticSettings) -> float:
    """What a subfold's weight is multiplied by for each later one."""
    return 0.5 ** (settings.recency / N_SUBFOLDS)
