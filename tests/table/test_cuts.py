"""A CSV file in parts gives the rows, or the error, that it gives whole."""

import gzip
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tabray.engine.local import LocalEngine
from tabray.engine.pieces import cut_large_files
from tabray.errors import InputError
from tabray.table import cuts
from tabray.table.csv import CsvOptions
from tabray.table.dialect import MAX_ROW_BYTES
from tabray.table.source import open_table


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Gives a file's table whole, and cut."""

    def opened(content, range_bytes=500, name="data.csv", **options):
        monkeypatch.setattr(cuts, "RANGE_BYTES", range_bytes)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        whole = open_table(tmp_path / name, ["y"], csv=CsvOptions(**options))
        return whole, cut_large_files(whole, LocalEngine())

    return opened


def batches(table):
    return [batch for piece in table.pieces for batch in piece.read()]


def rows(table):
    return pa.concat_tables(batches(table)).to_pylist()


def awkward_file(rng):
    """Its bytes, the options to read it with, and its number of rows."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    delimiter, quote, end = pick(*",;\t|"), pick('"', '"', "'"), pick("\n", "\r\n", "\r")
    escape, padding = pick((None, ""), (None, ""), ("\\", ""), (None, " "))
    encoding = pick("utf-8", "utf-8-sig", "cp1252")
    plain = ["a", "é", " ", quote, 2 * quote, "\\N"]
    quoted = ["a", "é", " ", delimiter, "\n", "\r\n", "\r", 2 * quote, f"{end}{2 * quote}"]
    if escape:
        escaped = [escape + mark for mark in (escape, quote, delimiter, "\n")]
        plain, quoted = [*plain, *escaped, f"{escape}\n{quote}"], [*quoted, *escaped]

    def cell():
        if rng.random() < 0.5:
            return "x" + "".join(pick(*plain) for _ in range(rng.integers(4)))
        inside = "".join(pick(*quoted) for _ in range(rng.integers(6)))
        return f"{padding}{quote}{inside}{quote}" + pick("", "", "", f"z{quote}")

    header = delimiter.join(["x", "y", "z"]) + end
    lines = [f"1{delimiter}{padding}{quote}2{quote}{delimiter}3{end}"] * 200  # to be sniffed
    for _ in range(300):
        cells = [cell(), cell()]
        cells.insert(rng.integers(3), "filled")
        lines.append(delimiter.join(cells) + end + pick(*[""] * 9, end, header))
    title = pick("", f"The 32{quote} report{end}{end}")
    text = title + header + "".join(lines) + delimiter.join("123") + pick("", end)
    options = {"delimiter": delimiter, "quote": quote, "escape": escape or "none"}
    return text.encode(encoding), options | {"encoding": encoding.removesuffix("-sig")}, 501


@pytest.mark.parametrize("seed", range(60))
def test_the_parts_hold_the_rows_of_the_whole(opened, seed):
    rng = np.random.default_rng(seed)
    content, options, n_rows = awkward_file(rng)
    range_bytes = int(rng.integers(150, 600))
    whole, parts = opened(content, range_bytes, **options)
    assert len(parts.pieces) == len(content) // range_bytes
    assert len(expected := rows(whole)) == n_rows
    assert rows(parts) == expected


def test_a_quote_in_a_skipped_line_or_after_a_mark_opens_what_it_does_whole(opened):
    body = '"a\nb",1\n' * 300
    for content, options in [
        (f'"Report\nx,y\n{body}', {"skip_rows": 1}),
        (f'\ufeff"a\n",1\n{body}', {"names": ("x", "y")}),
        ("x,y\n" + "\ufeffa,1\n" * 300, {}),  # Arrow drops a mark at the start of what it reads
    ]:
        whole, parts = opened(content, **options)
        assert len(parts.pieces) > 3
        assert rows(parts) == rows(whole)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({700: b"1,2,3,4", 900: b"1"}, "line 703, has 4 cells"),
        ({700: b'1,"best buy,3', 705: b'1,tv 32",3'}, "line 703,.*down to line 708"),
        ({700: rb'1,"say \"hi\" to",3'}, "line 703,.*--escape"),
        ({700: b"1,b,3\n" * 2000 + b"1,\xfc,3"}, "--encoding"),
        ({995: b'1,2,"3'}, "quote"),
        ({999: b"Total,,3000"}, "row of totals"),
    ],
)
def test_a_mistake_gets_the_message_that_it_gets_whole(opened, odd, message):
    lines = [odd.get(row, b"%d,b,3" % row) for row in range(1000)]
    whole, parts = opened(b"\n".join([b"Title", b"x,y,z", *lines, b""]))
    assert len(parts.pieces) > 10
    with pytest.raises(InputError, match=message) as expected:
        rows(whole)
    with pytest.raises(InputError) as found:
        rows(replace(parts, pieces=parts.pieces[::-1]))  # tasks end in any order
    assert str(found.value) == str(expected.value)


def test_what_looks_wrong_only_in_a_part_is_accepted(opened):
    lines = ["1,b"] * 1000
    lines[300], lines[800] = '1,"two\nlines"', '1,"like\nrows,too"'
    whole, parts = opened("\n".join(["x,y", *lines, *["Total,"] * 400, "1,b"]))
    assert len(parts.pieces) > 10
    assert rows(parts) == rows(whole)


def test_batches_end_where_they_do_whole(opened):
    lines = (f'{row},"{"a" * (row % 1999)}\nb"\n' for row in range(18_000))
    whole, parts = opened("x,y\n" + "".join(lines), 2 * MAX_ROW_BYTES)
    assert len(parts.pieces) == 2
    assert len(expected := batches(whole)) == 5
    assert batches(parts) == expected


CONTENT = "x,y\n" + "".join(f'{row},"ソ"\n' for row in range(3000))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (gzip.compress(CONTENT.encode()), {"name": "data.csv.gz"}),
        (CONTENT.encode("utf-16"), {"encoding": "utf-16"}),
        (CONTENT.encode("shift_jis"), {"encoding": "shift_jis"}),  # ソ ends with a backslash
        (CONTENT.replace(",", ", "), {"escape": "\\"}),
        (CONTENT.replace("2000,", "z" * 2000 + ","), {}),
        (CONTENT.replace("2000,", '"' + "z\n" * 2000 + '",'), {}),
    ],
    ids=["gzip", "utf-16", "shift_jis", "padded with escapes", "a long line", "a long cell"],
)
def test_what_cannot_be_cut_stays_whole(opened, content, options):
    _, parts = opened(content, **options)
    assert len(parts.pieces) == 1
    assert [row["y"] for row in rows(parts)] == ["ソ"] * 3000
