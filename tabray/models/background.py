"""A model's background: the few typical rows that `explain` compares each row with."""

import numpy as np
from safetensors.numpy import load_file, save_file

from tabray.features.block import Block
from tabray.features.id_stats import Totals, frequencies
from tabray.features.numbers import Distribution
from tabray.formats.records import reading
from tabray.models.saved import SavedModel
from tabray.models.shapley import FEATURE_ARRAYS, ColumnMixer
from tabray.storage import Location, fetched, writing
from tabray.table.hashing import draw, mix
from tabray.table.ids import NULL_HASH

N_ROWS, N_CANDIDATES = 64, 1024
_FILE = "background.safetensors"
_MOST_PASSES = 16  # over the candidates; beyond that many columns, several share a pass


def choose_background(saved: SavedModel, candidates: Block) -> Block:
    """The rows whose mean score, and mean effect of each column, are nearest to those of all.

    A random sample would shift a column's values, in every row, by the error of that mean. Each
    row is picked to offset the earlier ones, so the first few make a background too.
    """
    mixer, n_rows = ColumnMixer(saved.profile.fields), len(candidates)
    scores = np.hstack(saved.scores("best", candidates))
    first, effects = candidates[np.zeros(n_rows, int)], [scores]
    for index in range(min(mixer.n_columns, _MOST_PASSES)):
        is_taken = np.arange(mixer.n_columns)[None] % _MOST_PASSES == index
        mixed = mixer.mixed(first, candidates, is_taken)
        effects.append(scores - np.hstack(saved.scores("best", mixed)))
    centred = np.hstack(effects) - np.hstack(effects).mean(axis=0)
    # For each candidate, by how much it would raise the squared length of the chosen rows' sum.
    chosen, costs = list[int](), np.square(centred).sum(axis=1)
    for _ in range(min(N_ROWS, n_rows)):
        chosen.append(best := int(costs.argmin()))
        costs += 2 * (centred @ centred[best])
        costs[best] = np.inf
    return candidates[np.array(chosen)]


def features_of(block: Block) -> Block:
    return Block.of(**{name: getattr(block, name) for name in FEATURE_ARRAYS})


def write_background(folder: Location, rows: Block) -> None:
    with writing(folder / _FILE) as local:
        save_file({name: getattr(rows, name) for name in FEATURE_ARRAYS}, local)


def read_background(saved: SavedModel) -> Block | None:
    """None for a model from before backgrounds were saved."""
    if _FILE not in saved.manifest.checksums:
        return None
    with reading(file := saved.files.verified(_FILE)):
        return Block.of(**load_file(fetched(file)))


def made_up_background(saved: SavedModel) -> Block:
    """Rows in which each id and number is spread as in training. Other cells are empty."""
    profile, fields = saved.profile, saved.profile.fields
    n_ids, n_fields = len(fields.ids), len(fields.ids) + len(fields.numbers)
    ranks = draw(np.arange(n_fields * N_ROWS), 0, "background").reshape(-1, N_ROWS).argsort()
    levels = (ranks + 0.5) / N_ROWS  # evenly spread, in another order for each field
    hashes, numbers = np.empty((N_ROWS, n_ids), "u8"), np.empty((N_ROWS, n_fields - n_ids), "f4")
    for at, totals in enumerate(saved.files.id_totals):
        hashes[:, at] = _ids_at(levels[at], totals, len(profile.labels))
    for at, distribution in enumerate(profile.distributions):
        numbers[:, at] = _numbers_at(levels[n_ids + at], distribution)
    bags = np.full((N_ROWS, sum(field.column.width for field in fields.bags)), NULL_HASH, "u8")
    vectors = np.full((N_ROWS, sum(field.column.d for field in fields.vectors)), np.nan, "f4")
    return Block.of(numbers=numbers, hashes=hashes, bags=bags, vectors=vectors)


def _ids_at(levels: np.ndarray, totals: Totals, n_targets: int) -> np.ndarray:
    """Ids by their share of the training rows. One with a single row stands for an unseen id."""
    counts = frequencies(totals.sums[: len(totals.hashes)], n_targets).astype(np.float64)
    found = np.searchsorted(counts.cumsum(), levels * counts.sum())
    return np.where(counts[found] > 1, totals.hashes[found], mix(totals.hashes[found]))


def _numbers_at(levels: np.ndarray, distribution: Distribution) -> np.ndarray:
    quantiles = np.asarray(distribution.quantiles)
    return quantiles[(levels * len(quantiles)).astype(int)]
