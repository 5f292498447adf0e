"""How a CSV file separates and quotes its cells, as DuckDB's sniffer sees it."""

import csv
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

MAX_ROW_BYTES = 4 << 20
DELIMITERS = ",;\t|"


class Row(NamedTuple):
    start: int  # lines before it
    end: int  # lines up to its end
    cells: list[str]  # without padding


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    quote: str | None = '"'
    escape: str | None = None

    def rows(self, lines: Iterable[str], *, padded: bool = True) -> Iterator[Row]:
        """The rows that are not empty. If `padded`, spaces may come before an opening quote."""
        reader, start = self._reader(lines, padded), 0
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(start, reader.line_num, stripped)
            start = reader.line_num

    def misquoted_lines(self, lines: Iterable[str]) -> Iterator[tuple[int, str]]:
        """Each line, and its number, where a cell goes on after its closing quote or has none."""
        latest = ""
        reader = self._reader((latest := line for line in lines), padded=True, strict=True)
        while True:
            try:
                if next(reader, None) is None:
                    return
            except csv.Error:
                yield reader.line_num, latest

    def keeping_escapes(self, text: str) -> str:
        """Double the escape mark in \\N or C:\\temp, since readers drop every single one."""
        if not self.escape or self.escape not in text:
            return text
        escape, special = self.escape, re.escape(f"{self.escape}{self.quote or ''}{self.delimiter}")
        pattern = rf"({re.escape(escape)}[{special}\r\n])|{re.escape(escape)}"
        return re.sub(pattern, lambda match: match[1] or 2 * escape, text)

    def _reader(self, lines: Iterable[str], padded: bool, strict: bool = False) -> Any:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        return csv.reader(
            map(self.keeping_escapes, lines),
            delimiter=self.delimiter,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=padded,
            strict=strict,
        )


def sniff(lines: list[str], delimiter: str | None) -> Dialect:
    """The dialect of a file that starts with `lines`."""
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
                    # It takes any pair of apostrophes for quotes, and a backslash on slight signs.
                    quotes = '"', *("'" * (quote == "'"))
                    escapes = None, *("\\" * (escape == "\\"))
                    dialects = [Dialect(found[0], q, e) for q in quotes for e in escapes]
                    return min(dialects, key=lambda dialect: _misfit(dialect, lines))
    return Dialect(delimiter or ",")


def _misfit(dialect: Dialect, lines: list[str]) -> tuple[int, int, bool]:
    """Ragged rows, broken quotes, and whether the header or a column is all in apostrophes."""
    rows = [row.cells for row in dialect.rows(lines)]
    columns = zip(*(cells for cells in rows[1:] if len(cells) == len(rows[-1])), strict=True)
    is_enclosed = any(
        any(cells) and all(re.fullmatch("'.*'", cell) for cell in cells if cell)
        for cells in (*rows[:1], *columns)
    )
    n_broken = len(list(dialect.misquoted_lines(lines)))
    return len(set(map(len, rows))), n_broken, is_enclosed
