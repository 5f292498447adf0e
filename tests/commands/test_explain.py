"""`tabray explain`, on generated tables whose parts are known."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import tabray
from tabray import InputError
from tabray.models.background import read_background
from tabray.models.explainer import Explainer
from tabray.models.saved import SavedModel
from tests import logs, tables
from tests.command_line import run_tabray

STORED = Path(__file__).parents[1] / "stored" / "format-1"
SMALL = [*tables.QUICK, "network.members=2", "network.width=16", "catboost.max_trees=20"]
SHOP_COLUMNS = ["base", "user", "item", "when", "price"]


def additive(n, seed):
    """A table, and each column's part of its target `y`, whose mean is zero."""
    rng = np.random.default_rng(seed)
    shop, x, hours = rng.integers(20, size=n), rng.uniform(-2, 2, n), rng.integers(24 * 70, size=n)
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h")
    parts = pd.DataFrame(
        {"shop": shop % 5 - 2.0, "x": x**2 - 4 / 3, "when": 1.5 * np.sin(hours * np.pi / 12)}
    )
    frame = pd.DataFrame({"shop": [f"s{value}" for value in shop], "x": x, "when": when})
    frame["noise"], frame["noise_id"] = rng.normal(size=n), rng.choice(list("abcdefgh"), n)
    frame["y"] = 500 + 10 * (parts.sum(axis=1) + rng.normal(size=n) / 4)
    return frame, 10 * parts


def explained(run, data, model="best", keep=(), warn=pytest.fail):
    return Explainer(SavedModel(run), model, keep, warn).predict(data).to_pandas()


def total(values, score=""):
    return values[[name for name in values if name.startswith(score)]].sum(axis=1)


@pytest.fixture(scope="module")
def additive_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("additive")
    sets = ["network.members=2", "network.width=32", "catboost.max_trees=150", "catboost.depth=4"]
    sets += ["catboost.rate_factor=3", "combinations.count=2"]
    tables.fit_frame(additive(4000, 0)[0], folder, "y", sets=sets, baseline=True)
    return folder / "run"


@pytest.fixture(scope="module")
def shop_run(tmp_path_factory):
    folder, sets = tmp_path_factory.mktemp("shop"), [*SMALL, "lightgbm.max_trees=10"]
    targets, flags = ("bought", "stars", "spent"), {"extra_baseline": ["lightgbm"]}
    tables.fit_frame(tables.shop(900), folder, *targets, sets=sets, baseline=True, **flags)
    return folder / "run"


@pytest.mark.parametrize("model", ["network", "catboost", "blend"])
def test_it_recovers_the_parts_of_a_sum_and_gives_noise_almost_nothing(additive_run, model):
    frame, parts = additive(60, 1)
    values = explained(additive_run, frame, model)
    predicted = tabray.load(additive_run).predict(frame, model=model)["y"]
    np.testing.assert_allclose(total(values), predicted, atol=1e-4)
    assert values["base"][0] == pytest.approx(500, abs=1.5)
    for name, part in parts.items():
        assert np.sqrt(np.square(values[name] - part).mean()) < 0.15 * part.std(), name
    assert values[["noise", "noise_id"]].abs().mean().max() < 0.04 * parts.abs().mean().min()


@pytest.mark.parametrize("model", ["best", "network", "catboost", "lightgbm", "blend", "constant"])
def test_each_score_of_each_target_adds_up(shop_run, model):
    frame = tables.only(tables.shop(8, seed=1))
    frame.loc[0, ["user", "price", "when"]], frame.loc[1, "item"] = None, "unseen"
    values = explained(shop_run, frame, model)
    predicted = tabray.load(shop_run).predict(frame, model=model)
    scores = ["bought", "stars_10", "stars_20", "stars_30", "spent"]
    assert list(values) == [f"{score}:{name}" for score in scores for name in SHOP_COLUMNS]
    bought, *stars, spent = (total(values, f"{score}:") for score in scores)
    np.testing.assert_allclose(expit(bought), predicted["bought_proba_yes"], atol=1e-6)
    np.testing.assert_allclose(softmax(stars, 0).T, predicted.filter(like="stars_proba"), atol=1e-6)
    np.testing.assert_allclose(spent, predicted["spent"], rtol=1e-9)
    assert values.drop(columns=values.filter(like=":base")).any(axis=None) == (model != "constant")


def test_a_rows_values_do_not_depend_on_the_others_or_on_the_cut(additive_run, tmp_path):
    frame = additive(30, 2)[0]
    whole, shards = explained(additive_run, frame), tables.write_shards(frame, tmp_path / "in", 4)
    run_tabray("explain", additive_run, shards, out=tmp_path / "why.csv")
    run_tabray("explain", additive_run, shards, out=f"{tmp_path}/why/")
    for written in (pd.read_csv(tmp_path / "why.csv"), pd.read_parquet(tmp_path / "why")):
        pd.testing.assert_frame_equal(written, whole, atol=1e-4)
    alone = explained(additive_run, frame.iloc[17].to_dict())
    np.testing.assert_allclose(alone, whole[17:18], atol=1e-4)
    assert list(explained(additive_run, frame[:0])) == list(whole)


def test_a_kept_input_gets_another_name_and_a_target_keeps_its_own(additive_run):
    frame = additive(3, 2)[0].assign(shop_input=7, base="b")
    values = explained(additive_run, frame, keep=["y", "shop", "shop_input", "base"])
    kept = ["y", "shop_input_input", "shop_input", "base_input"]
    assert list(values)[:5] == [*kept, "base"]
    assert (
        values[kept].values.tolist() == frame[["y", "shop", "shop_input", "base"]].values.tolist()
    )
    assert values["shop"].dtype == float


def test_texts_histories_vectors_and_a_column_named_base_under_a_log_link(tmp_path):
    frame = tables.baskets(1500).rename(columns={"look": "base"})
    frame["n"] = np.random.default_rng(0).poisson(np.exp(1 + 2 * frame["bright"]))
    frame = frame.drop(columns=["liked", "fan", "bright"])
    flags = {"loss": "poisson", "text": ["review"], "text_model": "none"}
    tables.fit_frame(frame, tmp_path, "n", sets=SMALL, **flags)
    values = explained(tmp_path / "run", frame[:10], "network")
    predicted = tabray.load(tmp_path / "run").predict(frame[:10], model="network")["n"]
    np.testing.assert_allclose(total(values), np.log(predicted), atol=1e-5)
    assert set(values) == {"base", "base_column", "item", "review", "seen"}
    assert values.drop(columns="base").abs().mean().idxmax() == "base_column"


def test_each_quantile_adds_up(tmp_path):
    frame = additive(400, 5)[0]
    tables.fit_frame(frame, tmp_path, "y", sets=SMALL, quantiles="0.1,0.9")
    values = explained(tmp_path / "run", frame[:5], "network")
    predicted = tabray.load(tmp_path / "run").predict(frame[:5], model="network")
    assert list(predicted) == ["y_q0.1", "y_q0.9"]
    for name, quantiles in predicted.items():
        np.testing.assert_allclose(total(values, f"{name}:"), quantiles, atol=1e-4)


def test_under_an_exposure_it_explains_the_log_of_the_rate(tmp_path):
    frame = additive(400, 5)[0].assign(years=np.resize([0.5, 2], 400))
    tables.fit_frame(frame, tmp_path, "y", sets=SMALL, loss="poisson", exposure="years")
    values = explained(tmp_path / "run", frame[:5], "network")
    predicted = tabray.load(tmp_path / "run").predict(frame[:5], model="network")["y"]
    np.testing.assert_allclose(np.exp(total(values)) * frame["years"][:5], predicted, rtol=1e-5)
    without = explained(tmp_path / "run", frame[:5].drop(columns="years"), "network")
    pd.testing.assert_frame_equal(without, values)


def test_a_wide_table_has_fewer_paths_and_still_finds_its_one_useful_column(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 130))).add_prefix("x")
    sets = [*SMALL, "combinations.count=0", "catboost.depth=2"]
    tables.fit_frame(frame.assign(y=frame["x77"]), tmp_path, "y", sets=sets, baseline=True)
    assert len(read_background(SavedModel(tmp_path / "run"))) == 30
    values = explained(tmp_path / "run", frame[:3], "catboost")
    predicted = tabray.load(tmp_path / "run").predict(frame[:3], model="catboost")["y"]
    np.testing.assert_allclose(total(values), predicted, atol=1e-9)
    assert values.abs().sum().idxmax() == "x77"


def test_the_background_is_held_out_and_outlasts_a_refit_and_an_update(tmp_path):
    frame = additive(900, 4)[0].assign(row=np.arange(900))
    flags = {"target": "y", "set": SMALL, "baseline": False, "engine": "local", "quiet": True}
    parts = {"valid": frame[500:600], "test": frame[600:700]}
    tabray.fit(frame[:500], **parts, out=tmp_path / "run", numeric="row", refit=True, **flags)
    frame[700:].to_parquet(tmp_path / "new.parquet")
    run_tabray("update", tmp_path / "run", tmp_path / "new.parquet", out=tmp_path / "updated")

    def rows_of(run):
        saved = SavedModel(run)
        numbers = saved.profile.fields.values(read_background(saved), "row")[:, 0]
        return set(numbers + saved.profile.fields.columns[-1].origin)

    assert SavedModel(tmp_path / "run").is_refitted
    assert len(first := rows_of(tmp_path / "run")) == 64
    assert first <= set(range(500, 600))
    later = rows_of(tmp_path / "updated")
    assert later & first and later - first and later - first <= set(range(700, 900))


def test_a_run_without_a_background_gets_one_from_its_columns_and_a_warning():
    frame, warnings = pd.read_parquet(STORED / "rows.parquet"), []
    values = explained(STORED / "run", frame[:10], "blend", warn=warnings.append)
    predicted = pd.read_parquet(STORED / "blend.parquet")["spent"]
    np.testing.assert_allclose(total(values, "spent:"), predicted[:10], rtol=1e-9)
    assert values["spent:base"][0] == pytest.approx(predicted.mean(), abs=predicted.std() / 3)
    assert ["without background rows" in warning for warning in warnings] == [True]


def test_bad_input_is_refused_by_name(additive_run, tmp_path):
    frame = additive(3, 2)[0]
    with pytest.raises(InputError, match='no column "x"'):
        explained(additive_run, frame.drop(columns="x"))
    with pytest.raises(InputError, match='no model "lightgbm"'):
        explained(additive_run, frame, "lightgbm")
    model = shutil.copytree(additive_run / "model", tmp_path / "model")
    (model / "background.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match=r"background\.safetensors is missing or damaged"):
        explained(model, frame)


def test_a_run_on_a_log_is_refused(tmp_path):
    logs.fit_log(logs.purchases(60), tmp_path / "run", {"training.epochs": 1}, baseline=False)
    with pytest.raises(InputError, match="learned from a log"):
        run_tabray("explain", tmp_path / "run", tmp_path / "rows.csv", out=tmp_path / "why.csv")
