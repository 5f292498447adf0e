"""A verdict is given only on a fair comparison, against a CatBoost worth beating."""

import json
import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tabray
from tabray.api import Run
from tabray.features.fields import Fields
from tabray.table.schema import Column
from tests import tables
from tests.command_line import run_tabray

BRIEF = ["training.epochs=6", "training.evaluations=2", "combinations.count=0"]


def compared(frame, folder, *sets, target="bought", **flags):
    result = tables.fit_frame(frame, folder, target, sets=[*BRIEF, *sets], baseline=True, **flags)
    return result["targets"][target]


def shop(n_rows=1500, seed=0):
    return tables.only(tables.shop(n_rows, seed), "bought").drop(columns="when")


@pytest.mark.parametrize("cap", ["max_trees=1", "max_seconds=0", "max_rows=30"])
def test_a_win_over_a_catboost_held_back_is_none_and_the_next_command_gives_one(tmp_path, cap):
    target = compared(shop(), tmp_path, f"catboost.{cap}", "catboost.rate_factor=5", seed=3)
    assert target["difference"]["high"] < 0
    assert (target["verdict"], target["conclusive"]) == ("tie", False)
    summary = repr(Run(str(tmp_path / "run"), tables.result_of(tmp_path / "run")))
    assert summary.startswith("bought: there is no verdict yet.")
    assert summary.count("CatBoost was held back") == 1
    assert "There is no verdict yet" in (tmp_path / "run" / "report.html").read_text()
    headline, caveat, *_ = run_tabray("evaluate", tmp_path / "run", tmp_path / "data").splitlines()
    assert headline.startswith("bought: there is no verdict yet.")
    assert caveat == target["caveats"][0]

    _, *arguments = shlex.split(target["caveats"][-1].removeprefix("For a verdict, run: "))
    run_tabray(*arguments)
    result = tables.result_of(tmp_path / "run-2")
    again = result["targets"]["bought"]
    assert (again["conclusive"], again["caveats"]) == (True, [])
    assert again["test"]["network"] == pytest.approx(target["test"]["network"])
    assert result["version"] == tabray.__version__
    assert result["devices"]["catboost"] == "cpu"


def test_a_model_that_wins_although_held_back_has_won(tmp_path):
    slow = ["training.epochs=0.1", "training.learning_rate=0.001"]
    target = compared(
        shop(3000), tmp_path, *slow, "catboost.max_trees=40", "catboost.rate_factor=5"
    )
    assert "held back" in target["notes"][0]
    assert (target["verdict"], target["conclusive"]) == ("catboost", True)


def test_two_test_rows_give_no_verdict(tmp_path):
    frame = tables.only(tables.shop(10), "spent")
    target = compared(frame, tmp_path, "catboost.rate_factor=20", target="spent")
    assert (target["verdict"], target["conclusive"]) == ("tie", False)
    assert "The test rows number 2," in " ".join(target["caveats"])


def test_a_model_below_the_constant_gives_no_verdict(tmp_path):
    flipped = shop(400, seed=1).assign(bought=lambda rows: rows["bought"][::-1].to_numpy())
    test = tables.write_shards(flipped, tmp_path / "test")
    target = compared(shop(), tmp_path, "catboost.rate_factor=10", test=test)
    assert (target["verdict"], target["conclusive"]) == ("tie", False)
    assert sum("no better than a constant" in caveat for caveat in target["caveats"]) == 2


def daily_sales(n_days=210):
    """Stores of very different sizes, a rush at the month's end, and each day's own luck."""
    rng = np.random.default_rng(0)
    day, store = np.divmod(np.arange(20 * n_days), 20)
    date = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    sales = rng.lognormal(3, 0.6, 20)[store] + 15 * (date.days_in_month - date.day < 2)
    sales += rng.normal(size=n_days)[day] + rng.normal(size=len(day))
    return pd.DataFrame({"store": [f"s{value}" for value in store], "date": date, "sales": sales})


def test_on_daily_sales_both_models_know_the_month_and_catboost_its_stores(tmp_path):
    options = {"target": "sales", "time": "date"}
    sets = ["catboost.rate_factor=3", "catboost.max_trees=300", "training.epochs=30"]
    target = compared(daily_sales(), tmp_path / "usual", *sets, **options)
    # The rush alone would leave an error of 3.7, and luck leaves 1.4.
    assert max(target["test"]["network"], target["test"]["catboost"]) < 2.2
    with_ctrs = compared(daily_sales(), tmp_path, *sets, "catboost.one_hot_max_size=2", **options)
    assert target["test"]["catboost"] < 0.95 * with_ctrs["test"]["catboost"]


def test_under_time_a_few_days_are_too_few_however_many_rows(tmp_path):
    frame = shop(2000).assign(when=pd.date_range("2024-01-01", "2024-01-10", periods=2000))
    target = compared(frame, tmp_path, "catboost.rate_factor=10", time="when")
    assert "from 4 different days, and these are from 3" in " ".join(target["caveats"])
    assert json.loads((tmp_path / "run/model/profile.json").read_text())["time"] == "when"


def test_days_of_the_month():
    times = pd.to_datetime(["2024-02-29 23:59", "2023-02-01 00:00", "1969-12-30 12:00", None])
    fields = Fields.of([Column("when", "time", "")], None)
    numbers = fields.parse(pa.table({"when": times}), (), {}).numbers
    np.testing.assert_array_equal(numbers[:, -2:], [[29, 0], [1, 27], [30, 1], [np.nan] * 2])
