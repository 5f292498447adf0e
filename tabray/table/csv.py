"""CSV files: DuckDB finds the dialect, and Arrow streams every column as text."""

import codecs
import csv
import io
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tabray.errors import InputError
from tabray.table.files import File

# Marks a field that is text only because its file has no types.
UNTYPED = {b"tabray": b"untyped"}

_HEAD_LINES = 200
_BLOCK_BYTES = 4 << 20  # also the longest row


@dataclass(frozen=True)
class CsvOptions:
    delimiter: str | None = None
    skip_rows: int | None = None  # lines above the header
    header: bool | None = None  # None: there is one, unless `names` are given
    names: tuple[str, ...] = ()
    decimal: str | None = None
    date_format: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        elif self.delimiter is not None and len(self.delimiter.strip()) == 1:
            object.__setattr__(self, "delimiter", self.delimiter.strip())
        if (mark := self.delimiter) is not None and (
            len(mark) != 1 or not mark.isascii() or mark in '"\r\n'
        ):
            raise InputError(f'--delimiter is "{mark}". Give one ASCII character, or "tab".')
        if self.decimal not in (None, ".", ","):
            raise InputError(f'--decimal is "{self.decimal}". Use "." or ",".')
        if (self.skip_rows or 0) < 0:
            raise InputError(f"--skip-rows is {self.skip_rows}. Give a number of lines, from 0.")
        try:
            "x".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f'--encoding "{self.encoding}" is unknown. Try cp1252, latin-1 or utf-16.'
            ) from None
        if self.date_format is not None:
            try:
                pd.to_datetime(["x"], format=self.date_format, errors="coerce")
                self.date_format.index("%")
            except Exception:  # pandas raises ValueError or re.error
                raise InputError(
                    f'--date-format "{self.date_format}" is not a strptime format, like %d/%m/%Y.'
                ) from None


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    quote: str = '"'
    escape: str | None = None

    def rows(self, lines: Iterable[str]) -> Iterator[tuple[int, int, list[str]]]:
        """Each row that is not empty, with the number of lines before it and up to its end."""
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=self.delimiter != " ",
        )
        start = 0
        with suppress(csv.Error):  # a cell beyond the csv module's limit; Arrow has none
            for cells in reader:
                if any(stripped := [cell.strip() for cell in cells]):
                    yield start, reader.line_num, stripped
                start = reader.line_num


@dataclass(frozen=True)
class CsvFile:
    file: File
    encoding: str
    dialect: Dialect
    names: tuple[str, ...]
    header: tuple[str, ...]  # as written; empty if there is none
    n_lines_above: int  # of the first data row
    is_empty: bool

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Every column is read whatever `columns` says, as all decide whether a row is empty."""
        ragged = []

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.replace(self.dialect.delimiter, "").strip():
                return "skip"
            ragged.append(row)
            return "error"

        with _decoding(self.file, self.encoding), self.file.open() as stream:
            try:
                for batch in pyarrow.csv.open_csv(
                    stream,
                    pyarrow.csv.ReadOptions(
                        use_threads=False,
                        block_size=_BLOCK_BYTES,
                        skip_rows=self.n_lines_above,
                        column_names=self.names,
                        encoding=self.encoding,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.dialect.delimiter,
                        quote_char=self.dialect.quote,
                        escape_char=self.dialect.escape or False,
                        newlines_in_values=True,
                        invalid_row_handler=on_ragged,
                    ),
                    pyarrow.csv.ConvertOptions(
                        column_types=dict.fromkeys(self.names, pa.string()),
                        null_values=[""],
                        strings_can_be_null=True,
                    ),
                ):
                    batch = _without_rows(batch, [""] * len(self.names))
                    # Files joined with `cat` repeat their header.
                    yield _without_rows(batch, self.header) if len(self.header) > 1 else batch
            except pa.ArrowInvalid as error:
                if ragged:
                    raise self._ragged(ragged[0]) from None
                if "invalid UTF8" in str(error):
                    raise UnicodeError from error
                raise

    def _ragged(self, row: pyarrow.csv.InvalidRow) -> InputError:
        # Arrow counts rows, which blank lines and quoted line breaks set apart from lines.
        with _open_text(self.file, self.encoding) as text:
            rows = self.dialect.rows(islice(text, self.n_lines_above, None))
            starts = (start for start, _, cells in rows if len(cells) != len(self.names))
            line = next((self.n_lines_above + start + 1 for start in starts), row.number)
        return InputError(
            f"{self.file.name}, line {line}, has {row.actual_columns} cells where "
            f"{row.expected_columns} are expected: {row.text:.80}\n"
            "Correct or remove that line, or set --delimiter or --skip-rows."
        )


def open_csv(
    file: File, options: CsvOptions, wanted: Sequence[str], likely: Dialect | None = None
) -> CsvFile | None:
    """Find the dialect and header; None for a blank file. The header names `wanted` columns.

    `likely` is the dialect of a sibling shard, which saves sniffing each of thousands.
    """
    encoding = codecs.lookup(options.encoding or "utf-8").name
    n_skipped = options.skip_rows or 0
    with _open_text(file, encoding) as text:
        lines = list(islice(text, n_skipped, n_skipped + _HEAD_LINES))
    folded = {name.strip().casefold() for name in wanted}

    def n_wanted(cells: list[str]) -> int:
        return len(folded.intersection(cell.casefold() for cell in cells))

    def best_match(dialect: Dialect) -> int:
        return max((n_wanted(cells) for _, _, cells in dialect.rows(lines)), default=0)

    dialect = likely if likely and best_match(likely) else _sniff(lines, options.delimiter)
    if not options.delimiter and not best_match(dialect):
        # Titles and decimal commas can mislead the sniffer; the header settles it.
        dialect = max([dialect, *(replace(dialect, delimiter=d) for d in ",;\t|")], key=best_match)
    rows = list(dialect.rows(lines))
    if not rows:
        return None

    width = Counter(len(cells) for _, _, cells in reversed(rows)).most_common(1)[0][0]
    has_header = options.header if options.header is not None else not options.names
    if options.header is None and options.names and rows[0][2] == list(options.names):
        has_header = True
    start, end, cells = rows[0]
    if has_header and options.skip_rows is None:

        def likeness(row: tuple[int, int, list[str]]) -> tuple[int, bool]:
            return n_wanted(row[2]), len(row[2]) == width and 2 * sum(map(bool, row[2])) >= width

        start, end, cells = max(rows, key=likeness)
    if options.names and len(options.names) != len(cells):
        raise InputError(
            f"{file.name} has {len(cells)} columns, but --names gives {len(options.names)}. "
            "Name each one, or set --delimiter or --skip-rows."
        )
    names = options.names or tuple(
        (cell or f"Unnamed: {index}") if has_header else f"column{index + 1}"
        for index, cell in enumerate(cells)
    )
    n_above = end if has_header else start
    is_empty = len(lines) < _HEAD_LINES and rows[-1][1] <= n_above
    header = tuple(cells) if has_header else ()
    return CsvFile(file, encoding, dialect, names, header, n_skipped + n_above, is_empty)


def _sniff(lines: list[str], delimiter: str | None) -> Dialect:
    import duckdb

    offline: dict = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=offline) as database:
        # A copy, since DuckDB may not know the file's store, compression or encoding.
        head = Path(folder, "head.csv")
        head.write_text("".join(lines), encoding="utf-8")
        given, arguments = (", delim=?", [str(head), delimiter]) if delimiter else ("", [str(head)])
        # Strictly it sees one column where a row is ragged.
        for leniency in ("", ", null_padding=true, strict_mode=false"):
            query = (
                "SELECT Delimiter, Quote, Escape, len(Columns) "
                f"FROM sniff_csv(?, all_varchar=true{given}{leniency})"
            )
            with suppress(duckdb.Error):
                found, quote, escape, n_columns = database.execute(query, arguments).fetchall()[0]
                if n_columns > 1:
                    return Dialect(
                        found[0], "'" if quote == "'" else '"', "\\" if escape == "\\" else None
                    )
    return Dialect(delimiter or ",")


@contextmanager
def _decoding(file: File, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{file.name} is not {encoding} text. If it is a CSV file, name its encoding, "
            "as in --encoding cp1252 or --encoding utf-16."
        ) from None


@contextmanager
def _open_text(file: File, encoding: str) -> Iterator[Iterator[str]]:
    with _decoding(file, encoding), file.open() as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)
        yield map(_checked, text)


def _checked(line: str) -> str:
    if "\0" in line:  # UTF-16 without its mark is valid UTF-8
        raise UnicodeError
    return line


def _without_rows(batch: pa.RecordBatch, cells: Sequence[str]) -> pa.RecordBatch:
    """Drop the rows that equal `cells`, padding aside."""
    same = np.ones(batch.num_rows, dtype=bool)
    for column, cell in zip(batch.columns, cells, strict=True):
        equal = pc.equal(pc.utf8_trim_whitespace(column), cell).fill_null(not cell)
        same &= equal.to_numpy(zero_copy_only=False)
        if not same.any():
            return batch
    return batch.filter(~same)
