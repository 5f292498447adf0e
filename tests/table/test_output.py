import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tabray import InputError
from tabray.models import predictor
from tabray.models.predictor import Predictor
from tabray.models.saved import SavedModel
from tabray.table.output import write_table
from tests import tables
from tests.command_line import run_tabray

FORMULAS = ["=1+1", " =1+1", "\N{NO-BREAK SPACE}\n+A1", "-dQw4", "@alice", "\tx", "-1+2"]
HARMLESS = ["a=1", "-1", " -1.5e3", "+33", "'=1", " a"]
TEXT_TYPES = [
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
    pa.dictionary(pa.int32(), pa.string()),
    pa.dictionary(pa.int8(), pa.binary()),
    pa.json_(),
]


def first_column(path):
    with path.open(newline="", encoding="utf-8") as file:
        return [row[0] for row in csv.reader(file)]


@pytest.mark.parametrize("dtype", TEXT_TYPES, ids=str)
def test_formulas_are_escaped_and_counted_in_any_type_of_text(dtype, tmp_path, caplog):
    batch = pa.table({"=id": pa.array(FORMULAS + HARMLESS, dtype)})
    write_table(iter([batch, batch]), tmp_path / "a.csv")
    escaped = [f"'{cell}" for cell in FORMULAS] + HARMLESS
    assert first_column(tmp_path / "a.csv") == ["'=id", *escaped, *escaped]
    write_table(iter([batch]), tmp_path / "b.csv", escape_formulas=False)
    assert first_column(tmp_path / "b.csv") == ["=id", *FORMULAS, *HARMLESS]
    (warning,) = caplog.messages
    assert warning.startswith("15 cell(s)")
    assert '1 in the header, 14 in "=id"' in warning
    assert "--no-escape-formulas" in warning


def test_other_types_are_written_as_they_are(tmp_path, caplog):
    columns = {"a": [-1], "b": [-0.5], "c": [True], "d": [None], "e": pa.array([0], pa.date32())}
    write_table(iter([pa.table(columns)]), tmp_path / "a.csv")
    assert not caplog.messages
    assert (tmp_path / "a.csv").read_text().splitlines()[1] == "-1,-0.5,true,,1970-01-01"


@pytest.mark.parametrize("cell", [[1], {"a": 1}])
def test_what_csv_cannot_hold_is_refused(cell, tmp_path):
    with pytest.raises(InputError, match='CSV cannot hold the column "id"'):
        write_table(iter([pa.table({"id": [cell]})]), tmp_path / "a.csv")
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    def batches():
        yield pa.table({"id": [1]})
        (tmp_path / "a.csv").write_text("another's")

    with pytest.raises(InputError, match="--overwrite"):
        write_table(batches(), tmp_path / "a.csv", overwrite=False)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["another's"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run with 100 classes, whose ids look like formulas."""
    folder, user = tmp_path_factory.mktemp("classes"), np.arange(2000) % 100
    frame = pd.DataFrame({"user": [f"@u{n}" for n in user], "y": [f"c{n}" for n in user]})
    tables.fit_frame(frame, folder, "y", sets=tables.QUICK)
    return folder


@pytest.mark.parametrize("is_escaped", [True, False])
def test_predict_and_embeddings_take_the_flag(folder, tmp_path, is_escaped):
    run, flags = folder / "run", {} if is_escaped else {"escape_formulas": False}
    with tables.warned() as warnings:
        run_tabray("predict", run, folder / "data", keep="user", out=tmp_path / "a.csv", **flags)
        run_tabray("embeddings", run, column="user", out=tmp_path / "b.csv", **flags)
    ids = {"'" * is_escaped + f"@u{n}" for n in range(100)}
    assert {*first_column(tmp_path / "a.csv")[1:]} == {*first_column(tmp_path / "b.csv")[1:]} == ids
    counts = [line.split(" cell(s)")[0] for line in warnings if "--no-escape-formulas" in line]
    assert counts == ["2,000", "100"] * is_escaped


def test_batches_shrink_with_the_width_of_the_output(folder, monkeypatch):
    frame = pd.DataFrame({"user": [f"@u{n % 100}" for n in range(12_000)], "id": range(12_000)})

    def batches():
        network = Predictor(SavedModel(folder / "run"), "network", ["id"], pytest.fail)
        return list(network.stream(network.open(frame)))

    narrow = batches()
    assert [len(batch) for batch in narrow] == [5190, 5190, 1620]  # 2**19 cells, in 101 columns
    monkeypatch.setattr(predictor, "_OUTPUT_CELLS", 1 << 30)
    (whole,) = batches()
    pd.testing.assert_frame_equal(
        pa.concat_tables(narrow).to_pandas(), whole.to_pandas(), atol=1e-6
    )
