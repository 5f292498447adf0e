"""One key's target statistic, as network inputs."""

from dataclasses import dataclass

import numpy as np

from tabray.features.statistics import ROW_STATISTICS, Prior, StatisticSettings, cell_estimates
from tabray.features.tally import Tally, Totals
from tabray.table.hashing import uniform

_SMALLEST_SHARE = 1e-5


@dataclass(frozen=True)
class StatisticEncoder:
    settings: StatisticSettings
    prior: Prior
    typical_log_count: float

    def for_new_rows(self, totals: Totals, values: np.ndarray) -> list[np.ndarray]:
        sums = totals.recent if len(totals.recent) else totals.sums
        return self.inputs(self.prior.estimate(sums.take(values, axis=0)))

    def draw(self, tally: Tally, by_time: bool, rng: np.random.Generator) -> np.ndarray | None:
        """This epoch's inputs for each cell, and last for unknown ones; None if they are by row."""
        estimates = cell_estimates(tally, self.prior, self.settings, by_time, rng)
        if estimates is None:
            return None
        unknown = self.prior.estimate(tally.totals.sums[-1:])
        return np.stack(self.inputs(np.concatenate([estimates, unknown])), axis=1)

    def for_training_rows(
        self, totals: Totals, values: np.ndarray, own: np.ndarray, keys: np.ndarray, seed: int
    ) -> list[np.ndarray]:
        """For the statistics that `draw` leaves out. `own` is each row's own evidence."""
        noise = np.zeros((len(keys), len(self.prior.means)), np.float32)
        if self.settings.statistic == "noisy_loo":
            from scipy.special import ndtri

            for channel, column in enumerate(noise.T):
                column[:] = ndtri(uniform(keys, seed, f"noise {channel}").clip(1e-9))
        counted = own * (values >= 0)[:, None]  # a value beyond the cap has no totals to take from
        statistic = ROW_STATISTICS[self.settings.statistic]
        return self.inputs(statistic(totals.sums.take(values, axis=0), counted, self.prior, noise))

    def inputs(self, estimate: np.ndarray) -> list[np.ndarray]:
        """Columns near zero for a typical value: log counts, then means, shares as log odds."""
        prior = self.prior
        counts = [np.maximum(column, 0) for column in estimate.T[: prior.n_targets]]
        columns = [(np.log1p(count) - np.float32(self.typical_log_count)) / 2 for count in counts]
        if self.settings.statistic == "count":
            return columns
        for channel, mean in enumerate(estimate.T[prior.n_targets :]):
            variance: np.ndarray | float = 1.0
            if prior.is_share[channel]:
                mean = mean.clip(_SMALLEST_SHARE, 1 - _SMALLEST_SHARE)
                variance = mean * (1 - mean)
                mean = _log_odds(mean) - _log_odds(prior.means[channel].clip(_SMALLEST_SHARE))
            columns.append(mean)
            if self.settings.statistic == "beta":
                columns.append(
                    np.sqrt(variance / (counts[prior.targets[channel]] + prior.weight + 1))
                )
        return columns


def _log_odds(share: np.ndarray) -> np.ndarray:
    return np.log(share / np.maximum(1 - share, _SMALLEST_SHARE))
