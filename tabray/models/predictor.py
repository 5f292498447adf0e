"""A saved model's predictions for a stream of batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabray.errors import InputError, naming
from tabray.features import pretrained
from tabray.features.block import Block
from tabray.features.labels import Label
from tabray.models.saved import SavedModel, TargetSpec, models_of
from tabray.models.unseen import UnseenValues
from tabray.table.csv import CsvOptions
from tabray.table.frames import InMemory, as_arrow, is_in_memory
from tabray.table.schema import Weight
from tabray.table.source import Data, Table, open_present, open_table

_FEW_ROWS = 256
# Each of a network's members scores every class, so one output cell costs some hundred bytes.
_OUTPUT_CELLS = 1 << 19


class Predictor:
    """One request's choice of model and columns, applied a batch at a time."""

    def __init__(
        self,
        saved: SavedModel,
        model: str,
        keep: Sequence[str],
        warn: Callable[[str], None],
        csv: CsvOptions | None = None,
        threshold: float | None = None,
    ) -> None:
        if threshold is not None:
            _check_threshold(threshold, saved)
        self._threshold = threshold
        self._warned: set[str] = set()
        self.keep = tuple(dict.fromkeys(keep))
        self._saved, self._model, self._warn, self._csv = saved, model, warn, csv or CsvOptions()
        self._fields = saved.profile.fields.spelled(self._csv)
        self._needed = [*self.keep, *(column.name for column in self._fields.columns)]
        self._exposure = exposure = self._fields.exposure
        self._optional = [exposure.column.name] if exposure else []
        lists = ("history", "vector")
        self._singles = [c.name for c in self._fields.columns if c.kind not in lists]
        self._models = models_of(saved.blends(model))
        self.can_use_a_gpu = saved.can_use_a_gpu(model)
        self._names = list(map(_column_names, saved.target_specs, saved.profile.labels))
        outputs = [name for names in self._names for name in names]
        self._batch_rows = max(1, _OUTPUT_CELLS // len(outputs))
        if clash := next((name for name in self.keep if name in outputs), None):
            raise InputError(f'--keep "{clash}" has the name of a prediction. Rename or omit it.')

    def load(self) -> None:
        """Loads the weights now, and not for the first batch, so that any damage shows."""
        for name in self._models:
            self._saved.files.load(name)

    def open(self, data: Data) -> Table:
        if is_in_memory(data):
            data = self._as_arrow(data)
        typed = [*self.keep, *(c.name for c in self._fields.columns if c.wants_ordinals)]
        if self._optional:
            return open_present(data, self._needed, self._optional, self._csv, typed)
        return open_table(data, self._needed, only_required=True, keep=typed, csv=self._csv)

    def predict(self, data: Data) -> pa.Table:
        if isinstance(data, pd.DataFrame | Mapping | list):
            data = self._as_arrow(data)
            # Columns that need no matching skip what takes a fifth of one row's time.
            names = sorted({*self._needed, *self._optional})
            if len(data) < _FEW_ROWS and sorted(data.column_names) == names:
                return pa.concat_tables(self._predict_batches([(data, self._parse(data, ()))]))
        return pa.concat_tables(self.stream(self.open(data)))

    def stream(self, table: Table, unseen: UnseenValues | None = None) -> Iterator[pa.Table]:
        """For part of a larger table, `unseen` takes the counts that would else be warned of."""
        return self._predict_batches(self._parsed(table), unseen)

    def _as_arrow(self, data: InMemory) -> pa.Table:
        return as_arrow(data, [*self._needed, *self._optional], singles=self._singles)

    def _parsed(self, table: Table) -> Iterator[tuple[pa.Table, Block]]:
        """Yields at least one batch, so that a table with no rows still gets its columns."""
        is_empty = True
        for piece in table.pieces:
            for batch in piece.read():
                is_empty = False
                with naming(piece.name):
                    yield batch, self._parse(batch, piece.folders)
        if is_empty:
            # `empty_table` cannot make a union.
            batch = pa.table([pa.nulls(0, kind) for kind in table.schema.types], table.schema.names)
            yield batch, self._parse(batch, ())

    def _parse(self, batch: pa.Table, folders: Sequence[str]) -> Block:
        if self._exposure and (name := self._exposure.column.name) in batch.column_names:
            self._exposure.read(batch[name])  # here, so that a bad cell's file is named
        vectors = pretrained.encode_columns(self._fields.columns, batch, folders, self._warn)
        return self._fields.parse(batch, (), vectors, self._warn_once)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._warn(message)

    def _predict_batches(
        self, batches: Iterable[tuple[pa.Table, Block]], callers: UnseenValues | None = None
    ) -> Iterator[pa.Table]:
        unseen = callers or UnseenValues()
        for batch, block in batches:
            unseen.count(block, self._saved.files)
            if len(block) <= self._batch_rows:
                yield self._predict_batch(batch, block)
                continue
            for start in range(0, len(block), self._batch_rows):
                rows = slice(start, start + self._batch_rows)
                yield self._predict_batch(batch[rows], block[rows])
        for message in () if callers else unseen.warnings():
            self._warn(message)

    def _predict_batch(self, batch: pa.Table, block: Block) -> pa.Table:
        saved, columns = self._saved, {name: batch[name] for name in self.keep}
        scored = saved.scores(self._model, block)
        values = map(self._values, saved.target_specs, saved.profile.labels, scored)
        exposures = self._exposures(batch, self._exposure) if self._exposure else None
        for names, arrays in zip(self._names, values, strict=True):
            if exposures is not None:
                arrays = [rates * exposures for rates in arrays]
            columns |= zip(names, arrays, strict=True)
        return pa.Table.from_pydict(columns)

    def _exposures(self, batch: pa.Table, exposure: Weight) -> np.ndarray | float:
        if (name := exposure.column.name) in batch.column_names:
            return replace(exposure, unit=1.0).read(batch[name])
        self._warn_once(f'There is no column "{name}", so predictions are for an exposure of 1.')
        return 1.0

    def _values(self, spec: TargetSpec, label: Label, scores: np.ndarray) -> list[Any]:
        predictions = label.objective.predictions(scores)
        if label.task == "regression":
            return list(predictions.T)
        chosen = predictions.argmax(axis=1)
        if self._threshold is not None and label.task == "binary":
            chosen = (predictions[:, 1] >= self._threshold).astype(int)
        return [spec.labels.take(chosen), *predictions.T]


def output_names(spec: TargetSpec, label: Label) -> list[str]:
    """The columns of a target's values, or of its probabilities."""
    return [label.name + end for end in label.objective.column_suffixes(spec.labels.to_pylist())]


def _column_names(spec: TargetSpec, label: Label) -> list[str]:
    """For a target with classes, the predicted class comes before the probabilities."""
    return [label.name] * bool(label.shares) + output_names(spec, label)


def _check_threshold(threshold: float, saved: SavedModel) -> None:
    if not 0 <= threshold <= 1:
        raise InputError(f"--threshold is {threshold}. Give a probability, from 0 to 1.")
    if all(label.task != "binary" for label in saved.profile.labels):
        raise InputError("--threshold is for a target with two classes, and this run has none.")
