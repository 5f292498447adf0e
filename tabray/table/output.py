"""Writing a stream of batches as one CSV or Parquet file, whole or not at all."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from tabray.errors import InputError

_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def check_output(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"--out {path} must end in .csv or .parquet.")
    if path.exists() and not (overwrite and path.is_file()):
        raise InputError(f"{path} exists. Choose another --out, or pass --overwrite.")


def write_table(batches: Iterator[pa.Table], path: Path) -> None:
    """`batches` must yield at least once."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = TemporaryDirectory(prefix=".tabray-", dir=path.parent)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error
    is_csv = path.suffix.lower() == ".csv"
    batches = map(_for_spreadsheets, batches) if is_csv else batches
    with scratch as folder:
        first, partial = next(batches), Path(folder) / path.name
        writer_type = pyarrow.csv.CSVWriter if is_csv else pyarrow.parquet.ParquetWriter
        with writer_type(str(partial), first.schema) as writer:
            for batch in chain([first], batches):
                writer.write_table(batch)
        partial.replace(path)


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
