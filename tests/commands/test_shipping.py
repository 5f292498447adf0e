"""What is shipped is no worse than the constant, the model that was scored, or the old model."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import tabray
from tabray.models.network.family import NETWORK
from tabray.models.saved import SavedModel
from tabray.table.split import Part
from tests import tables
from tests.command_line import run_tabray

SMALL = ["training.epochs=6", "training.evaluations=3", "network.members=2"]


def loss_on(run, frame, model="best"):
    chances = tabray.load(run).predict(frame, model=model).filter(like="_proba_")
    return log_loss(frame["y"], chances)


def pairs(n_rows, seed):
    """Only the pair of ids tells the target."""
    rng, table = np.random.default_rng(seed), np.random.default_rng(0).random((12, 12)) < 0.5
    a, b = rng.integers(12, size=(2, n_rows))
    y = table[a, b] ^ (rng.random(n_rows) < 0.13)
    return pd.DataFrame(
        {"a": [f"a{value}" for value in a], "b": [f"b{value}" for value in b], "y": y}
    )


def test_a_refit_has_the_parameters_and_the_loss_of_the_model_that_was_scored(tmp_path):
    sets, runs = [*SMALL, "catboost.rate_factor=3"], []
    for refit in (False, True):
        folder = tmp_path / str(refit)
        result = tables.fit_frame(
            pairs(4000, 1), folder, "y", sets=sets, baseline=True, refit=refit
        )
        runs.append(folder / "run")
    assert result["refit"]
    scored, refitted = map(tables.first_catboost_of, runs)
    assert scored.tree_count_ == refitted.tree_count_ < 200
    for name in ("max_ctr_complexity", "leaf_estimation_iterations", "learning_rate"):
        assert scored.get_all_params()[name] == refitted.get_all_params()[name]
    for model in ("best", "catboost"):
        before, after = (loss_on(run, pairs(5000, 2), model) for run in runs)
        assert after < before + 0.005 < 0.46


def test_a_refit_that_goes_wrong_is_not_shipped(tmp_path, monkeypatch):
    def untrained(task, trained):
        NETWORK.fit(task, trained.settings.with_overrides({("training", "epochs"): 0.01}))

    monkeypatch.setattr(NETWORK, "refit", untrained)
    result = tables.fit_frame(pairs(2000, 1), tmp_path, "y", sets=SMALL, refit=True)
    assert not result["refit"]
    assert "gave a worse model" in result["targets"]["y"]["notes"][-1]
    assert loss_on(tmp_path / "run", pairs(2000, 2)) < 0.5


def rare(n_rows=20_000, n_positives=9):
    frame = tables.only(tables.shop(n_rows)).drop(columns="when")
    return frame.assign(y=np.random.default_rng(0).permutation(n_rows) < n_positives)


@pytest.mark.parametrize("seed", range(4))
def test_each_part_gets_its_share_of_a_rare_class(tmp_path, seed):
    data = tables.prepare(tables.write_shards(rare(2000), tmp_path / "data", 3), "y", seed=seed)
    train, valid = data.train.block(), data.valid.block()
    assert (train.targets.sum(), valid.targets.sum()) == (6, 1)
    assert (set(train.part), set(valid.part)) == ({Part.TRAIN}, {Part.VALID})


def test_nine_positives_ship_the_constant(tmp_path):
    sets = [*tables.QUICK, "catboost.max_trees=50"]
    target = tables.fit_frame(rare(), tmp_path, "y", sets=sets, baseline=True)["targets"]["y"]
    assert (target["shipped"], target["conclusive"]) == ("constant", False)
    chances = tabray.load(tmp_path / "run").predict(rare(50))["y_proba_True"]
    np.testing.assert_allclose(chances, 6 / 14_000, rtol=0.01)


def test_a_few_wild_amounts_do_not_spoil_the_median(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": rng.choice(list("abcdefgh"), 6000), "x": rng.normal(size=6000)})
    frame["y"] = 2 * frame["x"] + rng.normal(size=6000) / 2
    wild = frame.assign(y=frame["y"].mask(frame.index % 1000 == 0, 1e12))
    flags = {
        "loss": "mae",
        "baseline": True,
        "test": tables.write_shards(frame[5000:], tmp_path / "t"),
    }
    flags["valid"] = tables.write_shards(wild[4000:5000], tmp_path / "v")
    sets = [*SMALL, "catboost.max_trees=150"]
    target = tables.fit_frame(wild[:4000], tmp_path, "y", sets=sets, **flags)["targets"]["y"]
    assert target["test"]["constant"] > 1.5
    for model in ("network", "catboost", "blend", target["shipped"]):
        assert target["test"][model] < 0.5


def test_large_amounts_that_can_be_told_are_not_wild(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"money": rng.choice(["USD", "IDR"], 3000, p=[0.9, 0.1])})
    frame["y"] = rng.uniform(20, 30, 3000) * np.where(frame["money"] == "IDR", 15_000, 1)
    tables.fit_frame(frame, tmp_path, "y", sets=SMALL, loss="mae")
    assert tabray.load(tmp_path / "run").predict({"money": "IDR"})["y"][0] > 300_000


def favourites(n_rows, seed, n_classes=300):
    """Seven in ten of a user's rows have that user's own class."""
    rng = np.random.default_rng(seed)
    user = rng.integers(1000, size=n_rows)
    y = np.where(rng.random(n_rows) < 0.7, user % n_classes, rng.integers(n_classes, size=n_rows))
    return pd.DataFrame(
        {"user": [f"u{value}" for value in user], "y": [f"c{value}" for value in y]}
    )


def test_with_300_classes_the_network_beats_counts_and_catboost_keeps_its_cap(tmp_path):
    train, test = favourites(16_000, 0), favourites(4000, 1)
    sets = ["training.epochs=4", "training.evaluations=2", "network.members=1"]
    flags = {"test": tables.write_shards(test, tmp_path / "test"), "baseline": True}
    sets.append("catboost.max_seconds=3")
    target = tables.fit_frame(train, tmp_path, "y", sets=sets, **flags)["targets"]["y"]
    counts = pd.crosstab(train["user"], train["y"]).reindex(test["user"], fill_value=0)
    hits = counts.to_numpy()[np.arange(len(test)), counts.columns.get_indexer(test["y"])]
    smoothed = [-np.log((hits + a / 300) / (counts.sum(axis=1) + a)).mean() for a in (1, 3, 6, 12)]
    assert target["shipped"] == "network"
    assert loss_on(tmp_path / "run", test) < min(smoothed)
    assert "for 300 classes" in target["caveats"][0]
    trees = tables.first_catboost_of(tmp_path / "run").get_all_params()
    assert trees["leaf_estimation_method"] == "Gradient"
    assert [ctr.split(":")[0] for ctr in trees["simple_ctr"]] == ["Counter"]


@pytest.mark.parametrize("time", [None, "day"])
def test_class_counts_do_not_leak(tmp_path, time):
    def noise(seed):
        frame = favourites(4000, seed, n_classes=20).assign(day=np.arange(4000) + 0.5)
        return frame.assign(y=np.random.default_rng(seed).permutation(frame["y"]))

    sets = [*SMALL, "categorical.encoder=none", "training.evaluations=1"]
    tables.fit_frame(noise(0), tmp_path, "y", sets=sets, time=time)
    layer = SavedModel(tmp_path / "run").files.network().network.class_scores["0"]
    assert layer.ratio_weights.item() < 0.02  # it starts at 0.05


def ratings(n_rows, seed, users=range(300)):
    """Users and items each lean one way, and each is seen only a few times."""
    rng, world = np.random.default_rng(seed), np.random.default_rng(0)
    user, item = rng.choice(users, n_rows), rng.integers(200, size=n_rows)
    logits = world.normal(0, 1.5, 600)[user] + world.normal(size=200)[item]
    columns = {"user": [f"u{value}" for value in user], "item": [f"i{value}" for value in item]}
    return pd.DataFrame(columns | {"y": rng.logistic(size=n_rows) < logits})


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder, sets = tmp_path_factory.mktemp("first"), [*SMALL, "catboost.rate_factor=5"]
    tables.fit_frame(ratings(4000, 1), folder, "y", sets=sets, baseline=True)
    return folder / "run"


def updated(run, frame, out, **flags):
    data = tables.write_shards(frame, out.with_suffix(".data"))
    run_tabray("update", run, data, out=out, **flags)
    return tables.result_of(out)


def test_small_updates_gain_half_of_what_a_fresh_fit_does_and_none_loses(first, tmp_path):
    fresh, runs, more = ratings(20_000, 9), [first], [ratings(800, seed) for seed in (2, 3, 4)]
    for number, frame in enumerate(more):
        updated(runs[-1], frame, tmp_path / f"update-{number}")
        runs.append(tmp_path / f"update-{number}")
    everything = pd.concat([ratings(4000, 1), *more])
    tables.fit_frame(
        everything, tmp_path, "y", sets=[*SMALL, "catboost.rate_factor=5"], baseline=True
    )
    for model in ("best", "network", "catboost"):
        losses = [loss_on(run, fresh, model) for run in runs]
        assert losses == sorted(losses, reverse=True)
        gain = losses[0] - loss_on(tmp_path / "run", fresh, model)
        assert losses[0] - losses[-1] > gain / 2 > 0


def test_a_few_rows_of_a_rare_class_or_none_move_no_id_far(tmp_path):
    def clicks(n_rows, seed):
        frame = ratings(n_rows, seed).assign(side=np.resize(["left", "right"], n_rows))
        return frame.assign(y=frame["y"] & (np.random.default_rng(seed + 9).random(n_rows) < 0.02))

    sets = [*tables.QUICK, "catboost.max_trees=40", "catboost.rate_factor=3"]
    tables.fit_frame(clicks(20_000, 1), tmp_path, "y", sets=sets, baseline=True)
    for name, more in {"few": clicks(1500, 2), "none": clicks(300, 2).assign(y=False)}.items():
        assert updated(tmp_path / "run", more, tmp_path / name)["update"] == "ids"
        for model in ("network", "catboost"):
            before, after = (
                loss_on(tmp_path / run, clicks(40_000, 3), model) for run in ("run", name)
            )
            assert after < 1.002 * before


@pytest.mark.filterwarnings("ignore:.*were not in the training rows")
def test_new_users_are_learned_and_do_not_hurt_the_old(first, tmp_path):
    old, new = ratings(10_000, 8), ratings(3000, 9, range(300, 400))
    test = tables.write_shards(pd.concat([old, new]), tmp_path / "test")
    result = updated(first, ratings(4000, 2, range(300, 400)), tmp_path / "new", test=test)
    by_ids = result["targets"]["y"]["before"]["by_ids"]
    assert by_ids["known"]["after"] <= by_ids["known"]["before"]
    assert by_ids["new"]["after"] < 0.9 * by_ids["new"]["before"]
    assert by_ids["known"]["n_rows"] + by_ids["new"]["n_rows"] == 13_000
    assert "with known ids it goes from" in result["targets"]["y"]["notes"][0]
    for model in ("network", "catboost"):
        assert loss_on(tmp_path / "new", old, model) <= loss_on(first, old, model)
        assert loss_on(tmp_path / "new", new, model) < 0.9 * loss_on(first, new, model)


def test_an_update_on_wrong_labels_keeps_the_old_model(first, tmp_path):
    valid = tables.write_shards(ratings(2000, 5), tmp_path / "valid")
    wrong = ratings(4000, 2).assign(y=lambda rows: ~rows["y"])
    result = updated(first, wrong, tmp_path / "new", valid=valid, refit=True)
    assert (result["update"], result["refit"]) == ("rejected", False)
    old, new = (tabray.load(run).predict(wrong) for run in (first, tmp_path / "new"))
    pd.testing.assert_frame_equal(new, old, check_exact=True)
    assert updated(tmp_path / "new", ratings(800, 3), tmp_path / "next")["update"] == "ids"


def test_an_update_follows_a_real_change_in_what_ids_share(first, tmp_path):
    def shifted(seed):
        frame = ratings(4000, seed)
        return frame.assign(y=frame["y"] & (np.random.default_rng(seed).random(4000) < 0.4))

    updated(first, shifted(2), tmp_path / "new")
    chances = tabray.load(tmp_path / "new").predict(shifted(3))["y_proba_True"]
    assert chances.mean() == pytest.approx(shifted(3)["y"].mean(), abs=0.04)


def test_any_file_that_is_damaged_within_is_named(first, tmp_path):
    model = shutil.copytree(first / "model", tmp_path / "model")
    names = json.loads((model / "model.json").read_text())["checksums"]
    assert len(names) == len(list(model.rglob("*.*"))) - 1
    for name in names:
        whole = (model / name).read_bytes()
        (model / name).write_bytes(whole[:-40] + bytes([whole[-40] ^ 1]) + whole[-39:])
        with pytest.raises(tabray.InputError, match=f"{name} is missing or damaged"):
            tabray.load(model).predict(ratings(2, 0), model="blend")
            run_tabray("embeddings", model, column="user", out=tmp_path / "ids.csv", overwrite=True)
            tabray.load(model).explain(ratings(1, 0))
        (model / name).write_bytes(whole)
