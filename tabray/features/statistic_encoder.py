"""Target statistics as network inputs, by tensor operations on the worker's device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from tabray.features.block import Block
from tabray.features.id_stats import IdStats, Totals
from tabray.features.labels import Label, row_sums
from tabray.features.profile import Profile
from tabray.features.statistics import (
    Prior,
    StatisticSettings,
    entry_estimates,
    row_estimates,
    visibilities,
)
from tabray.machine.transfer import to_device
from tabray.table.hashing import uniform

_SMALLEST_SHARE = 1e-5


@dataclass(frozen=True)
class StatisticEncoder:
    """Encodes one key's statistic, or that of several keys with the same settings."""

    settings: StatisticSettings
    prior: Prior
    typical_log_count: float | Tensor  # for several keys, [n_keys, 1]

    def by_row(self, sums: Tensor, evidence: Tensor, draws: Callable[[int], Tensor]) -> Tensor:
        """The inputs of rows that added `evidence` to those sums: see `row_estimates`."""
        return self.inputs(
            row_estimates(self.settings.statistic, sums, evidence, self.prior, draws)
        )

    def inputs(self, estimate: Tensor) -> Tensor:
        """Columns near zero for a typical value: log counts, then means, shares as log odds."""
        prior, estimates = self.prior, estimate.unbind(-1)
        counts = [count.clamp(min=0) for count in estimates[: prior.n_targets]]
        columns = [count.add(1).log_().sub_(self.typical_log_count).div_(2) for count in counts]
        for channel in range(len(prior.means)) if self.settings.statistic != "count" else ():
            mean = estimates[prior.n_targets + channel]
            variance: Tensor | float = 1.0
            if prior.is_share[channel]:
                share = mean.clamp(_SMALLEST_SHARE, 1 - _SMALLEST_SHARE)
                rest, usual = 1 - share, max(float(prior.means[channel]), _SMALLEST_SHARE)
                usual_odds = usual / max(1 - usual, _SMALLEST_SHARE)
                mean, variance = (share / rest).div_(usual_odds).log_(), share * rest
            columns.append(mean)
            if self.settings.statistic == "beta":
                count = counts[prior.targets[channel]]
                columns.append((variance / (count + prior.weight + 1)).sqrt_())
        return torch.stack(columns, dim=-1)

    @property
    def width(self) -> int:
        per_channel = {"count": 0, "beta": 2}.get(self.settings.statistic, 1)
        return self.prior.n_targets + per_channel * len(self.prior.means)


class StatisticGroup:
    """Neighbouring keys with the same settings, which are encoded in the same few operations."""

    def __init__(self, encoders: Mapping[int, StatisticEncoder], device: torch.device) -> None:
        self.encoders, self._device = encoders, device
        counts = np.array([[each.typical_log_count] for each in encoders.values()], np.float32)
        first = next(iter(encoders.values()))
        self._together = replace(first, typical_log_count=to_device(counts, device))
        self.span = slice(min(encoders), max(encoders) + 1)

    @classmethod
    def of(
        cls, encoders: Mapping[int, StatisticEncoder], apart: Sequence[int], device: torch.device
    ) -> list["StatisticGroup"]:
        """Groups the encoders, by their keys' positions. Those `apart` join no others."""

        def likeness(numbered: tuple[int, int]) -> tuple[object, ...]:
            number, at = numbered
            run, alone = at - number, at if at in apart else None  # a gap starts another run
            return run, alone, encoders[at].settings.of_statistic

        groups = groupby(enumerate(encoders), likeness)
        return [cls({at: encoders[at] for _, at in group}, device) for _, group in groups]

    def for_new_rows(self, totals: Sequence[Totals], block: Block) -> Tensor:
        """The inputs [n, n_keys * d] of rows that `index_new_rows` has indexed."""
        sums = [totals[at].latest_sums.take(block.indices[:, at], axis=0) for at in self.encoders]
        estimates = self._together.prior.estimate(to_device(np.array(sums), self._device))
        return self._together.inputs(estimates).transpose(0, 1).flatten(1)

    def for_training(
        self, id_stats: Sequence[IdStats], profile: Profile, seed: int
    ) -> Callable[[Block, Tensor], Tensor]:
        """The transform, under one draw, of training rows and their `indices` on the device."""
        # One draw for all keys: were their folds to differ, comparing them would leak.
        labels, rng = profile.labels, np.random.default_rng(seed)
        matrices = visibilities(self._together.settings, profile.time is not None, rng)
        if not matrices:
            return lambda block, indices: self._by_row(id_stats, labels, block, seed)
        seen = [to_device(matrix, self._device) for matrix in matrices]
        sizes = np.array([len(id_stats[at].values) for at in self.encoders])
        table = seen[0].new_empty(sizes.sum(), self._together.width)
        firsts = sizes.cumsum() - sizes + 1  # after the row for a key's unknown ids
        d_sums = id_stats[self.span.start].totals.sums.shape[1]
        unknown = self._together.prior.estimate(table.new_zeros(len(sizes), 1, d_sums))
        offsets = to_device(firsts, self._device)
        table.index_copy_(0, offsets - 1, self._together.inputs(unknown)[:, 0])
        for (at, encoder), first in zip(self.encoders.items(), firsts.tolist(), strict=True):
            for span, estimates in entry_estimates(id_stats[at], encoder.prior, seen):
                table[first + span.start : first + span.stop] = encoder.inputs(estimates)
        # Where a row fits one word, a CPU copies it three times as fast as it would two numbers.
        words = table.view(torch.int64)[:, 0] if table.shape[1] == 2 else table

        def transform(block: Block, indices: Tensor) -> Tensor:
            entries = indices[:, self.span] + offsets
            inputs = words.index_select(0, entries.flatten()).view(torch.float32)
            return inputs.view(len(block), len(sizes) * table.shape[1])

        return transform

    def _by_row(
        self, id_stats: Sequence[IdStats], labels: Sequence[Label], block: Block, seed: int
    ) -> Tensor:
        values = np.array([id_stats[at].values[block.indices[:, at]] for at in self.encoders])
        by_key = zip(self.encoders, values, strict=True)
        sums = np.array([id_stats[at].totals.sums.take(each, axis=0) for at, each in by_key])
        evidence = row_sums(labels, block.targets, block.weight)
        counted = evidence * (values >= 0)[..., None]  # a value beyond the cap has no totals

        def draws(channel: int) -> Tensor:
            drawn = [
                uniform(block.row_number, seed + at, f"noise {channel}") for at in self.encoders
            ]
            return to_device(np.array(drawn), self._device)

        totals, own = to_device(sums, self._device), to_device(counted, self._device)
        return self._together.by_row(totals, own, draws).transpose(0, 1).flatten(1)
