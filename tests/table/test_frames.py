from datetime import UTC, date, datetime, timedelta, timezone
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tabray.errors import InputError
from tabray.table.frames import as_arrow
from tabray.table.ids import id_texts
from tabray.table.source import open_table

FRAME = pd.DataFrame({"user": [7, 3, 7], "day": ["a", "b", "c"], "x": [0.5, 1.5, 2.5]})


def read(data, required=(), **options):
    pieces = open_table(data, required, **options).pieces
    table = pa.concat_tables(batch for piece in pieces for batch in piece.read())
    return list(table.to_pydict().items())


@pytest.mark.parametrize(
    ("frame", "names"),
    [
        (FRAME.set_index("user"), ["day", "x", "user"]),
        (FRAME.set_index(["user", "day"]), ["x", "user", "day"]),
        (FRAME.set_index("user", append=True), ["day", "x", "user"]),
        (FRAME.set_index("user", drop=False), ["user", "day", "x"]),
        (FRAME.set_axis([5, 1, 2]), ["user", "day", "x"]),
    ],
)
def test_a_named_index_is_a_column_in_a_frame_its_table_and_its_file(frame, names, tmp_path):
    frame.to_parquet(tmp_path / "a.parquet")
    for data in (frame, pa.Table.from_pandas(frame), tmp_path):
        assert read(data) == [(name, FRAME[name].tolist()) for name in names]
        assert read(data, ["USER"], only_required=True) == [("USER", [7, 3, 7])]


def test_an_index_that_parquet_only_describes_can_be_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr("tabray.table.shards.PART_ROWS", 4)
    monkeypatch.setattr("tabray.table.shards.BATCH_ROWS", 3)
    frame = pd.DataFrame({"x": range(10)}, pd.RangeIndex(100, 120, 2, name="step"))
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=2)
    assert read(tmp_path, ["step"]) == read(frame)
    assert read(tmp_path, ["step"], only_required=True) == [("step", list(frame.index))]


def test_frames_with_the_stream_interface():
    table = pa.Table.from_pandas(FRAME)
    for data in (
        pl.from_arrow(table),
        table.to_reader(),
        table.to_batches()[0],
        duckdb.from_arrow(table),
    ):
        assert read(data) == read(FRAME)
    with pytest.raises(InputError, match="Series cannot be read as a table"):
        read(pl.Series([1]))


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        (["a", None, "b"], pl.Categorical),
        (["a", None, "b"], pl.Enum(["b", "a"])),
        ([2**100, None, 2**100 + 1], pl.Int128),
        ([UUID(int=1), None, UUID(int=1)], pl.Object),
    ],
)
def test_polars_own_types(cells, dtype):
    frame = pl.DataFrame([pl.Series("c", cells, dtype)])
    assert read(frame) == [("c", [cell and str(cell) for cell in cells])]


def test_each_row_may_spell_a_name_in_its_own_case():
    rows = [{"User": 1, "x": 4}, {"user": 2, "x": 5}, {" USER": 3, "X": 6}]
    assert read(rows) == [("User", [1, 2, 3]), ("x", [4, 5, 6])]
    assert read(rows, ["user"], only_required=True) == [("user", [1, 2, 3])]
    assert read([{"a": 1, "A": 2}] * 2) == [("a", [1, 1]), ("A", [2, 2])]


@pytest.mark.parametrize("only_required", [True, False])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"user": 1, "x": 2}, {"x": 3}], 'Row 2 has no "user"'),
        ([{"x": 3}, {"user": 1, "x": 2}], 'Row 1 has no "user"'),
        ([{"USER": 1, "x": 2}, {"x": 3}], '(?i)Row 2 has no "user"'),
        ([{"user": 1, "x": 2}, {"User": 1, "USER": 2, "x": 3}], 'both "User" and "USER"'),
        ([{"users": 1, "x": 2}] * 2, 'no column "user". Did you mean "users"'),
    ],
)
def test_a_row_that_lacks_a_key_is_refused(rows, message, only_required):
    with pytest.raises(InputError, match=message):
        read(rows, ["user", "x"], only_required=only_required)


def test_a_row_may_lack_what_is_not_read():
    rows = [{"x": 1}, {"x": 2, "note": "late"}]
    assert read(rows, ignore=["note"]) == read(rows, ["x"], only_required=True) == [("x", [1, 2])]


@pytest.mark.parametrize("cell", [["a"], ("a", "b"), np.arange(2), {"id": 1}])
def test_a_list_among_single_values_is_refused(cell):
    rows = [{"user": "a"}, {"user": cell}]
    for data in (rows, pd.DataFrame(rows)):
        with pytest.raises(InputError, match=r'Row 2 has .* in column "user"'):
            as_arrow(data, ["user"], singles=["user"])


@pytest.mark.parametrize(
    "cells",
    [
        [datetime(2020, 1, 1), 5],
        [date(2020, 1, 1), 5],
        [datetime(2020, 1, 1, 9), datetime(2020, 1, 1, 9, tzinfo=timezone(timedelta(hours=2)))],
    ],
)
def test_a_time_does_not_lend_its_type_to_its_neighbour(cells):
    together = as_arrow([{"c": cell} for cell in cells], ["c"])["c"]
    assert id_texts(together)[1].as_py() == str(cells[1])


def test_times_of_one_kind_stay_times():
    cells = [datetime(2020, 1, 1, tzinfo=UTC), None, pd.Timestamp("2020", tz="Asia/Tokyo"), pd.NaT]
    assert pa.types.is_timestamp(as_arrow([{"c": cell} for cell in cells], ["c"])["c"].type)
