"""Writing a stream of batches as one CSV or Parquet file, whole or not at all."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from tabray.errors import InputError
from tabray.logs import logger
from tabray.storage import Location, move, partial_beside, reaching
from tabray.table.cells import Cells, as_text, plain

_SPACES = r"[\s\p{Z}]*"  # which a spreadsheet may trim before it looks
_FORMULA = rf"^([\t\r]|{_SPACES}[=+\-@])"
_NUMBER = r"^ *[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)? *$"
ADVICE = "Choose another --out."


def check_output(path: Location, overwrite: bool, other_form: str = "") -> None:
    if not path.name.lower().endswith((".csv", ".parquet")):
        raise InputError(f"--out {path} must end in .csv or .parquet{other_form}.")
    check_new(path, overwrite)


def check_new(path: Location, overwrite: bool) -> None:
    with reaching(path, ADVICE, "write"):
        if path.exists() and not (overwrite and path.is_file()):
            raise InputError(f"{path} exists. Choose another --out, or pass --overwrite.")


def is_csv(path: Location) -> bool:
    return path.name.lower().endswith(".csv")


def write_table(
    batches: Iterator[pa.Table],
    path: Location,
    overwrite: bool = True,
    escape_formulas: bool = True,
) -> None:
    """Write `batches`, of which there must be at least one."""
    with written_whole(path, overwrite) as partial:
        escaped = write_batches(batches, partial, is_csv(path), escape_formulas)
    warn_of_escapes(escaped, path)


@contextmanager
def written_whole(path: Location, overwrite: bool) -> Iterator[Location]:
    """A hidden file to write to, which becomes `path` if the block ends without an error."""
    partial = partial_beside(path)
    with reaching(path, ADVICE, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(b"")  # fails before any work is done
    try:
        yield partial
        check_new(path, overwrite)  # another command may have written it since
        with reaching(path, ADVICE, "write"):
            move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_batches(
    batches: Iterator[pa.Table], path: Location, as_csv: bool, escape_formulas: bool
) -> Counter[str]:
    """Write straight to `path`, and return how many formulas were escaped in each column."""
    escaped = Counter[str]()
    if as_csv:
        batches = (_for_csv(batch, escaped if escape_formulas else None) for batch in batches)
    writer_type = pyarrow.csv.CSVWriter if as_csv else pyarrow.parquet.ParquetWriter
    first = next(batches)
    with path.open("wb") as file, writer_type(file, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_table(batch)
    return +escaped


def warn_of_escapes(escaped: Counter[str], path: Location) -> None:
    if escaped:
        listed = ", ".join(f"{count:,} in {where}" for where, count in escaped.items())
        logger.warning(
            f"{escaped.total():,} cell(s) of {path} got a leading ', so that a spreadsheet does "
            f"not run them ({listed:.500}). They no longer match the originals: for a join, pass "
            "--no-escape-formulas or write Parquet."
        )


def _csv_cells(name: str, cells: Cells) -> pa.Array:
    """Numbers, times and booleans as they are, and all else as the text that will be written."""
    cells = plain(cells)
    if pa.types.is_primitive(cells.type) or pa.types.is_decimal(cells.type):
        return cells
    try:
        return as_text(cells)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(f'CSV cannot hold the column "{name}". Write Parquet instead.') from None


def _for_csv(batch: pa.Table, counts: Counter[str] | None) -> pa.Table:
    """The batch as CSV holds it. If `counts` is given, formulas are escaped and counted in it."""
    names = pa.array(batch.column_names, pa.string())
    columns = list(map(_csv_cells, batch.column_names, batch.columns))
    if counts is not None:
        names, counts["the header"] = _escaped(names)
        for index, name in enumerate(batch.column_names):
            if columns[index].type == pa.string():
                columns[index], n_changed = _escaped(columns[index])
                counts[f'"{name}"'] += n_changed
    return pa.table(columns, names=names.to_pylist())


def _escaped(cells: pa.Array) -> tuple[pa.Array, int]:
    """The cells with a quote before each formula, such as `=1+1`, and how many got one."""
    is_number = pc.match_substring_regex(cells, _NUMBER)
    is_formula = pc.and_not(pc.match_substring_regex(cells, _FORMULA), is_number)
    quoted = pc.binary_join_element_wise("'", cells, "")
    return pc.if_else(is_formula, quoted, cells), pc.sum(is_formula).as_py() or 0
