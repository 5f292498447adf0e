"""Reads the id columns once more, to keep the keys behind the hashes."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import pyarrow as pa

from tabray.features.tally import Totals
from tabray.models.vocabulary import (
    first_sightings,
    read_vocabulary,
    runs_of,
    write_vocabulary,
)
from tabray.storage import Location
from tabray.table.cells import Cells, plain
from tabray.table.ids import id_keys
from tabray.table.schema import Column
from tabray.table.source import Piece
from tabray.training.job import TrainingData
from tabray.workflows.engine import Engine


def save_vocabulary(
    path: Location,
    data: TrainingData,
    pieces: Sequence[Piece],
    earlier: Location | None,
    engine: Engine,
) -> None:
    """`earlier` is the file of the run that is being updated."""
    ids = data.profile.fields.ids
    positions = {field.name: index for index, field in enumerate(ids) if not field.aspect}
    tallies = data.tallies[: len(ids)]

    def totals() -> list[Totals]:
        return [tally.get().totals for tally in tallies]

    def read(piece: Piece) -> Iterator[pa.Table]:
        runs = (
            (position, _spellings(batch[name], ids[position].column))
            for batch in piece.read(list(positions))
            for name, position in positions.items()
        )
        return first_sightings(runs, totals())

    found = engine.read([partial(read, piece) for piece in pieces]).tables if positions else ()

    def write() -> None:
        runs = chain(read_vocabulary(earlier) if earlier else (), runs_of(t.get() for t in found))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_vocabulary(path, first_sightings(runs, totals()))

    engine.run([write])


def _spellings(cells: Cells, column: Column) -> pa.Array:
    distinct = plain(column.cleaned(cells) if column.is_binned else cells).unique()
    return distinct if column.typed_as_text and distinct.type == pa.string() else id_keys(distinct)
