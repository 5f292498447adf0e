"""`--metric` decides when training stops, what is shipped and the verdict."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import mean_absolute_error, roc_auc_score

import tabray
from tabray import InputError
from tabray.commands.update import update
from tabray.features.labels import Label
from tabray.models import FAMILIES
from tabray.models.trees.trainer import TreeTrainer
from tabray.scoring.truth import GroundTruth
from tabray.scoring.verdict import paired_difference
from tabray.training.job import Limit
from tests import tables

SETS = ["training.epochs=4", "training.evaluations=4", "combinations.count=0"]
SETS += ["catboost.max_trees=40", "lightgbm.max_trees=40"]


def fit(folder, target, **options):
    train, valid, test = (tables.only(tables.shop(900, seed), target) for seed in range(3))
    options |= {"valid": valid, "test": test, "out": folder / "run", "set": SETS}
    with tables.logged() as lines:
        run = tabray.fit(train, target=target, extra_baseline="lightgbm", **options)
    return run, valid, test, lines


def test_with_auc_each_model_is_kept_at_its_best_and_the_verdict_is_in_auc(tmp_path):
    run, valid, test, lines = fit(tmp_path, "bought", metric="auc")
    found, model = run.result["targets"]["bought"], tabray.load(run.path)

    def auc(rows, name):
        return roc_auc_score(rows["bought"], model.predict(rows, model=name)["bought_proba_yes"])

    assert found["metric"] == "auc"
    for name in ("network", "catboost", "lightgbm"):
        assert found["test"][name] == pytest.approx(auc(test, name))
        assert 0 < found["metrics"][name]["logloss"] < 1
    errors = [
        float(line.split("1 - AUC ")[1].split()[0])
        for line in lines
        if " network " in line and "AUC" in line
    ]
    assert min(errors) == pytest.approx(1 - auc(valid, "network"), abs=2e-3)
    difference = found["difference"]
    assert difference["mean"] == pytest.approx(found["test"]["network"] - found["test"]["catboost"])
    assert difference["low"] < difference["mean"] < difference["high"]
    assert "test auc" in repr(run)

    assert "metric: auc" in (tmp_path / "run" / "best.yaml").read_text()
    tables.only(tables.shop(600, 5), "bought").to_parquet(tmp_path / "new.parquet")
    updated = update(
        run.path, {"data": str(tmp_path / "new.parquet"), "out": str(tmp_path / "new")}
    )
    assert updated["targets"]["bought"]["metric"] == "auc"
    assert 0.5 < updated["targets"]["bought"]["before"]["test"]["network"] < 1


@pytest.mark.parametrize("family", ["catboost", "lightgbm"])
def test_trees_stop_by_the_metric_in_the_targets_own_units(tmp_path, family):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=1500)})
    frame["sold"] = rng.poisson(np.exp(frame["x"]) * 5 * rng.lognormal(0, 1, 1500))
    data = tables.prepare(
        tables.write_shards(frame, tmp_path / "data"),
        "sold",
        loss="poisson",
        metric="mae",
        task=["regression"],
    )
    settings = FAMILIES[family].settings(data.profile, {(family, "max_trees"): 150})
    trainer = TreeTrainer(FAMILIES[family], tmp_path, data, settings, 0, 1)
    (fitted,) = trainer.fit(Limit(), lambda *_: None)
    valid, (label,) = data.valid.block(), data.profile.labels
    (scores,) = FAMILIES[family].load(tmp_path, data.profile).scores(valid)
    mae = mean_absolute_error(valid.targets, label.objective.predictions(scores))
    assert mae == pytest.approx(min(fitted.curve), rel=1e-5)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("mae", "binary target .bought. it must be one of logloss, auc"),
        ("acu", 'Did you mean "auc"'),
    ],
)
def test_a_metric_that_suits_no_target_is_refused(tmp_path, metric, message):
    with pytest.raises(InputError, match=message):
        fit(tmp_path, "bought", metric=metric)


@pytest.mark.parametrize("metric", ["auc", "average_precision"])
def test_the_interval_holds_zero_for_equal_models_and_not_for_a_better_one(metric):
    label, verdicts = Label("y", "binary", (0.5, 0.5), metric=metric), []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        logits = rng.normal(size=(600, 1))
        truth = GroundTruth(label, (rng.random(600) < expit(2 * logits[:, 0])).astype(float))
        one, other = logits + rng.normal(size=(2, 600, 1))
        verdicts.append(paired_difference(truth, one, other).verdict)
    assert verdicts.count("tie") >= 26
    assert (
        paired_difference(truth, 0.01 * logits, one).verdict == "network"
    )  # though ill-calibrated


def test_rows_of_one_class_go_by_the_loss():
    truth = GroundTruth(Label("y", "binary", (0.5, 0.5), metric="auc"), np.zeros(9))
    assert (truth.metric, truth.error(np.zeros((9, 1)))) == ("logloss", pytest.approx(np.log(2)))
