import json
from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabray.errors import InputError
from tabray.table import lists
from tabray.table.content_kinds import content_column, guess_content
from tabray.table.csv import CsvOptions
from tabray.table.frames import as_arrow
from tabray.table.ids import id_hashes
from tabray.table.kinds import infer_schema
from tabray.table.options import TableOptions
from tabray.table.times import parse_times

IDS = st.lists(st.lists(st.integers(0, 10**18), max_size=6), min_size=1, max_size=8)
SPELLINGS = [json.dumps, lambda ids: str(list(map(str, ids))), lambda ids: str(np.array(ids))]
SPELLINGS += [lambda ids, mark=mark: mark.join(map(str, ids)) for mark in ("|", ";", ", ", " ")]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(IDS, st.sampled_from(SPELLINGS))
def test_a_history_keeps_its_latest_ids_however_it_is_written(histories, spell):
    for cells in (pa.array(histories, pa.list_(pa.int64())), pa.array(map(spell, histories))):
        column = content_column(cells, "seen", "history", "")
        for hashes, ids in zip(column.read(cells), histories, strict=True):
            latest = id_hashes(pa.array(ids[::-1][: column.width], pa.int64())).tolist()
            assert hashes.tolist() == latest + [0] * (column.width - len(latest))


def test_words_ignore_case_and_part_from_their_marks():
    texts = pa.array(["Don\N{RIGHT SINGLE QUOTATION MARK}t BUY,ever!", None, " ", "很好"])
    assert lists.words(texts).to_pylist() == [
        ["don't", "buy", ",", "ever", "!"],
        None,
        None,
        [*"很好"],
    ]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"a review of thing number {index}" for index in range(50)], "text"),
        (["New York City", "Salt Lake City"] * 25, None),
        ([[1, 2], [], None, [3]], "history"),
        ([[1.0, None], [2.0]], "history"),
        ([[0.5, 1.0], None, [2.0, 3.0]], "vector"),
        (["[0.5, 1e-3]", "[2, 3]"], "vector"),
        (["[0.5, null, 1]", "NA", "[np.float32(2.0), np.float32(3.0), nan]"], "vector"),
        ([[b"\xff"], []], None),
        (["[[1], [2]]", "[[3]]"], None),
        (["missing.png", "absent.png"], None),
    ],
)
def test_guessed_kinds(cells, kind, tmp_path):
    column = guess_content(pa.array(cells), "cell", [str(tmp_path)])
    assert (column and column.kind) == kind


@pytest.mark.parametrize(("cell", "message"), [("[1, 2, 3]", "has 3"), ("[1, two]", '"two"')])
def test_a_bad_vector_is_named(cell, message):
    column = content_column(pa.array(["[0.5, 1]"]), "look", "vector", "")
    with pytest.raises(InputError, match=f'"look".*{message}'):
        column.read(pa.array(["[0.5, 1]", cell]))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text(min_size=1, max_size=5), max_size=4))
def test_any_ids_survive_being_printed(ids):
    cells = pa.array([json.dumps(ids), str(ids)])
    assert lists.items(cells).to_pylist() == [ids, ids]


def test_an_abridged_array_is_refused():
    sample = pa.table({"look": [str(np.arange(2000) / 7)] * 2, "y": [0, 1]})
    with pytest.raises(InputError, match='"look" has lists with their middle left out'):
        infer_schema(sample, TableOptions(("y",)), CsvOptions())


def test_dates_in_words_are_not_text():
    days = pd.date_range("2020-01-01", periods=20).strftime("%a, %d %b %Y %H:%M:%S GMT")
    sample = pa.table({"sent": list(days), "y": [0, 1] * 10})
    assert infer_schema(sample, TableOptions(("y",)), CsvOptions()).columns[0].kind == "time"


def test_a_row_is_read_the_same_beside_any_other():
    rows = [{"when": date(2020, 3, 1), "id": 1.5}, {"when": datetime(2020, 3, 1, 17), "id": True}]
    together, alone = (as_arrow(data, ["when", "id"]) for data in (rows, rows[1]))
    assert parse_times(together["when"]).values[1] == parse_times(alone["when"]).values[0]
    assert id_hashes(together["id"])[1] == id_hashes(alone["id"])[0]
    assert as_arrow({"id": "\ud83d x"}, ["id"])["id"].to_pylist() == ["? x"]
