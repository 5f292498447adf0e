import pytest

from tabray import InputError
from tests import tables
from tests.command_line import run_tabray


def test_another_spelling_is_scored_and_another_word_is_refused(tmp_path):
    frame = tables.only(tables.shop(300), "bought")
    tables.fit_frame(frame, tmp_path, "bought", sets=tables.QUICK)

    def scores(label):
        frame.replace({"yes": label}).to_csv(path := tmp_path / "rows.csv", index=False)
        return run_tabray("evaluate", tmp_path / "run", path)

    with tables.warned() as warnings:
        assert scores("Yes") == scores("yes")
    assert len(warnings) == 1 and '"Yes" as "yes"' in warnings[0]
    with pytest.raises(InputError, match=r'rows\.csv.*"won"'):
        scores("won")
