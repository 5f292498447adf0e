"""A search's ensemble is saved, bounded, refitted and updated like any other model."""

import shutil

import optuna
import pytest
from sklearn.metrics import log_loss

import tabray
from tabray import InputError
from tabray.commands.update import update
from tabray.models.saved import SavedModel
from tests import tables

# Single members that overfit err apart, so their mean gains.
SETS = {"training.epochs": 8, "training.evaluations": 1, "combinations.count": 0}
SETS |= {"network.members": 1, "network.noise": 0, "training.learning_rate": 0.03}
SETS |= {"training.embedding_decay": 0, "training.embedding_learning_rate": 0.1}
SETS |= {"training.precision": "float32"}  # or which trials pair up would depend on the CPU
SPACE = "network.width: [32, 64, 128]\ncolumns.user.timeline: [none, auto]"


def rows(seed, n_rows=1500):
    return tables.only(tables.shop(n_rows, seed), "bought")


def search(folder, sets=(), **options):
    (folder / "space.yaml").write_text(SPACE)
    options = {"space": folder / "space.yaml", "out": folder / "run", "trials": 5, **options}
    parts = {"valid": rows(1), "test": rows(2), "set": SETS | dict(sets)}
    return tabray.search(rows(0), target="bought", baseline=False, quiet=True, **parts, **options)


def loss_of(run, frame, model="best"):
    return log_loss(
        frame["bought"], tabray.load(run).predict(frame, model=model)["bought_proba_yes"]
    )


@pytest.fixture(scope="module")
def searched(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ensemble")
    return folder, search(folder, sampler=optuna.samplers.TPESampler(seed=0))


def resumed(searched, folder, sets=(), **options):
    shutil.copytree(searched[0] / "run", folder / "run")
    return search(folder, sets, resume=True, **options)


def test_it_ships_several_trials_and_reports_what_they_gain(searched, tmp_path):
    _, run = searched
    target, found = run.result["targets"]["bought"], run.result["search"]
    best, *others = found["best_trials"]["network"]
    assert target["shipped"] == "blend" and others
    assert SavedModel(run.path).models == ["network", *sorted(f"network-{n:04}" for n in others)]
    assert set(run.trials.query("weight > 0")["number"]) - {best} == set(others)
    for model in ("blend", "network"):
        assert loss_of(run.path, rows(2), model) == pytest.approx(target["test"][model], rel=1e-5)
    assert target["test"]["blend"] < target["test"]["network"]

    parts = {"valid": rows(1), "test": rows(2), "set": SETS, "baseline": False}
    fitted = tabray.fit(rows(0), target="bought", out=tmp_path, quiet=True, **parts).result
    default, gain = fitted["targets"]["bought"]["test"]["network"], found["gain"]
    assert gain["defaults"] == pytest.approx(default, rel=1e-3)
    assert gain["mean"] == pytest.approx(gain["defaults"] - target["test"]["blend"])
    assert gain["low"] < gain["mean"] < gain["high"]


@pytest.mark.parametrize("limit", [{"ensemble.max_mb": 0.001}, {"ensemble.max_row_ms": 1e-6}])
def test_beyond_a_limit_only_the_best_network_is_saved(searched, tmp_path, limit):
    run = resumed(searched, tmp_path, limit)
    assert run.result["targets"]["bought"]["shipped"] == "network"
    assert [folder.name for folder in (tmp_path / "run" / "model").glob("network*")] == ["network"]


def test_it_resumes_without_the_default_network_which_format_1_did_not_keep(searched, tmp_path):
    assert searched[1].result["search"]["best_trials"]["network"][0] != 0
    shutil.copytree(
        searched[0] / "run", tmp_path / "run", ignore=shutil.ignore_patterns("network-0000")
    )
    assert search(tmp_path, resume=True).result["search"]["gain"] is None


def test_a_refit_trains_every_model_again(searched, tmp_path):
    run, before = (
        resumed(searched, tmp_path, {"ensemble.max_models": 2}, refit=True),
        SavedModel(searched[1].path),
    )
    after = SavedModel(run.path)
    assert run.result["refit"] and len(after.models) == 2
    files = [f"{name}/network.safetensors" for name in after.models]
    assert all(after.manifest.checksums[file] != before.manifest.checksums[file] for file in files)
    assert (
        loss_of(run.path, rows(2)) < run.result["targets"]["bought"]["test"]["blend"]
    )  # now learned


def test_an_update_carries_every_model(searched, tmp_path):
    new = rows(4, 6000).replace({"user": {f"u{n}": f"new{n}" for n in range(20)}})
    new.to_parquet(tmp_path / "new.parquet")
    flags = {"data": str(tmp_path / "new.parquet"), "out": str(tmp_path / "run"), "refit": True}
    assert update(searched[1].path, flags)["update"] != "rejected"
    before, after = SavedModel(searched[1].path), SavedModel(tmp_path / "run")
    assert len(after.models) > 1
    assert sorted(path.name for path in after.folder.glob("network*")) == after.models
    for name in after.models:
        old, grown = (saved.files.load(name) for saved in (before, after))
        assert len(grown.totals[0].hashes) == len(old.totals[0].hashes) + 20
        assert all(
            a.sums.sum(0)[0] >= b.sums.sum(0)[0]
            for a, b in zip(grown.totals, old.totals, strict=True)
        )
    fresh = rows(5).replace({"user": {f"u{n}": f"new{n}" for n in range(20)}})
    assert loss_of(tmp_path / "run", fresh, "blend") < loss_of(searched[1].path, fresh, "blend")


@pytest.mark.parametrize(
    "given",
    [
        {"sampler": "tpe"},
        {"pruner": 3},
        {"callbacks": [print]},
        {"sampler": optuna.samplers.GridSampler({})},
    ],
)
def test_what_is_not_optunas_or_tunes_is_refused(tmp_path, given):
    with pytest.raises(InputError, match=f"{next(iter(given))} is .* Give a"):
        search(tmp_path, **given)
