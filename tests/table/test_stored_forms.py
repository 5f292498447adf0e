"""Bytes, periods, durations, far times, and an index that was saved more than once."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tabray
from tabray.errors import InputError
from tabray.table.csv import CsvOptions
from tabray.table.kinds import infer_schema, time_column
from tabray.table.options import TableOptions
from tabray.table.source import open_table
from tabray.table.times import parse_times
from tests import tables


def load(data):
    pieces = open_table(data, []).pieces
    return pa.concat_tables(batch for piece in pieces for batch in piece.read())


def infer(sample, **options):
    return infer_schema(sample, TableOptions(**options), CsvOptions())


def test_periods_and_durations_agree_in_a_frame_in_parquet_and_in_csv(tmp_path):
    frame = pd.DataFrame(
        {
            "month": pd.PeriodIndex(["2023-01", None, "2024-02"], freq="M"),
            "wait": pd.to_timedelta([-1.5, 90_061, None], "s"),
            "term": pd.to_timedelta([0, 1, 400], "D"),
        }
    )
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv", index=False)
    samples = [load(data) for data in (frame, tmp_path / "a.parquet", tmp_path / "a.csv")]
    expected = [[1672531200, np.nan, 1706745600], [-1.5, 90_061, np.nan], [0, 86400, 400 * 86400]]
    for trained_on in samples:
        columns = infer(trained_on).columns
        assert [column.kind for column in columns] == ["time", "numeric", "numeric"]
        for sample in samples:
            np.testing.assert_array_equal([c.read(sample[c.name]) for c in columns], expected)


def test_a_target_of_few_durations_is_a_regression_in_seconds():
    sample = pa.table({"y": pa.array([1500, 3000], "duration[ms]")})
    assert infer(sample, target=("y",)).targets[0].read(sample["y"]).tolist() == [1.5, 3]


@pytest.mark.parametrize(
    ("dtype", "most", "tick"),
    [
        ("date32", 2**31 - 1, 86400),
        ("timestamp[ms]", 2**63 - 1, 1e-3),
        ("timestamp[ns]", 2**63 - 1, 1e-9),
    ],
)
def test_the_first_and_last_times_of_a_type_do_not_wrap_around(dtype, most, tick):
    seconds = parse_times(pa.array([most, -most, None], dtype)).values
    np.testing.assert_allclose(seconds, [most * tick, -most * tick, np.nan])


def test_text_stored_as_bytes_has_the_kind_of_the_text():
    sample = pa.table({"shop": [b"a", b"b"], "x": [b"1.5", b"2"], "day": [b"2020-01-02", None]})
    assert [column.kind for column in infer(sample).columns] == ["categorical", "numeric", "time"]
    assert time_column(sample["day"], "day", CsvOptions()).kind == "time"
    assert infer(sample, target=("shop",)).targets[0].labels().to_pylist() == ["a", "b"]


def test_a_flag_for_a_column_that_cannot_be_read_is_refused():
    with pytest.raises(InputError, match=r'--categorical .* "c" has the type struct'):
        infer(pa.table({"c": [{"a": 1}]}), categorical=("c",))


def test_an_index_saved_three_times_is_dropped_each_time(tmp_path):
    frame, path = tables.only(tables.shop(300), "bought"), tmp_path / "a.csv"
    for _ in range(3):
        frame.to_csv(path)
        frame = pd.read_csv(path)
    assert open_table(path, ["bought"]).schema.names == list(frame)
    run = tabray.fit(path, target="bought", out=tmp_path / "run", baseline=False, set=tables.QUICK)
    assert set(run.result["dropped"]) == set(frame.columns[:3])
