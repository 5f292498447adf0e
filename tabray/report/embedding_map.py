"""The largest embedding, flattened to two dimensions."""

from dataclasses import dataclass

import numpy as np

from tabray.features.id_stats import UNSEEN_ROW, Totals, frequencies
from tabray.features.statistics import Prior
from tabray.logs import printable
from tabray.models.folder import ModelFolder
from tabray.models.vocabulary import VOCABULARY_FILE, read_vocabulary
from tabray.table.ids import NULL_HASH, id_hashes

_MIN_IDS, _MAX_IDS = 5, 800
_LONGEST_NAME = 14


@dataclass(frozen=True)
class EmbeddingMap:
    column: str
    points: np.ndarray  # [n, 2]: the most frequent ids, on their two principal components
    shares: list[float]  # of the variance, for each component
    counts: np.ndarray  # [n]: training rows
    means: np.ndarray  # [n]: of the first target, or of its first class with a statistic
    names: list[str]  # shortened, and empty for a part of a timestamp


def map_largest_embedding(files: ModelFolder) -> EmbeddingMap | None:
    """Maps the most frequent ids of the largest embedding, and reads only their rows."""
    model = files.network()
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
    totals = model.totals[position := list(profile.ids).index(column)]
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
    points, names = left[:, :2] * spreads[:2], _names(files, position, totals, values)
    return EmbeddingMap(column, points, shares.tolist(), counts[values], means, names)


def _names(files: ModelFolder, position: int, totals: Totals, values: np.ndarray) -> list[str]:
    found = {int(totals.find(np.array([NULL_HASH]))[0]): "(missing)"}
    for at, texts in read_vocabulary(files.verified(VOCABULARY_FILE)):
        if at == position:
            is_wanted = np.isin(own := totals.find(id_hashes(texts)), values)
            found.update(
                zip(own[is_wanted].tolist(), texts.filter(is_wanted).to_pylist(), strict=True)
            )
    names = (printable(" ".join(found.get(value, "").split())) for value in values.tolist())
    return [
        name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…" for name in names
    ]
