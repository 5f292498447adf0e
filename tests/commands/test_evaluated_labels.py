import pytest

from tabray.commands.evaluate import evaluate
from tabray.errors import InputError
from tabray.table.csv import CsvOptions
from tests import tables


def test_another_spelling_is_scored_and_another_word_is_refused(tmp_path):
    frame = tables.only(tables.shop(300), "bought")
    tables.fit_frame(frame, tmp_path, "bought", sets=tables.QUICK)

    def scores(label):
        frame.replace({"yes": label}).to_csv(path := tmp_path / "rows.csv", index=False)
        return evaluate(str(tmp_path / "run"), str(path), CsvOptions())

    with tables.warned() as said:
        assert scores("Yes") == scores("yes")
    assert len(said) == 1 and '"Yes" as "yes"' in said[0]
    with pytest.raises(InputError, match=r'rows\.csv.*"won"'):
        scores("won")
