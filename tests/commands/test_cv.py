"""`--cv`: each fold's verdict, and the pooled one."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

import tabray
from tabray import InputError
from tabray.report.summary import digits
from tests import tables

SETS = [*tables.QUICK, "network.members=2", "catboost.max_trees=15"]


def fit(frame, out, target, **options):
    return tabray.fit(
        frame, target=target, out=out, engine="local", set=SETS, quiet=True, **options
    )


def by_fold(result, target, model):
    """Each fold's test figure, and its number of test rows."""
    figures = [fold["targets"][target]["test"][model] for fold in result["folds"]]
    return np.array(figures), [fold["rows"]["test"] for fold in result["folds"]]


def test_the_pooled_loss_is_that_of_every_row_whatever_each_folds_units(tmp_path):
    frame = tables.shop(900).assign(count=lambda rows: rows["stars"] // 10 + rows.index % 2)
    targets = ["bought", "stars", "count"]
    tasks = ["stars=multiclass", "count=regression"]
    run = fit(frame.drop(columns="spent"), tmp_path, targets, task=tasks, loss="poisson", cv=3)
    for target in targets:
        found = run.result["targets"][target]
        for model in ("constant", "network", "catboost", "blend"):
            losses, n_rows = by_fold(run.result, target, model)
            assert found["test"][model] == pytest.approx(np.average(losses, weights=n_rows))
        widths = [
            one["difference"]["high"] - one["difference"]["low"]
            for one in (found, *(fold["targets"][target] for fold in run.result["folds"]))
        ]
        assert widths[0] < min(widths[1:])
        assert sum(band["n_rows"] for band in found["diagnosis"]["bands"]["item"]) == 900
    assert sum(n_rows) == 900
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "best.yaml",
        "model",
        "report.html",
        "result.json",
    ]


def test_a_pooled_auc_compares_only_rows_that_one_model_scored(tmp_path):
    frame = tables.only(tables.shop(700), "bought")
    result = fit(frame, tmp_path, "bought", metric="auc", cv=2).result
    found, folds = result["targets"]["bought"], [f["targets"]["bought"] for f in result["folds"]]
    assert found["test"]["constant"] == 0.5
    for model in ("network", "catboost"):
        figures, n_rows = by_fold(result, "bought", model)
        assert found["test"][model] == pytest.approx(np.average(figures, weights=n_rows))
        precisions = [fold["metrics"][model]["average_precision"] for fold in folds]
        pooled = found["metrics"][model]["average_precision"]
        assert pooled == pytest.approx(np.average(precisions, weights=n_rows))
    low, mean, high = (found["difference"][key] for key in ("low", "mean", "high"))
    assert low < mean < high
    assert mean == pytest.approx(found["test"]["network"] - found["test"]["catboost"])


def test_a_fold_without_an_auc_names_its_loss_and_is_not_in_the_mean(tmp_path):
    day = np.arange(400)
    frame = pd.DataFrame({"day": day, "size": day % 7, "bought": (day % 7 > 3) & (day < 300)})
    options = {"time": "day", "test_from": 200, "metric": "auc", "baseline": False}
    run = fit(frame, tmp_path, "bought", cv=2, **options)
    auc, loss = by_fold(run.result, "bought", "network")[0]
    assert run.result["targets"]["bought"]["test"]["network"] == pytest.approx(auc)
    assert f"{digits(loss, 5)} logloss" in repr(run)


def test_too_few_pooled_rows_get_no_advice_that_folds_refuse(tmp_path):
    frame = tables.only(tables.shop(300), "bought").assign(bought=np.arange(300) % 50 == 0)
    caveats = fit(frame, tmp_path, "bought", cv=2).result["targets"]["bought"]["caveats"]
    assert any(caveat.endswith("of the others. Add rows.") for caveat in caveats)


def test_pooled_rows_keep_their_weights_though_each_fold_has_another_mean_weight(tmp_path):
    rng, day = np.random.default_rng(0), np.arange(600)
    frame = pd.DataFrame({"day": day, "size": 1.01**day, "years": 1.005**day})
    frame["claims"] = rng.poisson(frame["years"] * (1 + day / 100))
    options = {"time": "day", "weight": "size", "exposure": "years", "loss": "poisson"}
    run = fit(frame, tmp_path, "claims", cv=2, test_from=300, baseline=False, **options)
    tested = frame[300:]
    rate = tested["size"] @ tested["claims"] / (tested["size"] @ tested["years"])
    found = run.result["targets"]["claims"]["metrics"]["network"]["actual_mean"]
    assert found == pytest.approx(rate)


def test_backtests_roll_forward_and_the_latest_is_saved(tmp_path):
    frame = tables.only(tables.shop(1500), "spent")
    frame = frame.assign(when=frame["when"].dt.floor("D"))
    frame.to_parquet(data := tmp_path / "shop.parquet")
    run = fit(data, tmp_path / "run", "spent", time="when", cv=3, test_from="2024-02-20")
    folds, found = run.result["folds"], run.result["targets"]["spent"]
    spans = [pd.to_datetime(fold["test_times"]) for fold in folds]
    assert (spans[0][0], spans[-1][1]) == (pd.Timestamp("2024-02-20"), frame["when"].max())
    for fold, (first, last) in zip(folds, spans, strict=True):
        assert fold["rows"]["test"] == frame["when"].between(first, last).sum()
        assert fold["rows"]["train"] + fold["rows"]["valid"] == (frame["when"] < first).sum()

    latest = frame[frame["when"] >= spans[-1][0]]
    predicted = tabray.load(run.path).predict(latest, model="network")["spent"]
    losses, n_rows = by_fold(run.result, "spent", "network")
    assert root_mean_squared_error(latest["spent"], predicted) == pytest.approx(losses[-1])
    assert found["test"]["network"] == pytest.approx(np.average(losses**2, weights=n_rows) ** 0.5)

    assert "--cv 3" in found["caveats"][-1]
    assert "catboost.max_trees=5000" in found["caveats"][-1]
    for text in (repr(run), Path(run.path, "report.html").read_text()):
        assert all(" to ".join(fold["test_times"]) in text for fold in folds)


def test_folds_by_group_test_only_ids_that_their_training_rows_lack(tmp_path):
    frame = tables.shop(700)[["user", "item", "bought"]].assign(same=lambda rows: rows["user"])
    run = fit(frame, tmp_path, "bought", group="user", cv=2, baseline=False, refit=True)
    (band,) = run.result["targets"]["bought"]["diagnosis"]["bands"]["same"]
    assert (band["name"], band["n_rows"]) == ("unseen", 700)
    assert run.result["targets"]["bought"]["verdict"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "cv must be between 2 and 50"),
        ({"cv": 3, "test": tables.shop(9)}, "--cv makes splits of its own, so it takes no --test"),
        ({"cv": 9, "time": "month"}, 'too few distinct values in "month" .* in 9 folds'),
    ],
)
def test_folds_that_cannot_be_made_are_refused(tmp_path, options, message):
    frame = tables.only(tables.shop(300), "bought").assign(month=np.arange(300) % 6)
    with pytest.raises(InputError, match=message):
        fit(frame, tmp_path, "bought", **options)
