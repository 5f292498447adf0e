from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabray.table.ids import NULL_HASH, id_hashes, id_texts

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


@pytest.mark.parametrize(
    ("key", "cells"),
    [
        ("2", [2, 2.0, "2", " 2", "2.0", "2.00 ", Decimal("2.00"), np.float32(2), np.uint8(2)]),
        ("0", [0, -0.0, "0.0", "-0.0"]),
        ("0.1", [0.1, np.float32(0.1), "0.1"]),
        ("true", [True, "true", "True", "TRUE"]),
        ("2013-01-02", [date(2013, 1, 2), datetime(2013, 1, 2), "2013-01-02"]),
        (None, [None, "", "  ", float("nan")]),
    ],
)
def test_spellings_of_one_id_agree(key, cells):
    assert {id_texts(pa.array([cell]))[0].as_py() for cell in cells} == {key}
    assert len({id_hashes(pa.array([cell]))[0] for cell in cells}) == 1


def test_lookalikes_stay_distinct():
    ids = "9007199254740992 9007199254740993 10000169349117863715 10000169349117863716 1e5 100000"
    ids += " 68fd1e64 01234 1234 NA null None nan 1.1 1.10"
    hashes = id_hashes(pa.array(ids.split()))
    assert len(set(hashes)) == len(hashes)
    assert NULL_HASH not in hashes


def test_dictionaries_are_read_by_value():
    chunks = [pa.array(cells).dictionary_encode() for cells in (["a", "b"], ["b", None, "a"])]
    expected = id_hashes(pa.array(["a", "b", "b", None, "a"]))
    assert np.array_equal(id_hashes(pa.chunked_array(chunks)), expected)


def test_no_rows_and_all_null():
    assert id_hashes(pa.chunked_array([], pa.string())).dtype == np.uint64
    assert id_hashes(pa.nulls(2)).tolist() == [0, 0]


def test_hashes_never_change_because_saved_models_hold_them():
    assert id_hashes(pa.array(["2", "a key of several words"])).tolist() == [
        16005163540006074381,
        7297544621792349178,
    ]


def test_similar_keys_do_not_collide():
    keys = [f"{left:08}{right:08}" for left in range(300) for right in range(300)]
    assert len(np.unique(id_hashes(pa.array(keys)))) == len(keys)


@quick
@given(st.lists(st.none() | st.integers(-(2**53), 2**53)))
def test_integers_floats_and_text_agree(ids):
    integers = pa.array(ids, pa.int64())
    for other in (pa.float64(), pa.string(), pa.large_string(), pa.decimal128(22, 2)):
        assert np.array_equal(id_hashes(integers), id_hashes(integers.cast(other)))


@quick
@given(st.lists(st.none() | st.text(max_size=30), min_size=1))
def test_a_hash_depends_on_the_key_alone(cells):
    column = pa.array(cells, pa.string())
    keys, hashes = id_texts(column), id_hashes(column)
    assert id_texts(keys).equals(keys)
    assert [id_hashes(column[row : row + 1])[0] for row in range(len(cells))] == list(hashes)
    assert len(set(hashes)) == len(keys.unique())


def test_an_accent_is_one_id_whether_or_not_it_is_composed():
    keys = id_texts(pa.array(["K\xf6ln", "Ko\u0308ln", "Koln", None]))
    assert keys.to_pylist() == ["K\xf6ln", "K\xf6ln", "Koln", None]
