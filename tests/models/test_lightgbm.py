"""LightGBM as a second baseline, from the outside."""

import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import tabray
from tabray.cli import main
from tabray.objectives import LOSSES
from tests import tables

SETS = [*tables.QUICK, "catboost.max_trees=3", "lightgbm.max_trees=150", "lightgbm.num_leaves=7"]
QUICK = {"set": SETS, "extra_baseline": "lightgbm", "engine": "local", "quiet": True}


def test_it_is_reported_and_blended_and_changes_neither_the_others_nor_the_verdict(tmp_path):
    frame = tables.only(tables.shop(2000), "bought")
    rows = {"data": frame[400:], "test": frame[:400], "target": "bought"}
    run = tabray.fit(**rows, out=tmp_path / "three", **QUICK)
    plain = tabray.fit(**rows, out=tmp_path / "two", **QUICK | {"extra_baseline": None})
    three, two = (each.result["targets"]["bought"] for each in (run, plain))
    assert all(three[key] == two[key] for key in ("difference", "verdict", "conclusive"))
    assert three["test"].keys() - two["test"].keys() == {"lightgbm"}
    assert three["test"]["blend"] < two["test"]["blend"] - 0.01
    assert run.result["cpu_seconds"]["lightgbm"] > 0
    assert "LightGBM" in repr(run) and "LightGBM" in (tmp_path / "three/report.html").read_text()
    for name in ("lightgbm", "blend"):
        chances = tabray.load(run.path).predict(frame[:400], model=name)["bought_proba_yes"]
        assert log_loss(frame["bought"][:400], chances) == pytest.approx(three["test"][name], 1e-5)

    again = tabray.fit(
        **rows, config=tmp_path / "three/best.yaml", out=tmp_path / "again", quiet=True
    )
    assert again.result["targets"]["bought"]["test"] == three["test"]
    tables.only(tables.shop(600, seed=1), "bought").to_csv(new := tmp_path / "new.csv", index=False)
    main(
        ["update", run.path, str(new), f"--out={tmp_path}/later", "--refit"], standalone_mode=False
    )
    assert len(tabray.load(tmp_path / "later").predict(frame, model="lightgbm")) == 2000


@pytest.mark.parametrize("loss", LOSSES)
def test_it_learns_under_every_loss_with_weights(tmp_path, loss):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": rng.integers(12, size=1500).astype(str), "w": rng.random(1500)})
    frame["y"] = rng.poisson(1 + 2 * frame["shop"].astype(int))
    options = {"loss": loss, "weight": "w", "categorical": "shop", "task": "regression"}
    run = tabray.fit(frame, target="y", out=tmp_path, baseline=False, **options, **QUICK)
    result = run.result["targets"]["y"]
    assert result["test"]["lightgbm"] < 0.6 * result["test"]["constant"]
    assert result["verdict"] is None


def test_a_table_with_nothing_that_it_can_split_on_gets_the_constant(tmp_path):
    frame = tables.baskets(300)[["review", "liked"]]
    options = {"text": "review", "text_model": "none", "baseline": False}
    losses = tabray.fit(frame, target="liked", out=tmp_path, **options, **QUICK).result["targets"][
        "liked"
    ]["test"]
    assert losses["lightgbm"] == pytest.approx(losses["constant"], rel=1e-3)


def test_an_unknown_baseline_or_a_missing_extra_is_refused_before_any_work(tmp_path, monkeypatch):
    arguments = {"data": tables.shop(50), "target": "bought", "out": tmp_path / "run"}
    with pytest.raises(tabray.InputError, match=r"'xgboost', but must be one of lightgbm"):
        tabray.fit(**arguments, extra_baseline="xgboost")
    monkeypatch.setitem(sys.modules, "lightgbm.basic", None)
    with pytest.raises(tabray.InputError, match="`lightgbm` extra"):
        tabray.fit(**arguments, extra_baseline="lightgbm")
    assert not arguments["out"].exists()
