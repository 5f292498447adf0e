"""One key's target statistic, as network inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from tabray.features.id_stats import IdStats, Totals
from tabray.features.statistics import Prior, StatisticSettings, entry_estimates, row_estimates
from tabray.table.hashing import uniform

_SMALLEST_SHARE = 1e-5


@dataclass(frozen=True)
class StatisticEncoder:
    settings: StatisticSettings
    prior: Prior
    typical_log_count: float | np.ndarray  # or float32 [n_keys, 1], for several keys at once

    def draw(self, stats: IdStats, is_timed: bool, rng: np.random.Generator) -> np.ndarray | None:
        """This epoch's inputs: a row for each entry, and one for unknown ids. None if by row."""
        estimates = entry_estimates(stats, self.prior, self.settings, is_timed, rng)
        if estimates is None:
            return None
        unknown = self.prior.estimate(stats.totals.sums[-1:])
        return np.stack(self.inputs(np.concatenate([estimates, unknown])), axis=1)

    def noise(self, row_numbers: np.ndarray, seed: int) -> np.ndarray:
        noise = np.zeros((len(row_numbers), len(self.prior.means)), np.float32)
        if self.settings.statistic == "noisy_loo":
            from scipy.special import ndtri

            for channel, column in enumerate(noise.T):
                column[:] = ndtri(uniform(row_numbers, seed, f"noise {channel}").clip(1e-9))
        return noise

    def by_row(
        self, totals: Totals, values: np.ndarray, evidence: np.ndarray, noise: np.ndarray
    ) -> list[np.ndarray]:
        """The inputs that `draw` leaves out. `evidence` is what each row adds to the totals."""
        counted = evidence * (values >= 0)[:, None]  # a value beyond the cap has no totals
        sums = totals.sums.take(values, axis=0)
        return self.inputs(row_estimates(self.settings.statistic, sums, counted, self.prior, noise))

    def inputs(self, estimate: np.ndarray) -> list[np.ndarray]:
        """Columns near zero for a typical value: log counts, then means, shares as log odds."""
        prior = self.prior
        counts = [np.maximum(estimate[..., target], 0) for target in range(prior.n_targets)]
        columns = [
            (np.log1p(count) - np.asarray(self.typical_log_count, np.float32)) / 2
            for count in counts
        ]
        if self.settings.statistic == "count":
            return columns
        for channel in range(len(prior.means)):
            mean = estimate[..., prior.n_targets + channel]
            variance: np.ndarray | float = 1.0
            if prior.is_share[channel]:
                mean = mean.clip(_SMALLEST_SHARE, 1 - _SMALLEST_SHARE)
                variance = mean * (1 - mean)
                mean = _log_odds(mean) - _log_odds(prior.means[channel].clip(_SMALLEST_SHARE))
            columns.append(mean)
            if self.settings.statistic == "beta":
                count = counts[prior.targets[channel]]
                columns.append(np.sqrt(variance / (count + prior.weight + 1)))
        return columns


class NewRowStatistics:
    """Encodes rows that are not trained on. Neighbouring keys with like settings go together."""

    def __init__(self, encoders: Mapping[int, StatisticEncoder], totals: Sequence[Totals]) -> None:
        def likeness(position: int) -> tuple[str, float]:
            return encoders[position].settings.statistic, encoders[position].prior.weight

        self._sums = [key.recent if len(key.recent) else key.sums for key in totals]
        self._groups = []
        for _, group in groupby(encoders, likeness):
            positions = list(group)
            counts = np.array([[encoders[at].typical_log_count] for at in positions], np.float32)
            encoder = replace(encoders[positions[0]], typical_log_count=counts)
            self._groups.append((positions, encoder))

    def __call__(self, values: np.ndarray) -> list[np.ndarray]:
        """Matrices [n, d] of inputs, from each row's index [n_keys, n] in each key's totals."""
        parts = []
        for positions, encoder in self._groups:
            sums = np.array([self._sums[at].take(values[at], axis=0) for at in positions])
            inputs = np.array(encoder.inputs(encoder.prior.estimate(sums)))  # [d_key, n_keys, n]
            parts.append(inputs.T.reshape(values.shape[1], len(inputs) * len(positions)))
        return parts


def _log_odds(share: np.ndarray) -> np.ndarray:
    return np.log(share / np.maximum(1 - share, _SMALLEST_SHARE))
