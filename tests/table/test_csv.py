import gzip
import zipfile

import pyarrow as pa
import pytest

from tabray.errors import InputError
from tabray.table.csv import CsvOptions
from tabray.table.ids import id_texts
from tabray.table.source import open_table

CLEAN = "id,city,y\n01234,Zürich,a\n1e5,,b\n"
ROWS = {"id": ["01234", "1e5"], "city": ["Zürich", None], "y": ["a", "b"]}


@pytest.fixture
def read(tmp_path):
    def read(content, required=("y",), name="data.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        table = open_table(tmp_path / name, required, csv=CsvOptions(**options))
        batches = [batch for piece in table.pieces for batch in piece.read()]
        rows = pa.concat_tables([table.schema.empty_table(), *batches])
        assert sum(piece.count() for piece in table.pieces) == rows.num_rows
        return {name: id_texts(rows[name]).to_pylist() for name in rows.column_names}

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n , ,\n \n"),
        "\N{BYTE ORDER MARK}" + CLEAN,
        "Report,,\n" + CLEAN,
        "Sales, by city\r\n\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace("1e5", "id,city,y\n1e5"),
    ],
)
def test_dialects_give_the_clean_result(read, content):
    assert read(content) == ROWS


def test_compressed_files(read, tmp_path):
    assert read(gzip.compress(CLEAN.encode()), name="data.csv.gz") == ROWS
    with zipfile.ZipFile(tmp_path / "data.csv.zip", "w") as archive:
        archive.writestr("data.csv", CLEAN)
    assert read(None, name="data.csv.zip") == ROWS
    with pytest.raises(InputError, match=r"cut\.csv\.gz cannot be read"):
        read(gzip.compress(CLEAN.encode())[:-12], name="cut.csv.gz")


def test_quotes_that_first_appear_late(read):
    rows = read("x,y\n" + "1,a\n" * 70_000 + '"two\nlines, ""quoted""",b\n')
    assert (len(rows["x"]), rows["x"][-1]) == (70_001, 'two\nlines, "quoted"')


def test_quotes_after_a_padded_delimiter(read):
    rows = read('"x", "y"\n1, "Paris, TX"\n2, "Oslo"\n')
    assert rows == {"x": ["1", "2"], "y": ["Paris, TX", "Oslo"]}


def test_an_unclosed_quote_does_not_swallow_rows(read):
    with pytest.raises(InputError, match="quote"):
        read('y,x\na,1\nb,"2\nc,3\nd,4\n')


def test_decimal_commas_do_not_pass_for_delimiters(read):
    assert read("x;y\n1,5;2,5\n3,5;4,5\n") == {"x": ["1,5", "3,5"], "y": ["2,5", "4,5"]}


def test_no_header_never_loses_the_first_row(read):
    with pytest.raises(InputError, match=r"--names.*--no-header"):
        read("a,b\nc,d\n")
    assert read("a,b\nc,d\n", names=("x", "y")) == {"x": ["a", "c"], "y": ["b", "d"]}
    assert read("a,b\nc,d\n", ["column2"], header=False)["column2"] == ["b", "d"]
    assert read("a,b\nc,d\n", names=("x", "y"), header=True) == {"x": ["c"], "y": ["d"]}
    assert read("title\na,b\n", names=("x", "y"), skip_rows=1) == {"x": ["a"], "y": ["b"]}
    with pytest.raises(InputError, match="2 columns, but --names gives 1"):
        read("a,b\nc,d\n", names=("y",))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_needs_the_flag(read, encoding):
    assert read(CLEAN.encode(encoding), encoding=encoding) == ROWS
    with pytest.raises(InputError, match="--encoding"):
        read(CLEAN.encode(encoding))


def test_a_late_bad_byte_names_the_flag(read):
    with pytest.raises(InputError, match="--encoding"):
        read(b"x,y\n" + b"1,a\n" * 50_000 + b"2,\xfc\n")


@pytest.mark.parametrize("row", ["4", "4;d;extra"])
def test_a_ragged_row_is_an_error_with_its_line(read, row):
    with pytest.raises(InputError, match=r"data\.csv, line 6, has . cells where 2"):
        read(f'x;y\n1;a\n\n"2\n2";b\n{row}\n5;e\n')


def test_header_only_one_row_and_one_column(read):
    assert read("x,y") == {"x": [], "y": []}
    assert read("x,y\n1,a") == {"x": ["1"], "y": ["a"]}
    assert read("y\nNew York\n") == {"y": ["New York"]}
    with pytest.raises(InputError, match="is empty"):
        read("\n")


def test_long_cells(read):
    assert read(f"x,y\n{'z' * 200_000},a\n2,b\n")["y"] == ["a", "b"]


def test_names(read):
    assert list(read("a.b,c d,e/f,名前,y\n1,2,3,4,5\n")) == ["a.b", "c d", "e/f", "名前", "y"]
    with pytest.raises(InputError, match='2 columns named "x"'):
        read("x,x,y\n1,2,3\n")
    with pytest.raises(InputError, match='Did you mean "city"'):
        read("Report,,\n" + CLEAN, ["citty"])


@pytest.mark.parametrize(
    "option",
    [{"delimiter": "ab"}, {"decimal": ";"}, {"encoding": "x"}, {"date_format": "dd/mm/yyyy"}],
)
def test_bad_options_name_their_flag(option):
    with pytest.raises(InputError, match="--" + next(iter(option)).replace("_", "-")):
        CsvOptions(**option)
