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

N_CANDIDATES = 1024
_FEWEST_PATHS, _MOST_PATHS, _MOST_STEPS = 8, 64, 4096  # for explaining one row
_FILE = "background.safetensors"
_MOST_PASSES = 16  # over the candidates; beyond that many columns, several share a pass


def choose_background(saved: SavedModel, candidates: Block) -> Block:
    """Random rows, a few of them exchanged so that each column's mean effect is that of all.

    The error of that mean would shift the column's values in every row.
    """
    mixer, n_candidates = ColumnMixer(saved.profile.fields), len(candidates)
    shuffled = candidates[draw(np.arange(n_candidates), 0, "background").argsort()]
    if (n_rows := n_paths(saved)) >= n_candidates:
        return shuffled[np.arange(n_rows // n_candidates * n_candidates) % n_candidates]
    scores = np.hstack(saved.scores("best", shuffled))
    first, effects = shuffled[np.zeros(n_candidates, int)], [scores]
    for index in range(min(mixer.n_columns, _MOST_PASSES)):
        is_taken = np.arange(mixer.n_columns)[None] % _MOST_PASSES == index
        mixed = mixer.mixed(first, shuffled, is_taken)
        effects.append(scores - np.hstack(saved.scores("best", mixed)))
    return shuffled[_balanced(np.hstack(effects), n_rows)]


def _balanced(points: np.ndarray, n_rows: int) -> np.ndarray:
    """The first rows' indices, after exchanges that bring their mean near to that of all."""
    centred, order = points - points.mean(axis=0), np.arange(len(points))
    products = centred @ centred.T
    distances = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
    for _ in range(n_rows // 4):
        chosen, others = order[:n_rows], order[n_rows:]
        pulls = 2 * products[chosen].sum(axis=0)
        # Of the squared length of the chosen points' sum, for each exchange.
        changes = pulls[others] - pulls[chosen, None] + distances[np.ix_(chosen, others)]
        if changes.min() >= 0:
            break
        leaving, coming = divmod(int(changes.argmin()), len(others))
        chosen[leaving], others[coming] = others[coming], chosen[leaving]
    return order[:n_rows]


def n_paths(saved: SavedModel) -> int:
    """An even number of background rows. A wide table has fewer, since each costs more."""
    affordable = _MOST_STEPS // len(saved.profile.fields.columns) // 2 * 2
    return min(_MOST_PATHS, max(_FEWEST_PATHS, affordable))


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
    profile, fields, n_rows = saved.profile, saved.profile.fields, n_paths(saved)
    n_ids, n_fields = len(fields.ids), len(fields.ids) + len(fields.numbers)
    ranks = draw(np.arange(n_fields * n_rows), 0, "background").reshape(-1, n_rows).argsort()
    levels = (ranks + 0.5) / n_rows  # evenly spread, in another order for each field
    hashes, numbers = np.empty((n_rows, n_ids), "u8"), np.empty((n_rows, n_fields - n_ids), "f4")
    for at, totals in enumerate(saved.files.id_totals):
        hashes[:, at] = _ids_at(levels[at], totals, len(profile.labels))
    for at, distribution in enumerate(profile.distributions):
        numbers[:, at] = _numbers_at(levels[n_ids + at], distribution)
    bags = np.full((n_rows, sum(field.column.width for field in fields.bags)), NULL_HASH, "u8")
    vectors = np.full((n_rows, sum(field.column.d for field in fields.vectors)), np.nan, "f4")
    return Block.of(numbers=numbers, hashes=hashes, bags=bags, vectors=vectors)


def _ids_at(levels: np.ndarray, totals: Totals, n_targets: int) -> np.ndarray:
    """Ids by their share of the training rows. One with a single row stands for an unseen id."""
    counts = frequencies(totals.sums[: len(totals.hashes)], n_targets).astype(np.float64)
    found = np.searchsorted(counts.cumsum(), levels * counts.sum())
    return np.where(counts[found] > 1, totals.hashes[found], mix(totals.hashes[found]))


def _numbers_at(levels: np.ndarray, distribution: Distribution) -> np.ndarray:
    quantiles = np.asarray(distribution.quantiles)
    return quantiles[(levels * len(quantiles)).astype(int)]
