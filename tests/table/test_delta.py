"""Tables whose log says which files count."""

import json
import sys
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from tabray import InputError
from tabray.table.source import open_table


def rows(location):
    """In order of `x`."""
    table = open_table(str(location), [])
    whole = pa.concat_tables(batch for piece in table.pieces for batch in piece.read())
    assert len(whole) == sum(piece.count() for piece in table.pieces)
    return whole.sort_by("x").to_pydict()


def commit(folder, *actions):
    version = len(list(folder.glob("_delta_log/*.json")))
    (folder / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def added(path, **more):
    usual = {"partitionValues": {}, "size": 1, "modificationTime": 0, "dataChange": True}
    return {"add": {"path": path, **usual, **more}}


@pytest.fixture
def table(tmp_path):
    """Half of its files are stale."""
    folder = tmp_path / "lake" / "a b"
    write_deltalake(folder, pa.table({"x": [1, 2, 3], "day": [1, 2, 2]}), partition_by="day")
    DeltaTable(folder).update({"x": "x + 10"})
    assert len(list(folder.glob("day=*/*.parquet"))) == 4
    return folder


@pytest.mark.parametrize(
    "pattern", ["a b", "a b/", "a b/*", "a b/**", "a b/day=*/*.parquet", ".", "*", "**/*.parquet"]
)
def test_files_that_the_log_removed_are_not_read(table, pattern):
    assert rows(f"{table.parent}/{pattern}") == {"x": [11, 12, 13], "day": ["1", "2", "2"]}


@pytest.mark.parametrize("pattern", ["day=2", "day=2/*.parquet", "*2"])
def test_nor_in_a_part_of_the_table(table, pattern):
    assert rows(table / pattern) == {"x": [12, 13], "day": ["2", "2"]}


def test_partition_values_come_from_the_log(tmp_path):
    towns = ["a/b %20", None, "01", "é:"]
    columns = {"x": [1, 2, 3, 4], "town": towns, "day": [date(2024, 3, 1)] * 4}
    write_deltalake(tmp_path, pa.table(columns), partition_by=["town", "day"])
    assert rows(tmp_path) == columns | {"day": ["2024-03-01"] * 4}


@pytest.mark.parametrize("name", ["a%41", "a#b", "a?b", "é[1]"])
def test_the_folder_may_have_any_name(table, name):
    assert rows(table.rename(table.with_name(name)))["x"] == [11, 12, 13]


def test_a_missing_file_is_an_error(table):
    for file in table.glob("day=1/*"):
        file.unlink()
    with pytest.raises(InputError, match=r"day=1/part.*cannot be read"):
        rows(table)


def test_without_the_library_the_extra_is_named(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"is a Delta table.*`delta` extra"):
        rows(table)


def test_a_damaged_log_is_refused_and_one_file_is_plain_parquet(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    commit(tmp_path, {"add": {"path": "a.parquet"}})
    with pytest.raises(InputError, match="_delta_log cannot be read"):
        rows(tmp_path)
    assert rows(tmp_path / "a.parquet") == {"x": [1]}


def test_what_cannot_be_read_rightly_is_refused(tmp_path):
    for name in ("clone", "future"):
        write_deltalake(tmp_path / name, pa.table({"x": [1]}))
    commit(tmp_path / "clone", added((tmp_path / "elsewhere.parquet").as_uri()))
    with pytest.raises(InputError, match="files outside its folder"):
        rows(tmp_path / "clone")
    features = {"readerFeatures": ["timeTravel2"], "writerFeatures": ["timeTravel2"]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
    commit(tmp_path / "future", {"protocol": protocol})
    with pytest.raises(InputError, match="timeTravel2"):
        rows(tmp_path / "future")


@pytest.mark.parametrize("pattern", ["t", "t/data", "t/data/*.parquet", "*", "."])
@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("metadata/v1.metadata.json", "an Iceberg"),
        ("metadata/00001-9c12d441-03fe.gz.metadata.json", "an Iceberg"),
        (".hoodie/hoodie.properties", "a Hudi"),
    ],
)
def test_iceberg_and_hudi_are_refused_by_name(tmp_path, log, name, pattern):
    for file in (log, "data/a.parquet"):
        (tmp_path / "t" / file).parent.mkdir(parents=True)
        pq.write_table(pa.table({"x": [1]}), tmp_path / "t" / file)
    with pytest.raises(InputError, match=f"/t is {name} table"):
        rows(tmp_path / pattern)


def test_any_other_folder_may_be_called_metadata(tmp_path):
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata" / "shop.metadata.json").write_text("{}")
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    assert rows(tmp_path) == {"x": [1]}
