"""A search goes on from its journal: one that a release stored, and one with LightGBM."""

import shutil

import optuna
import pandas as pd

import tabray
from tabray.tuning.journal import open_journal
from tests import tables
from tests.test_formats import AS_BEGUN, each_format


@each_format
def test_a_stored_search_resumes_with_its_trials(cluster, stored, tmp_path, capfd):
    shutil.copytree(stored / "trials", tmp_path / "trials")
    (tmp_path / ".tabray-unfinished").mkdir()
    rows = stored / "rows.parquet"
    result = tabray.search(rows, **AS_BEGUN, out=tmp_path, trials=2, resume=True).result
    assert "after 1 earlier trials" in capfd.readouterr().err
    assert result["trials"] == 2
    assert result["catboost_trials"] >= 3
    assert len(tabray.load(tmp_path).predict(rows, model="blend")) == len(pd.read_parquet(rows))


def test_lightgbm_is_searched_too_and_its_trials_resume(cluster, tmp_path, capfd):
    def search(**options):
        quick = {"training.epochs": 1, "catboost.max_trees": 20, "lightgbm.max_trees": 20}
        flags = {"target": "bought", "out": tmp_path, "extra_baseline": "lightgbm", "set": quick}
        return tabray.search(shop, **flags, **options).result

    def lightgbm_trials():
        journal = open_journal(tmp_path / "trials" / "optuna.journal")
        return optuna.load_study(study_name="lightgbm", storage=journal).trials

    shop = tables.only(tables.shop(400), "bought")
    first, before = search(trials=1), lightgbm_trials()
    assert first["lightgbm_trials"] == len(before) >= 1
    assert before[0].state.name == "COMPLETE"
    assert 0 < first["targets"]["bought"]["test"]["lightgbm"] < 1

    longer, after = search(trials=2, resume=True), lightgbm_trials()
    assert "after 1 earlier trials" in capfd.readouterr().err
    assert after[: len(before)] == before
    assert longer["lightgbm_trials"] == len(after)
    assert [trial.user_attrs["role"] for trial in after].count("defaults") == 1
    assert 0 < longer["targets"]["bought"]["test"]["lightgbm"] < 1
