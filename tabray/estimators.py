"""scikit-learn estimators around `tabray.fit`."""

import shutil
import warnings
import weakref
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tabray.api import job_of, run_command
from tabray.commands.fit import fit
from tabray.errors import InputError
from tabray.models.model import Model
from tabray.table.cells import plain
from tabray.table.frames import as_arrow, categories, index_names, is_frame

_TARGET, _WEIGHT = "(target)", "(weight)"
_FEWEST_ROWS = 4  # two to train on, and one each to validate and test


class _Estimator(BaseEstimator):
    def __init__(
        self,
        *,
        baseline: bool = True,
        refit: bool = True,
        options: Mapping[str, Any] | None = None,
        random_state: int | None = None,
    ) -> None:
        """`baseline` and `refit` are the flags of those names, and `options` any others of `fit`.

        The seed is 0 if `random_state` is None.
        """
        self.baseline = baseline
        self.refit = refit
        self.options = options
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _fit(self, rows: Any, targets: np.ndarray, weights: Any, task: str) -> Self:
        frame = self._as_frame(rows, reset=True)
        if isinstance(rows, pd.DataFrame) and (names := index_names(rows)):
            warnings.warn(
                f'The index "{names[0]}" is left out, as everywhere in scikit-learn. To learn from '
                "it, make it a column with reset_index().",
                stacklevel=3,
            )
        weights = np.full(len(frame), weights) if np.isscalar(weights) else weights
        check_consistent_length(frame, targets, weights)
        if len(frame) < _FEWEST_ROWS:
            raise InputError(f"tabray needs {_FEWEST_ROWS} rows, and got {len(frame)} sample(s).")
        options: dict[str, Any] = {"target": _TARGET, "task": task, "seed": self.random_state}
        frame[_TARGET] = targets
        if weights is not None:
            frame[_WEIGHT], options["weight"] = column_or_1d(weights), _WEIGHT
        options |= {"baseline": self.baseline, "refit": self.refit, **(self.options or {})}
        with TemporaryDirectory(prefix="tabray-") as out:
            job = replace(job_of(frame, options | {"out": out}), has_report=False)
            if not is_frame(rows):  # an array's whole numbers are seldom ids
                numbers = frame.select_dtypes("number")
                job = replace(job, table=job.table.by_default("numeric", numbers))
            self.result_ = run_command(fit, job, quiet=True).result
            self._model = _Portable(_files_in(Path(out, "model")))
        return self

    def _predict(self, rows: Any) -> pd.DataFrame:
        check_is_fitted(self)
        hardware = {k: v for k, v in (self.options or {}).items() if k in ("threads", "device")}
        return self._model.model.predict(self._as_frame(rows, reset=False), **hardware)

    def _as_frame(self, rows: Any, reset: bool) -> pd.DataFrame:
        if not is_frame(rows) or isinstance(rows, pd.Series):
            rows = check_array(rows, dtype=None, ensure_all_finite=False, estimator=self)
        elif not isinstance(rows, pd.DataFrame):
            rows = _as_pandas(rows)
        validate_data(self, rows, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{n}" for n in range(self.n_features_in_)])
        return pd.DataFrame(rows).set_axis(names, axis=1).reset_index(drop=True).infer_objects()


class TabrayClassifier(ClassifierMixin, _Estimator):
    """An embedding network, CatBoost or their blend, by validation. `result_` has the verdict."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        labels = check_array(column_or_1d(y, warn=True), dtype=None, ensure_2d=False)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        task = "binary" if len(self.classes_) <= 2 else "multiclass"
        return self._fit(X, codes, sample_weight, task)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability [n, n_classes]. One that no training row had gets zero."""
        predicted = self._predict(X)
        names = [f"{_TARGET}_proba_{code}" for code in range(len(self.classes_))]
        return predicted.reindex(columns=names, fill_value=0.0).to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]


class TabrayRegressor(RegressorMixin, _Estimator):
    """An embedding network, CatBoost or their blend, by validation. `result_` has the verdict."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        values = check_array(column_or_1d(y, warn=True), dtype=np.float64, ensure_2d=False)
        return self._fit(X, values, sample_weight, "regression")

    def predict(self, X: Any) -> np.ndarray:
        return self._predict(X)[_TARGET].to_numpy(copy=True)


class _Portable:
    """A model in a folder that lasts as long as it does. It pickles as its files' bytes."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._folder = Path(mkdtemp(prefix="tabray-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        for name, content in files.items():
            (self._folder / name).parent.mkdir(exist_ok=True)
            (self._folder / name).write_bytes(content)
        self.model = Model(self._folder)

    def __reduce__(self) -> tuple[type["_Portable"], tuple[dict[str, bytes]]]:
        return _Portable, (_files_in(self._folder),)


def _as_pandas(rows: Any) -> pd.DataFrame:
    """Wraps the Arrow arrays, so that no integer with gaps becomes a float."""
    table = as_arrow(rows, None)
    columns = [pd.arrays.ArrowExtensionArray(plain(cells)) for cells in table.columns]
    frame = pd.DataFrame(dict(enumerate(columns))).set_axis(table.column_names, axis=1)
    return frame.astype(dict.fromkeys(categories(rows, table), "category"))


def _files_in(folder: Path) -> dict[str, bytes]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
