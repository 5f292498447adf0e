"""Ranking labelled rows within their query."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

import tabray
from tabray import InputError
from tests import logs
from tests.command_line import run_tabray

QUICK = {"training.epochs": 6, "training.evaluations": 3, "network.members": 2}
QUICK |= {"training.batch_size": 256, "catboost.max_trees": 60}


def fit(frame, out, **options):
    options = {"target": "grade", "query": "q", "set": QUICK, "quiet": True, **options}
    return tabray.fit(frame, out=out, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("query"), logs.searches()
    frame[:3000].to_csv(folder / "train.csv", index=False)
    frame[3000:4000].to_csv(folder / "valid.csv", index=False)
    frame[4000:].to_csv(folder / "test.csv", index=False)
    fit(folder / "train.csv", folder / "run", valid=folder / "valid.csv", test=folder / "test.csv")
    return folder


@pytest.mark.parametrize("model", ["network", "catboost"])
def test_the_figures_are_each_querys_ndcg(folder, model):
    found = json.loads((folder / "run" / "result.json").read_text())["targets"]["grade"]
    test = pd.read_csv(folder / "test.csv")
    test["score"] = tabray.load(folder / "run").predict(test, model=model)["grade"]
    queries = [rows for _, rows in test.groupby("q") if rows["grade"].nunique() > 1]
    ndcg = np.mean([ndcg_score([rows["grade"]], [rows["score"]], k=10) for rows in queries])
    assert found["metric"] == "ndcg@10" and found["test"][model] == pytest.approx(ndcg, abs=1e-4)
    assert ndcg > found["test"]["constant"] + 0.15 and found["metrics"][model]["gauc"] > 0.8
    lead = found["test"]["network"] - found["test"]["catboost"]
    assert found["difference"]["low"] < lead < found["difference"]["high"]
    assert f"{ndcg:.3f}"[:4] in run_tabray("evaluate", folder / "run", folder / "test.csv")


def test_the_baseline_is_a_ranker(folder):
    from catboost import CatBoost

    model = CatBoost().load_model(str(folder / "run/model/catboost/0.cbm"))
    assert model.get_all_params()["loss_function"].startswith("YetiRank")


def test_recommend_orders_the_candidates_as_predict_does_and_leaves_out_the_seen(folder):
    model, train = tabray.load(folder / "run"), pd.read_csv(folder / "train.csv")
    items = pd.DataFrame({"price": np.linspace(-1, 1, 61), "item": [f"i{n}" for n in range(61)]})
    scored = items.assign(q=5, score=model.predict(items.assign(q=5))["grade"])
    best = scored.sort_values("score", ascending=False)
    lists = model.recommend([5], items=items, k=100, include_seen=True)
    assert list(lists) == ["q", "item", "rank", "score"]
    assert list(lists["score"]) == pytest.approx(list(best["score"]), abs=1e-4)
    assert lists["item"][0] == best["item"].iloc[0]
    unseen = model.recommend(pd.DataFrame({"q": [5]}), items=items, k=100)
    assert set(unseen["item"]) == set(items["item"]) - set(train.query("q == 5")["item"])
    with pytest.raises(InputError, match="Give its candidates with --items"):
        model.recommend([5])
    with pytest.raises(InputError, match='the run\'s column "price"'):
        model.recommend([5], items=items[["item"]])


def test_a_run_without_queries_recommends_and_says_that_it_leaves_nothing_out(tmp_path):
    run = fit(
        logs.searches(60),
        tmp_path / "run",
        query=None,
        categorical="q",
        task="regression",
        baseline=False,
    )
    items = pd.DataFrame({"item": ["i2", "i5", "i5"], "price": 0.0})
    with pytest.warns(UserWarning, match="none is left out"):
        lists = tabray.load(run.path).recommend(pd.DataFrame({"q": [1, 2]}), items=items)
    assert list(lists["item"]) == ["i2", "i5"] * 2


def test_an_update_goes_on_ranking_and_remembers_what_was_had(folder, tmp_path):
    new = logs.searches(150, seed=1)
    new.to_csv(tmp_path / "new.csv", index=False)
    run_tabray("update", folder / "run", tmp_path / "new.csv", out=tmp_path / "run", refit=True)
    found = json.loads((tmp_path / "run" / "result.json").read_text())["targets"]["grade"]
    assert found["metric"] == "ndcg@10" and found["test"]["catboost"] > found["test"]["constant"]
    had = pd.concat([new, pd.read_csv(folder / "train.csv")]).query("q == 5")
    assert not len(tabray.load(tmp_path / "run").recommend([5], items=had[["item", "price"]]))


@pytest.mark.parametrize("options", [{"group": "q"}, {"time": "day", "weight": "w"}])
def test_clicks_in_whole_queries_keep_their_probabilities(tmp_path, options):
    frame = logs.searches().assign(grade=lambda f: f["grade"] > 1)
    if "time" in options:
        frame = frame.assign(day=frame["q"] // 3, w=1 + frame["q"] % 2)
    run = fit(frame, tmp_path / "run", metric="gauc", **options)
    found = run.result["targets"]["grade"]
    assert (
        found["metric"] == "gauc" and min(found["test"]["network"], found["test"]["catboost"]) > 0.8
    )
    assert ("q" in run.result["columns"]) == ("time" in options)
    for model in ("network", "catboost"):
        predicted = tabray.load(run.path).predict(frame, model=model).iloc[:, -1]
        assert predicted.mean() == pytest.approx(frame["grade"].mean(), abs=0.1)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"grade": lambda f: f["grade"] - 1}, {}, "has the value -1"),
        ({"grade": lambda f: "g" + f["grade"].astype(str)}, {}, "have no order"),
        ({"q": range(6000)}, {}, 'no query of "q" has validation rows'),
        ({}, {"query": "qq"}, 'no column "qq"'),
        ({}, {"metric": "mae"}, "under --query it must be"),
        ({}, {"metric": "ndcg@0"}, "under --query it must be"),
        ({}, {"metric": "ndcg@5", "query": None}, "Name them with --query"),
        ({}, {"set": {"ials.factors": 3}}, "is for a log"),
    ],
)
def test_bad_input_is_refused(tmp_path, change, options, message):
    with pytest.raises(InputError, match=message):
        fit(logs.searches().assign(**change), tmp_path / "run", **options)
