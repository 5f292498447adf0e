"""What `tabray.load` returns: rows in, predictions out, whichever model is behind them."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from tabray.models.predictor import Predictor, Saved
from tabray.table.source import Data


class Model:
    def __init__(self, path: str | Path) -> None:
        """`path` is a run, or the `model` folder of one."""
        self._saved = Saved(path)
        Predictor(self._saved, "best", (), warnings.warn)  # so that damage shows now

    def predict(self, data: Data, *, model: str = "best", keep: Sequence[str] = ()) -> pd.DataFrame:
        """One row for each row of `data`: the `keep` columns, each target and its probabilities.

        `data` is a path, a DataFrame, an Arrow table, one row as a dict, or a list of such rows.
        `model` is `best` (what the run shipped), `network`, `catboost` or `blend`.
        """
        keep = (keep,) if isinstance(keep, str) else tuple(keep)
        predictor = Predictor(self._saved, model, keep, warnings.warn)
        frame = pa.concat_tables(predictor.stream(predictor.open(data))).to_pandas()
        if isinstance(data, pd.DataFrame):
            frame.index = data.index
            for name in set(predictor.keep) & set(data.columns):
                frame[name] = data[name].array  # in the caller's own type
        return frame
