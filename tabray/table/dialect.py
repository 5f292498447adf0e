"""How a CSV file separates and quotes its cells, as DuckDB's sniffer sees it."""

import csv
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MAX_ROW_BYTES = 4 << 20


class Row(NamedTuple):
    start: int  # lines before it
    end: int  # lines up to its end
    cells: list[str]  # without padding


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    quote: str = '"'
    escape: str | None = None

    def rows(self, lines: Iterable[str], *, padded: bool = True) -> Iterator[Row]:
        """The rows that are not empty. If `padded`, spaces may come before an opening quote."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=padded,
        )
        start = 0
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(start, reader.line_num, stripped)
            start = reader.line_num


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
                    return Dialect(
                        found[0], "'" if quote == "'" else '"', "\\" if escape == "\\" else None
                    )
    return Dialect(delimiter or ",")
