"""Each command as a function: its signature, and that it gives what the command gives."""

import inspect
import json
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import optuna
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tabray
from tabray import InputError
from tabray.api import job_of
from tabray.api.loaded import LoadedModel
from tabray.cli import main
from tabray.flags import flags_of
from tabray.tuning.journal import JOURNAL_FILE, open_journal
from tests import logs, tables
from tests.command_line import run_tabray

STORED = Path(__file__).parent / "stored" / "format-1" / "run"
FRAME = tables.only(tables.shop(400), "bought")
LATER = tables.only(tables.shop(200, seed=1), "bought")
SMALL = {"training": {"epochs": 2, "evaluations": 1}, "quiet": True, "baseline": False}
FORMS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "a stream": lambda frame: pa.table(frame).to_reader(),
}
ONLY_IN_PYTHON = {"self", "quiet", "overwrite", "settings", "callbacks", "sampler", "pruner"}
# A method takes and returns frames, and the kind of data chooses its engine and its nodes.
ONLY_IN_COMMANDS = {"run", "config", "engine", "nodes", "escape_formulas"}
ONLY_IN_COMMANDS |= {flag.name for flag in flags_of("CSV")}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tabray.fit(FRAME, target="bought", out=tmp_path_factory.mktemp("run"), **SMALL)


@pytest.mark.parametrize("command", main.commands)
def test_each_command_has_a_function_whose_arguments_are_its_flags(command):
    flags = {flag.name for flag in main.commands[command].params} - ONLY_IN_PYTHON
    owner = next(owner for owner in (tabray, LoadedModel, tabray.Run) if command in dir(owner))
    parameters = inspect.signature(getattr(owner, command)).parameters
    if owner is tabray:
        optional = flags - {"run", "data"}
        assert {parameters[name].default for name in optional} == {None}  # or a job file would lose
    else:
        flags -= ONLY_IN_COMMANDS | ({"out"} if command == "embeddings" else set())
    assert {"data" if name == "users" else name for name in parameters} - ONLY_IN_PYTHON == flags


@pytest.mark.parametrize(
    ("keyword", "meant"),
    [
        ("traget", "target"),
        ("quiett", "quiet"),
        ("trainig", "training"),
        ("training.epoch", "epochs"),
    ],
)
def test_a_typo_is_named_before_anything_is_written(run, tmp_path, monkeypatch, keyword, meant):
    monkeypatch.chdir(tmp_path)
    for function in (tabray.profile, tabray.fit, tabray.search):
        with pytest.raises(InputError, match=f'"{keyword}".*Did you mean "{meant}"'):
            function(FRAME, target="bought", **{keyword: 1})
    with pytest.raises(InputError, match=f'Did you mean "{meant}"'):
        tabray.update(run, FRAME, out="next", **{keyword: 1})
    assert list(tmp_path.iterdir()) == []


def test_settings_may_be_dotted_keywords_or_sections():
    nested = {"training": {"epochs": 3}, "columns": {"user": {"dim": 2}}}
    ways = [nested, {"set": nested}, {"training.epochs": 3, "user.dim": 2}]
    ways.append({"set": ["training.epochs=3", "user.dim=2"], "training": {"epochs": 9}})
    for way in ways:
        overrides = job_of("data", {"target": "y", **way}).overrides
        assert overrides == {("training", "epochs"): 3, ("columns", "user", "dim"): 2}
    older = {"max_ids": 10, "test-from": "2024-03-01", "user.dim": 2, "time": "when"}
    profile = tabray.profile(FRAME, target="bought", quiet=True, **older)
    assert profile.rows["test"] == (FRAME["when"] >= "2024-03-01").sum()


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_profile_and_evaluate_give_for_a_frame_what_the_commands_do(run, tmp_path, form):
    LATER.to_parquet(file := tmp_path / "later.parquet")
    profile = tabray.profile(form(LATER), target="bought", ignore="item", quiet=True)
    assert f"{profile!r}\n" == run_tabray("profile", file, target="bought", ignore="item")
    assert profile.columns.loc["bought"].tolist() == ["binary target", 2, "two values"]
    assert profile.columns.loc["price", "kind"] == "numeric"
    scores = tabray.evaluate(run, form(LATER), quiet=True)
    assert f"{scores!r}\n" == run_tabray("evaluate", run.path, file, out=tmp_path / "scores.json")
    assert scores.result == json.loads((tmp_path / "scores.json").read_text())
    network = scores.result["targets"]["bought"]["test"]["network"]
    assert scores.scores.loc[("bought", "network"), "logloss"] == network
    assert scores._repr_html_().startswith("<pre>bought: ")


def test_the_scores_file_is_json_and_replaces_nothing_unasked(run, tmp_path):
    LATER.to_parquet(data := tmp_path / "later.parquet")
    (out := tmp_path / "scores.json").write_text("mine")
    with pytest.raises(InputError, match="pass --overwrite"):
        run_tabray("evaluate", run.path, data, out=out)
    with pytest.raises(InputError, match=r"must end in \.json"):
        run_tabray("evaluate", run.path, data, out=data, overwrite=True)
    assert out.read_text() == "mine"
    run_tabray("evaluate", run.path, data, out=out, overwrite=True)
    assert json.loads(out.read_text()) == tabray.evaluate(tabray.load(run), data).result
    assert sorted(tmp_path.iterdir()) == [data, out]


def test_evaluate_reads_the_exposure_as_training_did(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=400), "years": rng.uniform(0.1, 5, 400)})
    frame["claims"] = rng.poisson(frame["years"] * np.exp(frame["x"]))
    how = {"target": "claims", "loss": "poisson", "exposure": "years", "out": tmp_path}
    run = tabray.fit(frame[:300], test=(test := frame[300:]), **how, **SMALL)
    scores = tabray.evaluate(run, test, quiet=True).scores
    pd.testing.assert_frame_equal(scores, run.scores, rtol=1e-4)
    with tables.warned() as warnings:
        without = tabray.evaluate(run, test.drop(columns="years")).scores
    assert 'the table lacks the --exposure column "years"' in warnings[0]
    pd.testing.assert_frame_equal(
        without, tabray.evaluate(run, test.assign(years=1)).scores, rtol=1e-4
    )


@pytest.mark.slow
def test_an_update_from_a_frame_is_the_commands_from_a_file(run, tmp_path):
    LATER.to_parquet(file := tmp_path / "later.parquet")
    run_tabray("update", run.path, file, out=tmp_path / "command", set="training.epochs=1")
    expected = tabray.Run(tmp_path / "command")
    for form in FORMS.values():
        updated = tabray.update(run, form(LATER), out=tmp_path / "new", training={"epochs": 1})
        assert tables.findings(updated.result) == tables.findings(expected.result)
    with pytest.raises(InputError, match="is the run to update"):
        tabray.update(run, LATER, out=run.path)


@pytest.mark.slow
def test_a_log_from_frames(tmp_path):
    log = logs.purchases(60, 8)
    profile = tabray.profile(pl.from_pandas(log), user="user", item="item", quiet=True)
    assert profile.columns.loc["user", "values"] == 60 and "distinct pairs" in repr(profile)
    run = logs.fit_log(log, tmp_path / "run", baseline=False)
    (later := logs.purchases(60, 4, seed=1)).to_parquet(file := tmp_path / "later.parquet")
    scores = tabray.evaluate(run, pl.from_pandas(later), quiet=True)
    assert f"{scores!r}\n" == run_tabray("evaluate", run.path, file)
    assert scores.scores["shipped"].sum() == 1
    model = tabray.load(tabray.update(run, later, out=tmp_path / "new", quiet=True))
    for users in (pl.Series([3, 4]), pa.array([3, 4]), pl.DataFrame({"user": [3, 4]})):
        pd.testing.assert_frame_equal(model.recommend(users), model.recommend([3, 4]))
    assert set(log["item"]) >= set(tabray.load(run).embeddings("item")["key"]) != set()


def test_explanations_are_the_commands_under_the_frames_index(run, tmp_path):
    (rows := LATER[100:105]).to_parquet(file := tmp_path / "rows.parquet", index=False)
    run_tabray("explain", run.path, file, keep="user", out=tmp_path / "reasons.parquet")
    model, expected = tabray.load(run), pd.read_parquet(tmp_path / "reasons.parquet")
    pd.testing.assert_frame_equal(model.explain(rows, keep="user"), expected.set_axis(rows.index))
    for _ in range(2):
        model.explain(pl.from_pandas(rows), keep="user", out=tmp_path / "shards")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "shards"), expected)


@pytest.mark.slow
def test_a_model_exports_again_over_its_own_file_only(run, tmp_path):
    import onnxruntime

    model, file = tabray.load(run), tmp_path / "model.onnx"
    assert [model.export(file).files for _ in range(2)] == [(str(file),)] * 2
    inputs = onnxruntime.InferenceSession(file).get_inputs()
    assert {each.name for each in inputs} == set(FRAME) - {"bought"}
    file.write_text("mine")
    with pytest.raises(InputError, match="overwrite"):
        model.export(file)


def test_embeddings_are_the_commands(run, tmp_path):
    run_tabray("embeddings", run.path, column="user", out=tmp_path / "users.parquet")
    vectors = tabray.load(run).embeddings("user")
    pd.testing.assert_frame_equal(vectors, pd.read_parquet(tmp_path / "users.parquet"))


def test_a_run_opens_from_its_folder(run, tmp_path):
    assert tabray.Run(run.path) == run
    assert "the network" in repr(tabray.Run(STORED)) and len(tabray.Run(STORED).scores)
    with pytest.raises(InputError, match="holds no finished run"):
        tabray.Run(tmp_path)


def test_the_dashboard_serves_in_the_background_and_again_on_its_port(run, tmp_path):
    (tmp_path / "trials").mkdir()
    optuna.create_study(storage=open_journal(tmp_path / "trials" / JOURNAL_FILE), study_name="a")
    searched = tabray.Run(tmp_path, {})
    address = searched.dashboard()
    assert searched.dashboard(port=urlsplit(address).port) == address
    (connection := HTTPConnection(urlsplit(address).netloc, timeout=30)).request(
        "GET", "/api/studies"
    )
    assert json.load(connection.getresponse())["study_summaries"][0]["study_name"] == "a"
    with pytest.raises(InputError, match="holds no trials"):
        run.dashboard()
