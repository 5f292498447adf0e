"""Quantiles, exposure and Tweedie's power, for every family."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance, mean_tweedie_deviance

import tabray
from tabray import InputError
from tabray.commands.update import update

SETS = ["training.epochs=6", "training.evaluations=3", "combinations.count=0", "network.members=2"]
SETS += ["catboost.max_trees=60", "catboost.rate_factor=4", "lightgbm.max_trees=100"]
FAMILIES = ("network", "catboost", "lightgbm")
COLUMNS = ["sold_q0.1", "sold_q0.5", "sold_q0.9"]


def sales(n, seed):
    """The spread of an even store's sales is five times that of an odd one's."""
    rng = np.random.default_rng(seed)
    store, price = rng.integers(20, size=n), rng.normal(size=n)
    sold = 100 + 10 * np.sin(store) - 5 * price + np.where(store % 2, 2, 10) * rng.normal(size=n)
    return pd.DataFrame({"store": [f"s{one}" for one in store], "price": price, "sold": sold})


def policies(n, seed):
    """Risky regions have short policies, so that a model which ignores the exposure goes wrong."""
    rng = np.random.default_rng(seed)
    region = rng.integers(12, size=n)
    rate, years = 0.3 + region / 4, rng.uniform(0.1, 2, n) / (1 + region / 4)
    claims = rng.poisson(rate * years)
    frame = {"region": [f"r{one}" for one in region], "years": years, "claims": claims}
    return pd.DataFrame(frame), rate


def fit(train, test, out, **options):
    return tabray.fit(train, test=test, out=out, set=SETS, quiet=True, **options)


@pytest.fixture(scope="module")
def ranges(tmp_path_factory):
    test, out = sales(4000, 1), tmp_path_factory.mktemp("ranges")
    options = {"target": "sold", "quantiles": "0.9, 0.1,0.5", "extra_baseline": "lightgbm"}
    return fit(sales(8000, 0), test, out, **options), test


@pytest.fixture(scope="module")
def rates(tmp_path_factory):
    test, out = policies(4000, 1)[0], tmp_path_factory.mktemp("rates")
    options = {"target": "claims", "loss": "poisson", "extra_baseline": "lightgbm"}
    return fit(policies(6000, 0)[0], test, out, exposure="years", **options), test


@pytest.mark.parametrize("model", [*FAMILIES, "blend", "constant"])
def test_each_models_figures_are_those_of_its_quantiles(ranges, model):
    run, test = ranges
    found, predicted = (
        run.result["targets"]["sold"],
        tabray.load(run.path).predict(test, model=model),
    )
    assert list(predicted) == COLUMNS
    assert (np.diff(predicted) >= 0).all()
    by_level = zip(COLUMNS, found["quantiles"], strict=True)
    losses = [mean_pinball_loss(test["sold"], predicted[name], alpha=q) for name, q in by_level]
    assert found["test"][model] == pytest.approx(np.mean(losses), rel=1e-5)
    is_inside = test["sold"].between(predicted[COLUMNS[0]], predicted[COLUMNS[2]])
    assert found["metrics"][model]["interval_coverage"] == pytest.approx(is_inside.mean(), abs=1e-3)
    errors = (test["sold"] - predicted["sold_q0.5"]).abs()
    assert found["metrics"][model]["wape"] == pytest.approx(errors.sum() / test["sold"].sum())


def test_the_range_follows_each_ids_spread_and_covers_its_share_of_fresh_rows(ranges):
    run, fresh = ranges[0], sales(20_000, 2)
    low, _, high = tabray.load(run.path).predict(fresh).to_numpy().T
    is_inside, is_odd = fresh["sold"].between(low, high), fresh["store"].str[1:].astype(int) % 2
    assert 0.77 < is_inside.mean() < 0.83
    assert is_inside.groupby(is_odd).mean().between(0.72, 0.88).all()
    wide, narrow = pd.Series(high - low).groupby(is_odd).mean()
    assert wide > 3 * narrow


def test_the_summary_and_the_report_give_the_coverage(ranges):
    run, found = ranges[0], ranges[0].result["targets"]["sold"]
    share = found["metrics"][found["shipped"]]["interval_coverage"]
    said = f"10% to 90% range covers {share:.1%} of these rows, and should cover 80%."
    assert said in repr(run)
    assert said in Path(run.path, "report.html").read_text()
    curve = found["diagnosis"]["calibration"]["network"]
    assert curve["observed"] == pytest.approx(curve["predicted"], abs=0.04)


def test_quantiles_are_updated_and_refitted(ranges, tmp_path):
    (run, test), shift = ranges, 15
    sales(2500, 3).eval(f"sold = sold + {shift}").to_parquet(tmp_path / "new.parquet")
    flags = {"data": str(tmp_path / "new.parquet"), "out": str(tmp_path / "run"), "refit": True}
    update(run.path, flags, ["catboost.max_trees=10", "lightgbm.max_trees=10"])
    before, after = (tabray.load(path).predict(test) for path in (run.path, flags["out"]))
    assert ((after - before).mean() > shift / 2).all()


@pytest.mark.parametrize("model", FAMILIES)
def test_with_an_exposure_each_model_learns_rates_and_predicts_counts(rates, model):
    (run, test), truth = rates, policies(4000, 1)[1]
    loaded = tabray.load(run.path)
    counts = loaded.predict(test, model=model)["claims"]
    with pytest.warns(UserWarning, match='no column "years", so predictions are for an exposure'):
        rate = loaded.predict(test[["region"]], model=model)["claims"]
    np.testing.assert_allclose(counts, rate * test["years"])
    assert np.abs(rate / truth - 1).mean() < 0.1
    assert counts.sum() == pytest.approx(test["claims"].sum(), rel=0.05)
    deviance = mean_poisson_deviance(test["claims"], counts) / test["years"].mean()
    assert run.result["targets"]["claims"]["test"][model] == pytest.approx(deviance, rel=1e-5)
    assert list(run.result["columns"]) == ["region"]


def test_the_exposure_is_taken_from_a_row_or_a_file_in_any_case(rates, tmp_path):
    model = tabray.load(rates[0].path)
    one = model.predict({"region": "r3", "years": 1})["claims"][0]
    assert model.predict({"region": "r3", "Years": 2.5})["claims"][0] == pytest.approx(2.5 * one)
    (tmp_path / "new.csv").write_text("YEARS,region\n0,r3\n3,r3\n")
    predicted = model.predict(tmp_path / "new.csv", keep=["years"])
    assert list(predicted["claims"]) == pytest.approx([0, 3 * one])
    (tmp_path / "new.csv").write_text("years,region\n-1,r3\n")
    with pytest.raises(InputError, match=r'new\.csv: --exposure column "years" has the value "-1"'):
        model.predict(tmp_path / "new.csv")


def test_tweedies_power_is_that_of_both_sides(tmp_path):
    (train, _), (test, _) = policies(1500, 0), policies(500, 1)
    run = fit(train, test, tmp_path, target="claims", tweedie_power=1.2)
    found, model = run.result["targets"]["claims"], tabray.load(run.path)
    for name in ("network", "catboost"):
        predicted = model.predict(test, model=name)["claims"]
        deviance = mean_tweedie_deviance(test["claims"], predicted, power=1.2)
        assert found["test"][name] == pytest.approx(deviance, rel=1e-5)
    assert "tweedie_power: 1.2" in Path(run.path, "best.yaml").read_text()


@pytest.mark.parametrize(
    ("options", "cell", "message"),
    [
        ({"quantiles": "10,90"}, 1, "--quantiles has 10. Give shares"),
        ({"quantiles": "0.1;0.9"}, 1, "quantiles is .* but must be a valid number"),
        ({"quantiles": 0.5, "loss": "mae"}, 1, "--quantiles goes with --loss quantile, not mae"),
        ({"tweedie_power": 2}, 1, "--tweedie-power is 2, but must be from 1.01 to 1.99"),
        ({"exposure": "years"}, 1, "--exposure needs --loss poisson"),
        ({"exposure": "yeers", "loss": "poisson"}, 1, 'no column "yeers".*years'),
        ({"exposure": "years", "loss": "poisson"}, None, '"years" has an empty cell'),
        ({"exposure": "years", "loss": "poisson"}, 0, 'value 2 in a row whose "years" is zero'),
    ],
)
def test_a_mistake_is_named(tmp_path, options, cell, message):
    frame = policies(200, 0)[0]
    frame.loc[7, ["claims", "years"]] = [2, cell]
    with pytest.raises(InputError, match=message):
        tabray.fit(frame, target="claims", out=tmp_path, **options)
