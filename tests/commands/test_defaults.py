"""What the defaults must learn, and must not, on generated tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tabray
from tabray.training.defaults import default_config
from tests import tables


def losses(frame, folder, sets=(), **flags):
    others = ("y", flags.get("time"))
    ids = [name for name in frame if name not in others and frame[name].dtype == "int64"]
    result = tables.fit_frame(frame, folder, "y", sets=sets, categorical=ids, **flags)
    return result["targets"]["y"]["test"], result


def test_random_ids_and_a_random_target_score_like_the_constant(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"id{n}": rng.integers(n, size=20_000) for n in (10, 300, 3000, 10_000)})
    test, _ = losses(frame.assign(y=rng.random(20_000) < 0.3), tmp_path)
    assert test["network"] == pytest.approx(test["constant"], rel=0.01)


def test_embeddings_tell_two_audiences_apart_where_statistics_cannot(tmp_path):
    rng = np.random.default_rng(0)
    user, item = rng.integers(200, size=8000), rng.integers(2, size=8000)
    frame = pd.DataFrame({"user": user, "item": item, "y": user % 2 == item})
    offers = pd.DataFrame({"user": np.arange(200).repeat(2), "item": [0, 1] * 200})

    def share_of_clicks(name, *sets):
        test, _ = losses(frame, tmp_path / name, ["combinations.count=0", *sets])
        scores = tabray.load(tmp_path / name / "run").predict(offers).iloc[:, -1].to_numpy()
        shown = scores.reshape(200, 2).argmax(axis=1)
        return np.mean(shown == np.arange(200) % 2), test["network"] / test["constant"]

    clicks, loss = share_of_clicks("embeddings", "categorical.statistic=none")
    assert clicks == 1 and loss < 0.05
    clicks, loss = share_of_clicks("statistics", "categorical.encoder=none", "network.depth=0")
    assert clicks == pytest.approx(0.5, abs=0.1) and loss == pytest.approx(1, abs=0.01)


def test_the_pair_that_matters_is_chosen_first(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.integers(20, size=8000) for name in "abcdef"})
    effects = rng.normal(size=(20, 20))
    frame["y"] = effects[frame["b"], frame["e"]] + rng.normal(size=8000) / 2
    test, result = losses(frame, tmp_path, ["training.epochs=5"])
    assert set(result["combinations"][0].split(" x ")) == {"b", "e"}
    assert test["network"] < 0.58


def test_with_a_time_column_the_latest_rows_are_the_test(tmp_path):
    rng = np.random.default_rng(0)
    day = rng.permutation(np.arange(100.0).repeat(30))
    frame = pd.DataFrame({"day": day, "id": rng.integers(9, size=3000), "y": day + 0.5})
    _, result = losses(frame, tmp_path, tables.QUICK, time="day")
    assert result["rows"] == {"train": 2100, "valid": 300, "test": 600}
    assert result["targets"]["y"]["metrics"]["network"]["actual_mean"] == 90
    assert result["columns"]["id"]["statistic"] == "ordered"


@pytest.mark.parametrize(("days", "cycles"), [(4, 1), (300, 2), (1200, 3)])
def test_a_cycle_of_the_time_column_is_used_once_it_has_repeated(tmp_path, days, cycles):
    frame = tables.only(tables.shop(500), "bought")
    frame["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.linspace(0, days, 500), "D")
    data = tables.prepare(tables.write_shards(frame, tmp_path / "data"), "bought", time="when")
    numbers = default_config(data.profile).encodings.numbers
    encoders = [numbers[f"when:{name}"].encoder for name in ("time_of_day", "weekday", "season")]
    assert encoders == ["periodic"] * cycles + ["none"] * (3 - cycles)
    assert (numbers["when:trend"].bins, numbers["price"].bins) == (1, 32)


def test_a_saved_statistic_with_recency_follows_ids_that_have_changed(tmp_path):
    rng, day = np.random.default_rng(0), np.arange(6000) // 10
    ids = rng.integers(40, size=len(day))
    effects = rng.normal(size=(2, 40))[(day > 300).astype(int), ids]
    frame = pd.DataFrame(
        {"id": [f"i{i}" for i in ids], "day": day, "y": effects + rng.normal(size=6000) / 4}
    )
    sets = [*tables.QUICK, "categorical.encoder=none", "categorical.lag=0.03"]
    sets += ["categorical.timeline=none"]  # which would follow them as well
    plain, recent = (
        losses(frame, tmp_path / str(r), [*sets, f"categorical.recency={r}"], time="day")[0]
        for r in (0, 12)
    )
    assert recent["network"] < 0.7 * plain["network"]


def test_the_textbook_network_trains(tmp_path):
    frame = tables.only(tables.shop(), "bought").rename(columns={"bought": "y"})
    test, result = losses(frame, tmp_path, config=Path(__file__).parents[2] / "jobs/textbook.yaml")
    assert (result["columns"]["user"]["dim"], result["combinations"]) == (30, [])
    assert test["network"] < 0.8 * test["constant"]
