"""Recommending from a log of positives."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import tabray
from tabray import InputError
from tabray.models import LOG_FAMILIES
from tabray.models.recommenders.saved import LogModels
from tabray.models.saved import SavedModel
from tests import logs
from tests.command_line import run_tabray

every_model = pytest.mark.parametrize("model", LOG_FAMILIES)
PERSONAL = ("ials", "ease", "network")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run whose test rows have new users and an item that only --items knows."""
    folder = tmp_path_factory.mktemp("log")
    log = logs.purchases().sample(frac=1, random_state=0)
    new = pd.DataFrame({"user": [0, 900, 901], "item": ["i200", "i4", "i5"]})
    log[:4000].to_csv(folder / "train.csv", index=False)
    log[4000:4600].to_csv(folder / "valid.csv", index=False)
    pd.concat([log[4600:], new]).to_csv(folder / "test.csv", index=False)
    logs.catalogue(range(201)).to_csv(folder / "items.csv", index=False)
    paths = {name: folder / f"{name}.csv" for name in ("valid", "test", "items")}
    logs.fit_log(folder / "train.csv", folder / "run", {"training.epochs": 8}, **paths)
    return folder


@pytest.fixture(scope="module")
def found(folder):
    return json.loads((folder / "run" / "result.json").read_text())["targets"]["item"]


@pytest.fixture(scope="module")
def loaded(folder):
    return tabray.load(folder / "run")


def pairs(frame):
    return set(zip(frame["user"], frame["item"], strict=True))


def test_every_model_beats_popularity_and_the_best_is_shipped(found):
    assert all(found["test"][name] > 3 * found["test"]["popularity"] for name in PERSONAL)
    assert found["shipped"] == max(found["valid"], key=found["valid"].get)
    lead = found["test"]["network"] - found["test"][found["baseline"]]
    assert found["difference"]["low"] < lead < found["difference"]["high"]
    assert found["conclusive"] and found["metric"] == "ndcg@10"
    assert set(found["metrics"]["ease"]) == {
        "recall@10",
        "known",
        "new_users",
        "new_items",
        "coverage",
    }


@every_model
def test_the_test_score_is_that_of_the_lists_that_recommend_writes(folder, found, loaded, model):
    wanted = pairs(pd.read_csv(folder / "test.csv")) - pairs(pd.read_csv(folder / "train.csv"))
    n_wanted = pd.Series([user for user, _ in wanted]).value_counts()
    lists = loaded.recommend(n_wanted.index, model=model)
    is_hit = [pair in wanted for pair in zip(lists["user"], lists["item"], strict=True)]
    gains = (is_hit / np.log2(lists["rank"] + 1)).groupby(lists["user"]).sum()
    ideal = n_wanted.map(lambda n: (1 / np.log2(np.arange(min(n, 10)) + 2)).sum())
    assert (gains / ideal).mean() == pytest.approx(found["test"][model], abs=1e-3)


def test_evaluate_gives_the_test_scores(folder, found):
    printed = run_tabray("evaluate", folder / "run", folder / "test.csv")
    assert all(f"{figure:#.5g}" in printed for figure in found["test"].values())


def test_the_command_writes_ranked_lists_without_what_was_had(folder, loaded, tmp_path):
    pd.DataFrame({"USER": [3, 1, 3]}).to_csv(users := tmp_path / "users.csv", index=False)
    run_tabray("recommend", folder / "run", users, out=tmp_path / "lists.csv", k=4)
    lists, had = pd.read_csv(tmp_path / "lists.csv"), pairs(pd.read_csv(folder / "train.csv"))
    assert list(lists) == ["user", "item", "rank", "score"]
    assert list(lists["user"]) == [3] * 4 + [1] * 4 + [3] * 4
    assert list(lists["rank"]) == [1, 2, 3, 4] * 3 and lists["score"][:4].is_monotonic_decreasing
    assert list(lists["item"]) == list(loaded.recommend([3, 1, 3], k=4)["item"])
    everyone = range(400)
    assert not pairs(loaded.recommend(everyone)) & had
    assert pairs(loaded.recommend(everyone, include_seen=True)) & had


@every_model
def test_a_k_beyond_the_catalogue_gives_a_shorter_list(folder, loaded, model):
    n_had = pd.read_csv(folder / "train.csv").query("user == 7")["item"].nunique()
    assert len(loaded.recommend([7], k=10**9, model=model)) == 201 - n_had
    assert list(loaded.recommend([], model=model)) == ["user", "item", "rank", "score"]


@every_model
def test_a_new_user_gets_popular_items(folder, loaded, model):
    counts = pd.read_csv(folder / "train.csv").drop_duplicates()["item"].value_counts()
    lists = loaded.recommend(pd.DataFrame({"user": ["nobody", None]}), k=5, model=model)
    assert len(lists) == 10 and counts[lists["item"]].mean() > 2 * counts.mean()


@pytest.mark.parametrize("model", PERSONAL)
def test_a_new_item_is_placed_by_its_attributes(loaded, model):
    new = logs.catalogue(range(1000, 1024))
    lists = loaded.recommend(range(400), k=3, items=new, model=model)
    assert set(lists["item"]) <= set(new["item"]) and logs.own_share(lists) > 0.9
    with pytest.warns(UserWarning, match='lacks "kind", so its 24 new'):
        loaded.recommend([1], items=new[["item"]], model=model)


def test_the_items_vectors_are_exported(folder, tmp_path):
    run_tabray("embeddings", folder / "run", column="item", out=tmp_path / "items.parquet")
    table = pd.read_parquet(tmp_path / "items.parquet")
    vectors, kinds = np.stack(table["vector"]), logs.kinds_of(table["key"]).to_numpy()
    nearest = (vectors @ vectors.T - 1e9 * np.eye(201)).argmax(axis=1)
    assert (kinds[nearest] == kinds).mean() > 0.9


def test_shuffled_items_give_the_score_of_popularity(tmp_path):
    log = logs.purchases(1000)
    log["item"] = np.random.default_rng(0).permutation(log["item"])
    found = logs.fit_log(log, tmp_path / "run").result["targets"]["item"]
    assert found["shipped"] == "popularity" and found["verdict"] != "network"
    assert found["test"]["network"] == pytest.approx(found["test"]["popularity"], rel=0.1)


def test_a_column_that_tells_the_item_is_no_context(tmp_path):
    log, rng = logs.purchases(), np.random.default_rng(0)
    log["item"] = rng.permutation(log["item"])
    numbers = log["item"].str[1:].astype(int)
    log = log.assign(
        title=log["item"] + "!",
        price=numbers + rng.random(len(log)),
        variant=log["item"] + rng.choice(list("abcd"), len(log)),
        session=[f"s{user}-{row % 2}" for row, user in enumerate(log["user"])],
        device=rng.choice(["phone", "desk"], len(log)),
    )
    result = logs.fit_log(log, tmp_path / "run", baseline=False).result
    roles = {name: column["role"] for name, column in result["columns"].items()}
    assert [roles[name] for name in ("title", "price", "device")] == ["attribute"] * 2 + ["context"]
    assert list(result["dropped"]) == ["variant", "session"]
    scores = result["targets"]["item"]["test"]
    assert scores["network"] < 1.2 * scores["popularity"]


def test_the_context_changes_the_list(tmp_path):
    log = logs.purchases()
    log["page"] = "page " + (log["user"] % logs.N_KINDS).astype(str)
    log["user"] = np.random.default_rng(0).permutation(log["user"])
    log["page"] = log["page"].mask(np.random.default_rng(1).random(len(log)) < 0.3, "home")
    run = logs.fit_log(log, tmp_path / "run", {"training.epochs": 8}, baseline=False)
    assert run.result["columns"]["page"]["role"] == "context"
    users, model = pd.DataFrame({"user": range(80)}), tabray.load(run.path)
    pages = "page " + (users["user"] % logs.N_KINDS).astype(str)
    assert logs.own_share(model.recommend(users.assign(page=pages))) > 0.8
    with pytest.warns(UserWarning, match='lacks "page"'):
        assert len(model.recommend(users)) == 800


def test_under_time_the_lists_follow_a_change_of_taste(tmp_path):
    early, late = logs.purchases(n_events=16), logs.purchases(seed=1, n_events=14)
    early["user"] = (early["user"] + 1) % 400
    log = pd.concat([early, late], ignore_index=True)
    log["at"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(log.groupby("user").cumcount(), "D")
    log.to_parquet(tmp_path / "log.parquet")
    run = logs.fit_log(
        tmp_path / "log.parquet", tmp_path / "run", {"training.epochs": 8}, time="at"
    )
    assert run.result["baselines"]["ease"]["half_life"] < 0.4
    for model in ("ease", "network"):  # to iALS an old event is less sure, but still a liking
        assert logs.own_share(tabray.load(run.path).recommend(range(400), model=model)) > 0.6
    logs.purchases(80, seed=2).assign(at="2024-02-05").to_csv(tmp_path / "later.csv", index=False)
    assert "network" in run_tabray("evaluate", run.path, tmp_path / "later.csv")


def test_an_update_learns_new_users_and_items_and_keeps_the_old(folder, tmp_path):
    new = logs.purchases(160, seed=1, first_user=800)
    new["item"] = new["item"].replace({f"i{kind}": f"i{800 + kind}" for kind in range(8)})
    new.to_csv(tmp_path / "new.csv", index=False)
    run_tabray("update", folder / "run", tmp_path / "new.csv", out=tmp_path / "run", refit=True)
    found = json.loads((tmp_path / "run" / "result.json").read_text())["targets"]["item"]
    assert found["test"][found["shipped"]] > 2 * found["before"]["test"][found["before"]["shipped"]]
    updated, had = (
        tabray.load(tmp_path / "run"),
        pairs(new) | pairs(pd.read_csv(folder / "train.csv")),
    )
    for model in PERSONAL:
        for users in (range(400), range(800, 960)):
            lists = updated.recommend(users, k=5, model=model)
            assert logs.own_share(lists) > 0.85 and not pairs(lists) & had
        of_its_kind = updated.recommend([800], k=logs.PER_KIND, model=model, include_seen=True)
        assert "i800" in set(of_its_kind["item"])


def test_a_column_of_both_the_log_and_the_items_is_read_from_the_items(tmp_path):
    log, items = logs.purchases(), logs.catalogue(range(200))
    log["year"], items["year"] = 2000.5, 2000 + logs.kinds_of(items["item"])
    log.loc[::2, "year"] = 0.5
    options = {"items": items, "categorical": "year", "baseline": False}
    run = logs.fit_log(log, tmp_path / "run", {"training.epochs": 0.1}, **options)
    assert run.result["columns"]["year"]["cardinality"] == logs.N_KINDS


def test_events_a_second_apart_are_in_order(tmp_path):
    log = logs.purchases()
    log["at"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(log.groupby("user").cumcount(), "s")
    run = logs.fit_log(log, tmp_path / "run", time="at", baseline=False)
    assert len(np.unique(LogModels(SavedModel(run.path).files).histories.times)) > 8


def test_best_yaml_gives_the_same_run(folder, found, tmp_path):
    run_tabray("fit", config=folder / "run" / "best.yaml", out=tmp_path / "run")
    again = json.loads((tmp_path / "run" / "result.json").read_text())["targets"]["item"]
    assert again["test"] == pytest.approx(found["test"], abs=5e-3)


def test_ease_is_left_out_of_a_large_catalogue(tmp_path):
    sets = {"ease.max_items": 100, "training.epochs": 0.1, "ials.max_seconds": 0}
    found = logs.fit_log(logs.purchases(), tmp_path / "run", sets).result["targets"]["item"]
    assert "ease" not in found["test"] and any("ease.max_items" in note for note in found["notes"])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"user": range(5600)}, {}, 'no user of "user" has two different items'),
        ({"item": "one"}, {}, "two different items"),
        ({"item": None}, {}, '"item" has no ids'),
        ({}, {"item": "iten"}, 'no column "iten". Did you mean "item"'),
        ({}, {"item": None}, "--user and --item go together"),
        ({}, {"item": "user"}, "both --user and --item"),
        ({"y": 1}, {"target": "y"}, "--target does not go with --user"),
        ({}, {"metric": "auc"}, "must be ndcg@K"),
        ({}, {"set": {"catboost.depth": 3}}, "catboost.depth is not for a log"),
        ({}, {"items": pd.DataFrame({"name": ["a"]})}, 'no column "item"'),
    ],
)
def test_a_bad_log_is_refused(tmp_path, change, options, message):
    with pytest.raises(InputError, match=message):
        logs.fit_log(logs.purchases().assign(**change), tmp_path / "run", **options)


def test_a_bad_request_is_refused(folder, loaded, tmp_path):
    with pytest.raises(InputError, match="--k is 0"):
        loaded.recommend([1], k=0)
    with pytest.raises(InputError, match='no column "user"'):
        loaded.recommend(pd.DataFrame({"customer": [1]}))
    with pytest.raises(InputError, match='no model "catboost"'):
        loaded.recommend([1], model="catboost")
    with pytest.raises(InputError, match="Use `recommend`"):
        loaded.predict({"user": 1, "item": "i1"})
    shutil.copytree(folder / "run", tmp_path / "run")
    (tmp_path / "run/model/log/histories.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"histories\.safetensors is missing or damaged"):
        tabray.load(tmp_path / "run").recommend([1])


def test_profile_shows_each_columns_role(folder):
    options = {"user": "user", "item": "item", "items": folder / "items.csv"}
    lines = run_tabray("profile", folder / "train.csv", **options).splitlines()
    assert ["kind", "attribute", "categorical"] in [line.split()[:3] for line in lines]


def test_the_report_shows_the_verdict_and_keeps_text_as_text(tmp_path):
    log = logs.purchases().rename(columns={"item": "<i>x"})
    run = logs.fit_log(log, tmp_path / "run", {"training.epochs": 1}, item="<i>x", baseline=False)
    page = (tmp_path / "run" / "report.html").read_text()
    assert f"{run.result['targets']['<i>x']['test']['network']:#.5g}" in page
    assert "&lt;i&gt;x" in page and "<i>x" not in page
