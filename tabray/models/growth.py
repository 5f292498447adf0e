"""A saved network, made ready to learn from new rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tabray.embeddings.files import SavedMatrix, shard_path, write_shard
from tabray.embeddings.mapped import MappedRows
from tabray.embeddings.store import TableShape
from tabray.features.profile import Profile
from tabray.features.statistics import StatisticSettings
from tabray.features.tally import UNSEEN_ROW
from tabray.models.embedding_step import Moves
from tabray.storage import Location, copy_file
from tabray.training.checkpoints import NETWORK_FILE
from tabray.training.defaults import default_recipe
from tabray.training.recipe import Recipe

_CHUNK_ROWS = 1 << 16
_SHARE_OF_EPOCHS, _N_EVALUATIONS = 0.25, 4
# At most, so that what the old rows taught is not written over.
_GENTLE = {"learning_rate": 0.001, "embedding_learning_rate": 0.005, "embedding_decay": 0.5}


def fine_tuning_recipe(recipe: Recipe, old: Profile, new: Profile) -> Recipe:
    """The same network, with a short and gentle schedule."""
    pace = new.n_rows / old.n_rows

    def rescaled(settings: StatisticSettings) -> Any:
        """Both count in shares of the training rows, and must go on meaning as many rows."""
        recency, lag = min(64.0, settings.recency * pace), min(0.5, settings.lag / pace)
        return replace(settings, recency=recency, lag=lag)

    encodings, usual = recipe.encodings, default_recipe(new).training
    ids = {name: rescaled(own.frozen(old.ids[name])) for name, own in encodings.ids.items()}
    gentle = {key: min(most, getattr(recipe.training, key)) for key, most in _GENTLE.items()}
    training = replace(
        recipe.training,
        epochs=max(1.0, usual.epochs * _SHARE_OF_EPOCHS),
        batch_size=usual.batch_size,
        evaluations=_N_EVALUATIONS,
        **gentle,  # type: ignore[arg-type]
    )
    encodings = replace(encodings, ids=ids, combinations=rescaled(encodings.combinations))
    return Recipe(encodings, recipe.network, training)


def write_grown(
    source: Location, folder: Location, recipe: Recipe, old: Profile, new: Profile
) -> None:
    """The weights in `source`, with `new`'s rows. A new id starts as an unseen one was."""
    folder.mkdir(parents=True, exist_ok=True)
    copy_file(source / NETWORK_FILE, folder / NETWORK_FILE)
    saved = MappedRows(source, recipe.tables(old))
    for index, shape in enumerate(recipe.tables(new)):
        chunks = _grown_rows(saved.of_width(shape.d), recipe, old, new)
        write_shard(shard_path(folder, f"embeddings-{index}", 0, 1), shape, chunks)


def write_moved(
    source: Location, folder: Location, tables: Sequence[TableShape], moves: Sequence[Moves]
) -> None:
    """The weights in `source`, with those changes to their embeddings."""
    folder.mkdir(parents=True, exist_ok=True)
    copy_file(source / NETWORK_FILE, folder / NETWORK_FILE)
    saved = MappedRows(source, tables)
    for index, (shape, own) in enumerate(zip(tables, moves, strict=True)):
        chunks = _moved_rows(saved.of_width(shape.d), shape.n_rows, own)
        write_shard(shard_path(folder, f"embeddings-{index}", 0, 1), shape, chunks)


def _moved_rows(matrix: SavedMatrix, n_rows: int, moves: Moves) -> Iterator[np.ndarray]:
    for start in range(0, n_rows, _CHUNK_ROWS):
        chunk = matrix.take(np.arange(start, min(n_rows, start + _CHUNK_ROWS)))
        own = slice(*moves.rows.searchsorted([start, start + len(chunk)]))
        chunk[moves.rows[own] - start] += moves.changes[own]
        yield chunk


def _grown_rows(
    matrix: SavedMatrix, recipe: Recipe, old: Profile, new: Profile
) -> Iterator[np.ndarray]:
    before, after = (recipe.encodings.lookups(profile)[matrix.d] for profile in (old, new))
    first = 0
    for (name, n_before), (_, n_after) in zip(before, after, strict=True):
        # The rows that ids beyond the cap are hashed into stay at the end.
        n_leading = min(n_before, old.ids[name].n_rows) if n_after > n_before else n_before
        for start in range(0, n_after, _CHUNK_ROWS):
            rows = np.arange(start, min(n_after, start + _CHUNK_ROWS))
            moved = rows - (n_after - n_before)
            sources = np.select([rows < n_leading, moved < n_leading], [rows, UNSEEN_ROW], moved)
            yield matrix.take(first + sources)
        first += n_before
