"""`tabray predict`: streams a table through a saved model."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from time import monotonic

import pyarrow as pa

from tabray.models.model import Model, Predictor
from tabray.table.csv import CsvOptions
from tabray.table.output import check_output, write_table

_SECONDS_BETWEEN_REPORTS = 10


def predict(
    run: str,
    data: str,
    out: Path,
    model: str,
    keep: Sequence[str],
    csv: CsvOptions,
    overwrite: bool,
    say: Callable[[str], None],
) -> None:
    check_output(out, overwrite)
    predictor = Predictor(Model(run), model, keep, csv)
    table = predictor.open(data)

    def counted() -> Iterator[pa.Table]:
        n_rows, reported = 0, monotonic()
        for batch in predictor.stream(table):
            yield batch
            n_rows += len(batch)
            if monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                say(f"  {n_rows:,} rows")
                reported = monotonic()
        say(f"Predicted {n_rows:,} rows into {out}")

    write_table(counted(), out)
