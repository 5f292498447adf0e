"""What `tabray.load` returns: rows in, predictions out, whichever model is behind them."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks

from tabray.engine.local import LocalEngine
from tabray.engine.protocol import Engine
from tabray.machine.hardware import Device, Hardware, using
from tabray.models.piecewise import PiecewisePredictor
from tabray.models.predictor import Predictor
from tabray.models.saved import SavedModel
from tabray.storage import Location, locate
from tabray.table.frames import as_arrow, is_frame
from tabray.table.output_folder import OutputFolder
from tabray.table.shards import Sharded, memory_shard
from tabray.table.source import Data, in_order, is_ray_dataset

# Gives a Ray Dataset as a table, and the engine to predict it on with the model in that folder.
OpenDataset: TypeAlias = Callable[
    [Any, Location, Hardware], AbstractContextManager[tuple[Sharded, Engine]]
]


@contextmanager
def _collected(dataset: Any, _: Location, hardware: Hardware) -> Iterator[tuple[Sharded, Engine]]:
    batches = in_order(dataset).iter_batches(batch_size=None, batch_format="pyarrow")
    with using(hardware):
        yield Sharded(tuple(map(memory_shard, batches))), LocalEngine()


class Model:
    """A finished run's model, as `tabray.load` returns it."""

    def __init__(self, path: str | Path, open_dataset: OpenDataset = _collected) -> None:
        """`path` is a run, or the `model` folder of one. `tabray.load` brings the way to Ray."""
        self._saved, self._open_dataset = SavedModel(path), open_dataset
        if not self._saved.manifest.lists:
            Predictor(self._saved, "best", (), warnings.warn).load()

    def predict(
        self,
        data: Data,
        *,
        model: str = "best",
        keep: Sequence[str] = (),
        threshold: float | None = None,
        threads: int | None = None,
        device: Device = "auto",
        out: str | Path | None = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """One row for each row of `data`: the `keep` columns, each target and its probabilities.

        `data` is a path, a frame as for `tabray.fit`, a Ray Dataset, one row as a dict, or a list
        of such rows. A Ray Dataset is predicted by actors on its Ray.
        `model` is `best` (what the run shipped), `network`, a baseline such as `catboost`, `blend`
        or `constant`. Of two classes, the second is predicted from the probability `threshold` on.
        With `out`, the rows go to that folder as shards, and the frame has each one's `file` and
        `n_rows`. `overwrite`, `threads` and `device` are as for `tabray predict`.
        """
        keep = (keep,) if isinstance(keep, str) else tuple(keep)
        make = partial(Predictor, model=model, keep=keep, threshold=threshold)
        predictor, hardware = make(self._saved, warn=warnings.warn), Hardware(threads, device)
        if out is not None or is_ray_dataset(data):
            folder = None if out is None else OutputFolder(locate(out), overwrite)
            piecewise = PiecewisePredictor(self._saved, make, warnings.warn)
            return self._predict_pieces(piecewise, data, hardware, folder)
        # Finding the thread pools takes longer than predicting one row.
        with nullcontext() if hardware == Hardware() else using(hardware):
            frame = _as_frame(predictor.predict(data))
        if isinstance(data, pd.DataFrame):
            frame.index = data.index
            for name in set(predictor.keep) & set(data.columns):
                frame[name] = data[name].array  # in the caller's own type
        return frame

    def recommend(
        self,
        users: Data | Sequence[Any],
        *,
        k: int = 10,
        items: Data | None = None,
        include_seen: bool = False,
        model: str = "best",
        exact: bool = False,
        threads: int | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """Each user's `k` best items, as rows of the user, the item, `rank` and `score`.

        `users` is a table as for `predict`, with the user column and any context, or a list of ids.
        `items` is a table of the only candidates, with their attributes; a run with a target needs
        it. What a user had in the training rows is left out, unless `include_seen`. Many lists from
        a large catalogue are approximate, unless `exact`. The rest is as for `predict`.
        """
        # Imported here, so that `load` and `predict` need not wait for SciPy.
        from tabray.models.recommenders.choice import recommender_for
        from tabray.models.recommenders.recommender import ListOptions

        saved, options = self._saved, ListOptions(k, model, include_seen, exact)
        table: Any = _read_once(users)
        named = None if (is_ids := _is_ids(users)) or is_ray_dataset(users) else table
        make = recommender_for(saved, options, named, _read_once(items), warnings.warn)
        recommender, hardware = make(saved, warn=warnings.warn), Hardware(threads)
        if is_ids:
            table = pd.DataFrame({recommender.user: list(table)})
        if out is not None or is_ray_dataset(users):
            folder = None if out is None else OutputFolder(locate(out), overwrite)
            piecewise = PiecewisePredictor(saved, make, warnings.warn)
            return self._predict_pieces(piecewise, table, hardware, folder)
        with nullcontext() if hardware == Hardware() else using(hardware):
            return _as_frame(recommender.predict(table))

    def _predict_pieces(
        self,
        predictor: PiecewisePredictor,
        data: Data,
        hardware: Hardware,
        folder: OutputFolder | None,
    ) -> pd.DataFrame:
        engine: Engine = LocalEngine()
        with ExitStack() as stack:
            if is_ray_dataset(data):
                opening = self._open_dataset(data, self._saved.folder, hardware)
                data, engine = stack.enter_context(opening)
            else:
                stack.enter_context(using(hardware))
            table = predictor.open(data)
            if folder is None:
                return _as_frame(pa.concat_tables(predictor.stream(table, engine)))
            shards = predictor.write(table, engine, folder)
        return pd.DataFrame(shards.items(), columns=["file", "n_rows"])


def _read_once(data: Any) -> Any:
    """A stream as a table, since it is opened more than once."""
    return as_arrow(data, None) if is_frame(data) and not _is_ids(data) else data


def _is_ids(users: Any) -> bool:
    if isinstance(users, list | tuple | range):
        return not any(isinstance(user, Mapping) for user in users)
    return isinstance(users, np.ndarray | pd.Series | pd.Index)


def _as_frame(table: pa.Table) -> pd.DataFrame:
    """`to_pandas`, which for one row of numbers takes several times as long."""
    if not _PLAIN.issuperset(table.schema.types) or any(c.null_count for c in table.columns):
        return pd.DataFrame(
            dict(zip(table.column_names, map(_as_series, table.columns), strict=True))
        )
    columns = [np.array(cells.to_numpy(), ndmin=2) for cells in table.columns]
    blocks = [(values, np.array([index])) for index, values in enumerate(columns)]
    names = _index(tuple(table.column_names)).view()
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(len(table)), names)


def _as_series(cells: pa.ChunkedArray) -> pd.Series:
    """In Arrow's own type where NumPy has none, or would round long ids with gaps to floats."""
    with suppress(pa.ArrowNotImplementedError, ValueError, OverflowError):
        series = cells.to_pandas()
        is_float = pa.types.is_integer(cells.type) and cells.null_count
        if not (is_float and series.abs().max() >= 2**53):
            return series
    return pd.Series(pd.arrays.ArrowExtensionArray(cells))


_PLAIN = {pa.float64(), pa.int64(), pa.bool_()}
_index = lru_cache(pd.Index)
