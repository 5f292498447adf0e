"""Writing a stream of batches as one CSV or Parquet file, whole or not at all."""

from collections.abc import Iterator
from itertools import chain
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from tabray.errors import InputError
from tabray.storage import Location, move, reaching

_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def check_output(path: Location, overwrite: bool) -> None:
    if not path.name.lower().endswith((".csv", ".parquet")):
        raise InputError(f"--out {path} must end in .csv or .parquet.")
    with reaching(path, "Choose another --out.", "write"):
        if path.exists() and not (overwrite and path.is_file()):
            raise InputError(f"{path} exists. Choose another --out, or pass --overwrite.")


def is_csv(path: Location) -> bool:
    return path.name.lower().endswith(".csv")


def write_table(batches: Iterator[pa.Table], path: Location) -> None:
    """`batches` must yield at least once."""
    partial = path.parent / f".tabray-{uuid4().hex}"
    batches = map(_for_spreadsheets, batches) if is_csv(path) else batches
    writer_type = pyarrow.csv.CSVWriter if is_csv(path) else pyarrow.parquet.ParquetWriter
    with reaching(path, "Choose another --out.", "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(b"")  # fails before any work is done
    try:
        first = next(batches)
        with partial.open("wb") as file, writer_type(file, first.schema) as writer:
            for batch in chain([first], batches):
                writer.write_table(batch)
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _for_spreadsheets(batch: pa.Table) -> pa.Table:
    for field in batch.schema:
        if pa.types.is_nested(field.type):
            raise InputError(f'CSV cannot hold the column "{field.name}". Write Parquet instead.')
    columns = [_as_text(c) if c.type == pa.string() else c for c in batch.columns]
    return pa.table(columns, names=_as_text(pa.array(batch.column_names)).to_pylist())


def _as_text(cells: pa.Array) -> pa.Array:
    """A leading quote keeps a spreadsheet from running `=1+1`."""
    is_number = pc.match_substring_regex(cells, _NUMBER)
    is_formula = pc.and_not(pc.match_substring_regex(cells, _FORMULA), is_number)
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
