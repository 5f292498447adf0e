"""--group, --weight, --valid-from, --loss, --refit, --threshold and `evaluate`."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import tabray
from tabray.commands.evaluate import evaluate
from tabray.table.csv import CsvOptions
from tests import tables
from tests.command_line import run_tabray

FEW_TREES = ["catboost.max_trees=60", "catboost.rate_factor=5"]
BOTH = {"baseline": True, "sets": ["training.epochs=6", "training.evaluations=3", *FEW_TREES]}
MODELS = ("network", "catboost", "blend")


def customers(n=10_000):
    """One random label for each customer, whom `height` gives away as well."""
    rng = np.random.default_rng(0)
    customer = rng.integers(n // 5, size=n)
    labels, heights = rng.random(n // 5) < 0.5, rng.integers(10**6, size=n // 5)
    columns = {
        "customer": [f"c{value}" for value in customer],
        "card": heights[customer].astype(str),
    }
    return pd.DataFrame(columns | {"noise": rng.normal(size=n), "y": labels[customer]})


def test_a_random_split_warns_of_customers_and_a_grouped_one_scores_at_chance(tmp_path):
    mixed, grouped = (
        tables.fit_frame(customers(), tmp_path / str(group), "y", group=group, **BOTH)["targets"][
            "y"
        ]
        for group in (None, "customer")
    )
    assert any("--group customer" in note for note in mixed["notes"])
    assert not any("--group" in note for note in grouped["notes"])
    for model in MODELS:
        assert mixed["test"][model] < 0.3
        assert grouped["test"][model] == pytest.approx(np.log(2), rel=0.03)


def test_a_group_stays_in_one_part_and_one_fold(tmp_path):
    frame = customers(1000)
    data = tables.prepare(tables.write_shards(frame, tmp_path / "data", 3), "y", group="customer")
    train, valid = data.train.block(), data.valid.block()
    assert set(frame["customer"][train.row_number]).isdisjoint(frame["customer"][valid.row_number])
    assert pd.Series(train.subfold).groupby(train.group).nunique().max() == 1


def test_weights_undo_the_dropping_of_negatives(tmp_path):
    rng, n = np.random.default_rng(0), 60_000
    ad, x = rng.integers(30, size=n), rng.normal(size=n)
    clicked = rng.random(n) < 1 / (1 + np.exp(3.5 - np.sin(ad) - x / 2))
    frame = pd.DataFrame({"ad": [f"a{value}" for value in ad], "x": x, "y": clicked})
    kept = frame[clicked | (rng.random(n) < 0.1)]
    kept = kept.assign(w=np.where(kept["y"], 1, 10))
    kept[:1500].to_parquet(test := str(tmp_path / "test.parquet"))
    result = tables.fit_frame(kept[1500:], tmp_path, "y", weight="w", test=test, **BOTH)
    model = tabray.load(tmp_path / "run")
    for name in MODELS:
        chances = model.predict(frame, model=name).iloc[:, -1]
        assert chances.mean() == pytest.approx(clicked.mean(), rel=0.1)
        rows = kept[:1500]
        expected = metrics.log_loss(rows["y"], chances[rows.index], sample_weight=rows["w"])
        assert result["targets"]["y"]["test"][name] == pytest.approx(expected, rel=1e-5)

    with tables.warned() as warnings:  # the command prints too few digits for these checks
        again = evaluate(str(tmp_path / "run"), test, CsvOptions())["y"]
    assert (again.test, warnings) == (pytest.approx(result["targets"]["y"]["test"], rel=1e-5), [])
    frame.to_csv(whole := tmp_path / "whole.csv", index=False)
    with tables.warned() as warnings:
        unweighted = evaluate(str(tmp_path / "run"), str(whole), CsvOptions())["y"]
    assert unweighted.metrics["network"]["actual_mean"] == pytest.approx(clicked.mean())
    assert 'lacks the --weight column "w"' in warnings[0]


def test_the_unit_of_weights_and_rows_without_weight_change_nothing(tmp_path):
    frame, predictions = tables.only(tables.shop(600), "stars"), []
    weights = np.arange(600) % 3
    for scale, ignored in ((1, 10), (1024, 99)):
        weighted = frame.assign(w=weights * scale, stars=frame["stars"].where(weights > 0, ignored))
        tables.fit_frame(weighted, tmp_path / str(scale), "stars", weight="w", sets=tables.QUICK)
        predictions.append(tabray.load(tmp_path / str(scale) / "run").predict(frame))
    pd.testing.assert_frame_equal(*predictions)


def days(n=1000):
    frame = tables.only(tables.shop(n), "bought")
    return frame.assign(when=pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.index // 10, "D"))


@pytest.mark.parametrize(
    ("borders", "sizes"),
    [
        ({"valid_from": "2024-03-01", "test_from": "31.03.2024"}, (600, 300)),
        ({"test_from": "2024-03-31"}, (800, 100)),
        ({"valid_from": "2024-02-10"}, (400, 200)),
    ],
)
def test_the_parts_start_at_the_given_times(tmp_path, borders, sizes):
    data = tables.write_shards(days(), tmp_path / "data")
    printed = run_tabray("profile", data, target="bought", time="when", **borders)
    assert printed.startswith("{} training, {} validation".format(*sizes))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"time": "when", "test_from": "2031-01-01"}, "--test-from 2031-01-01, no test rows"),
        ({"time": "when", "valid_from": "1999-01-01"}, "no training rows"),
        ({"time": "when", "test_from": "soon"}, '--test-from: "soon" is no value for "when"'),
        ({"time": "when", "valid_from": "2024-03-02", "test_from": "2024-03-01"}, "come before"),
        ({"group": "side"}, 'too few distinct values in "side"'),
        ({"weight": "price"}, '"price" has (an empty cell|the value "nan")'),
        ({"weight": "side"}, '"side" has the value "-1"'),
        ({"weight": "user"}, '"user" has the value "u'),
        ({"loss": "poisson"}, "no target is one"),
    ],
)
def test_mistakes_are_named(tmp_path, flags, message):
    data = tables.write_shards(days().assign(side=[-1, 1] * 500), tmp_path / "data")
    with pytest.raises(tabray.InputError, match=message):
        tabray.fit(data, target="bought", out=tmp_path / "run", engine="local", **flags)


def test_a_border_is_in_the_columns_own_zone(tmp_path):
    frame = days().assign(when=lambda rows: rows["when"].dt.tz_localize("Asia/Tokyo"))
    data = tables.write_shards(frame, tmp_path / "data")
    for border, n_rows in (("2024-02-10", 400), ("2024-02-10 00:00Z", 410)):
        printed = run_tabray("profile", data, target="bought", time="when", valid_from=border)
        assert printed.startswith(f"{n_rows} training")


def test_groups_on_both_sides_of_a_given_split_get_a_warning(tmp_path):
    frame = customers(600)
    frame[:100].to_parquet(test := str(tmp_path / "test.parquet"))
    result = tables.fit_frame(
        frame[100:], tmp_path, "y", group="customer", test=test, sets=tables.QUICK
    )
    assert "not those of new groups" in result["targets"]["y"]["notes"][-1]


@pytest.mark.parametrize(
    ("loss", "measure"),
    [
        ("mae", metrics.mean_absolute_error),
        ("poisson", metrics.mean_poisson_deviance),
        ("tweedie", lambda *pair: metrics.mean_tweedie_deviance(*pair, power=1.5)),
    ],
)
def test_both_models_learn_counts_under_the_loss_that_is_reported(tmp_path, loss, measure):
    rng = np.random.default_rng(0)
    store, x = rng.integers(20, size=3000), rng.normal(size=3000)
    sold = rng.poisson(np.exp(1 + 1.5 * np.sin(store) + x / 2))
    frame = pd.DataFrame({"store": [f"s{value}" for value in store], "x": x, "sold": sold})
    (test := frame[:600]).to_parquet(path := str(tmp_path / "test.parquet"))
    result = tables.fit_frame(frame[600:], tmp_path, "sold", loss=loss, test=path, **BOTH)
    target = result["targets"]["sold"]
    assert target["metric"] == loss
    for name in MODELS:
        predicted = tabray.load(tmp_path / "run").predict(test, model=name)["sold"]
        assert target["test"][name] == pytest.approx(measure(test["sold"], predicted), rel=1e-5)
        assert target["test"][name] < 0.6 * target["test"]["constant"]


def test_a_count_below_zero_is_named(tmp_path):
    frame = tables.only(tables.shop(300), "stars").replace({"stars": {10: -3}})
    with pytest.raises(tabray.InputError, match='"stars" has the value -3'):
        tables.fit_frame(frame, tmp_path, "stars", loss="poisson")


def arrivals(prefix="s", first_day=0):
    """Half of the stores open in the last fifth of the time."""
    rng, day = np.random.default_rng(0), np.arange(3000) // 30
    store = rng.integers(10, size=3000) + 10 * (day >= 80) * rng.integers(2, size=3000)
    columns = {"store": [f"{prefix}{value}" for value in store], "day": first_day + day + 0.5}
    return pd.DataFrame(columns | {"y": np.sin(5 * store) + rng.normal(size=3000) / 10})


def errors_on_late_stores(run, frame):
    late, model = frame[frame["store"].str[1:].astype(int) >= 10], tabray.load(run)
    return np.array([(model.predict(late, model=m)["y"] - late["y"]).std() for m in MODELS])


@pytest.mark.filterwarnings("ignore:.*were not in the training rows")
def test_a_refit_knows_the_held_out_rows_and_keeps_the_scores(tmp_path):
    plain, again = (
        tables.fit_frame(arrivals(), tmp_path / str(refit), "y", time="day", refit=refit, **BOTH)
        for refit in (False, True)
    )
    assert again["targets"]["y"]["test"] == plain["targets"]["y"]["test"]
    assert (plain["refit"], again["refit"]) == (False, True)
    assert "scores are from before" in again["targets"]["y"]["notes"][-1]
    before, after = (tmp_path / name / "run" for name in ("False", "True"))
    assert (errors_on_late_stores(before, arrivals()) > 0.5).all()
    assert (errors_on_late_stores(after, arrivals()) < 0.25).all()
    run_tabray("embeddings", after, column="store", out=tmp_path / "stores.csv")
    assert len(pd.read_csv(tmp_path / "stores.csv")) == 20
    old, new = (json.loads((run / "model/model.json").read_text()) for run in (before, after))
    assert old["answers"][0]["shipped"] == new["answers"][0]["shipped"]
    trees = [tables.first_catboost_of(run).tree_count_ for run in (before, after)]
    assert trees[0] == trees[1]

    later = arrivals("t", 100)
    data = tables.write_shards(later, tmp_path / "later")
    run_tabray("update", after, data, out=tmp_path / "new", refit=True, test_from=180)
    assert tables.result_of(tmp_path / "new")["rows"]["test"] == 600
    assert (errors_on_late_stores(tmp_path / "new", later) < 0.4).all()


def test_a_refit_does_not_count_a_drift_twice(tmp_path):
    frame = arrivals().assign(y=lambda rows: rows["y"] + 3 * (rows["day"] > 70))
    tables.fit_frame(frame, tmp_path, "y", time="day", refit=True, **BOTH)
    for model in MODELS:
        predicted = tabray.load(tmp_path / "run").predict(frame[-300:], model=model)["y"]
        assert predicted.mean() == pytest.approx(frame["y"][-300:].mean(), abs=3 / 4)


def test_a_threshold_moves_the_label_and_nothing_else(tmp_path):
    frame = tables.only(tables.shop(400), "bought")
    tables.fit_frame(frame, tmp_path, "bought", sets=tables.QUICK)
    model = tabray.load(tmp_path / "run")
    usual = model.predict(frame, model="network")
    threshold = usual["bought_proba_yes"].nlargest(40).iloc[-1]
    strict = model.predict(frame, model="network", threshold=threshold)
    assert (strict["bought"] == "yes").sum() == 40
    pd.testing.assert_frame_equal(strict.iloc[:, 1:], usual.iloc[:, 1:])
    with pytest.raises(tabray.InputError, match="from 0 to 1"):
        model.predict(frame, threshold=50)
