"""scikit-learn estimators around `tabray.fit`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tabray.api.jobs import job_of, showing_progress
from tabray.api.loaded import LoadedModel
from tabray.cluster.predicting import open_dataset
from tabray.commands.fit import fit
from tabray.config.overrides import check_override, parse_path
from tabray.errors import InputError
from tabray.machine.hardware import Device
from tabray.models.held import HeldFiles
from tabray.table.cells import plain
from tabray.table.frames import as_arrow, categories, index_names, is_frame

_TARGET, _WEIGHT = "(target)", "(weight)"
_FEWEST_ROWS = 4  # two to train on, and one each to validate and test
_EXPLAINED_ROWS = 128
_Portable = LoadedModel  # the name in the first release's pickles
_FLAGS = ("categorical", "metric", "threads", "device", "loss", "quantiles", "tweedie_power")
_SETTINGS = {
    "epochs": "training.epochs",
    "learning_rate": "training.learning_rate",
    "batch_size": "training.batch_size",
    "weight_decay": "training.weight_decay",
    "embedding_dim": "categorical.dim",
    "width": "network.width",
    "depth": "network.depth",
    "dropout": "network.dropout",
    "members": "network.members",
    "max_trees": "catboost.max_trees",
    "tree_depth": "catboost.depth",
}


# The defaults are class attributes too, and so stand in for any that an older pickle lacks.
@dataclass(kw_only=True, eq=False, repr=False)
class _Estimator(BaseEstimator):
    epochs: float | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    weight_decay: float | None = None
    embedding_dim: int | str | None = None
    width: int | None = None
    depth: int | None = None
    dropout: float | None = None
    members: int | None = None
    max_trees: int | None = None
    tree_depth: int | None = None
    categorical: str | Sequence[str] | None = None
    metric: str | None = None
    baseline: bool = True
    refit: bool = True
    threads: int | None = None
    device: Device | None = None
    options: Mapping[str, Any] | None = None
    random_state: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    @property
    def model_(self) -> LoadedModel:
        """The fitted model, as `tabray.load` returns it. Its target is called `(target)`."""
        check_is_fitted(self)
        return self._model

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of the importance to the shipped model."""
        by_column = self._permutation_importances() or self._shapley_importances()
        gains = np.maximum([by_column.get(name, 0) for name in self._names()], 0)
        return gains / (gains.sum() or 1)

    def _permutation_importances(self) -> dict[str, float]:
        """By column. Empty unless the run has measured every field."""
        rises: dict[str, float] = {}
        for field in self.model_.saved.profile.fields.all:
            if (rise := self.result_["columns"][field.name].get("shipped_importance")) is None:
                return {}
            rises[field.column.name] = rises.get(field.column.name, 0) + rise
        return rises

    def _shapley_importances(self) -> dict[str, float]:
        """By column, the mean size of its Shapley values. They are slow, and so are kept."""
        if (sample := getattr(self, "_sample", None)) is None:
            raise AttributeError("An earlier version fitted this, and measured none. Fit it again.")
        if not self._mean_shapley:
            names = [column.name for column in self.model_.saved.profile.fields.columns]
            sizes = self.model_.explain(sample, **self._hardware()).abs().mean().to_numpy()
            by_score = sizes.reshape(-1, 1 + len(names))[:, 1:]  # without each score's base
            self._mean_shapley.update(zip(names, by_score.sum(axis=0), strict=True))
        return self._mean_shapley

    def _fit(self, rows: Any, targets: np.ndarray, weights: Any, eval_set: Any, task: str) -> Self:
        frame = self._labelled(rows, targets, weights, reset=True)
        if isinstance(rows, pd.DataFrame) and (names := index_names(rows)):
            warnings.warn(
                f'The index "{names[0]}" is left out, as everywhere in scikit-learn. To learn from '
                "it, make it a column with reset_index().",
                stacklevel=3,
            )
        if len(frame) < _FEWEST_ROWS:
            raise InputError(f"tabray needs {_FEWEST_ROWS} rows, and got {len(frame)} sample(s).")
        options: dict[str, Any] = {"target": _TARGET, "task": task, "seed": self.random_state}
        options |= {"baseline": self.baseline, "refit": self.refit, **self._options()}
        if eval_set:  # a refit would train on its rows, and so flatter any score on them
            options |= {"valid": (valid := self._labelled(*eval_set)), "refit": False}
            if _WEIGHT in frame or _WEIGHT in valid:
                frame[_WEIGHT], valid[_WEIGHT] = (part.get(_WEIGHT, 1.0) for part in (frame, valid))
        if _WEIGHT in frame:
            options = {"weight": _WEIGHT} | options
        with TemporaryDirectory(prefix="tabray-") as out, showing_progress(quiet=True):
            job = job_of(frame, options | {"out": out})
            job = replace(job, has_report=False, overrides={**job.overrides, **self._overrides()})
            if not is_frame(rows):  # an array's whole numbers are seldom ids
                numbers = frame.select_dtypes("number")
                job = replace(job, table=job.table.by_default("numeric", numbers))
            self.result_ = fit(job)
            self._model = LoadedModel(HeldFiles(out).contents(), open_dataset)
        sample = frame[list(self._names())].sample(min(_EXPLAINED_ROWS, len(frame)), random_state=0)
        self._sample = None if self._permutation_importances() else sample
        self._mean_shapley: dict[str, float] = {}
        return self

    def _options(self) -> dict[str, Any]:
        """`options`, with the arguments that are flags laid over them."""
        flags = {name: getattr(self, name, None) for name in _FLAGS}
        return {**(self.options or {}), **{k: v for k, v in flags.items() if v is not None}}

    def _overrides(self) -> dict[tuple[str, ...], Any]:
        given = {parse_path(key): getattr(self, name) for name, key in _SETTINGS.items()}
        return {path: check_override(path, v) for path, v in given.items() if v is not None}

    def _predict(self, rows: Any) -> pd.DataFrame:
        return self.model_.predict(self._as_frame(rows, reset=False), **self._hardware())

    def _hardware(self) -> dict[str, Any]:
        return {k: v for k, v in self._options().items() if k in ("threads", "device")}

    def _labelled(
        self, rows: Any, targets: np.ndarray, weights: Any, reset: bool = False
    ) -> pd.DataFrame:
        frame = self._as_frame(rows, reset)
        weights = np.full(len(frame), weights) if np.isscalar(weights) else weights
        check_consistent_length(frame, targets, weights)
        frame[_TARGET] = targets
        if weights is not None:
            frame[_WEIGHT] = column_or_1d(weights)
        return frame

    def _as_frame(self, rows: Any, reset: bool) -> pd.DataFrame:
        if not is_frame(rows) or isinstance(rows, pd.Series):
            rows = check_array(rows, dtype=None, ensure_all_finite=False, estimator=self)
        elif not isinstance(rows, pd.DataFrame):
            rows = _as_pandas(rows)
        validate_data(self, rows, reset=reset, skip_check_array=True)
        frame = pd.DataFrame(rows).set_axis(self._names(), axis=1)
        return frame.reset_index(drop=True).infer_objects()

    def _names(self) -> Sequence[str]:
        check_is_fitted(self, "n_features_in_")
        return getattr(self, "feature_names_in_", [f"x{n}" for n in range(self.n_features_in_)])


class TabrayClassifier(ClassifierMixin, _Estimator):
    """An embedding network, CatBoost or their blend, by validation. `result_` has the verdict.

    The arguments from `epochs` to `members` are the network's settings, and `max_trees` and
    `tree_depth` are CatBoost's. None leaves one at its default for the table. The rest are the
    flags of those names, and `options` has any other arguments of `tabray.fit`. The seed is 0 if
    `random_state` is None.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, eval_set: Any = None) -> Self:
        """`eval_set` has the validation rows: `(X, y)` or `(X, y, weights)`, or a list's last."""
        labels = check_array(column_or_1d(y, warn=True), dtype=None, ensure_2d=False)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        task = "binary" if len(self.classes_) <= 2 else "multiclass"
        return self._fit(X, codes, sample_weight, _read_eval_set(eval_set, self._codes), task)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability [n, n_classes]. One that no training row had gets zero."""
        predicted = self._predict(X)
        names = [f"{_TARGET}_proba_{code}" for code in range(len(self.classes_))]
        return predicted.reindex(columns=names, fill_value=0.0).to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]

    def _codes(self, y: Any) -> np.ndarray:
        labels = column_or_1d(y, warn=True)
        if len(unknown := labels[~np.isin(labels, self.classes_)]):
            raise InputError(f"eval_set has the label {unknown.tolist()[0]!r:.80}, which y lacks.")
        return np.searchsorted(self.classes_, labels)


@dataclass(kw_only=True, eq=False, repr=False)
class TabrayRegressor(RegressorMixin, _Estimator):
    """`TabrayClassifier` for numbers. It also takes the flags that choose a loss."""

    loss: str | None = None
    quantiles: Sequence[float] | None = None
    tweedie_power: float | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, eval_set: Any = None) -> Self:
        """`eval_set` is as for the classifier."""
        valid = _read_eval_set(eval_set, _numbers)
        return self._fit(X, _numbers(y), sample_weight, valid, "regression")

    def predict(self, X: Any) -> np.ndarray:
        """The predictions [n], or under several quantiles [n, n_quantiles], lowest first."""
        predicted = self._predict(X).to_numpy(copy=True)
        return predicted[:, 0] if predicted.shape[1] == 1 else predicted

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or under quantiles the mean of their `d2_pinball_score`. Higher is better."""
        (label,) = self.model_.saved.profile.labels
        if not label.quantiles:
            return float(super().score(X, y, sample_weight))
        each = zip(label.quantiles, self._predict(X).to_numpy().T, strict=True)
        scores = [
            d2_pinball_score(y, ends, sample_weight=sample_weight, alpha=q) for q, ends in each
        ]
        return float(np.mean(scores))


def _numbers(y: Any) -> np.ndarray:
    return check_array(column_or_1d(y, warn=True), dtype=np.float64, ensure_2d=False)


def _read_eval_set(given: Any, read: Callable[[Any], np.ndarray]) -> tuple[Any, Any, Any] | None:
    """Its rows, targets and weights. Of several sets the last one counts, as in CatBoost."""
    if given is None or (isinstance(given, list) and not given):
        return None
    is_several = isinstance(given, list) and isinstance(given[-1], tuple)
    chosen = given[-1] if is_several else given
    if not isinstance(chosen, tuple | list) or len(chosen) not in (2, 3):
        raise InputError("eval_set must be (X, y), (X, y, weights) or a list of such tuples.")
    rows, targets, *weights = chosen
    return rows, read(targets), weights[0] if weights else None


def _as_pandas(rows: Any) -> pd.DataFrame:
    """Wraps the Arrow arrays, so that no integer with gaps becomes a float."""
    table = as_arrow(rows, None)
    columns = [pd.arrays.ArrowExtensionArray(plain(cells)) for cells in table.columns]
    frame = pd.DataFrame(dict(enumerate(columns))).set_axis(table.column_names, axis=1)
    return frame.astype(dict.fromkeys(categories(rows, table), "category"))
