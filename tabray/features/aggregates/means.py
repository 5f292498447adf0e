"""Numbers per id: an id's mean of a number, and a row's distance from that mean."""

import numpy as np

from tabray.features.aggregates.base import AggregateEncoder, Sample
from tabray.features.aggregates.spec import Aggregate
from tabray.features.block import Block
from tabray.features.keys import Factor, Key

_MOST_NUMBERS, _MOST_COMPARED = 4, 32
_MAX_DEVIATIONS = 6.0
# The share of a number's variance that lies within the ids. With more, they do not differ in it,
# and with less it is an attribute of the id, which its mean only repeats.
_WITHIN = (1e-4, 0.95)


class NumberMeans(AggregateEncoder):
    """Its constants are each number's deviation within an id, in its standard deviations."""

    takes = "numeric"

    @classmethod
    def propose(cls, key: Key, named: str | None, sample: Sample) -> list[list[Aggregate]]:
        """The numbers in which the ids differ most."""
        profile, block = sample.profile, sample.block
        owners = np.unique_inverse(block.hashes[:, key[0].position]).inverse_indices
        numbers = [
            Factor(field.name, "value", position)
            for position, field in enumerate(profile.fields.numbers)
            if field.name == named or not (named or field.aspect)
        ][:_MOST_COMPARED]
        scaled = cls(Aggregate("", "means", key, tuple(numbers)), profile)._standardised(
            block.numbers
        )
        within = {f: _variance_within(owners, v) for f, v in zip(numbers, scaled.T, strict=True)}
        apart = [factor for factor in numbers if named or _WITHIN[0] < within[factor] < _WITHIN[1]]
        if not (chosen := tuple(sorted(apart, key=within.__getitem__)[:_MOST_NUMBERS])):
            return []
        deviations = tuple(round(max(within[factor], _WITHIN[0]) ** 0.5, 5) for factor in chosen)
        return [[Aggregate(key[0].name, "means", key, chosen, constants=deviations)]]

    def row_sums(self, block: Block) -> np.ndarray:
        values = self._standardised(block.numbers)
        return np.hstack([~np.isnan(values), np.nan_to_num(values)], dtype=np.float32)

    def inputs(self, sums: np.ndarray, block: Block) -> np.ndarray:
        means = self.means(sums)
        distances = self.distances(block.numbers, means)
        return np.nan_to_num(np.hstack([means, distances], dtype=np.float32))

    def means(self, sums: np.ndarray) -> np.ndarray:
        """NaN for an id that has none."""
        counts, totals = np.split(sums, 2, axis=1)
        return np.where(counts > 0.5, totals / np.maximum(counts, 1), np.nan)

    def distances(self, numbers: np.ndarray, means: np.ndarray) -> np.ndarray:
        return np.arcsinh((self._standardised(numbers) - means) / self.aggregate.constants)

    def _standardised(self, numbers: np.ndarray) -> np.ndarray:
        positions = [factor.position for factor in self.aggregate.sources]
        distributions = [self.profile.distributions[position] for position in positions]
        scaled = numbers[:, positions] - np.array([d.mean for d in distributions])
        return (scaled / [d.deviation for d in distributions]).clip(
            -_MAX_DEVIATIONS, _MAX_DEVIATIONS
        )


def _variance_within(owners: np.ndarray, values: np.ndarray) -> float:
    owners, values = owners[~np.isnan(values)], values[~np.isnan(values)]
    counts = np.bincount(owners)
    gaps = values - (np.bincount(owners, values) / np.maximum(counts, 1))[owners]
    n_free = len(values) - np.count_nonzero(counts)
    return float(gaps @ gaps / n_free) if n_free else 1.0
