"""Saves how the table is read and encoded, which every family's model needs to predict."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from tabray.engine.protocol import run_one
from tabray.models.query_pairs import find_query_pairs
from tabray.models.saved import SavedModel
from tabray.models.vocabulary import VOCABULARY_FILE, first_sightings, read_vocabulary, runs_of
from tabray.pipeline.run import RunContext
from tabray.table.cells import plain
from tabray.table.source import Piece
from tabray.training.job import TrainingData


def save_encoders(
    run: RunContext, data: TrainingData, earlier: SavedModel | None = None, is_refit: bool = False
) -> None:
    """Saves the profile and the vocabulary, for which it reads the id columns once more."""
    model, engine = run.model, run.engine
    tables = run.sources.tables if is_refit else [run.sources.data]
    known = earlier.files.verified(VOCABULARY_FILE) if earlier else None
    ids = data.profile.fields.ids
    positions = {field.name: index for index, field in enumerate(ids) if not field.aspect}
    id_stats = data.id_stats[: len(ids)]

    def hashes() -> list[np.ndarray]:
        return [np.concatenate([p.totals.hashes for p in stats.each_part()]) for stats in id_stats]

    (vocabulary,) = engine.run([hashes])

    def read(piece: Piece) -> Iterator[pa.Table]:
        runs = (
            (position, ids[position].column.spellings(plain(batch[name]).unique()))
            for batch in piece.read(list(positions))
            for name, position in positions.items()
        )
        return first_sightings(runs, vocabulary.get())

    readers = [partial(read, piece) for table in tables for piece in table.pieces]
    found = engine.read(readers).tables if positions else ()

    def write() -> None:
        runs = chain(read_vocabulary(known) if known else (), runs_of(t.get() for t in found))
        model.write_encoders(data.profile, first_sightings(runs, vocabulary.get()))

    engine.run([write])
    if pairs := find_query_pairs(engine, data, earlier):
        run_one(engine, lambda: pairs.get().save(model.folder))
