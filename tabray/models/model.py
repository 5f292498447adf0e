"""What `tabray.load` returns: rows in, predictions out, whichever model is behind them."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks

from tabray.machine.hardware import Device, Hardware, using
from tabray.models.predictor import Predictor
from tabray.models.saved import SavedModel
from tabray.table.shards import Sharded, memory_shard
from tabray.table.source import Data, in_order, is_ray_dataset


class Model:
    """A finished run's model, as `tabray.load` returns it."""

    def __init__(self, path: str | Path) -> None:
        """`path` is a run, or the `model` folder of one."""
        self._saved = SavedModel(path)
        Predictor(self._saved, "best", (), warnings.warn)  # so that damage shows now

    def predict(
        self,
        data: Data,
        *,
        model: str = "best",
        keep: Sequence[str] = (),
        threshold: float | None = None,
        threads: int | None = None,
        device: Device = "auto",
    ) -> pd.DataFrame:
        """One row for each row of `data`: the `keep` columns, each target and its probabilities.

        `data` is a path, a frame as for `tabray.fit`, a Ray Dataset, one row as a dict, or a list
        of such rows. `model` is `best` (what the run shipped), `network`, a baseline such as
        `catboost`, `blend` or `constant`.
        Of two classes, the second is predicted from the probability `threshold` on.
        `threads` and `device` are as for `tabray predict`.
        """
        keep = (keep,) if isinstance(keep, str) else tuple(keep)
        predictor = Predictor(self._saved, model, keep, warnings.warn, threshold=threshold)
        if is_ray_dataset(data):
            batches = in_order(data).iter_batches(batch_size=None, batch_format="pyarrow")
            data = Sharded(tuple(map(memory_shard, batches)))
        hardware = Hardware(threads, device)
        # Finding the thread pools takes longer than predicting one row.
        with nullcontext() if hardware == Hardware() else using(hardware):
            frame = _as_frame(predictor.predict(data))
        if isinstance(data, pd.DataFrame):
            frame.index = data.index
            for name in set(predictor.keep) & set(data.columns):
                frame[name] = data[name].array  # in the caller's own type
        return frame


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
