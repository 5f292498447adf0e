"""Notices quote marks that were not meant as quotes, which a CSV reader takes without a word."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.table.dialect import Dialect

_LINE_BREAK = r"\r\n?|\n"
_MANY_LINES = 10


def swallowed_rows(
    batch: pa.RecordBatch, dialect: Dialect, is_padded: bool
) -> tuple[int, str] | None:
    """The column and text of a cell that runs from one stray quote to the next, over rows."""
    for index, column in enumerate(batch.columns):
        if not _has_any(column, "\r\n"):
            continue
        cells = column.filter(pc.match_substring_regex(column, _LINE_BREAK))
        n_delimiters = pc.count_substring(cells, dialect.delimiter).to_numpy()
        suspects = [
            cell
            for cell in cells.filter(n_delimiters >= batch.num_columns - 1).to_pylist()
            if _reads_as_rows(cell, index, batch.num_columns, dialect.delimiter)
            and (is_padded or not _is_prose(cell, dialect.delimiter))
        ]
        # Where cells do hold line breaks, some line will have a row's commas by chance.
        if len(suspects) < len(cells):
            n_likely = max(batch.num_columns, 3)
            suspects = [c for c in suspects if c.count(dialect.delimiter) > n_likely]
        if suspects:
            return index, suspects[0]
    return None


def may_have_escapes(batch: pa.RecordBatch, quote: str) -> bool:
    """Whether a cell has what is left of \\" when the backslash is taken for text."""
    pattern = rf"(?s)\\.*{re.escape(quote)}"
    return any(
        _has_any(column, "\\") and pc.any(pc.match_substring_regex(column, pattern)).as_py()
        for column in batch.columns
    )


def _reads_as_rows(cell: str, index: int, n_columns: int, delimiter: str) -> bool:
    """Whether each line, with the cells before or after it, is exactly one row wide."""
    first, *middle, last = re.split(_LINE_BREAK, cell)
    if n_columns == 1:
        return len(middle) > _MANY_LINES and all(middle) and delimiter not in cell
    return (
        first.count(delimiter) == n_columns - 1 - index
        and all(line.count(delimiter) == n_columns - 1 for line in middle if line.strip())
        # If a quoted cell of a later row ended it, that cell may have begun further right.
        and (last.count(delimiter) == index or (any(middle) and last.count(delimiter) > index))
    )


def _is_prose(cell: str, delimiter: str) -> bool:
    """Whether it has separators, each with a space after it. A padded file's rows do too."""
    return delimiter in ",;" and delimiter in cell and not re.search(rf"{delimiter}\S", cell)


def _has_any(text: pa.Array, characters: str) -> bool:
    """Whether any cell has one of them. Scanning the bytes is far faster than a match."""
    data = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    return any((data == ord(character)).any() for character in characters)
