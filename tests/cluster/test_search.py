import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import optuna
import pandas as pd
import psutil
import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData

import tabray
from tabray import InputError
from tabray.api import Run, job_of
from tabray.tuning.journal import open_journal
from tests import tables
from tests.browser import browser, dashboard, unreadable

SETS = [*tables.QUICK, "catboost.max_trees=40"]
SPACE = """
rules:
  - match: '????'
    encoder: [embedding, hash]
    dim: [2, 4, default, learned]
    statistic: [ordered]
    permutations: [1, 2, 4]
catboost: {depth: [2, 3, 4, 6], permutation_count: [1, 2, 4], max_ctr_complexity: [1, 2, 4]}
"""


def flags_for(folder, n_rows=1500, space=SPACE, **flags):
    (folder / "space.yaml").write_text(space)
    data = tables.write_shards(tables.only(tables.shop(n_rows), "bought"), folder / "data", 2)
    paths = {"data": data, "out": str(folder / "run"), "space": str(folder / "space.yaml")}
    return {**paths, "target": ["bought"], **flags}


def search(flags, sets=SETS):
    return tabray.search(**flags, set=sets).result


def trials_of(folder, name):
    storage = open_journal(folder / "run" / "trials" / "optuna.journal")
    return optuna.load_study(study_name=name, storage=storage).trials


@pytest.fixture(scope="module")
def searched(cluster, tmp_path_factory):
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    folder = tmp_path_factory.mktemp("searched")
    callback = MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name="search")
    with tables.logged() as lines, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.chdir(folder)  # where MLflow puts its artifacts
        run = tabray.search(**flags_for(folder, trials=14), set=SETS, callbacks=[callback])
    return folder, run.result, lines


def test_it_starts_from_the_defaults_screens_the_columns_and_ends_with_repeats(searched):
    folder, result, lines = searched
    trials = trials_of(folder, "network")
    assert result["trials"] == len(trials) == 14
    roles = [trial.user_attrs["role"] for trial in trials]
    assert roles[:2] == ["defaults", "widest sizes"]
    assert (trials[0].params["user.dim"], trials[1].params["user.dim"]) == (16, 64)
    learned = trials[roles.index("column choices")].user_attrs
    assert set(learned["sizes"]) == {"user", "item"}
    assert learned["n_bytes"] < trials[1].user_attrs["n_bytes"]
    assert [role.startswith("repeat of") for role in roles] == [False] * 12 + [True] * 2
    assert len({json.dumps(trial.params, sort_keys=True) for trial in trials}) == 12
    assert not any("Training the network" in line for line in lines)
    assert json.loads((folder / "run" / "result.json").read_text())["trials"] == 14
    costs = [each["settings"] for each in result["search"]["alternatives"]["user"]]
    assert {"dim": 4} in costs and {"permutations": 1} in costs


def test_tune_tensorboard_and_mlflow_have_each_trials_settings(searched):
    from mlflow import MlflowClient
    from ray.tune import ExperimentAnalysis, ResultGrid

    folder, result, _ = searched
    expected = {
        f"{family}-{trial.number:04}": trial
        for family in ("network", "catboost")
        for trial in trials_of(folder, family)
    }
    grid = ResultGrid(ExperimentAnalysis(folder / "run" / "trials" / "tune"))
    client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
    logged = client.search_runs([client.get_experiment_by_name("search").experiment_id])
    logged = {run.info.run_name: run.data for run in logged}
    assert {each.config["trial"] for each in grid} == logged.keys() == expected.keys()
    for each in grid:
        trial, in_mlflow = expected[each.config["trial"]], logged[each.config["trial"]]
        assert trial.params.items() <= each.config.items()
        assert (
            trial.params.items() <= json.loads(Path(each.path, "params.json").read_text()).items()
        )
        assert trial.params.keys() <= hyperparameters(Path(each.path))
        assert {
            name: str(value) for name, value in trial.params.items()
        }.items() <= in_mlflow.params.items()
        assert each.metrics["loss"] == trial.user_attrs["loss"] == in_mlflow.metrics["loss"]
    settings = {name: value for name, value in grid[0].config.items() if name != "trial"}
    assert len(job_of("data", {"target": "y", "set": settings}).overrides) == len(settings)

    run = Run(str(folder / "run"), result)
    assert run.study.best_trial.number == result["search"]["best_trials"]["network"][0]
    assert len(run.trials) == len(expected)
    assert run.trials["user.dim"][:2].tolist() == [16, 64]


def test_mlflow_takes_columns_with_any_names(cluster, tmp_path, monkeypatch):
    from mlflow import MlflowClient
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    frame = tables.only(tables.shop(600), "bought").rename(columns={"user": "id#", "item": "id$"})
    store = f"sqlite:///{tmp_path}/mlflow.db"
    callback = MLflowLoggerCallback(store, experiment_name="search")
    options = {"callbacks": [callback], "trials": 1, "baseline": False}
    tabray.search(frame, target="bought", out=tmp_path / "run", set=SETS, **options)
    client = MlflowClient(store)
    (run,) = client.search_runs([each.experiment_id for each in client.search_experiments()])
    assert {"id_.dim", "_id_.dim"} <= run.data.params.keys()


def hyperparameters(folder):
    """The names that TensorBoard's HParams page finds in a trial's events."""
    (file,) = folder.glob("events.out.tfevents.*")
    records, names = file.read_bytes(), set()
    while records:
        end = 12 + int.from_bytes(records[:8], "little")
        for value in Event.FromString(records[12:end]).summary.value:
            if value.tag.endswith("session_start_info"):
                content = HParamsPluginData.FromString(value.metadata.plugin_data.content)
                names |= set(content.session_start_info.hparams)
        records = records[end + 4 :]
    return names


def test_catboost_is_tuned_too_and_reported_both_ways(searched):
    folder, result, _ = searched
    trials = trials_of(folder, "catboost")
    assert len(trials) > 1
    assert trials[0].params == {
        "catboost.depth": 6,
        "catboost.permutation_count": 4,
        "catboost.max_ctr_complexity": 4,
    }
    assert {"catboost", "catboost_default"} <= set(result["targets"]["bought"]["test"])
    assert not (folder / "run" / "model" / "catboost_default").exists()


def test_best_yaml_trains_the_winner_again(searched):
    folder, result, _ = searched
    flags = {"out": str(folder / "again"), "baseline": False, "engine": "local"}
    again = tabray.fit(config=folder / "run" / "best.yaml", **flags).result
    searched_loss, fitted_loss = (
        each["targets"]["bought"]["test"]["network"] for each in (result, again)
    )
    assert searched_loss == pytest.approx(fitted_loss, rel=1e-4)
    assert again["embedding_bytes"] == result["embedding_bytes"]


@pytest.mark.parametrize("width", [390, 1280])
def test_the_result_the_report_and_the_dashboard_name_the_same_winner(searched, width):
    folder, result, _ = searched
    with browser() as visit, dashboard(folder / "run") as address:
        page = visit.page
        page.goto((folder / "run" / "report.html").as_uri())
        assert unreadable(page, width) == []
        text = page.inner_text("body")
        assert "14 trials" in text and "--resume" in page.inner_text("#next")
        assert f"{result['targets']['bought']['test']['catboost_default']:#.5g}" in text
        gain = result["search"]["gain"]
        assert f"gains {gain['mean'] / gain['defaults']:+.2%}" in page.inner_text("#search")
        assert page.locator("#trials tbody tr").count() == 14 + result["catboost_trials"]
        assert "dim=4" in page.inner_text("#alternatives")
        winners = {row.get_attribute("data-trial") for row in page.locator("tr.winner").all()}
        assert (len(visit.requests), visit.errors) == (1, [])
        best = {name: numbers[0] for name, numbers in result["search"]["best_trials"].items()}
        assert winners == {f"{name}-{number}" for name, number in best.items()}
        assert f"best network is trial {best['network']}," in text

        page.goto(address)
        page.get_by_text("1. catboost").wait_for()
        assert page.get_by_text("repeats").count() == 0
        for study, number in enumerate(best.values()):
            page.goto(f"{address}/studies/{study}")
            page.get_by_text(f"Best Trial (number={number})").wait_for()


def test_compact_ships_one_network_with_a_quarter_of_the_bytes(cluster, tmp_path):
    flags = flags_for(tmp_path, baseline=False)
    result = search(flags | {"space": "compact", "trials": 3})
    del flags["space"]
    default = tabray.fit(**flags | {"out": tmp_path / "default"}, set=SETS).result
    assert result["embedding_bytes"] <= default["embedding_bytes"] / 4
    files = list((tmp_path / "run" / "model").rglob("embeddings-*"))
    assert sum(file.stat().st_size - 200 for file in files) <= result["embedding_bytes"]
    assert result["search"]["trials"][0]["embedding_bytes"] == default["embedding_bytes"] / 4
    assert result["targets"]["bought"]["shipped"] == "network"


def test_with_no_time_to_spare_it_ships_the_defaults_and_says_so(cluster, tmp_path):
    with tables.logged() as lines:
        run = tabray.search(**flags_for(tmp_path, 600, budget=1), set=SETS)
    assert "Nothing was searched: no network but the default ran for long enough" in lines
    target = run.result["targets"]["bought"]
    summary, notes = repr(run), " ".join(target["notes"])
    assert (target["verdict"], target["conclusive"]) == ("tie", False)
    assert "tuned CatBoost" not in summary
    assert summary.count("its share of the time") == summary.count("Nothing was searched:") == 1
    assert "--budget 600 --resume" in target["caveats"][-1]
    assert "stopped 50% of the way" in notes


@pytest.mark.slow
def test_a_killed_search_resumes_and_ctrl_c_keeps_the_best_so_far(cluster, tmp_path):
    flags = flags_for(tmp_path, trials=500)
    arguments = [flags["data"], "--target=bought", *(f"--set={setting}" for setting in SETS)]
    arguments += [f"--{name}={flags[name]}" for name in ("out", "space", "trials")]
    with subprocess.Popen(
        [sys.executable, "-m", "tabray", "search", *arguments], stderr=subprocess.PIPE, text=True
    ) as command:
        try:
            next(line for line in command.stderr if "network trial 3" in line)
            started = psutil.Process(command.pid).children(recursive=True)
        finally:
            command.kill()
    _, left = psutil.wait_procs(started, timeout=20)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []
    before = [trial for trial in trials_of(tmp_path, "network") if trial.state.is_finished()]
    assert len(before) >= 2

    # The command refuses it. From Python, a second call sets the trials aside.
    again = [sys.executable, "-m", "tabray", "search", *arguments]
    refused = subprocess.run(again, capture_output=True, text=True, check=False)
    assert refused.returncode == 2
    assert re.search(r"unfinished search.*--resume", refused.stderr)
    flags["resume"] = True
    with (tmp_path / "run" / "trials" / "optuna.journal").open("a") as journal:
        journal.write('{"op_code": 5, "wor')  # as a full disk leaves it
    with pytest.raises(InputError, match="other settings"):
        search(flags, [*SETS, "network.width=8"])
    frame = pd.read_parquet(flags["data"])
    frame.loc[700, "user"] = "u1" if frame.loc[700, "user"] != "u1" else "u2"
    with pytest.raises(InputError, match="other rows"):
        changed = tables.write_shards(frame, tmp_path / "changed")
        search(flags | {"data": changed})

    def press_ctrl_c(line):
        if "network trial " in line and not pressed:
            pressed.append(line)
            signal.raise_signal(signal.SIGINT)

    pressed = []
    with tables.logged(press_ctrl_c):
        result = search(flags)
    after = trials_of(tmp_path, "network")
    assert all(after[trial.number] == trial for trial in before)
    assert len(before) < result["trials"] < len(before) + 4
    assert all(trial.state.is_finished() for trial in after)
    assert "interrupted" in " ".join(result["targets"]["bought"]["notes"])

    longer = search(flags | {"trials": result["trials"] + 1})
    assert longer["trials"] == result["trials"] + 1
    assert "interrupted" not in " ".join(longer["targets"]["bought"]["notes"])


@pytest.mark.slow
def test_a_cheap_trial_on_two_workers_is_trained_again_in_full(cluster, tmp_path):
    space = "search.trial_rows: 420\nnetwork.width: [8, 16]"
    flags = flags_for(tmp_path, 600, space, trials=1, trial_workers=2)
    with tables.logged() as lines:
        result = search(flags)
    (trial,) = trials_of(tmp_path, "network")
    assert set(trial.intermediate_values) >= {100}
    (model,) = (tmp_path / "run" / "trials" / "models").glob("network-*")
    assert list(model.rglob("embeddings-0-00001-of-00002.safetensors"))
    assert any("Training the network on 1 CPU worker" in line for line in lines)
    assert "epochs: 2.0" in (tmp_path / "run" / "best.yaml").read_text()
    assert result["cpu_seconds"]["catboost"] > 0
