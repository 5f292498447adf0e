"""`predict --out FOLDER/`: ordered shards, whole or not at all, and never over others' files."""

from pathlib import Path

import pandas as pd
import pytest

import tabray
from tabray import InputError
from tabray.table.output_folder import OutputFolder, names_a_folder
from tests import tables
from tests.command_line import run_tabray

STORED = Path(__file__).parents[1] / "stored" / "format-1"
ROWS = pd.read_parquet(STORED / "rows.parquet").assign(tag=lambda rows: "=A" + rows.index.map(str))


@pytest.fixture
def predict(tmp_path):
    def predict(out="scores/", n_shards=3, rows=ROWS, **flags):
        data = tables.write_shards(rows, tmp_path / f"data{len([*tmp_path.iterdir()])}", n_shards)
        run_tabray("predict", STORED / "run", data, out=f"{tmp_path}/out/{out}", **flags)
        return tmp_path / "out" / out

    return predict


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_shards_hold_the_rows_in_order(predict):
    folder = predict(n_shards=12, keep="tag")
    names = sorted(file.name for file in folder.iterdir())
    assert names == ["_SUCCESS", "_tabray.json", *(f"part-{n:05}.parquet" for n in range(12))]
    expected = tabray.load(STORED / "run").predict(ROWS, keep="tag")
    pd.testing.assert_frame_equal(pd.read_parquet(folder), expected, atol=1e-6)
    assert list(folder.parent.iterdir()) == [folder]


def test_a_folder_named_as_csv_gets_csv_shards_and_one_warning(predict):
    with tables.warned() as warnings:
        folder = predict("scores.csv/", keep="tag")
    written = pd.concat(map(pd.read_csv, sorted(folder.glob("part-*.csv"))))
    assert list(written["tag"]) == list("'" + ROWS["tag"])
    (warning,) = (line for line in warnings if "leading '" in line)
    assert warning.startswith(f"{len(ROWS)} cell(s) of {folder} ")


def test_no_rows_give_one_shard_with_the_columns(predict):
    written = pd.read_parquet(predict(rows=ROWS[:0], n_shards=1))
    assert (len(written), list(written)) == (0, list(tabray.load(STORED / "run").predict(ROWS)))


def test_overwrite_leaves_no_earlier_shard(predict):
    before = contents((folder := predict(n_shards=5)).parent)
    with pytest.raises(InputError, match="pass --overwrite"):
        predict()
    assert contents(folder.parent) == before
    assert len(pd.read_parquet(predict(n_shards=2, overwrite=True))) == len(ROWS)
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize("name", ["notes.txt", ".hidden", "part-00001.parquet", "more/a.csv"])
def test_what_tabray_did_not_write_is_never_replaced(predict, name):
    folder = predict()
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("mine")
    before = contents(folder.parent)
    with pytest.raises(InputError, match=f'holds "{name.partition("/")[0]}"'):
        predict(overwrite=True)
    assert contents(folder.parent) == before


def test_anothers_shards_a_file_and_the_working_folder_are_refused(predict, tmp_path, monkeypatch):
    (out := tmp_path / "out" / "scores").mkdir(parents=True)
    monkeypatch.chdir(out)
    with pytest.raises(InputError, match="Name a new folder in it"):
        predict()
    monkeypatch.undo()
    (out / "_SUCCESS").touch()
    with pytest.raises(InputError, match='holds "_SUCCESS"'):
        predict(overwrite=True)
    with pytest.raises(InputError, match="is a file"):
        predict("scores/_SUCCESS/", overwrite=True)
    with pytest.raises(InputError, match="or in / for a folder"):
        predict("other")
    (out / "_SUCCESS").unlink()
    assert len(pd.read_parquet(predict())) == len(ROWS)


def test_a_mistake_in_a_late_piece_leaves_the_earlier_folder(predict):
    before = contents((folder := predict()).parent)
    prices = ROWS["price"].astype(str).mask(ROWS.index == ROWS.index[-1], "cheap")
    with pytest.raises(InputError, match=r'part-002\.parquet: Column "price".*"cheap"'):
        predict(rows=ROWS.assign(price=prices), overwrite=True)
    assert (contents(folder.parent), list(folder.parent.iterdir())) == (before, [folder])


def test_a_file_that_appears_meanwhile_stays(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(InputError, match="mine"), OutputFolder(out, True).writing(0):
        out.mkdir()
        (out / "mine").touch()
    assert list(tmp_path.rglob("*")) == [out, out / "mine"]


def test_the_slash_comes_before_an_addresss_options():
    assert names_a_folder("s3://bucket/scores/?region=eu-west-1")
    assert not names_a_folder("s3://bucket/scores.csv?endpoint_override=host/")
