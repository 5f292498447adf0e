"""`predict`, `evaluate` and `Model.predict(dataset)` on actors give what one process gives."""

import os
import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tabray
from tabray.config.job import make_job
from tabray.engine.local import LocalEngine
from tabray.machine.hardware import Hardware, current_hardware
from tabray.models.folder import ModelFolder
from tabray.models.piecewise import PiecewisePredictor
from tabray.models.predictor import Predictor
from tabray.models.saved import SavedModel
from tabray.preprocess.csv_cells import hold_csv_cells
from tabray.preprocess.read import read_and_split
from tabray.preprocess.sources import TableContext, open_sources
from tabray.table import cuts, output_folder
from tests import tables
from tests.command_line import run_tabray

pytestmark = pytest.mark.usefixtures("cluster")
FRAME = tables.only(tables.shop(1500), "bought")
# Only the first rows' items are known, and some labels are spelled anew: each gets a warning.
NEW = FRAME.assign(
    item=FRAME["item"].where(FRAME.index < 500, "new"),
    bought=FRAME["bought"].where(FRAME.index % 50 > 0, "YES"),
    note=[f"two\nlines {row}" for row in FRAME.index],
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, sets = tmp_path_factory.mktemp("run"), [*tables.QUICK, "catboost.max_trees=9"]
    tables.fit_frame(FRAME, folder, "bought", sets=sets, baseline=True)
    return folder / "run"


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(cuts, "RANGE_BYTES", 18_000)
    NEW.to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "new.csv"


@pytest.fixture
def idle_driver(monkeypatch):
    """Once called, this process can neither load weights nor write a shard. Actors still can."""

    def idle_driver():
        monkeypatch.setattr(ModelFolder, "load", None)
        monkeypatch.setattr(output_folder, "write_batches", None)

    return idle_driver


def test_each_actor_loads_once_and_values_keep_their_order(engine):
    def load():
        return os.getpid(), os.urandom(8), current_hardware()

    tasks = [lambda loaded, n=n: ((n, part, loaded) for part in range(n % 3)) for n in range(12)]
    found = [value for some in engine.stream_on_actors(load, tasks) for value in some.get()]
    assert [value[:2] for value in found] == [(n, p) for n in range(12) for p in range(n % 3)]
    pids, _, hardware = zip(*{loaded for *_, loaded in found}, strict=True)
    assert len(pids) == len(set(pids)) <= 2
    assert os.getpid() not in pids
    assert set(hardware) == {Hardware(1, "cpu")}


@pytest.mark.slow
def test_a_lost_actors_task_is_done_again(engine, tmp_path):
    def task(number, _):
        yield number
        if number == 1 and not (tmp_path / "lost").exists():
            (tmp_path / "lost").touch()
            os._exit(1)

    streamed = engine.stream_on_actors(dict, [partial(task, number) for number in range(3)])
    assert [value for some in streamed for value in some.get()] == [0, 1, 2]
    assert (tmp_path / "lost").exists()


def test_the_models_files_are_loaded_once_for_each_actor(run, data, engine):
    def make(saved, warn):
        network = saved.files.network()
        mark = vars(network).setdefault("mark", os.urandom(8).hex())
        warn(f"{os.getpid()} {mark} {os.urandom(8).hex()}")
        return Predictor(saved, "network", (), tables.quiet)

    said = []
    predictor = PiecewisePredictor(SavedModel(run), make, said.append)
    assert sum(map(len, predictor.stream(predictor.open(data), engine))) == len(NEW)
    loads = Counter(tuple(line.split()[:2]) for line in said[1:-1])  # less `open`'s and the ids'
    assert loads.total() == 5
    assert len(loads) == len({pid for pid, _ in loads}) <= 2


def test_predict_writes_a_cut_file_as_shards_from_the_actors(run, data, tmp_path, idle_driver):
    with tables.warned() as expected:
        run_tabray("predict", run, data, out=tmp_path / "a.parquet", keep="note", engine="local")
    idle_driver()
    with tables.warned() as warnings:
        run_tabray("predict", run, data, out=f"{tmp_path}/b/", keep="note")
    assert warnings == expected != []
    assert len([*(tmp_path / "b").glob("part-*")]) == 5
    on_ray, local = (pd.read_parquet(tmp_path / name) for name in ("b", "a.parquet"))
    pd.testing.assert_frame_equal(on_ray, local)
    assert list(on_ray["note"]) == list(NEW["note"])


def test_evaluate_gives_the_same_numbers_and_warnings(run, data, idle_driver):
    with tables.warned() as expected:
        local = run_tabray("evaluate", run, data, engine="local")
    idle_driver()
    with tables.warned() as warnings:
        assert run_tabray("evaluate", run, data) == local
    assert warnings == expected
    assert len(warnings) == 2


@pytest.mark.slow
def test_a_mistake_on_an_actor_is_plain_and_leaves_nothing(run, data, tmp_path):
    data.write_text(data.read_text().replace('lines 1400"', 'lines 1400",extra'))
    with pytest.raises(tabray.InputError, match=r"^\S+new\.csv, line 2802, has 7 cells"):
        run_tabray("predict", run, data, out=f"{tmp_path}/out/")
    assert list(tmp_path.iterdir()) == [data]


def test_a_dataset_gives_its_frames_predictions_or_shards(run, tmp_path, idle_driver):
    import ray

    model, frame = tabray.load(run), NEW.assign(row=NEW.index)
    with pytest.warns(UserWarning, match='67% of the ids in "item"'):
        expected = model.predict(frame, keep="row")
    dataset = ray.data.from_pandas([frame[:400], frame[400:900], frame[900:]])
    idle_driver()
    with pytest.warns(UserWarning, match='67% of the ids in "item"') as warned:
        pd.testing.assert_frame_equal(model.predict(dataset, keep="row"), expected, atol=1e-6)
        shards = model.predict(dataset, keep="row", out=tmp_path / "out")
    assert sum('"item"' in str(warning.message) for warning in warned) == 2
    assert list(shards["n_rows"]) == [400, 500, 600]
    written = pd.concat(map(pd.read_parquet, shards["file"]), ignore_index=True)
    pd.testing.assert_frame_equal(written, expected, atol=1e-6)


@pytest.mark.slow
def test_a_loaded_model_whose_folder_is_gone_or_replaced(run, tmp_path):
    import ray

    dataset, copy = ray.data.from_pandas(FRAME[:10]), shutil.copytree(run, tmp_path / "copy")
    expected = (model := tabray.load(copy)).predict(FRAME[:10])
    shutil.rmtree(copy)
    pd.testing.assert_frame_equal(model.predict(dataset), expected)
    shutil.copytree(Path(__file__).parents[1] / "stored" / "format-1" / "run", copy)
    pd.testing.assert_frame_equal(model.predict(dataset), expected)


def test_a_cut_file_is_held_on_ray_and_encoded_as_it_is_whole(engine, data):
    job = make_job({"data": str(data), "target": "bought", "ignore": "note"})
    whole = read_and_split(TableContext(job, open_sources(job), LocalEngine()))
    held = hold_csv_cells(TableContext(job, open_sources(job), engine))
    data.unlink()
    assert len(held.sources.data.pieces) == 5
    np.testing.assert_equal(vars(read_and_split(held).rows.block()), vars(whole.rows.block()))
