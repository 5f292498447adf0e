import contextlib
import io
import json
import pickle
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import tabray
from tests import tables

QUICK = {"target": "bought", "set": [*tables.QUICK, "catboost.max_trees=20"]}
SMALL = {"network.members": 1, "network.width": 32, "training.evaluations": 1}
SMALL |= {"training.epochs": 8, "training.learning_rate": 0.02, "combinations.count": 0}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Repeating a row moves the others in the split, so it is not the same as weighing it."
    ),
    "check_fit2d_1feature": "Of its ten rows, the one to validate on has a class of its own.",
}


def test_the_same_seed_gives_the_same_model_from_a_frame_a_table_and_files(tmp_path):
    frame, predictions = tables.only(tables.shop(500), "bought"), []
    files = tables.write_shards(frame, tmp_path / "data", 2)
    for index, (data, seed) in enumerate(
        [(frame, 1), (pa.table(frame), 1), (files, 1), (frame, 2)]
    ):
        run = tabray.fit(data, out=tmp_path / str(index), seed=seed, engine="local", **QUICK)
        predictions.append(tabray.load(run.path).predict(frame, model="blend"))
    assert [predictions[0].equals(other) for other in predictions[1:]] == [True, True, False]


def test_a_run_shows_its_verdict_as_text_and_leaves_the_callers_state(tmp_path):
    frame = tables.only(tables.shop(500), "bought").rename(columns={"bought": "<b>"})
    frame["size"] = pd.Categorical(np.arange(500) % 7 * 1.5)
    original = frame.copy()

    def draws():
        return random.random(), np.random.random(), torch.rand(1).item()

    def seed():
        for function in (random.seed, np.random.seed, torch.manual_seed):
            function(0)

    seed()
    expected = draws()
    seed()
    options = {"time": "when", "test_from": pd.Timestamp("2024-03-01"), "valid": frame[:50]}
    options |= {"set": {"columns": {"user": {"dim": 3}}, "training.epochs": 2}, "baseline": False}
    with contextlib.redirect_stderr(io.StringIO()) as notebook:
        run = tabray.fit(frame, target="<b>", out=tmp_path, **options)
    assert draws() == expected
    assert frame.equals(original)
    assert "validation loss" in notebook.getvalue()
    assert run.result["rows"]["test"] == (frame["when"] >= "2024-03-01").sum()
    assert run.result["columns"]["user"]["dim"] == 3
    assert run.result["columns"]["size"]["kind"] == "categorical"
    assert run.result == json.loads((tmp_path / "result.json").read_text())
    assert repr(run).startswith("<b>: no verdict")
    assert run._repr_html_().startswith("<pre>&lt;b&gt;: no verdict")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.zeros((9, 2)), {}, "Give a path, a DataFrame"),
        (None, {}, "no table to read"),
        (tables.shop(9), {"budgte": 3}, 'Did you mean "budget"'),
    ],
)
def test_mistakes_are_input_errors(tmp_path, data, options, message):
    with pytest.raises(tabray.InputError, match=message):
        tabray.search(data, target="bought", out=tmp_path, **options)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", ["TabrayClassifier", "TabrayRegressor"])
@pytest.mark.slow
def test_scikit_learns_checks(kind):
    estimator = getattr(tabray, kind)(baseline=False, refit=False, options={"set": SMALL})
    checks = check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    failed = {
        check["check_name"]: check["exception"] for check in checks if check["status"] == "failed"
    }
    assert (failed, len(checks) > 40) == ({}, True)


def test_estimators_in_pipelines_and_cross_validation():
    frame, options = tables.shop(1200), {"set": SMALL | {"catboost.max_trees": 30}}
    rows, classifier = tables.only(frame), tabray.TabrayClassifier(options=options)
    assert cross_val_score(classifier, rows, frame["bought"], cv=2, scoring="roc_auc").min() > 0.75
    numbers = np.random.default_rng(0).normal(size=(600, 3))
    pipeline = make_pipeline(StandardScaler(), tabray.TabrayRegressor(options=options))
    pipeline.fit(numbers[:500], numbers[:500] @ [1, 2, 0])
    assert (
        pickle.loads(pickle.dumps(pipeline)).score(numbers[500:], numbers[500:] @ [1, 2, 0]) > 0.9
    )
