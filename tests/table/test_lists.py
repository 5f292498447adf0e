import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabray.errors import InputError
from tabray.table import lists
from tabray.table.content_kinds import content_column, guess_content
from tabray.table.ids import id_hashes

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
