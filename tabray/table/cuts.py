"""Cuts a large CSV file between rows, so that its parts can be read side by side.

A line break ends a row or is inside quotes, and only all that precedes it can tell which. So each
range of bytes is surveyed for both cases, and the surveys are then chained from the first.
"""

import codecs
import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from tabray.table.csv import CsvFile
from tabray.table.dialect import MAX_ROW_BYTES
from tabray.table.files import Excerpt, reading

RANGE_BYTES = 8 * MAX_ROW_BYTES
# In these, a byte that looks like a quote or a line break is one.
_PLAIN_ENCODING = re.compile(r"utf-8.*|ascii|iso8859-\d+|cp(125\d|437|85\d)|mac-\w+|koi8-\w")


@dataclass(frozen=True)
class Survey:
    """A range of bytes: its whole lines, and the parts of a line before and after them."""

    before: bytes
    lines: range  # their positions in the file
    after: bytes
    row_bytes: dict[bool, int]  # of the lines, in whole rows; by whether they start inside quotes


@dataclass(frozen=True)
class CsvPart:
    """The rows in some bytes of a file, which start at its top or with a line break."""

    whole: CsvFile
    span: range

    def batches(self, columns: Sequence[str]) -> Iterable[pa.RecordBatch]:
        whole, start = self.whole, self.span.start
        # A blank line, so that batches end where the whole file's do: some checks judge a batch.
        content = b" " * (start % MAX_ROW_BYTES) + whole.file.read(self.span)
        part = replace(
            whole,
            file=Excerpt(whole.file.location, whole.file.name, len(content), content=content),
            n_lines_above=0 if start else whole.n_lines_above,
            has_last_row=self.span.stop == whole.file.size,
        )
        try:
            return list(part.batches(columns))
        except ValueError:
            # Only a reading from the top knows the line, and which mistake is the first.
            deque(whole.batches(columns), maxlen=0)
        settled = replace(whole.options, quote="none", escape="none")  # it was a false alarm
        return replace(part, options=settled, has_last_row=False).batches(columns)


def ranges_to_survey(text: CsvFile) -> list[range]:
    """None if the file is small or cannot be cut. The last part's bytes need no survey."""
    is_plain = _PLAIN_ENCODING.fullmatch(text.encoding) and not text.file.is_compressed
    # Python's reader, which splits padded files, has other rules for escapes than Arrow.
    if not is_plain or (text.is_padded and text.dialect.escape):
        return []
    starts = range(0, text.file.size - RANGE_BYTES + 1, RANGE_BYTES)
    return [range(start, stop) for start, stop in pairwise(starts)]


def survey(text: CsvFile, span: range) -> Survey | None:
    """None if the range has no whole line of data."""
    with reading(text.file.name):
        content = text.file.read(span)
    # What follows an escaped break depends on more than being inside quotes.
    unescaped = f"[^{_literal(text.dialect.escape)}]" if text.dialect.escape else "."
    if span.start:
        top = re.search(rf"(?s){unescaped}[\r\n]".encode(), content)
    else:
        mark = codecs.BOM_UTF8 if text.encoding.startswith("utf-8") else b""
        above = rb"(?:%b)?(?>[^\r\n]*(?:\r\n?|\n)){%d}" % (mark, text.n_lines_above)
        top = re.match(above, content)
    rest = re.compile(rf"(?s).*{unescaped}[\r\n]".encode())
    if not top or not (lines := rest.match(content, top.end())):
        return None
    start, stop = lines.span()
    row_bytes = {quoted: _row_bytes(text, lines[0], quoted) for quoted in (False, True)}
    before = content[:start] if span.start else b""
    return Survey(before, span[start:stop], content[stop:], row_bytes)


def cut(text: CsvFile, surveys: Iterable[Survey | None]) -> list[CsvFile | CsvPart]:
    """The file's parts. If no row ends in some range it stays whole, to be refused for that row."""
    cuts, is_quoted, unfinished = [], False, b""
    for found in surveys:
        if found is None:
            return [text]
        line = unfinished + found.before
        is_quoted = _row_bytes(text, line, is_quoted) < len(line)
        if not (n_bytes := found.row_bytes[is_quoted]):
            return [text]
        cuts.append(found.lines[n_bytes - 1])
        is_quoted, unfinished = n_bytes < len(found.lines), found.after
    spans = pairwise([0, *cuts, text.file.size])
    return [CsvPart(text, range(*span)) for span in spans] if cuts else [text]


def _row_bytes(text: CsvFile, lines: bytes, is_quoted: bool) -> int:
    """How many of the bytes of whole lines come before the end of their last whole row."""
    dialect = text.dialect
    if not dialect.quote or dialect.quote.encode() not in lines:
        return 0 if is_quoted else len(lines)
    delimiter, quote, escape = map(_literal, (dialect.delimiter, dialect.quote, dialect.escape))

    def any_but(characters: str) -> str:
        return f"(?:[^{characters}{escape}]|{escape}.)" if escape else f"[^{characters}]"

    # As Arrow reads it: a quote is plain text, unless it starts a cell.
    ends, space = rf"{delimiter}\r\n", " " * text.is_padded
    padding, rest = " *" * text.is_padded, f"{any_but(ends)}*"
    closed = f"(?:{any_but(quote)}|{quote}{quote})*{quote}(?:{any_but(ends + quote)}{rest})?"
    cell = f"{padding}(?:{quote}{closed}|{any_but(ends + quote + space)}{rest})?"
    row_end = rf"(?:{delimiter}{cell})*[\r\n]"
    rows = rf"(?s)\A{(closed + row_end) * is_quoted}(?:{cell}{row_end})*"
    # Arrow's RE2 never backtracks, so its time and memory do not depend on the text.
    left = pc.replace_substring_regex(pa.scalar(lines, pa.large_binary()), rows, b"")
    return len(lines) - left.as_buffer().size


def _literal(character: str | None) -> str:
    return rf"\x{ord(character):02x}" if character else ""
