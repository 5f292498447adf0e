"""CSV files: DuckDB finds the dialect, and Arrow streams every column as text."""

import codecs
import io
import re
import shlex
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tabray.errors import InputError
from tabray.table.cells import folded_name, mask
from tabray.table.dialect import DELIMITERS, MAX_ROW_BYTES, Dialect, Row, sniff
from tabray.table.files import File, check_width
from tabray.table.numbers import parse_numbers, possible_marks
from tabray.table.options import CsvOptions as CsvOptions
from tabray.table.quotes import may_have_escapes, swallowed_rows

# Marks a field that is text only because its file has no types.
UNTYPED = {b"tabray": b"untyped"}

_HEAD_LINES = 200
_PADDED_BATCH_ROWS = 10_000
_TOTAL = re.compile(r"\s*(grand |sub)?(totals?|sum)\s*:?\s*", re.I)


@dataclass(frozen=True)
class CsvFile:
    """A CSV file whose dialect and header are known."""

    file: File
    encoding: str
    dialect: Dialect
    names: tuple[str, ...]
    header: tuple[str, ...]  # as written; empty if there is none
    n_lines_above: int  # of the first data row
    is_empty: bool
    is_padded: bool  # as in `1, "a, b"`, or aligned with spaces, which Arrow cannot split
    options: CsvOptions
    has_last_row: bool = True  # unless `file` is an excerpt from further up

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Stream the rows with every column, since all of them decide whether a row is empty."""
        last, last_line, quote = None, None, self.dialect.quote
        is_escape_open = self.options.escape is None and self.dialect.escape is None
        for batch in self._padded_batches() if self.is_padded else self._arrow_batches():
            self._check_lengths(batch)
            if quote and is_escape_open and may_have_escapes(batch, quote):
                last_line = self._check_escapes()
                is_escape_open = False
            if self.options.quote is None:
                self._check_stray_quotes(batch)
            batch = _without_rows(batch, [""] * len(self.names))
            last = batch if batch.num_rows else last
            # Files joined with `cat` repeat their header.
            yield _without_rows(batch, self.header) if len(self.header) > 1 else batch
        if last is not None and self.has_last_row:
            self._check_last_quote(last.columns[-1][-1].as_py() or "", last_line)
            self._check_for_totals(last)

    def _arrow_batches(self) -> Iterator[pa.RecordBatch]:
        ragged = []

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.replace(self.dialect.delimiter, "").strip():
                return "skip"
            ragged.append(row)
            return "error"

        reading = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=MAX_ROW_BYTES,
            skip_rows=self.n_lines_above,
            column_names=self.names,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.dialect.delimiter,
            quote_char=self.dialect.quote or False,
            escape_char=self.dialect.escape or False,
            newlines_in_values=True,
            invalid_row_handler=on_ragged,
        )
        as_text = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(self.names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )
        with _decoding(self.file, self.encoding), self.file.open() as stream:
            try:
                yield from pyarrow.csv.open_csv(self._as_utf8(stream), reading, parsing, as_text)
            except pa.ArrowInvalid as error:
                if ragged:
                    deque(self._checked_rows(), maxlen=0)  # Arrow counts rows; this finds the line
                if "invalid UTF8" in str(error):
                    raise UnicodeError from error
                if "straddl" in str(error):
                    raise _long_row(self.file) from error
                raise

    def _as_utf8(self, stream: pa.NativeFile) -> pa.NativeFile:
        """The stream in UTF-8, with the escape marks doubled that Arrow would drop."""
        stream = pa.transcoding_input_stream(stream, self.encoding, "utf-8")
        if not (escape := self.dialect.escape):
            return stream
        held = ""

        def transform(chunk: pa.Buffer) -> bytes:
            nonlocal held
            text = held + chunk.to_pybytes().decode("latin-1")  # byte for byte
            end = len(text.rstrip(escape)) if len(chunk) else len(text)
            held = text[end:]  # what a last mark means shows in the next chunk
            return self.dialect.keeping_escapes(text[:end]).encode("latin-1")

        return pa.TransformInputStream(stream, transform)

    def _padded_batches(self) -> Iterator[pa.RecordBatch]:
        rows = self._checked_rows()
        while chunk := list(islice(rows, _PADDED_BATCH_ROWS)):
            columns = [[cell or None for cell in cells] for cells in zip(*chunk, strict=True)]
            yield pa.record_batch([pa.array(c, pa.string()) for c in columns], list(self.names))

    def _checked_rows(self) -> Iterator[list[str]]:
        with _open_text(self.file, self.encoding) as text:
            lines = islice(text, self.n_lines_above, None)
            for start, _, cells in self.dialect.rows(lines, padded=self.is_padded):
                if len(cells) != len(self.names):
                    raise InputError(
                        f"{self.file.name}, line {self.n_lines_above + start + 1}, has "
                        f"{len(cells)} cells where {len(self.names)} are expected: "
                        f"{self.dialect.delimiter.join(cells)!r:.80}. Correct or remove that line, "
                        "or set --delimiter, --quote, --escape or --skip-rows."
                    )
                yield cells

    def _check_lengths(self, batch: pa.RecordBatch) -> None:
        """Refuse a long row, which Arrow takes or not depending on where it starts."""
        lengths = (pc.binary_length(cells).fill_null(0).to_numpy() for cells in batch.columns)
        if batch.nbytes > MAX_ROW_BYTES and np.max(sum(lengths)) > MAX_ROW_BYTES:
            raise _long_row(self.file)

    def _check_escapes(self) -> str:
        """Returns the last line that is not blank, which saves reading the file a third time."""
        escaped, last_line = f"\\{self.dialect.quote}", ""
        with _open_text(self.file, self.encoding) as text:
            lines = ((last_line := line) if line.strip() else line for line in text)
            for number, line in self.dialect.misquoted_lines(lines):
                if escaped in line:
                    raise InputError(
                        f"{self.file.name}, line {number}, has {escaped} in a quoted cell: "
                        f"{line.strip():.80}. If the backslash keeps that quote from ending the "
                        "cell, as Spark and MySQL write it, pass --escape '\\'. If not, pass "
                        "--escape none."
                    )
        return last_line

    def _check_stray_quotes(self, batch: pa.RecordBatch) -> None:
        if not (found := swallowed_rows(batch, self.dialect, self.is_padded)):
            return
        index, cell = found
        with _open_text(self.file, self.encoding) as text:
            rows = self.dialect.rows(text, padded=self.is_padded)
            words = cell.split()  # whatever the line breaks
            holders = (row for row in rows if "".join(row.cells[index:][:1]).split() == words)
            start, end, _ = next(holders, Row(0, 0, []))
        raise InputError(
            f"{self.file.name}, line {start + 1}, has a quote ({self.dialect.quote}) in column "
            f'"{self.names[index]}" that takes in the rows down to line {end}. If quotes are plain '
            "text in this file, pass --quote none, and if a backslash guards them, --escape '\\'. "
            f"If those lines are one cell, pass --quote {shlex.quote(self.dialect.quote or '')}."
        )

    def _check_last_quote(self, last_cell: str, last_line: str | None) -> None:
        """Refuse a quote left open in the last column, which takes in all the rows below it."""
        if "\n" not in last_cell or not self.dialect.quote:
            return
        if last_line is None:
            with _open_text(self.file, self.encoding) as text:
                (last_line,) = deque(filter(str.strip, text), maxlen=1)
        if not last_line.rstrip().endswith(self.dialect.quote):
            raise InputError(
                f"{self.file.name} has a quote that is never closed, before {last_cell!r:.60}. "
                "Close or remove it, or pass --quote none."
            )

    def _check_for_totals(self, last: pa.RecordBatch) -> None:
        """Refuse a spreadsheet's last row of sums, but not a firm that is called Total."""
        cells = [column[-1].as_py() for column in last.columns]
        label = next(filter(None, cells), "")
        others = [cell for cell in cells if cell and cell != label]
        if not _TOTAL.fullmatch(label) or not possible_marks(pa.array(others, pa.string())):
            return
        is_whole = len(others) == len(cells) - 1
        if not is_whole or _ends_with_a_sum(last):
            raise InputError(
                f'{self.file.name} ends with a row of totals, "{label.strip()}". Remove it, or '
                "move it up if it is a row like the others."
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
    for delimiter in options.delimiter or DELIMITERS:  # before the sniffer, which would be slow
        for row in Dialect(delimiter).rows(lines[:1]):
            check_width(file.name, len(row.cells))
    folded = set(map(folded_name, wanted))

    def n_wanted(cells: list[str]) -> int:
        return len(folded.intersection(cell.casefold() for cell in cells))

    def best_match(dialect: Dialect) -> int:
        return max((n_wanted(cells) for _, _, cells in dialect.rows(lines)), default=0)

    dialect = likely if likely and best_match(likely) else sniff(lines, options.delimiter)
    dialect = options.laid_over(dialect)
    if not options.delimiter and not best_match(dialect):
        # Titles and decimal commas can mislead the sniffer; the header settles it.
        candidates = [dialect, *(replace(dialect, delimiter=mark) for mark in DELIMITERS)]
        dialect = max(candidates, key=best_match)
    rows = list(dialect.rows(lines))
    if not rows:
        return None

    width = Counter(len(cells) for _, _, cells in reversed(rows)).most_common(1)[0][0]

    def header_likeness(row: Row) -> tuple[int, bool]:
        is_filled = len(row.cells) == width and 2 * sum(map(bool, row.cells)) >= width
        return n_wanted(row.cells), is_filled

    if (has_header := options.header) is None:
        has_header = not options.names or rows[0].cells == list(options.names)
    may_have_title = has_header and options.skip_rows is None
    start, end, cells = max(rows, key=header_likeness) if may_have_title else rows[0]
    if options.names and len(options.names) != len(cells):
        raise InputError(
            f"{file.name} has {len(cells)} columns, but --names gives {len(options.names)}. "
            "Name each one, or set --delimiter or --skip-rows."
        )
    names = options.names or tuple(
        (cell or _unnamed(index, cells)) if has_header else f"column{index + 1}"
        for index, cell in enumerate(cells)
    )
    n_above = end if has_header else start
    is_empty = len(lines) < _HEAD_LINES and rows[-1].end <= n_above
    header = tuple(cells) if has_header else ()
    is_padded = rows != list(dialect.rows(lines, padded=False))
    n_above += n_skipped
    return CsvFile(file, encoding, dialect, names, header, n_above, is_empty, is_padded, options)


def _unnamed(index: int, header: Sequence[str]) -> str:
    """pandas' name for a column without one. A file that pandas saved holds earlier such names."""
    names = (f"Unnamed: {index}" + f".{n}" * bool(n) for n in range(len(header)))
    return next(name for name in names if name not in header)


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
        yield map(partial(_checked, file), iter(partial(text.readline, MAX_ROW_BYTES + 1), ""))


def _long_row(file: File) -> InputError:
    return InputError(
        f"{file.name} has a row of more than {MAX_ROW_BYTES >> 20} MB, which is the limit in CSV. "
        "If a stray quote joins rows, pass --quote none. If not, save it as Parquet."
    )


def _checked(file: File, line: str) -> str:
    if len(line) > MAX_ROW_BYTES:
        raise _long_row(file)
    if "\0" in line:  # UTF-16 without its mark is valid UTF-8
        raise UnicodeError
    return line


def _ends_with_a_sum(batch: pa.RecordBatch) -> bool:
    """Whether a column ends with its sum, or with more, as it does after earlier batches."""
    columns = [parse_numbers(cells, mark).values for cells in batch.columns for mark in ".,"]
    is_sum = (values[-1] >= 0.999 * np.nansum(values[:-1]) > 0 for values in columns)
    return len(batch) > 3 and any(is_sum)


def _without_rows(batch: pa.RecordBatch, cells: Sequence[str]) -> pa.RecordBatch:
    """Drop the rows that equal `cells`, padding aside."""
    same = np.ones(batch.num_rows, dtype=bool)
    for column, cell in zip(batch.columns, cells, strict=True):
        same &= mask(pc.equal(pc.utf8_trim_whitespace(column), cell).fill_null(not cell))
        if not same.any():
            return batch
    return batch.filter(~same)
