"""Saves how the table is read and encoded, which every family's model needs to predict."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from tabray.models.saved import SavedModel
from tabray.models.vocabulary import VOCABULARY_FILE, first_sightings, read_vocabulary, runs_of
from tabray.pipeline.run import RunContext
from tabray.table.cells import Cells, plain
from tabray.table.ids import id_texts
from tabray.table.schema import Column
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
            (position, _spellings(batch[name], ids[position].column))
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


def _spellings(cells: Cells, column: Column) -> pa.Array:
    distinct = plain(column.cleaned(cells) if column.is_binned else cells).unique()
    return distinct if column.typed_as_text and distinct.type == pa.string() else id_texts(distinct)
