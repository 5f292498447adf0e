"""A saved model's Shapley values for a stream of batches."""

from collections.abc import Callable, Container, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.labels import Label
from tabray.models.background import made_up_background, n_paths, read_background
from tabray.models.predictor import Predictor, output_names
from tabray.models.saved import SavedModel, TargetSpec
from tabray.models.shapley import Shapley
from tabray.objectives.base import LogLinked
from tabray.table.csv import CsvOptions

BASE = "base"
_SCORES_AT_ONCE = 1 << 17
_NO_BACKGROUND = (
    "An earlier version saved this model without background rows, so they are made up from each "
    "column's distribution. The values add up, but are rough. Fit or update it for better ones."
)


class Explainer(Predictor):
    """A predictor whose outputs are `base` and each column's Shapley value."""

    def __init__(
        self,
        saved: SavedModel,
        model: str,
        keep: Sequence[str],
        warn: Callable[[str], None],
        csv: CsvOptions | None = None,
    ) -> None:
        if saved.manifest.lists:
            raise InputError(
                "This run learned from a log, and has no target whose score could be explained. "
                "Fit on labelled rows, with --target."
            )
        super().__init__(saved, model, (), warn, csv)
        columns = [column.name for column in self._fields.columns]
        names = [BASE, *(_free(n, "_column", columns) if n == BASE else n for n in columns)]
        specs = zip(saved.target_specs, saved.profile.labels, strict=True)
        scores = [name for spec, label in specs for name in _score_names(spec, label)]
        self._outputs = names if len(scores) == 1 else [f"{s}:{n}" for s in scores for n in names]
        taken = {*self._outputs, *keep}
        self._copies = {_free(n, "_input", taken) if n in self._outputs else n: n for n in keep}
        self._needed = [*self._copies.values(), *self._needed]
        self.keep = tuple(name for name in self._copies if name in keep)  # under their own names
        self._batch_rows = max(1, _SCORES_AT_ONCE // (n_paths(saved) * len(self._outputs)))

    @cached_property
    def _shapley(self) -> Shapley:
        if (background := read_background(self._saved)) is None:
            self._warn(_NO_BACKGROUND)
            background = made_up_background(self._saved)
        return Shapley(self._fields, self.scores, background)

    def scores(self, block: Block) -> np.ndarray:
        """[n, n_scores]: what the values add up to."""
        raw = self._saved.scores(self._model, block)
        return np.hstack(list(map(_explained, self._saved.profile.labels, raw)))

    def _predict_batch(self, batch: pa.Table, block: Block) -> pa.Table:
        base = np.tile(self._shapley.base, (len(block), 1, 1))
        values = np.concatenate([base, self._shapley.values(block)], axis=1)
        by_output = values.T.reshape(len(self._outputs), len(block))
        copies = {name: batch[source] for name, source in self._copies.items()}
        return pa.Table.from_pydict(copies | dict(zip(self._outputs, by_output, strict=True)))


def _explained(label: Label, scores: np.ndarray) -> np.ndarray:
    """Raw scores in the user's terms: log odds, a prediction, or its log under a log link."""
    if label.task == "binary":
        return scores
    if label.task == "multiclass":  # what a column adds to every class changes no probability
        return scores - scores.mean(axis=1, keepdims=True)
    predictions = label.objective.predictions(scores)
    return np.log(predictions) if isinstance(label.objective, LogLinked) else predictions


def _score_names(spec: TargetSpec, label: Label) -> list[str]:
    if label.task == "regression":
        return output_names(spec, label)
    if label.task == "binary":
        return [label.name]
    return [f"{label.name}_{name}" for name in spec.labels.to_pylist()]


def _free(name: str, suffix: str, taken: Container[str]) -> str:
    while name in taken:
        name += suffix
    return name
