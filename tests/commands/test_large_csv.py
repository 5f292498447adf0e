"""A large CSV file is read at most twice, and cutting it changes no result."""

import gzip
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabray
from tabray.preprocess import read
from tabray.table import cuts
from tabray.table.files import File
from tests import tables
from tests.command_line import run_tabray

FIT = {"target": "bought", "engine": "local", "baseline": False, "refit": True, "set": tables.QUICK}


class Counting:
    """A local file system that counts the bytes that it hands out."""

    def __init__(self):
        self.n_bytes = 0

    def open_input_file(self, path):
        stream, counter = Path(path).open("rb", buffering=0), self  # noqa: SIM115

        class Counted:
            def read(self, size=-1):
                counter.n_bytes += len(content := stream.read(size))
                return content

            def __getattr__(self, name):
                if name == "read_buffer":
                    raise AttributeError(name)
                return getattr(stream, name)

        return pa.PythonFile(Counted(), "r")

    def open_input_stream(self, path):
        compression = "gzip" if path.endswith(".gz") else None
        return pa.input_stream(self.open_input_file(path), compression)


@pytest.fixture
def counted(monkeypatch):
    counting = Counting()
    monkeypatch.setattr(File, "filesystem", counting)
    return counting


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(cuts, "RANGE_BYTES", 60_000)
    monkeypatch.setattr(read, "SAMPLE_ROWS", 2000)  # so that there is a pass for surprising cells


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Its last column has line breaks and backslashes, each of which calls for a second look."""
    frame = tables.only(tables.shop(6000), "bought")
    frame["note"] = [f'line\n{row % 7} \\ "{row % 5}"' for row in range(len(frame))]
    path = tmp_path_factory.mktemp("large") / "shop.csv"
    path.write_bytes(b"Sales\r\n" + frame.to_csv(index=False, lineterminator="\r\n").encode())
    return path


@pytest.fixture(scope="module")
def whole(data):
    """A run on the file in one piece."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(read, "SAMPLE_ROWS", 2000)
        return tabray.fit(data, out=data.parent / "run", quiet=True, **FIT)


def test_a_fit_on_the_parts_is_the_fit_on_the_whole(data, whole, tmp_path, counted):
    with tables.logged() as lines:
        run = tabray.fit(data, out=tmp_path, **FIT)
    assert f"Cutting {data} into pieces" in lines
    assert 1 < counted.n_bytes / data.stat().st_size <= 2
    assert run.result["rows"] == whole.result["rows"]
    assert tables.findings(run.result) == tables.findings(whole.result)
    keys = (pq.read_table(Path(each.path, "model", "keys.parquet")) for each in (run, whole))
    assert next(keys).sort_by("position") == next(keys).sort_by("position")
    cut, uncut = (tabray.load(each.path).predict(data) for each in (run, whole))
    pd.testing.assert_frame_equal(cut, uncut)


@pytest.mark.parametrize("command", ["update", "predict", "evaluate"])
def test_a_run_is_used_with_two_readings(data, whole, tmp_path, counted, command):
    flags = {
        "update": {"out": tmp_path, "engine": "local", "refit": True},
        "predict": {"out": tmp_path / "out.csv"},
        "evaluate": {},
    }
    run_tabray(command, whole.path, data, **flags[command])
    assert 1 < counted.n_bytes / data.stat().st_size <= 2


def test_a_file_that_cannot_be_cut_is_read_twice_below_its_head(data, tmp_path, counted):
    (packed := tmp_path / "shop.csv.gz").write_bytes(gzip.compress(data.read_bytes(), 0))
    tabray.fit(packed, out=tmp_path / "run", quiet=True, **FIT)
    assert packed.stat().st_size < counted.n_bytes <= 2 * packed.stat().st_size + (128 << 10)


def test_evaluate_prints_the_same_for_the_parts(data, whole, monkeypatch):
    cut = run_tabray("evaluate", whole.path, data)
    monkeypatch.undo()
    assert cut == run_tabray("evaluate", whole.path, data)
    assert "Scored on 6,000 rows" in cut
