"""What boosted trees learn from rows too few for new trees: an offset to the scores for each id.

These are random effects. An id's earlier rows hold its offset near zero, and so does a prior whose
width the new rows choose, so a column that tells nothing more gets next to none.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import load_file, save_file

from tabray.features.block import Block
from tabray.features.id_stats import find_values, frequencies
from tabray.formats.records import reading
from tabray.storage import Location, fetched, writing
from tabray.training.job import TrainingData

_DEVIATIONS = (0.05, 0.2, 0.5, 1.0, 2.0)  # of the prior, in raw scores; weighed by their likelihood
_N_SWEEPS = 3


@dataclass(frozen=True)
class IdOffsets:
    """A stage of boosting that adds an offset for each of a row's ids."""

    # By an id column's position: values as `Totals.hashes`, and float32 [n_values + 1, n_outputs].
    columns: Mapping[int, tuple[np.ndarray, np.ndarray]]

    @classmethod
    def fit(cls, block: Block, scores: np.ndarray, data: TrainingData, index: int) -> "IdOffsets":
        """Fits the target of that index, on training rows that have it and their `scores`."""
        profile = data.profile
        label = profile.labels[index]
        targets = label.clipped(block.targets[:, index])
        weights = np.ones(len(block)) if block.weight is None else block.weight
        mean_loss = np.average(label.objective.row_losses(scores, targets), weights=weights)
        scale, scores = label.objective.likelihood_scale(mean_loss), scores.copy()
        plain_ids = [at for at, field in enumerate(profile.fields.ids) if not field.aspect]
        # The column with most values goes first: new rows often come from few of its ids.
        columns = {
            at: _Column(data, at, block.hashes[:, at], weights, label.n_outputs)
            for at in sorted(plain_ids, key=lambda at: -profile.keys[at].n_values)
        }
        for column in [*columns.values()] * _N_SWEEPS:
            information = label.objective.information(scores, scale)
            curvature = np.average(information, axis=0, weights=weights)
            scores += column.step(scale * label.objective.row_slopes(scores, targets), curvature)
        return cls({at: column.table() for at, column in columns.items()})

    def scores(self, block: Block, inputs: object = None) -> np.ndarray | float:
        found = (
            offsets[find_values(hashes, block.hashes[:, at])]
            for at, (hashes, offsets) in self.columns.items()
        )
        return sum(found, 0.0)

    def save(self, file: Location) -> None:
        arrays: dict[str, np.ndarray] = {}
        for at, (hashes, offsets) in self.columns.items():
            arrays |= {f"{at}.hashes": hashes, f"{at}.offsets": offsets}
        with writing(file) as local:
            save_file(arrays, local)

    @classmethod
    def load(cls, file: Location) -> "IdOffsets":
        with reading(file):
            arrays = load_file(fetched(file))
            positions = sorted({int(name.partition(".")[0]) for name in arrays})
            return cls({at: (arrays[f"{at}.hashes"], arrays[f"{at}.offsets"]) for at in positions})


class _Column:
    """The offsets of one column's values, while they are fitted."""

    def __init__(
        self, data: TrainingData, at: int, hashes: np.ndarray, weights: np.ndarray, n_outputs: int
    ) -> None:
        stats, n_targets = data.id_stats[at].of_values(hashes), len(data.profile.labels)
        values = stats.totals.find(hashes)
        self._values, self._owners = np.unique(values, return_inverse=True)
        self._hashes, self._weights = stats.totals.hashes, weights * (values >= 0)
        self._n_old = frequencies(stats.sums_at_start(), n_targets)[self._values, None]
        self._n_new = np.bincount(self._owners, self._weights)[:, None]
        self.offsets = np.zeros((len(self._values), n_outputs))

    def step(self, slopes: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        """Takes one step of Fisher scoring, and returns the change in each row's scores."""
        evidence, known = self._n_new * curvature, self._n_old * curvature
        pulls = evidence * self.offsets
        np.subtract.at(pulls, self._owners, self._weights[:, None] * slopes)
        offsets, total = np.zeros_like(pulls), 0.0  # at first, all the weight is on no offsets
        for deviation in _DEVIATIONS:
            prior = known + deviation**-2
            log_likelihood = np.sum(pulls**2 / (prior + evidence) - np.log1p(evidence / prior)) / 2
            total = np.logaddexp(total, log_likelihood)
            offsets += np.exp(log_likelihood - total) * (pulls / (prior + evidence) - offsets)
        change, self.offsets = offsets - self.offsets, offsets
        return change[self._owners]

    def table(self) -> tuple[np.ndarray, np.ndarray]:
        is_kept = self._values >= 0
        offsets = np.pad(self.offsets[is_kept], ((0, 1), (0, 0))).astype(np.float32)
        return self._hashes[self._values[is_kept]], offsets
