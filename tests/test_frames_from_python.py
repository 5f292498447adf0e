import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tabray
from tabray.api import job_of
from tests import tables
from tests.arrow_types import CASES

SETS = {"training.epochs": 1, "training.evaluations": 1, "combinations.count": 0}
QUICK = {"target": "bought", "set": SETS, "baseline": False, "quiet": True}


def shop():
    frame = tables.only(tables.shop(400), "bought").drop(columns=["user", "item"])
    grades = np.arange(400) % 5
    return frame.assign(grade=pd.Categorical(grades.astype(str)), user_id=np.arange(400) % 30)


def test_polars_and_a_named_index_give_the_model_of_the_plain_frame(tmp_path):
    frame = shop()
    forms = [
        lambda frame: frame,
        pl.from_pandas,
        lambda frame: frame.set_index(["grade", "user_id"]),
    ]
    predictions = []
    for index, form in enumerate(forms):
        parts = {"valid": form(frame[300:350]), "test": form(frame[350:])}
        run = tabray.fit(form(frame[:300]), out=tmp_path / str(index), **parts, **QUICK)
        assert {run.result["columns"][n]["kind"] for n in ("grade", "user_id")} == {"categorical"}
        predicted = tabray.load(run.path).predict(form(frame), keep=["user_id"])
        predictions.append(predicted.to_dict("list"))
    assert predictions[0] == predictions[1] == predictions[2]


def test_every_type_trains_and_predicts_as_its_meaning(tmp_path):
    def table(cells):
        columns = {
            n: pa.chunked_array([values] * 60)[:120] for n, values in cells.items() if values
        }
        return pa.table({"bought": np.arange(120) % 7 < 3, **columns})

    typed = table({name: case.cells for name, case in CASES.items()})
    run = tabray.fit(typed.to_reader(), out=tmp_path, **QUICK)
    kinds = {
        name: column["kind"] for name, column in run.result["columns"].items() if name in CASES
    }
    assert kinds == {name: case.kind for name, case in CASES.items() if case.kind}
    model, keep = tabray.load(run.path), ["uint64", "union"]
    predicted = model.predict(typed, model="network", keep=keep)
    meant = model.predict(table({n: case.meaning for n, case in CASES.items()}), model="network")
    pd.testing.assert_frame_equal(predicted.drop(columns=keep), meant)
    assert predicted["uint64"][:2].tolist() == [2**64 - 1, 2**64 - 2]


def test_an_estimator_takes_polars_as_a_frame_and_says_that_it_leaves_an_index_out():
    frame = shop()
    rows, labels = frame.drop(columns="bought"), frame["bought"]
    how = {"baseline": False, "refit": False, "options": {"set": SETS}}
    of_polars = tabray.TabrayClassifier(**how).fit(pl.from_pandas(rows), pl.from_pandas(labels))
    with pytest.warns(UserWarning, match='index "row" is left out'):
        of_pandas = tabray.TabrayClassifier(**how).fit(rows.rename_axis("row"), labels)
    assert of_polars.result_["columns"]["user_id"]["kind"] == "categorical"
    assert list(of_polars.feature_names_in_) == list(rows)
    for data in (rows, pl.from_pandas(rows)):
        np.testing.assert_array_equal(of_polars.predict_proba(data), of_pandas.predict_proba(rows))


@pytest.mark.parametrize(
    "options",
    [
        {"budget": 30},
        {"trials": 2},
        {"resume": True},
        {"set": ["trial-workers=2"]},
        {"set": {"space": "quick"}},
    ],
)
def test_fit_refuses_the_options_of_a_search(tmp_path, options):
    with pytest.raises(tabray.InputError, match=r"option of tabray\.search"):
        tabray.fit(shop(), target="bought", out=tmp_path, **options)


def test_a_job_file_may_hold_the_options_of_a_search(tmp_path):
    (config := tmp_path / "job.yaml").write_text("target: bought\nbudget: 30\n")
    assert job_of(shop(), {"config": config, "trials": None}).table.target == ("bought",)
