"""Predicts a table piece by piece on an engine's actors, each of which opens the model once."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

import pyarrow as pa

from tabray.engine.local import LocalEngine
from tabray.engine.pieces import cut_large_files
from tabray.engine.protocol import Engine
from tabray.errors import InputError
from tabray.logs import logger
from tabray.models.predictor import Predictor
from tabray.models.saved import SavedModel
from tabray.models.unseen import UnseenValues
from tabray.storage import Location
from tabray.table.output import warn_of_escapes
from tabray.table.output_folder import OutputFolder, ShardWriter
from tabray.table.source import Data, Table

if TYPE_CHECKING:
    from tabray.models.recommenders.recommender import Recommender

Make = Callable[..., "Predictor | Recommender"]
_SECONDS_BETWEEN_REPORTS = 10


@dataclass
class _Predicted:
    """A batch of predictions, or a shard that holds some, with what was noticed on the way."""

    n_rows: int = 0
    batch: pa.Table | None = None
    doubts: list[str] = field(default_factory=list)
    unseen: UnseenValues = field(default_factory=UnseenValues)
    escaped: Counter[str] = field(default_factory=Counter)  # formulas, by column


class PiecewisePredictor:
    """One request on a whole table. `make` gives its predictor for a saved model and a `warn`."""

    def __init__(self, saved: SavedModel, make: Make, warn: Callable[[str], None]) -> None:
        self._saved, self._make, self._warn = saved, make, warn
        self._predictor = make(saved, warn=warn)

    def open(self, data: Data) -> Table:
        return self._predictor.open(data)

    def stream(self, table: Table, engine: Engine) -> Iterator[pa.Table]:
        """Brings the predictions to this process, in order."""
        tasks = [partial(_predict, self._make, part) for part in _parts(table, engine)]
        yield from (found.batch for found in self._run(tasks, engine) if found.batch is not None)

    def write(self, table: Table, engine: Engine, folder: OutputFolder) -> dict[str, int]:
        """Has the actors write a shard for each piece. Returns each file's number of rows."""
        parts = _parts(table, engine)
        with folder.writing(len(parts)) as writers:
            pairs = zip(parts, writers, strict=True)
            tasks = [partial(_write, self._make, part, writer) for part, writer in pairs]
            shards = list(self._run(tasks, engine))
        warn_of_escapes(sum((shard.escaped for shard in shards), Counter()), folder.path)
        files = (str(folder.path / writer.file.name) for writer in writers)
        return {file: shard.n_rows for file, shard in zip(files, shards, strict=True)}

    def _run(
        self, tasks: Sequence[Callable[[SavedModel], Iterator[_Predicted]]], engine: Engine
    ) -> Iterator[_Predicted]:
        """Yields what the tasks do, and warns as if one predictor had seen all the rows."""
        saved, is_here = self._saved, isinstance(engine, LocalEngine)
        reopen = partial(_reopened, saved.folder, saved.manifest.checksums)
        load = (lambda: saved) if is_here else reopen
        n_rows, reported, unseen, warned = 0, monotonic(), UnseenValues(), set[str]()
        streamed = engine.stream_on_actors(load, tasks, self._predictor.can_use_a_gpu)
        for found in (each for some in streamed for each in some.get()):
            yield found
            unseen.add(found.unseen)
            for message in found.doubts:
                if message not in warned:
                    warned.add(message)
                    self._warn(message)
            n_rows += found.n_rows
            if monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                logger.info(f"  {n_rows:,} rows")
                reported = monotonic()
        for message in unseen.warnings():
            self._warn(message)
        logger.info(f"Predicted {n_rows:,} rows")


def _reopened(folder: Location, checksums: dict[str, int]) -> SavedModel:
    if (saved := SavedModel(folder)).manifest.checksums != checksums:
        raise InputError(f"{folder} has changed since the model was opened. Load it again.")
    return saved


def _parts(table: Table, engine: Engine) -> list[Table]:
    """A table for each piece. One without rows is a part too, so that its columns are written."""
    pieces = cut_large_files(table, engine).pieces
    return [replace(table, pieces=(piece,)) for piece in pieces] or [table]


def _predict(make: Make, part: Table, saved: SavedModel) -> Iterator[_Predicted]:
    noticed = _Predicted()
    for batch in make(saved, warn=noticed.doubts.append).stream(part, noticed.unseen):
        yield _Predicted(len(batch), batch)
    yield noticed


def _write(make: Make, part: Table, writer: ShardWriter, saved: SavedModel) -> Iterator[_Predicted]:
    shard = _Predicted()

    def counted() -> Iterator[pa.Table]:
        for batch in make(saved, warn=shard.doubts.append).stream(part, shard.unseen):
            shard.n_rows += len(batch)
            yield batch

    shard.escaped = writer.write(counted())
    yield shard
