import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, root_mean_squared_error

import tabray
from tests import tables
from tests.command_line import run_tabray

TARGETS = ("bought", "stars", "spent")
FEW_TREES = "catboost.max_trees=60"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a run on three targets with CatBoost, and its test rows."""
    folder = tmp_path_factory.mktemp("fit")
    tables.shop(701, seed=1).to_parquet(folder / "test.parquet")
    frame = tables.shop()
    frame["stars"] = frame["stars"].mask(frame.index % 3 == 0)
    sets = ["training.epochs=6", FEW_TREES]
    test = str(folder / "test.parquet")
    tables.fit_frame(frame, folder, *TARGETS, sets=sets, baseline=True, test=test)
    return folder


@pytest.fixture(scope="module")
def result(folder):
    return tables.result_of(folder / "run")


def losses(predictions, truth):
    def classes(name):
        return log_loss(truth[name], predictions.filter(like=f"{name}_proba_"))

    spent = root_mean_squared_error(truth["spent"], predictions["spent"])
    return {"bought": classes("bought"), "stars": classes("stars"), "spent": spent}


def test_each_target_gets_its_own_baseline_and_verdict(result):
    assert result["format"] == 1
    assert result["rows"]["test"] == 701
    assert result["rows"]["train"] + result["rows"]["valid"] == 3001
    assert [t["task"] for t in result["targets"].values()] == ["binary", "multiclass", "regression"]
    for target in result["targets"].values():
        test, difference = target["test"], target["difference"]
        assert max(test["network"], test["catboost"], test["blend"]) < 0.9 * test["constant"]
        assert difference["mean"] == pytest.approx(test["network"] - test["catboost"])
        assert difference["low"] < difference["mean"] < difference["high"]
        assert target["valid"][target["shipped"]] < 0.9 * target["valid"]["constant"]
        assert "stopped by its cap" in target["notes"][0]
    assert result["columns"]["user"]["cardinality"] == 60
    assert min(result["cpu_seconds"].values()) > 0


def test_predict_in_a_new_process_without_ray_gives_the_test_score(folder, result, tmp_path):
    without_ray = "import sys; sys.modules['ray'] = None; from tabray.cli import main; main()"
    arguments = ["predict", folder / "run", folder / "test.parquet", "--out", tmp_path / "out.csv"]
    subprocess.run([sys.executable, "-c", without_ray, *arguments, "--keep", "user"], check=True)
    predictions, truth = pd.read_csv(tmp_path / "out.csv"), pd.read_parquet(folder / "test.parquet")
    assert list(predictions)[:4] == ["user", "bought", "bought_proba_no", "bought_proba_yes"]
    assert predictions["user"].equals(truth["user"])
    assert set(predictions["stars"]) == {10, 20, 30}
    shipped = {name: t["test"][t["shipped"]] for name, t in result["targets"].items()}
    assert losses(predictions, truth) == pytest.approx(shipped, rel=1e-5)


@pytest.mark.parametrize("model", ["network", "catboost", "blend"])
def test_a_moved_model_gives_each_score(folder, result, tmp_path, model):
    moved = shutil.copytree(folder / "run" / "model", tmp_path / "elsewhere")
    truth = pd.read_parquet(folder / "test.parquet")
    predictions = tabray.load(moved).predict(truth.drop(columns=list(TARGETS)), model=model)
    expected = {name: target["test"][model] for name, target in result["targets"].items()}
    assert losses(predictions, truth) == pytest.approx(expected, rel=1e-5)


def test_a_prediction_depends_on_its_row_alone(folder):
    model, rows = tabray.load(folder / "run"), tables.shop(20, seed=2)
    rows.loc[3, ["user", "item", "price", "when"]] = ["never seen", None, 1e300, None]
    together = model.predict(rows)
    assert np.isfinite(together.select_dtypes("number")).all(axis=None)
    reordered = rows[rows.columns[::-1]].rename(columns=str.upper)
    apart = pd.concat([model.predict(reordered[row : row + 1]) for row in range(20)])
    pd.testing.assert_frame_equal(apart, together, rtol=1e-5, atol=1e-6)
    assert list(model.predict(rows[:0])) == list(together)


def test_best_yaml_trains_the_same_network_again(folder, result, tmp_path):
    again = tabray.fit(config=folder / "run" / "best.yaml", out=tmp_path, baseline=False).result
    assert again["columns"] == result["columns"]
    for name, target in again["targets"].items():
        assert target["test"]["network"] == result["targets"][name]["test"]["network"]


def test_the_test_rows_change_nothing_that_is_saved(tmp_path):
    frame, saved = tables.only(tables.shop(800), "bought"), []
    for seed in (1, 2):
        test = tables.write_shards(tables.shop(300, seed), tmp_path / f"test-{seed}")
        sets, folder = [*tables.QUICK, FEW_TREES], tmp_path / str(seed)
        tables.fit_frame(frame, folder, "bought", sets=sets, baseline=True, test=test)
        saved.append(tabray.load(folder / "run").predict(frame, model="blend"))
    pd.testing.assert_frame_equal(*saved, check_exact=True)


def test_a_saved_model_holds_no_pickle(folder):
    suffixes = {path.suffix for path in (folder / "run" / "model").rglob("*.*")}
    assert suffixes == {".json", ".safetensors", ".cbm", ".parquet"}


def test_any_damaged_file_is_named(folder, tmp_path):
    model = shutil.copytree(folder / "run" / "model", tmp_path / "model")
    for path in model.rglob("*.*"):
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(tabray.InputError, match=path.name):
            tabray.load(model).predict(tables.shop(2), model="blend")
            run_tabray(
                "embeddings", model, column="user", out=tmp_path / "users.csv", overwrite=True
            )
            tabray.load(model).explain(tables.shop(1))
        path.write_bytes(whole)
    (model / "model.json").write_text('{"format": 3}')
    with pytest.raises(tabray.InputError, match=r"model\.json has format 3"):
        tabray.load(model)


def test_fewer_rows_than_a_batch(tmp_path):
    frame = tables.only(tables.shop(20), "spent")
    result = tables.fit_frame(frame, tmp_path, "spent", sets=[FEW_TREES], baseline=True)
    assert result["rows"] == {"train": 14, "valid": 2, "test": 4}


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (["training.learning_rate=10", "training.weight_decay=10"], "diverged"),
        (["categorical.encoder=hash", "categorical.buckets=1000000000000"], r"need \d+ TB"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, sets, message):
    with pytest.raises(tabray.InputError, match=message):
        tables.fit_frame(tables.shop(), tmp_path, "spent", sets=[*sets, "training.evaluations=1"])
    assert not (tmp_path / "run" / "model").exists()


def test_useless_columns_are_dropped_with_a_reason(tmp_path):
    frame = tables.only(tables.shop(400), "bought")
    frame = frame.assign(same="x", empty=None, serial=[f"row-{row}" for row in frame.index])
    result = tables.fit_frame(frame, tmp_path, "bought", sets=tables.QUICK)
    assert set(result["dropped"]) == {"same", "empty", "serial"}
    assert len(tabray.load(tmp_path / "run").predict(tables.shop(3))) == 3


def test_held_out_files_inside_the_table_are_not_trained_on(tmp_path):
    frame = tables.only(tables.shop(300), "bought")
    held = {"valid": "part-001.parquet", "test": "*-002.parquet"}
    flags = {part: str(tmp_path / "data" / name) for part, name in held.items()}
    result = tables.fit_frame(frame, tmp_path, "bought", sets=tables.QUICK, **flags)
    assert result["rows"] == {"train": 100, "valid": 100, "test": 100}


@pytest.mark.parametrize("change", [None, "cell", "setting"])
def test_only_the_same_fit_resumes_an_interrupted_one(tmp_path, monkeypatch, change):
    monkeypatch.setenv("HOME", str(tmp_path))
    frame, sets = tables.only(tables.shop(600), "spent"), list(tables.QUICK)

    def run(out):
        frame.to_parquet(tmp_path / "shop.parquet")
        flags = {"target": "spent", "baseline": False, "out": out, "set": sets}
        return tabray.fit("~/shop.parquet", **flags).result["targets"]["spent"]

    def interrupt(line):
        if "validation loss" in line:
            raise KeyboardInterrupt

    with tables.logged(interrupt), pytest.raises(KeyboardInterrupt):
        run("~/run")
    if change == "cell":
        frame.loc[:4, "price"] = frame.loc[:4, "price"].to_numpy()[::-1]
    sets += ["training.learning_rate=0.002"] * (change == "setting")
    with tables.logged() as lines:
        resumed = run("~/run")
    whole = run("~/whole")
    assert sum("validation loss" in line for line in lines) == (2 if change else 1)
    assert len(resumed["notes"]) == (0 if change else 1)
    assert resumed["test"] == whole["test"]
    assert f"data: {tmp_path}/shop.parquet" in (tmp_path / "run" / "best.yaml").read_text()
