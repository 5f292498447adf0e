import shutil

import pandas as pd
import pytest

import tabray
from tests import tables

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]
FRAME = tables.only(tables.shop(400), "bought")
SMALL = {"target": "bought", "set": [*tables.QUICK, "catboost.max_trees=10"], "quiet": True}


def test_a_second_search_starts_afresh_and_both_can_be_read_and_resumed(tmp_path):
    first = tabray.search(FRAME, out=tmp_path, trials=1, resume=True, **SMALL)
    model, expected = tabray.load(first), tabray.load(first).predict(FRAME, model="blend")
    second = tabray.search(FRAME[:300], out=tmp_path, trials=2, **SMALL)
    assert [len(run.study.trials) for run in (first, second)] == [1, 2]
    assert first.folder == str(tmp_path / "earlier" / "1")
    assert (
        tabray.search(FRAME[:300], out=tmp_path, trials=3, resume=True, **SMALL).result["trials"]
        == 3
    )
    pd.testing.assert_frame_equal(model.predict(FRAME, model="blend"), expected)


def test_a_dataset_is_predicted_and_scored_after_the_folder_is_replaced(tmp_path):
    import ray

    dataset = ray.data.from_pandas(FRAME)
    run = tabray.fit(FRAME, out=tmp_path / "run", engine="local", **SMALL)
    model, scores = tabray.load(run), tabray.evaluate(run, FRAME, engine="local").scores
    expected = model.predict(FRAME)
    updated = tabray.update(run, dataset, out=tmp_path / "new", engine="local")
    assert updated.result["rows"] == run.result["rows"]
    shutil.rmtree(run.path)
    tabray.fit(FRAME, out=run.path, seed=1, engine="local", **SMALL)
    pd.testing.assert_frame_equal(model.predict(dataset), expected)
    pd.testing.assert_frame_equal(tabray.evaluate(model, dataset).scores, scores)
