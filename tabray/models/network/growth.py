"""A saved network, made ready to learn from new rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tabray.embeddings.files import MappedRows, SavedMatrix, shard_path, write_shard
from tabray.embeddings.store import TableShape
from tabray.engine.protocol import run_one
from tabray.features.block import Block
from tabray.features.encodings import Encodings
from tabray.features.id_stats import UNSEEN_ROW
from tabray.features.key_stats import StatisticsStore
from tabray.features.profile import Profile
from tabray.features.statistics import StatisticSettings
from tabray.models.family import FitTask
from tabray.models.network.embedding_step import Gradients, Moves, embedding_gradients
from tabray.models.network.model import NetworkModel
from tabray.storage import Location, copy_file, move, remove_tree
from tabray.training.batches import SCORING_ROWS
from tabray.training.checkpoints import NETWORK_FILE
from tabray.training.config import NetworkConfig
from tabray.training.defaults import default_config

_CHUNK_ROWS = 1 << 16
_SHARE_OF_EPOCHS, _N_EVALUATIONS = 0.25, 4
# At most, so that what the old rows taught is not written over.
_GENTLE = {"learning_rate": 0.001, "embedding_learning_rate": 0.005, "embedding_decay": 0.5}


def fine_tuning_config(config: NetworkConfig, old: Profile, new: Profile) -> NetworkConfig:
    """The same network, with a short and gentle schedule."""
    pace = new.n_rows / old.n_rows

    def rescaled(settings: StatisticSettings) -> Any:
        """Rescales `recency` and `lag`, which are shares of the training rows, to the new rows."""
        recency, lag = min(64.0, settings.recency * pace), min(0.5, settings.lag / pace)
        return replace(settings, recency=recency, lag=lag)

    encodings, usual = config.encodings, default_config(new).training
    ids = {name: rescaled(s.frozen(old.ids[name])) for name, s in encodings.ids.items()}
    gentle = {key: min(most, getattr(config.training, key)) for key, most in _GENTLE.items()}
    training = replace(
        config.training,
        epochs=max(1.0, usual.epochs * _SHARE_OF_EPOCHS),
        batch_size=usual.batch_size,
        evaluations=_N_EVALUATIONS,
        **gentle,  # type: ignore[arg-type]
    )
    encodings = replace(encodings, ids=ids, combinations=rescaled(encodings.combinations))
    return NetworkConfig(encodings, config.network, training)


def updated_weights(task: FitTask, config: NetworkConfig) -> Location:
    """The earlier weights with rows for the new ids, and each id moved by its new rows."""
    assert task.earlier is not None
    data, seed, engine, profile = task.data, task.seed, task.engine, task.data.profile
    grown, moved = (task.scratch / f"{task.model_name or ''}{step}" for step in ("grown", "moved"))
    if (moved / NETWORK_FILE).exists():  # fine-tuning has started from them
        return moved
    old = task.earlier.files.verified(task.model_name or "network")
    run_one(engine, partial(_write_grown, old, grown, config, task.earlier.profile, profile))
    if not (tables := config.tables(profile)) or not config.training.embedding_learning_rate:
        move(grown, moved)
        return moved
    whole = config.with_overrides({("categorical", "dropout"): 0.0})

    def gradients(block: Block) -> list[Gradients]:
        model = NetworkModel(grown, profile, whole, StatisticsStore(data.id_stats))
        first_rows = data.train.block(0, min(len(data.train), SCORING_ROWS))
        return [embedding_gradients(model, data.id_stats, first_rows, block, seed)]

    (summed,) = engine.gather(data.train, gradients, Gradients.merge)
    run_one(engine, lambda: _write_moved(grown, moved, tables, summed.get().step()))
    remove_tree(grown)
    return moved


def _write_grown(
    source: Location, folder: Location, config: NetworkConfig, old: Profile, new: Profile
) -> None:
    """Copies the weights in `source`, with `new`'s rows. A new id starts as an unseen one was."""
    folder.mkdir(parents=True, exist_ok=True)
    copy_file(source / NETWORK_FILE, folder / NETWORK_FILE)
    saved = MappedRows(source, config.tables(old))
    for index, shape in enumerate(config.tables(new)):
        chunks = grown_rows(saved.of_width(shape.d), config.encodings, old, new)
        write_shard(shard_path(folder, f"embeddings-{index}", 0, 1), shape, chunks)


def _write_moved(
    source: Location, folder: Location, tables: Sequence[TableShape], moves: Sequence[Moves]
) -> None:
    """Copies the weights in `source`, with those changes to their embeddings."""
    folder.mkdir(parents=True, exist_ok=True)
    copy_file(source / NETWORK_FILE, folder / NETWORK_FILE)
    saved = MappedRows(source, tables)
    for index, (shape, changes) in enumerate(zip(tables, moves, strict=True)):
        chunks = _moved_rows(saved.of_width(shape.d), shape.n_rows, changes)
        write_shard(shard_path(folder, f"embeddings-{index}", 0, 1), shape, chunks)


def _moved_rows(matrix: SavedMatrix, n_rows: int, moves: Moves) -> Iterator[np.ndarray]:
    for start in range(0, n_rows, _CHUNK_ROWS):
        chunk = matrix.take(np.arange(start, min(n_rows, start + _CHUNK_ROWS)))
        span = slice(*moves.rows.searchsorted([start, start + len(chunk)]))
        chunk[moves.rows[span] - start] += moves.changes[span]
        yield chunk


def grown_rows(
    matrix: SavedMatrix, encodings: Encodings, old: Profile, new: Profile
) -> Iterator[np.ndarray]:
    """A fused table's rows for the `new` profile's ids, in runs."""
    before, after = (encodings.lookups(profile)[matrix.d] for profile in (old, new))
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
