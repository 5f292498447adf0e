"""`tabray predict`: streams a table through a saved model, on Ray Data if there is a cluster."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Literal

import pyarrow as pa

from tabray.cluster.session import is_in_cluster, output_to, ray_session
from tabray.models.model import Model, Predictor
from tabray.table.csv import CsvOptions
from tabray.table.output import check_output, write_table
from tabray.table.source import Table

_SECONDS_BETWEEN_REPORTS = 10


@dataclass(frozen=True)
class Prediction:
    run: str
    model: str = "best"
    keep: Sequence[str] = ()
    engine: Literal["auto", "ray", "local"] = "auto"
    csv: CsvOptions = field(default_factory=CsvOptions)

    def predictor(self) -> Predictor:
        return Predictor(Model(self.run), self.model, self.keep, self.csv)


def predict(
    wanted: Prediction, data: str, out: Path, overwrite: bool, say: Callable[[str], None]
) -> None:
    check_output(out, overwrite)
    predictor = wanted.predictor()
    table = predictor.open(data)
    on_ray = wanted.engine == "ray" or (wanted.engine == "auto" and is_in_cluster())
    with ExitStack() as stack:
        if on_ray and table.pieces:
            say("Predicting on Ray Data")
            stack.enter_context(output_to(Path(os.devnull)))  # Ray keeps logs of its own
            stack.enter_context(ray_session())
            from tabray.cluster.data import stream
            from tabray.cluster.errors import plain_input_errors

            stack.enter_context(plain_input_errors())
            wanted = replace(wanted, run=str(Path(wanted.run).absolute()))
            parts = [replace(table, pieces=(piece,)) for piece in table.pieces]
            batches = stream([partial(_predict_part, wanted, part) for part in parts])
        else:
            batches = predictor.stream(table)
        write_table(_counted(batches, say), out)
    say(f"Wrote {out}")


def _predict_part(wanted: Prediction, part: Table) -> Iterator[pa.Table]:
    """Each task maps the model's files itself."""
    return wanted.predictor().stream(part)


def _counted(batches: Iterator[pa.Table], say: Callable[[str], None]) -> Iterator[pa.Table]:
    n_rows, reported = 0, monotonic()
    for batch in batches:
        yield batch
        n_rows += len(batch)
        if monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            say(f"  {n_rows:,} rows")
            reported = monotonic()
    say(f"Predicted {n_rows:,} rows")
