"""A saved model's folder, and its predictions for a stream of batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from tabray.errors import InputError, naming
from tabray.features import pretrained
from tabray.features.block import Block
from tabray.models.documents import read_document
from tabray.models.members import Members
from tabray.scoring.losses import log_probabilities, predicted_values
from tabray.scoring.mixture import Mixture
from tabray.storage import locate, reaching
from tabray.table.csv import CsvOptions
from tabray.table.schema import Target
from tabray.table.shards import as_arrow
from tabray.table.source import Data, Table, open_table

MODEL_FILE = "model.json"
_FEW_ROWS = 256


@dataclass(frozen=True)
class Answer:
    """How one target is predicted."""

    target: Target
    mixtures: dict[str, Mixture]  # by the name that `--model` takes
    shipped: str

    @cached_property
    def labels(self) -> pa.Array:
        return self.target.labels()

    @cached_property
    def output_names(self) -> list[str]:
        name = self.target.name
        return [name, *(f"{name}_proba_{label}" for label in self.labels.to_pylist())]


@dataclass(frozen=True)
class Manifest:
    answers: tuple[Answer, ...]


class Saved:
    def __init__(self, path: str | Path) -> None:
        """`path` is a run, or the `model` folder of one."""
        run = locate(path)
        with reaching(run, "Check the address, and that you may read it."):
            self.folder = run / "model" if (run / "model").is_dir() else run
            is_there = (self.folder / MODEL_FILE).exists()
        if not is_there:
            raise InputError(
                f"{path} holds no model: {self.folder / MODEL_FILE} is missing. "
                "Give the --out folder of a finished run."
            )
        self.answers = read_document(self.folder / MODEL_FILE, Manifest).answers
        self.members = Members(self.folder)
        self.profile = self.members.profile

    def mixtures(self, model: str) -> list[Mixture]:
        """For each target."""
        known = ["best", *self.answers[0].mixtures]
        if model not in known:
            raise InputError(f'This run has no model "{model}". It has {", ".join(known)}.')
        return [a.mixtures[a.shipped if model == "best" else model] for a in self.answers]

    def scores(self, model: str, block: Block) -> list[np.ndarray]:
        """Calibrated raw scores [n, n_outputs] for each target."""
        mixtures = self.mixtures(model)
        raw = {member: self.members.scores(member, block) for member in members_of(mixtures)}
        return [
            mixture.apply({member: scores[index] for member, scores in raw.items()})
            for index, mixture in enumerate(mixtures)
        ]


class Predictor:
    """One request's choice of model and columns, applied a batch at a time."""

    def __init__(
        self,
        saved: Saved,
        model: str,
        keep: Sequence[str],
        warn: Callable[[str], None],
        csv: CsvOptions | None = None,
    ) -> None:
        self.keep = tuple(dict.fromkeys(keep))
        self._saved, self._model, self._warn, self._csv = saved, model, warn, csv or CsvOptions()
        self._fields = saved.profile.fields.spelled(self._csv)
        self._needed = [*self.keep, *(column.name for column in self._fields.columns)]
        for member in members_of(saved.mixtures(model)):
            saved.members.load(member)
        outputs = [name for answer in saved.answers for name in answer.output_names]
        if clash := next((name for name in self.keep if name in outputs), None):
            raise InputError(f'--keep "{clash}" has the name of a prediction. Rename or omit it.')

    def open(self, data: Data) -> Table:
        return open_table(data, self._needed, only_required=True, csv=self._csv)

    def predict(self, data: Data) -> pa.Table:
        if isinstance(data, pd.DataFrame | Mapping | list):
            data = as_arrow(data, self._needed)
            # Columns that need no matching skip what takes a fifth of one row's time.
            if len(data) < _FEW_ROWS and sorted(data.column_names) == sorted(set(self._needed)):
                return self._predict(data, ())
        return pa.concat_tables(self.stream(self.open(data)))

    def stream(self, table: Table) -> Iterator[pa.Table]:
        """At least one batch, so that a table with no rows still gets its columns."""
        is_empty = True
        for piece in table.pieces:
            for batch in piece.read():
                is_empty = False
                with naming(piece.name):
                    yield self._predict(batch, piece.folders)
        if is_empty:
            yield self._predict(table.schema.empty_table(), ())

    def _predict(self, batch: pa.Table, folders: Sequence[str]) -> pa.Table:
        saved, block = self._saved, self._fields.parse(batch, (), self._encode(batch, folders))
        columns = {name: batch[name] for name in self.keep}
        scored = zip(
            saved.answers, saved.profile.labels, saved.scores(self._model, block), strict=True
        )
        for answer, label, scores in scored:
            if label.task == "regression":
                values = [predicted_values(label, scores)]
            else:
                probabilities = np.exp(log_probabilities(scores))
                values = [answer.labels.take(probabilities.argmax(axis=1)), *probabilities.T]
            columns |= dict(zip(answer.output_names, values, strict=True))
        return pa.Table.from_pydict(columns)

    def _encode(self, batch: pa.Table, folders: Sequence[str]) -> dict[str, np.ndarray]:
        encoded = {}
        for column in self._fields.columns:
            if column.model:
                values = pretrained.contents(column, batch[column.name], folders)
                encoded[column.name] = vectors = pretrained.encode(column, values)
                if len(lost := pretrained.unreadable(values, vectors).drop_null()):
                    self._warn(pretrained.describe_unreadable(column, lost))
        return encoded


def members_of(mixtures: Iterable[Mixture]) -> set[str]:
    return {member for mixture in mixtures for member in mixture.weights}
