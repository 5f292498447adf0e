"""Awkward tables, from the file to the prediction."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabray
from tabray.table.source import open_table
from tests import tables
from tests.command_line import run_tabray


def findings(frame, folder, target):
    return run_tabray("profile", tables.write_shards(frame, folder / "data"), target=target)


def predictions(data, folder, **options):
    options |= {"baseline": False, "engine": "local", "set": tables.QUICK, "quiet": True}
    run = tabray.fit(data, target="bought", out=folder / "run", **options)
    return tabray.load(run.path).predict(tables.spreadsheet())


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return predictions(tables.spreadsheet(), tmp_path_factory.mktemp("clean"))


@pytest.mark.parametrize("way", tables.WAYS_OF_SAVING)
def test_a_file_as_people_save_it_gives_the_clean_predictions(clean, tmp_path, way):
    options = tables.WAYS_OF_SAVING[way](tables.spreadsheet(), path := tmp_path / "spreadsheet.csv")
    pd.testing.assert_frame_equal(predictions(path, tmp_path, **options), clean)


@pytest.mark.parametrize(
    ("ending", "message"),
    [("Total,,,512.5,\n", "row of totals"), ("u1,Köln\n", "line 402, has 2 cells")],
)
def test_what_cannot_be_read_is_named(tmp_path, ending, message):
    (path := tmp_path / "spreadsheet.csv").write_text(
        tables.spreadsheet().to_csv(index=False) + ending
    )
    with pytest.raises(tabray.InputError, match=message):
        predictions(path, tmp_path)


def test_a_firm_called_total_is_a_row_and_a_sum_is_not(tmp_path):
    def read(last):
        (path := tmp_path / "firms.csv").write_text(
            f"firm,sales\nEsso,5\nBP,4\nEni,3\nTotal,{last}\n"
        )
        return open_table(path, ["sales"]).pieces[0].count()

    assert read(6) == 4
    with pytest.raises(tabray.InputError, match="row of totals"):
        read(12)


def test_ids_in_any_spelling_predict_alike_and_unseen_ones_warn(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"store_id": rng.integers(30, size=900)})
    frame["y"] = (frame["store_id"] % 2) ^ (rng.random(900) < 0.2)
    sets = [*tables.QUICK, "catboost.max_trees=20"]
    tables.fit_frame(frame, tmp_path, "y", sets=sets, baseline=True)
    model, ids = tabray.load(tmp_path / "run"), frame["store_id"]
    for name in ("network", "catboost"):
        for spelled in (ids.astype(float), ids.astype(str), " " + ids.astype(str)):
            given = model.predict(spelled.to_frame(), model=name)
            pd.testing.assert_frame_equal(given, model.predict(frame, model=name))
    with pytest.warns(UserWarning, match='60% of the ids in "store_id"'):
        model.predict(pd.DataFrame({"store_id": np.arange(75)}))
    with pytest.raises(tabray.InputError, match='no column "store_id"'):
        model.predict(pd.DataFrame({"shop": [1]}))


@pytest.mark.parametrize("time", [None, "when"])
def test_later_dates_warn_unless_the_run_was_split_by_time(tmp_path, recwarn, time):
    frame = tables.only(tables.shop(600), "bought")
    tables.fit_frame(frame, tmp_path, "bought", sets=tables.QUICK, time=time)
    model = tabray.load(tmp_path / "run")
    for days, warns in ((0, False), (-100, False), (100, not time)):
        recwarn.clear()
        model.predict(frame.assign(when=frame["when"] + pd.Timedelta(days=days)))
        assert ["--time when" in str(warning.message) for warning in recwarn] == [True] * warns


def test_times_seconds_apart_across_midnight_predict(tmp_path):
    frame = tables.only(tables.shop(600), "bought")
    frame["when"] = pd.Timestamp("2024-01-01") + pd.to_timedelta([-1, 1] * 300, "s")
    result = tables.fit_frame(frame, tmp_path, "bought", sets=tables.QUICK)
    assert "when:date" in result["columns"] and "when:trend" not in result["columns"]
    assert len(tabray.load(tmp_path / "run").predict(frame)) == 600


def test_a_copy_of_the_target_is_a_leak_and_an_honest_column_is_not(tmp_path):
    frame = tables.shop()
    noise = np.random.default_rng(0).normal(size=len(frame))
    frame["billed"] = frame["spent"] * 1.2 + 1e4 * noise
    frame["status"] = frame["bought"].map({"yes": "paid", "no": "left"}).mask(noise > 2.5, "paid")
    for target, leak in (("spent", "billed"), ("bought", "status")):
        lines = findings(tables.only(frame, target), tmp_path / target, target).splitlines()
        (warning,) = (line for line in lines if line.startswith("Warning"))
        assert f"--ignore {leak}" in warning


def test_gaps_are_counted_and_unique_measurements_stay(tmp_path):
    frame = tables.only(tables.shop(300), "bought")
    frame["price"] = ["?", "N/A", "", "inf", "1e300", *map(str, np.linspace(0, 1, 295))]
    frame["when"] = pd.date_range("2024-01-01", periods=300, freq="7h")
    frame["bought"] = frame["bought"].mask(frame.index >= 290)
    described = findings(frame, tmp_path, "bought")
    rows = {line.split()[0]: line for line in described.splitlines() if line}
    assert "numeric" in rows["price"] and "missing" in rows["price"]
    assert "dropped" not in described
    assert "10 rows without a usable label" in rows["bought"]


@pytest.mark.parametrize("n_positives", [1, 3, 12])
def test_a_very_rare_class_gives_a_finite_score_or_a_message(tmp_path, n_positives):
    frame = tables.only(tables.shop()).assign(y=np.arange(3001) < n_positives)
    sets = [*tables.QUICK, "catboost.max_trees=20"]
    try:
        target = tables.fit_frame(frame, tmp_path, "y", sets=sets, baseline=True)["targets"]["y"]
    except tabray.InputError as error:
        assert n_positives == 1 and "only one class" in str(error)
    else:
        assert np.isfinite(list(target["test"].values())).all()


def test_a_heavy_tailed_target_is_learned_in_its_own_units(tmp_path):
    frame = tables.only(tables.shop(), "spent")
    frame["spent"] = 1e9 * np.exp((frame["spent"] - 1e9) / 1e6)
    tables.fit_frame(frame, tmp_path, "spent", sets=["training.epochs=6"])
    predicted = tabray.load(tmp_path / "run").predict(frame)["spent"]
    assert predicted.mean() == pytest.approx(frame["spent"].mean(), rel=0.2)
    assert predicted.corr(frame["spent"], method="spearman") > 0.7


def test_odd_names_work_and_formulas_stay_text(tmp_path):
    names = {"user": "a.b c/用户", "bought": "=1+1"}
    frame = tables.only(tables.shop(400), "bought").rename(columns=names).replace({"yes": "=2+2"})
    sets = [*tables.QUICK, "training.epochs=12", "columns.a.b c/用户.dim=3"]
    assert tables.fit_frame(frame, tmp_path, "=1+1", sets=sets)["columns"]["a.b c/用户"]["dim"] == 3
    run, data, out = (tmp_path / name for name in ("run", "data", "out.csv"))
    run_tabray("predict", run, data, out=out, engine="local")
    assert set(pd.read_csv(out)["'=1+1"]) == {"no", "'=2+2"}


@pytest.mark.slow
def test_two_thousand_columns(tmp_path):
    rng = np.random.default_rng(0)
    columns = {f"n{index}": rng.normal(size=300) for index in range(1500)}
    columns |= {f"c{index}": rng.choice(list("abc"), 300) for index in range(500)}
    frame = pd.DataFrame(columns | {"y": rng.random(300) < 0.5})
    result = tables.fit_frame(frame, tmp_path, "y", sets=tables.QUICK)
    assert len(result["columns"]) == 2000
    assert np.isfinite(tabray.load(tmp_path / "run").predict(frame[:5]).iloc[:, 1:]).all(axis=None)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {f"c{n}": [1] for n in range(10_001)}, "10,002 columns, and the limit is 10,000"),
        (lambda: {"x": ["a" * (33 << 20), *"abc" * 9]}, 'cell of 33 MB in column "x"'),
        (lambda: {"x": [list(range(100_001))] * 30}, '"x" has a list of 100,001'),
        (lambda: {"x": np.arange(4000.0)}, "more than 1,000 classes"),
    ],
)
def test_past_a_limit_a_table_is_refused(tmp_path, make, message):
    table = pa.table(make())
    labels = pa.array([f"class {row}" for row in range(len(table))])
    pq.write_table(table.append_column("y", labels), path := tmp_path / "table.parquet")
    with pytest.raises(tabray.InputError, match=message):
        tabray.fit(path, target="y", out=tmp_path / "run", engine="local")
