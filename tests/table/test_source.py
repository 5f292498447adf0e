import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabray.errors import InputError
from tabray.table.ids import id_texts
from tabray.table.source import open_table


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def rows(table):
    pieces = pickle.loads(pickle.dumps(table.pieces))
    whole = pa.concat_tables(batch for piece in pieces for batch in piece.read())
    assert whole.schema == table.schema
    assert sum(piece.count() for piece in pieces) == whole.num_rows
    return whole


def test_untidy_shards_make_one_table(tmp_path):
    write(tmp_path / "day=1/a.parquet", x=pa.array([1], pa.int32()), y=["a"])
    write(tmp_path / "day=2/a.parquet", y=pa.array(["b"]).dictionary_encode(), x=[2**40])
    write(tmp_path / "day=2/b.parquet", x=pa.nulls(1), y=pa.array(["c"], pa.large_string()))
    write(tmp_path / "day=3/empty.parquet", other=pa.array([], pa.string()))
    write(tmp_path / "_temporary/a.parquet", x=[9], y=["z"])
    for name in ("_SUCCESS", ".a.crc", "README.txt"):
        (tmp_path / name).write_text("notes")
    expected = {"x": [1, 2**40, None], "y": ["a", "b", "c"], "day": ["1", "2", "2"]}
    for location in (tmp_path, f"{tmp_path}/**/*.parquet", f"{tmp_path}/day=*", tmp_path.as_uri()):
        table = open_table(location, ["y", "day"])
        assert rows(table).to_pydict() == expected
    assert next(table.pieces[0].read(["day"])).to_pydict() == {"day": ["1"]}


@pytest.mark.parametrize(
    ("first", "second", "keys"),
    [
        ([2**53 + 1], [1e15], ["9007199254740993", "1000000000000000"]),
        (pa.array([2**64 - 1], pa.uint64()), [-1], ["18446744073709551615", "-1"]),
        (pa.array([2**64 - 1], pa.uint64()), [0.5], ["18446744073709551615", "0.5"]),
        (pa.array([2**24 + 1], pa.int32()), pa.array([2], pa.float32()), ["16777217", "2"]),
        ([7], ["007"], ["7", "007"]),
    ],
)
def test_unifying_types_loses_no_id(tmp_path, first, second, keys):
    write(tmp_path / "a.parquet", x=first)
    write(tmp_path / "b.parquet", x=second)
    assert id_texts(rows(open_table(tmp_path, []))["x"]).to_pylist() == keys


def test_small_integers_and_floats_stay_numbers(tmp_path):
    write(tmp_path / "a.parquet", x=[1])
    write(tmp_path / "b.parquet", x=[0.5])
    assert rows(open_table(tmp_path, []))["x"].to_pylist() == [1, 0.5]


def test_csv_shards_may_differ_in_dialect_and_order(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,a\n")
    (tmp_path / "b.csv").write_text("y;x\nb;2\n")
    (tmp_path / "c.csv").write_text("")
    assert rows(open_table(tmp_path, ["y"])).to_pydict() == {"x": ["1", "2"], "y": ["a", "b"]}


def test_a_shard_lacking_a_column(tmp_path):
    write(tmp_path / "a.parquet", y=[1])
    write(tmp_path / "b.parquet", y=[1], store=[2])
    with pytest.raises(InputError, match=r'a\.parquet has no column "store", which .*b\.parquet'):
        open_table(tmp_path, ["y"])
    assert open_table(tmp_path, ["y"], ignore=["store"]).schema.names == ["y"]
    with pytest.raises(InputError, match=r'--ignore.*Did you mean "store"'):
        open_table(tmp_path, ["y"], ignore=["stor"])


def test_prediction_input_in_another_order_and_case(tmp_path):
    frame = pd.DataFrame({"extra": [[1]], " B.c": [2], "A": [1]})
    frame.to_parquet(tmp_path / "a.parquet")
    for data in (frame, tmp_path / "a.parquet"):
        table = open_table(data, ["a", "b.c"], only_required=True)
        assert list(rows(table).to_pydict().items()) == [("a", [1]), ("b.c", [2])]
        with pytest.raises(InputError, match=r'no column "extras". Did you mean "extra"'):
            open_table(data, ["a", "extras"], only_required=True)


def test_names_that_clash():
    data = pa.table([[1], [2]], ["ab", "AB"])
    assert rows(open_table(data, ["AB"], only_required=True)).to_pydict() == {"AB": [2]}
    with pytest.raises(InputError, match="exactly"):
        open_table(data, ["Ab"])
    with pytest.raises(InputError, match='2 columns named "a"'):
        open_table(pd.DataFrame([[1, 2]], columns=["a", "a"]), [])


def test_wrong_paths_and_broken_files(tmp_path):
    with pytest.raises(InputError, match="no Parquet or CSV files"):
        open_table(tmp_path, [])
    path = tmp_path / "sales.parquet"
    write(path, x=np.arange(1000))
    with pytest.raises(InputError, match=r'does not exist. Did you mean "sales\.parquet"'):
        open_table(tmp_path / "sale.parquet", [])
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 100 + content[104:])
    with pytest.raises(InputError, match=r"sales\.parquet cannot be read"):
        rows(open_table(path, []))
    path.write_bytes(content[:-20])
    with pytest.raises(InputError, match=r"sales\.parquet cannot be read"):
        open_table(path, [])


def test_relative_paths_are_read_from_any_folder(tmp_path, monkeypatch):
    write(tmp_path / "data/part-0", x=[1])
    monkeypatch.chdir(tmp_path)
    table = open_table("data/part-*", [])
    monkeypatch.chdir(tmp_path / "data")
    assert (table.pieces[0].name, rows(table).num_rows) == ("data/part-0", 1)


def test_large_tables_come_in_bounded_pieces(tmp_path):
    data = pa.table({"x": np.arange(600_000)})
    pq.write_table(data, tmp_path / "a.parquet", row_group_size=100_000)
    for source in (data, tmp_path):
        table = open_table(source, [])
        assert [piece.n_rows for piece in table.pieces] == [500_000, 100_000]
        assert all(0 < batch.num_rows <= 65_536 for batch in table.pieces[0].read([]))
        assert len(pickle.dumps(table.pieces[1])) < data.nbytes / 4
        assert rows(table).equals(data)


def test_frames_with_mixed_objects_and_an_index(tmp_path):
    frame = pd.DataFrame({0: [2, "b", None], "big": [10**20, 1, 2]}, index=[5, 3, 9])
    expected = {"0": ["2", "b", None], "big": [str(10**20), "1", "2"]}
    assert rows(open_table(frame, [])).to_pydict() == expected
    pd.DataFrame({"x": [1, 2, 3]}, index=frame.index).to_parquet(tmp_path / "a.parquet")
    assert open_table(tmp_path, []).schema.names == ["x"]


def test_importing_loads_no_heavy_library():
    code = (
        "import sys, tabray.table.kinds, tabray.table.source;"
        "assert not {'duckdb', 'ray', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_binned_pandas_columns_are_read_as_text():
    frame = pd.DataFrame({"band": pd.cut([1, 9], [0, 5, 10])})
    assert rows(open_table(frame, []))["band"].to_pylist() == ["(0, 5]", "(5, 10]"]
