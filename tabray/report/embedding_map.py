"""The largest embedding, flattened to two dimensions."""

from dataclasses import dataclass

import numpy as np

from tabray.features.id_stats import UNSEEN_ROW, frequencies
from tabray.features.statistics import Prior
from tabray.models.network.model import NetworkModel

_MIN_IDS, _MAX_IDS = 5, 800


@dataclass(frozen=True)
class EmbeddingMap:
    column: str
    points: np.ndarray  # [n, 2]: the most frequent ids, on their two principal components
    shares: list[float]  # of the variance, for each component
    counts: np.ndarray  # [n]: training rows
    means: np.ndarray  # [n]: of the first target, or of its first class with a statistic


def map_largest_embedding(model: NetworkModel) -> EmbeddingMap | None:
    """Maps the most frequent ids of the largest embedding, and reads only their rows."""
    profile, settings = model.profile, model.config.encodings.ids
    weights = {
        name: width * sum(settings[name].table_sizes(key))
        for name, key in profile.ids.items()
        # Under `hash` a row follows from the id's whole hash, which the model does not keep.
        if settings[name].encoder != "hash" and (width := settings[name].width(key.n_values)) > 1
    }
    if not weights:
        return None
    column = max(weights, key=weights.__getitem__)
    totals = model.totals[list(profile.ids).index(column)]
    label, n_targets = profile.labels[0], len(profile.labels)
    counts = frequencies(totals.sums, n_targets)
    usable = np.flatnonzero((totals.rows != UNSEEN_ROW) & (totals.sums[:, 0] > 0))
    values = usable[np.argsort(-counts[usable], kind="stable")[:_MAX_IDS]]
    if len(values) < _MIN_IDS:
        return None
    vectors = model.embeddings(column, totals.hashes[values]).astype(np.float64)
    left, spreads, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    shares = spreads[:2] ** 2 / (np.square(spreads).sum() or 1)
    sums = totals.sums[values].astype(np.float64)
    masses = Prior.of(profile.labels, 0).masses(sums)[:, 0]
    means = label.mean + label.scale * sums[:, n_targets] / masses
    return EmbeddingMap(column, left[:, :2] * spreads[:2], shares.tolist(), counts[values], means)
