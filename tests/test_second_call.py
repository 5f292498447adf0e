"""A notebook's cell can be run twice, and a loaded model outlives its folder."""

import copy
import gc
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pandas as pd
import pytest

import tabray
from tabray import InputError
from tabray.pipeline.run_folder import open_run_folder, replacing_runs
from tests import tables
from tests.command_line import run_tabray

STORED = Path(__file__).parent / "stored" / "format-1"
FRAME = tables.only(tables.shop(300), "bought").drop(columns="when")
SMALL = {"training": {"epochs": 2, "evaluations": 2}, "catboost": {"max_trees": 5}}
SMALL |= {"network": {"members": 1, "width": 8}, "combinations": {"count": 0}, "target": "bought"}


def fit(out, **options):
    return tabray.fit(FRAME, out=out, **SMALL | options)


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder): file.read_bytes() for file in files}


def blended(model):
    return model.predict(FRAME, model="blend")


def interrupt_at(words):
    def on_line(line):
        if words in line:
            raise KeyboardInterrupt

    return tables.logged(on_line)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return Path(fit(tmp_path_factory.mktemp("original"), quiet=True).path)


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def test_a_second_fit_takes_the_folder_and_keeps_the_first(original, out):
    first, model = tabray.Run(out), tabray.load(out)
    (out / "notes.txt").write_text("mine")
    with tables.warned() as warnings:
        second = fit(out, seed=1)
    assert warnings == [f"The run that was there has moved to {out / 'earlier' / '1'}."]
    assert tabray.Run(out) == second != first
    assert f"Report: {out / 'earlier' / '1' / 'report.html'}" in repr(first)
    assert contents(out / "earlier" / "1") == contents(original)
    assert names(out) == sorted([*names(original), "earlier", "notes.txt"])
    expected = blended(tabray.load(original))
    assert blended(model).equals(expected) and blended(tabray.load(first)).equals(expected)
    assert not blended(tabray.load(out)).equals(expected)

    model = tabray.load(out)
    fit(out)
    assert names(out / "earlier") == ["1", "2"] and blended(tabray.load(out)).equals(expected)
    assert blended(model).equals(blended(tabray.load(second)))
    with pytest.raises(InputError, match="holds a finished run"):
        FRAME.to_parquet(data := out.parent / "rows.parquet")
        run_tabray("fit", data, target="bought", out=out)


def test_overwrite_keeps_no_earlier_run_but_a_loaded_model_lives_on(original, out):
    model = tabray.load(out)
    assert fit(out, seed=1, overwrite=True).result != tabray.Run(original).result
    assert names(out) == names(original)
    assert blended(model).equals(blended(tabray.load(original)))


def test_a_second_fit_that_stops_leaves_the_first_and_can_be_continued(original, out):
    with pytest.raises(InputError, match="holds numbers"):
        fit(out, numeric="user", overwrite=True)
    with interrupt_at("Training CatBoost"), pytest.raises(KeyboardInterrupt):
        fit(out, seed=1, overwrite=True)
    assert contents(original).items() <= contents(out).items()
    notes = fit(out, seed=1).result["targets"]["bought"]["notes"]
    assert "The network resumed" in " ".join(notes)
    assert contents(out / "earlier" / "1") == contents(original)


@pytest.mark.parametrize("file", ["model/mine.txt", "trials/mine.txt"])
def test_what_tabray_did_not_write_is_not_replaced(out, file):
    (out / file).parent.mkdir(exist_ok=True)
    (out / file).write_text("mine")
    before = contents(out)
    with pytest.raises(InputError, match=f"holds other files, such as {file.partition('/')[0]}"):
        fit(out, overwrite=True)
    assert contents(out) == before


def test_another_tools_folder_is_not_taken_for_a_run(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "result.json").write_text("{}")
    with pytest.raises(InputError, match="holds other files"):
        fit(tmp_path, overwrite=True)
    assert names(tmp_path) == ["model", "result.json"]


def test_without_out_each_run_gets_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="absent"):
        fit(None, ignore="absent")
    paths = [fit(None, baseline=False).path for _ in range(2)]
    assert paths == [str(tmp_path / "runs" / name) for name in ("fit-1", "fit-2")]
    with pytest.raises(InputError, match="resume needs"):
        tabray.search(FRAME, target="bought", resume=True)


@pytest.mark.parametrize("resume", [False, True])
def test_the_trials_of_an_interrupted_second_search_are_resumed_or_kept(original, out, resume):
    def search(trial, resume=False, is_interrupted=False):
        with replacing_runs(overwrite=False), open_run_folder(str(out), resume) as folder:
            folder.trials.mkdir(exist_ok=True)
            with (folder.trials / "optuna.journal").open("a") as journal:
                journal.write(trial)
            if is_interrupted:
                raise KeyboardInterrupt
            shutil.copytree(original, folder.work, dirs_exist_ok=True)

    search("a")
    search("b", resume=True)
    with pytest.raises(KeyboardInterrupt):
        search("c", is_interrupted=True)
    assert (out / "trials" / "optuna.journal").read_text() == "ab"
    search("d", resume)
    journals = [file.read_text() for file in sorted(out.rglob("*.journal"))]
    assert journals == (["ab", "cd"] if resume else ["c", "ab", "d"])


def test_a_repeated_call_replaces_only_its_own_output(original, tmp_path):
    model, shards, scores = tabray.load(original), tmp_path / "shards", tmp_path / "scores.json"
    for rows in (FRAME, FRAME[:50]):
        model.predict(rows, out=shards)
        tabray.evaluate(model, rows, out=scores, quiet=True)
    assert len(pd.read_parquet(shards)) == 50 and "Scored on 50 rows" in scores.read_text()
    FRAME.to_parquet(other := tmp_path / "other.parquet")
    with pytest.raises(InputError, match="overwrite"):
        model.predict(other, out=shards)
    with pytest.raises(InputError, match="overwrite"):
        model.predict(FRAME, out=shutil.copytree(shards, tmp_path / "copied"))
    scores.write_text("mine")
    with pytest.raises(InputError, match="overwrite"):
        tabray.evaluate(model, FRAME, out=scores, quiet=True)


def test_a_model_is_copied_and_pickled_after_its_folder_is_gone(original, out):
    (out / "model" / "mine.txt").write_text("a secret")
    model, expected = tabray.load(out), tabray.load(original)
    shutil.rmtree(out)
    pickled = pickle.dumps(model)
    assert b"a secret" not in pickled
    for twin in (
        pickle.loads(pickled),
        pickle.loads(cloudpickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert blended(twin).equals(blended(expected))
        assert twin.embeddings("user").equals(expected.embeddings("user"))
    folder = twin.saved.folder
    del twin
    gc.collect()
    assert not folder.exists() and blended(model).equals(blended(expected))


@pytest.mark.slow
def test_a_pickled_model_predicts_in_another_process(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    pickled = pickle.dumps((tabray.load(run), pd.read_parquet(STORED / "rows.parquet")))
    shutil.rmtree(run)
    code = "import pickle, sys; model, rows = pickle.load(sys.stdin.buffer)\n"
    code += "pickle.dump(model.predict(rows, model='blend'), sys.stdout.buffer)"
    predicted = pickle.loads(subprocess.check_output([sys.executable, "-c", code], input=pickled))
    expected = tabray.load(STORED / "run").predict(STORED / "rows.parquet", model="blend")
    pd.testing.assert_frame_equal(predicted, expected, rtol=1e-5)
