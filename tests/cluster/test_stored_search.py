"""A search that format 1 stored goes on."""

import shutil

import tabray
from tests.test_formats import AS_BEGUN, STORED


def test_a_search_of_format_1_resumes_with_its_trials(cluster, tmp_path, capfd):
    shutil.copytree(STORED / "trials", tmp_path / "trials")
    (tmp_path / ".tabray-unfinished").mkdir()
    result = tabray.search(**AS_BEGUN, out=tmp_path, trials=2, resume=True).result
    assert "after 1 earlier trials" in capfd.readouterr().err
    assert result["trials"] == 2
    assert result["catboost_trials"] >= 3
    assert len(tabray.load(tmp_path).predict(AS_BEGUN["data"], model="blend")) == 60
