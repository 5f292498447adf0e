"""What `tabray.load` returns: rows in, predictions out, whichever model is behind them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from tabray.errors import InputError, naming
from tabray.features.fields import Fields
from tabray.models.documents import read_document
from tabray.models.members import Members
from tabray.scoring.losses import log_probabilities, predicted_values
from tabray.scoring.mixture import Mixture
from tabray.storage import locate, reaching
from tabray.table.csv import CsvOptions
from tabray.table.schema import Target
from tabray.table.source import Table, open_table

MODEL_FILE = "model.json"


@dataclass(frozen=True)
class Answer:
    """How one target is predicted."""

    target: Target
    mixtures: dict[str, Mixture]  # by the name that `--model` takes
    shipped: str


@dataclass(frozen=True)
class Manifest:
    answers: tuple[Answer, ...]


class Model:
    def __init__(self, path: str | Path) -> None:
        """`path` is a run, or the `model` folder of one."""
        run = locate(path)
        with reaching(run, "Check the address, and that you may read it."):
            folder = run / "model" if (run / "model").is_dir() else run
            is_there = (folder / MODEL_FILE).exists()
        if not is_there:
            raise InputError(
                f"{path} holds no model: {folder / MODEL_FILE} is missing. "
                "Give the --out folder of a finished run."
            )
        self._answers = read_document(folder / MODEL_FILE, Manifest).answers
        self._members = Members(folder)
        for mixture in self._mixtures("best"):
            for member in mixture.weights:
                self._members.load(member)

    def predict(
        self,
        data: pd.DataFrame | pa.Table | str | Path,
        *,
        model: str = "best",
        keep: Sequence[str] = (),
    ) -> pd.DataFrame:
        """One row for each row of `data`: the `keep` columns, each target and its probabilities.

        `model` is `best` (what the run shipped), `network`, `catboost` or `blend`.
        """
        predictor = Predictor(self, model, (keep,) if isinstance(keep, str) else tuple(keep))
        frame = pa.concat_tables(predictor.stream(predictor.open(data))).to_pandas()
        if isinstance(data, pd.DataFrame):
            frame.index = data.index
            for name in set(predictor.keep) & set(data.columns):
                frame[name] = data[name].array  # in the caller's own type
        return frame

    def _mixtures(self, model: str) -> list[Mixture]:
        known = ["best", *self._answers[0].mixtures]
        if model not in known:
            raise InputError(f'This run has no model "{model}". It has {", ".join(known)}.')
        return [a.mixtures[a.shipped if model == "best" else model] for a in self._answers]


class Predictor:
    """One request's choice of model and columns, applied a batch at a time."""

    def __init__(
        self, model: Model, name: str, keep: Sequence[str], csv: CsvOptions | None = None
    ) -> None:
        self.keep = tuple(dict.fromkeys(keep))
        self._csv = csv or CsvOptions()
        self._members, self._mixtures = model._members, model._mixtures(name)
        self._targets = [answer.target for answer in model._answers]
        self._fields = _spelled(self._members.profile.fields, self._csv)
        outputs = [name for target in self._targets for name in _output_names(target)]
        if clash := next((name for name in self.keep if name in outputs), None):
            raise InputError(f'--keep "{clash}" has the name of a prediction. Rename or omit it.')

    def open(self, data: pd.DataFrame | pa.Table | str | Path) -> Table:
        needed = [*self.keep, *(column.name for column in self._fields.columns)]
        return open_table(data, needed, only_required=True, csv=self._csv)

    def stream(self, table: Table) -> Iterator[pa.Table]:
        """At least one batch, so that a table with no rows still gets its columns."""
        is_empty = True
        for piece in table.pieces:
            for batch in piece.read():
                is_empty = False
                with naming(piece.name):
                    yield self.predict(batch)
        if is_empty:
            yield self.predict(table.schema.empty_table())

    def predict(self, batch: pa.Table) -> pa.Table:
        block = self._fields.parse(batch)
        needed = {member for mixture in self._mixtures for member in mixture.weights}
        raw = {member: self._members.scores(member, block) for member in needed}
        columns = {name: batch[name] for name in self.keep}
        for index, label in enumerate(self._members.profile.labels):
            target = self._targets[index]
            scores = self._mixtures[index].apply({m: values[index] for m, values in raw.items()})
            if label.task == "regression":
                values = [predicted_values(label, scores)]
            else:
                probabilities = np.exp(log_probabilities(scores))
                values = [target.labels(probabilities.argmax(axis=1)), *probabilities.T]
            columns |= dict(zip(_output_names(target), values, strict=True))
        return pa.table(columns)


def _output_names(target: Target) -> list[str]:
    labels = target.labels(np.arange(len(target.classes))).to_pylist()
    return [target.name, *(f"{target.name}_proba_{label}" for label in labels)]


def _spelled(fields: Fields, csv: CsvOptions) -> Fields:
    """For a file written unlike the training data: --decimal and --date-format win."""
    changes = {key: value for key in ("decimal", "date_format") if (value := getattr(csv, key))}
    ids, numbers = (
        tuple(replace(field, column=replace(field.column, **changes)) for field in group)
        for group in (fields.ids, fields.numbers)
    )
    return Fields(ids, numbers)
