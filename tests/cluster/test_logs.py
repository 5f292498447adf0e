"""Logs and queries on Ray: workers, a search, Ray Data and Serve."""

import json

import pandas as pd
import pytest
import ray

import tabray
from tabray.cluster.serve import Predictions
from tests import logs

pytestmark = pytest.mark.usefixtures("cluster")
SHORT = {"training.epochs": 2, "ials.regularization": 5, "ease.regularization": 50}


@pytest.fixture(scope="module")
def log():
    log = logs.purchases().assign(at=lambda frame: frame.groupby("user").cumcount())
    return log.assign(kind="kind " + logs.kinds_of(log["item"]).astype(str))


@pytest.fixture(scope="module")
def alone(log, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone") / "run"
    return logs.fit_log(log, out, SHORT, time="at", engine="local")


def test_two_workers_give_one_workers_lists(log, alone, tmp_path):
    run = logs.fit_log(log, tmp_path / "run", SHORT, time="at", workers=2)
    one, two = (tabray.load(r.path).recommend(range(400), model="network") for r in (alone, run))
    assert list(two["score"]) == pytest.approx(list(one["score"]), rel=1e-3)
    assert (one["item"] == two["item"]).mean() > 0.99 and logs.own_share(two) > 0.5
    figures = [each.result["targets"]["item"]["test"] for each in (alone, run)]
    assert figures[1] == pytest.approx(figures[0], abs=1e-3)


def test_ray_data_gives_the_same_lists(alone):
    model, users = tabray.load(alone.path), pd.DataFrame({"user": range(50)})
    on_ray = model.recommend(ray.data.from_pandas([users[:20], users[20:]]), k=3)
    assert list(on_ray["item"]) == list(model.recommend(users, k=3)["item"])


def test_the_server_answers_a_user_with_a_list(alone):
    server = Predictions(alone.path, "best", {"k": "3"})
    answer = json.loads(server._respond(b'{"user": 5}').body)
    assert answer == tabray.load(alone.path).recommend([5], k=3).to_dict("records")
    assert server._respond(b'{"customer": 5}').status_code == 422


def test_a_search_tries_the_towers_settings(log, tmp_path):
    options = {"user": "user", "item": "item", "set": logs.QUICK | SHORT, "quiet": True}
    run = tabray.search(log.drop(columns="at"), out=tmp_path / "run", trials=3, **options)
    trials, search = run.trials, run.result["search"]
    assert len(trials) == 3 and trials["valid"].nunique() == 3 and "network.width" in trials
    best = trials.set_index("number")["valid"][search["best_trials"]["network"][0]]
    assert run.result["targets"]["item"]["valid"]["network"] == pytest.approx(1 - best, abs=1e-3)
    assert search["gain"]["low"] <= search["gain"]["mean"] <= search["gain"]["high"]
    assert 'id="trials"' in (tmp_path / "run" / "report.html").read_text()


def test_a_search_goes_by_each_querys_ndcg(tmp_path):
    quick = {"training.epochs": 2, "network.members": 1, "catboost.max_trees": 20}
    options = {"target": "grade", "query": "q", "set": quick, "space": "quick", "quiet": True}
    result = tabray.search(logs.searches(), out=tmp_path / "run", trials=3, **options).result
    found = result["targets"]["grade"]
    assert result["search"]["error"] == "1 - NDCG@10"
    assert found["test"][found["shipped"]] > found["test"]["constant"] + 0.1
