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
from tabray.models.held import HeldFiles
from tabray.models.own_outputs import own_output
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
    """A finished run's model, as `tabray.load` returns it. It outlives its folder, and pickles."""

    def __init__(
        self, path: str | Path | Mapping[str, bytes], open_dataset: OpenDataset = _collected
    ) -> None:
        """`path` is a run, its `model` folder, or that one's files, as a pickle has them."""
        self._files, self._open_dataset = HeldFiles(path), open_dataset
        if not self.saved.manifest.lists:
            Predictor(self.saved, "best", (), warnings.warn).load()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._files.contents(), self._open_dataset)

    def __repr__(self) -> str:
        if (saved := self.saved).manifest.lists:
            return f"<tabray model that recommends by {saved.lists.shipped}>"
        targets = (f"{spec.target.name!r} by {spec.shipped}" for spec in saved.target_specs)
        return f"<tabray model that predicts {', '.join(targets)}>"

    @property
    def saved(self) -> SavedModel:
        return self._files.saved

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
        `n_rows`. A repeated call replaces its own shards, and others need `overwrite`. `threads`
        and `device` are as for `tabray predict`, but with neither and no `out`, the network
        predicts a frame or a file on the CPU.
        """
        make = partial(Predictor, model=model, keep=_names(keep), threshold=threshold)
        return self._for_each_row(make, data, Hardware(threads, device), out, overwrite)

    def explain(
        self,
        data: Data,
        *,
        model: str = "best",
        keep: Sequence[str] = (),
        threads: int | None = None,
        device: Device = "auto",
        out: str | Path | None = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """For each row of `data`, `base` and each column's Shapley value: its raw score in parts.

        The arguments are those of `predict`.
        """
        from tabray.models.explainer import Explainer

        make = partial(Explainer, model=model, keep=_names(keep))
        return self._for_each_row(make, data, Hardware(threads, device), out, overwrite)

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
        device: Device = "auto",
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

        saved, options = self.saved, ListOptions(k, model, include_seen, exact)
        table: Any = _read_once(users)
        named = None if (is_ids := _is_ids(users)) or is_ray_dataset(users) else table
        make = recommender_for(saved, options, named, _read_once(items), warnings.warn)
        recommender, hardware = make(saved, warn=warnings.warn), Hardware(threads, device)
        if is_ids:
            ids = table.to_pylist() if isinstance(table, pa.Array | pa.ChunkedArray) else table
            table = pd.DataFrame({recommender.user: list(ids)})
        if out is not None or is_ray_dataset(users):
            return self._predict_pieces(make, table, hardware, out, overwrite)
        with nullcontext() if hardware == Hardware() else using(hardware):
            return _as_frame(recommender.predict(table))

    def embeddings(self, column: str) -> pd.DataFrame:
        """Each id of a column as `key`, with its `vector`."""
        from tabray.models.id_vectors import id_vectors

        return _as_frame(pa.concat_tables(id_vectors(self.saved, column)[1]))

    def _for_each_row(
        self,
        make: Callable[..., Predictor],
        data: Data,
        hardware: Hardware,
        out: str | Path | None,
        overwrite: bool,
    ) -> pd.DataFrame:
        predictor = make(self.saved, warn=warnings.warn)
        if out is not None or is_ray_dataset(data):
            return self._predict_pieces(make, data, hardware, out, overwrite)
        # Finding the thread pools takes longer than predicting one row.
        with nullcontext() if hardware == Hardware() else using(hardware):
            frame = _as_frame(predictor.predict(data))
        if isinstance(data, pd.DataFrame):
            frame.index = data.index
            for name in set(predictor.keep) & set(data.columns):
                frame[name] = data[name].array  # in the caller's own type
        return frame

    def _predict_pieces(
        self, make: Any, data: Data, hardware: Hardware, out: str | Path | None, overwrite: bool
    ) -> pd.DataFrame:
        engine: Engine = LocalEngine()
        predictor, folder = PiecewisePredictor(saved := self.saved, make, warnings.warn), None
        with ExitStack() as stack:
            if out is not None:
                is_own = stack.enter_context(own_output(locate(out), make.func.__name__, data))
                folder = OutputFolder(locate(out), overwrite or is_own)
            if is_ray_dataset(data):
                data, engine = stack.enter_context(self._open_dataset(data, saved.folder, hardware))
            else:
                stack.enter_context(using(hardware))
            table = predictor.open(data)
            if folder is None:
                return _as_frame(pa.concat_tables(predictor.stream(table, engine)))
            shards = predictor.write(table, engine, folder)
        return pd.DataFrame(shards.items(), columns=["file", "n_rows"])


def _names(keep: Sequence[str]) -> tuple[str, ...]:
    return (keep,) if isinstance(keep, str) else tuple(keep)


def _read_once(data: Any) -> Any:
    """A stream as a table, since it is opened more than once."""
    return as_arrow(data, None) if is_frame(data) and not _is_ids(data) else data


def _is_ids(users: Any) -> bool:
    if isinstance(users, list | tuple | range):
        return not any(isinstance(user, Mapping) for user in users)
    is_series = type(users).__name__ == "Series"  # of pandas or polars
    return is_series or isinstance(users, np.ndarray | pd.Index | pa.Array | pa.ChunkedArray)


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
