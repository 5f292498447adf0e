"""What a release stored must open in every later one. Never remake a folder in `stored/`."""

import json
import pickle
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tabray
from tabray.formats.records import FORMAT, as_stored, from_stored, identity, stored_as
from tabray.formats.schemas import SCHEMAS
from tabray.models.catboost.family import CatBoostSettings
from tabray.scoring.verdict import Difference
from tests import tables
from tests.command_line import run_tabray

FORMATS = sorted((Path(__file__).parent / "stored").iterdir())
each_format = pytest.mark.parametrize("stored", FORMATS, ids=lambda folder: folder.name)
SMALL = [*tables.QUICK, "network.members=1", "network.width=8", "catboost.max_trees=5"]
AS_BEGUN = {  # with rows.parquet, what the stored checkpoints and trials were begun with
    "target": ["bought", "spent"],
    "ignore": ["stars"],
    "set": [*SMALL, "combinations.count=0"],
}


# Beside each stored run and its rows are the outputs of its models, under their names.
OUTPUTS = {
    str(file.relative_to(stored.parent)): file
    for stored in FORMATS
    for file in sorted([*stored.glob("*.parquet"), *stored.glob("kinds/*/*.parquet")])
    if file.stem not in ("rows", "classifier")
}
RESUMED_LOSSES = {"format-1": 1392146.8, "format-2": 1514782.0}
N_USERS = {"format-1": 60, "format-2": 59}


def test_the_format_that_is_written_is_stored():
    assert [folder.name for folder in FORMATS] == [f"format-{n + 1}" for n in range(FORMAT)]


@pytest.mark.parametrize("output", OUTPUTS.values(), ids=OUTPUTS)
def test_a_stored_run_predicts_as_it_did(output):
    model, rows = tabray.load(output.parent / "run"), output.parent / "rows.parquet"
    expected = pd.read_parquet(output)
    if output.parent.name == "log":  # items may tie, so look each up by its rank and by its id
        lists = model.recommend(expected["user"].unique(), k=1000, model=output.stem)
        for keys in (["user", "rank"], ["user", "item"]):
            found = expected[keys].merge(lists, how="left")["score"]
            np.testing.assert_allclose(found, expected["score"], rtol=1e-4, atol=1e-5)
    else:
        predicted = model.predict(rows, model=output.stem)
        pd.testing.assert_frame_equal(predicted, expected, rtol=1e-4, atol=1e-5)


@each_format
def test_a_stored_run_still_updates_exports_and_trains_from_its_settings(stored, tmp_path):
    run, rows = str(stored / "run"), str(stored / "rows.parquet")
    run_tabray("embeddings", run, column="user", out=tmp_path / "users.csv")
    assert len(pd.read_csv(tmp_path / "users.csv")) == N_USERS[stored.name]
    run_tabray("update", run, rows, out=tmp_path / "updated", engine="local")
    assert tables.result_of(tmp_path / "updated")["targets"]["bought"]["before"]
    again = tabray.fit(rows, config=f"{run}/best.yaml", out=tmp_path / "again", engine="local")
    assert again.result["columns"]["user"]["dim"] == 4


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@each_format
def test_a_pickled_estimator_predicts_as_it_did(stored):
    classifier = pickle.loads((stored / "classifier.pickle").read_bytes())
    rows = pd.read_parquet(stored / "rows.parquet")[classifier.feature_names_in_]
    expected = pd.read_parquet(stored / "classifier.parquet")
    np.testing.assert_allclose(classifier.predict_proba(rows), expected, rtol=1e-4)
    assert list(classifier.classes_) == list(expected)


@each_format
def test_an_unfinished_fit_resumes(stored, tmp_path):
    shutil.copytree(stored / "checkpoints", tmp_path / ".tabray-unfinished" / "checkpoints")
    run = tabray.fit(stored / "rows.parquet", **AS_BEGUN, out=tmp_path, engine="local", quiet=True)
    spent = run.result["targets"]["spent"]
    assert "The network resumed at 50%" in " ".join(spent["notes"])
    assert spent["test"]["network"] == pytest.approx(RESUMED_LOSSES[stored.name], rel=0.01)


def test_a_model_cannot_name_a_folder_outside_its_own(tmp_path):
    model = shutil.copytree(FORMATS[0] / "run" / "model", tmp_path / "model")
    shutil.copytree(model / "catboost", tmp_path / "elsewhere")
    manifest = json.loads((model / "model.json").read_text())
    manifest["answers"][0]["mixtures"]["catboost"]["weights"] = {"../elsewhere": 1.0}
    (model / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(tabray.InputError, match=r"model\.json is missing or damaged"):
        tabray.load(model)


def test_whenever_saving_stops_what_loads_is_whole(tmp_path, monkeypatch):
    """The folder is copied before each write and move, as a kill or a full disk would leave it."""
    frame, run, copies = tables.only(tables.shop(200), "bought"), tmp_path / "run", []

    def copying(function):
        def copy_first(*arguments, **named):
            if run.exists():
                copies.append(shutil.copytree(run, tmp_path / f"copy-{len(copies)}"))
            return function(*arguments, **named)

        return copy_first

    with monkeypatch.context() as patch:
        for name in ("write_bytes", "replace", "hardlink_to", "unlink"):
            patch.setattr(Path, name, copying(getattr(Path, name)))
        tables.fit_frame(frame, tmp_path, "bought", sets=SMALL, baseline=True, refit=True)
    whole, n_loaded = tabray.load(run).predict(frame, model="blend"), 0
    for copy in copies:
        if (copy / "model").exists():
            pd.testing.assert_frame_equal(tabray.load(copy).predict(frame, model="blend"), whole)
            n_loaded += 1
        else:
            with pytest.raises(tabray.InputError, match="holds no model"):
                tabray.load(copy)
    assert 0 < n_loaded < len(copies) - 10


@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(
    ids=st.lists(st.text(min_size=1).filter(str.isprintable), min_size=3, max_size=9, unique=True),
    scale=st.floats(1e-6, 1e12),
    encoder=st.sampled_from(["embedding", "hash", "qr", "onehot"]),
)
def test_any_saved_model_gives_its_test_score_after_a_move(tmp_path_factory, ids, scale, encoder):
    folder, rng = tmp_path_factory.mktemp("saved"), np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.resize(ids, 200), "x": scale * rng.normal(size=200)})
    frame["y"] = frame["x"] + scale * (np.arange(200) % len(ids))
    options = {"test": frame[:40], "categorical": "id", "baseline": False, "engine": "local"}
    sets = [*SMALL, f"categorical.encoder={encoder}"]
    run = tabray.fit(frame[40:], target="y", out=folder / "run", set=sets, quiet=True, **options)
    moved = tabray.load((folder / "run" / "model").rename(folder / "moved"))
    error = np.sqrt(
        np.square(moved.predict(frame[:40], model="network")["y"] - frame["y"][:40]).mean()
    )
    assert error == pytest.approx(run.result["targets"]["y"]["test"]["network"], rel=1e-4)


def test_a_renamed_field_stores_and_resumes_as_before_or_is_refused():
    @stored_as("Difference", mean="centre")
    @dataclass
    class Renamed:
        high: float
        low: float
        centre: float

    renamed, original = Renamed(3.0, 1.0, 2.0), Difference(2.0, 1.0, 3.0)
    assert as_stored([renamed]) == [{"mean": 2.0, "low": 1.0, "high": 3.0}]
    assert from_stored(Renamed, as_stored(original)) == renamed
    assert (
        identity({"a": renamed}) == identity({"a": original}) != identity({"a": Renamed(3, 1, 0)})
    )
    with pytest.raises(
        TypeError, match=r"differs from the schema Difference in \['centre', 'mean'\]"
    ):
        stored_as("Difference")(Renamed)


def test_a_setting_that_format_1_lacked_is_part_of_the_identity_once_it_is_set():
    assert identity(CatBoostSettings()) != identity(CatBoostSettings(max_classes=5))


def test_the_schemas_keep_every_key_of_format_1():
    """`schemas.json` has the fields of that release's dataclasses."""
    for name, keys in json.loads((FORMATS[0] / "schemas.json").read_text()).items():
        assert [key for key in SCHEMAS[name].split() if key[0] != "+"] == keys, name


@pytest.mark.parametrize("stored", FORMATS[1:], ids=lambda folder: folder.name)
def test_the_schemas_keep_the_added_keys_in_their_order(stored):
    for name, keys in json.loads((stored / "schemas.json").read_text()).items():
        assert [key for key in SCHEMAS[name].split() if key in keys] == keys, name
