"""Quotes, escapes and --null: every row as it was written, or an error with its line."""

import csv
import io

import numpy as np
import pyarrow as pa
import pytest

from tabray.errors import InputError
from tabray.table.csv import CsvOptions
from tabray.table.source import open_table


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (path := tmp_path / "data.csv").write_bytes(content.encode(options.get("encoding", "utf8")))
        (piece,) = open_table(path, ["query"], csv=CsvOptions(**options)).pieces
        return pa.concat_tables(piece.read())["query"].to_pylist()

    return read


def written(odd, delimiter=",", position=1, n_others=2, n_rows=1000, end="\n"):
    """A file that no writer has quoted, and its queries."""
    queries = [odd.get(row, f"q{row % 30}") for row in range(n_rows)]
    rows = [[f"c{column}" for column in range(n_others)]]
    rows += [[str(row)] * n_others for row in range(n_rows)]
    for cells, query in zip(rows, ["query", *queries], strict=True):
        cells.insert(position, query)
    return "".join(delimiter.join(cells) + end for cells in rows), queries


@pytest.mark.parametrize("odd", [{5: "'80s hits", 50: "keep on rockin'"}, {5: "'Heroes'"}])
def test_apostrophes_are_text(read, odd):
    content, queries = written(odd)
    assert read(content) == queries


def test_a_file_that_is_quoted_with_apostrophes(read):
    assert read("x,query\n1,'a, b'\n2,c\n3,d\n") == ["a, b", "c", "d"]
    assert read("x,query\n1,'a'\n2,'c'\n") == ["a", "c"]
    assert read("'x','query'\n1,2\n") == ["2"]
    assert read(written({900: "'a, b'"})[0], quote="'")[900] == "a, b"


@pytest.mark.parametrize(
    ("delimiter", "position", "n_others", "end"),
    [("\t", 1, 2, "\n"), (",", 0, 1, "\r\n"), (";", 3, 3, "\n"), (",", 1, 2, "\r")],
)
@pytest.mark.parametrize(("first", "last"), [(5, 50), (500, 900), (700, 701), (990, 999)])
def test_stray_quotes_are_an_error_until_a_flag_settles_them(
    read, delimiter, position, n_others, end, first, last
):
    odd = {first: '"best buy', last: 'tv 32"'}
    content, queries = written(odd, delimiter, position, n_others, end=end)
    with pytest.raises(InputError, match=rf"line {first + 2},.*line {last + 2}\..*--quote none"):
        read(content)
    assert read(content, quote="none") == queries
    assert len(read(content, quote='"')) == len(queries) - (last - first)


@pytest.mark.parametrize(
    ("odd", "n_others"),
    [
        ({500: '"best buy', 600: '"whole"'}, 2),
        ({300: '"two\nlines"', 500: '"best buy', 600: '"other'}, 2),
        ({500: '"best buy', 600: 'tv 32"'}, 0),
    ],
)
def test_other_ways_for_a_quote_to_swallow_rows(read, odd, n_others):
    with pytest.raises(InputError, match="--quote none"):
        read(written(odd, n_others=n_others)[0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "odd", [{900: r'"tv 32\""', 950: r'"tv 40\""'}, {900: r'"say \"hi\" to é"'}]
)
def test_late_backslashes_name_their_flag(read, odd, encoding):
    content, queries = written(odd | {7: r"C:\temp"})
    with pytest.raises(InputError, match=r"line 9\d\d.*--escape"):
        read(content, encoding=encoding)
    meant = [query[1:-1].replace('\\"', '"') if '"' in query else query for query in queries]
    assert read(content, escape="\\", encoding=encoding) == meant


def test_backslashes_in_the_first_rows_are_found(read):
    assert read('x,query\n1,"tv 32\\""\n2,"a \\"b\\", c"\n3,d\n') == ['tv 32"', 'a "b", c', "d"]


@pytest.mark.parametrize("seed", range(12))
def test_whatever_a_csv_writer_quotes_comes_back(read, seed):
    rng = np.random.default_rng(seed)
    pieces = ["word", "it's ", ", ", "\n", '"', "1,000", "\\", "\n\n", " and "]
    queries = [f"a{''.join(rng.choice(pieces, rng.integers(8)))}z" for _ in range(400)]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    others = [f"c{column}" for column in range(1 + seed % 3)]
    writer.writerows([query, *others] for query in ["query", *queries])
    assert read(text.getvalue()) == queries


def test_null_markers(read):
    content = "x,query\n1,\\N\n2,N\n3, NULL\n4,-999.0\n5,a\\,b\n\\N,\\N\n"
    found = read(content, null=("\\N", "NULL", "-999"), escape="\\")
    assert found == [None, "N", None, None, "a,b", None]


@pytest.mark.parametrize("row", [3, 900])
def test_a_row_past_the_limit_is_refused_wherever_it_is(read, row):
    with pytest.raises(InputError, match="more than 4 MB"):
        read(written({row: "z" * (5 << 20)})[0])
    assert len(read(written({row: "z" * (3 << 20)})[0])) == 1000


@pytest.mark.parametrize("option", [{"quote": "ab"}, {"escape": "é"}, {"quote": ","}])
def test_bad_marks_name_their_flag(option):
    with pytest.raises(InputError, match=f"--{next(iter(option))}"):
        CsvOptions(**option)


def test_stray_quotes_are_noticed_where_a_space_follows_each_comma(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        'id, item, y\n1, "tv, 0\n2, pc, 1\n3, 32", 0\n4, a, 1\n'
    )
    with pytest.raises(InputError, match="down to line 4"):
        open_table(path, ["id"]).pieces[0].count()
    assert open_table(path, ["id"], csv=CsvOptions(quote="none")).pieces[0].count() == 4
