import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tabray.errors import InputError
from tabray.table.csv import CsvOptions
from tabray.table.kinds import infer_schema, time_column
from tabray.table.options import TableOptions
from tabray.table.source import open_table

N = 3000


def infer(columns, **options):
    return infer_schema(pa.table(columns), TableOptions(**options), CsvOptions())


def load(data):
    return pa.concat_tables(
        batch for piece in open_table(data, ["y"]).pieces for batch in piece.read()
    )


@pytest.mark.parametrize("written", [{}, {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}])
def test_csv_and_typed_tables_agree_on_kinds_and_values(tmp_path, written):
    rng = np.random.default_rng(0)
    popularity = rng.lognormal(size=200)
    by_kind = {
        "categorical": {
            "userId": rng.integers(0, 50, N),
            "store": np.where(rng.random(N) < 0.1, np.nan, rng.integers(0, 9, N)),
            "a": rng.choice(rng.integers(100_000, 999_999, 60), N),
            "b": rng.choice(200, N, p=popularity / popularity.sum()) + 1,
            "c": rng.choice(["01234", "1234"], N),
            "d": rng.choice(["1e5", "100000"], N),
            "e": rng.integers(2**60, 2**61, N),
            "country": rng.choice(["NA", "DE"], N),
            "flag": rng.random(N) < 0.5,
            "same": ["x"] * N,
        },
        "numeric": {
            "user_age": rng.integers(18, 80, N),
            "paid": rng.poisson(30, N),
            "f": rng.geometric(0.02, N),
            "g": rng.choice(np.arange(20_000, 90_000, 500), N),
            "h": rng.normal(size=N),
            "present": np.where(rng.random(N) < 0.5, np.nan, 1),
        },
        "time": {"when": pd.to_datetime(rng.integers(15_000, 16_000, N), unit="D")},
    }
    frame = pd.DataFrame({k: v for columns in by_kind.values() for k, v in columns.items()})
    frame = frame.assign(y=np.where(rng.random(N) < 0.1, np.nan, rng.integers(0, 2, N)))
    frame.assign(constant=1.5, empty=None).to_csv(tmp_path / "a.csv", index=False, **written)
    typed, text = load(frame.assign(constant=1.5, empty=None)), load(tmp_path / "a.csv")
    for sample in (typed, text):
        schema = infer_schema(sample, TableOptions(target=("y",)), CsvOptions())
        kinds = {column.name: column.kind for column in schema.columns}
        assert kinds == {name: kind for kind, names in by_kind.items() for name in names}
        assert set(schema.dropped) == {"constant", "empty"}
        assert schema.targets[0].labels().take([1, 0]).to_pylist() == [1, 0]
        for column in (*schema.columns, *schema.targets):
            name = column.name
            np.testing.assert_array_equal(column.read(typed[name]), column.read(text[name]))


def test_flags_override_guesses():
    columns = {"user_id": [1, 2], "age": [3, 4], "day": [1, 2], "leak": [0, 1], "tags": [[1], [2]]}
    schema = infer(
        columns, numeric=("user_id",), categorical=("age",), time="day", ignore=("leak",)
    )
    kinds = [column.kind for column in schema.columns]
    assert kinds == ["numeric", "categorical", "numeric", "history"]
    assert set(schema.dropped) == {"leak"}
    with pytest.raises(InputError, match="both --target and --ignore"):
        TableOptions(target=("y",), ignore=("y",))


def test_the_reason_shows_the_cell_that_made_numbers_text():
    (column,) = infer({"x": [*map(str, range(50)), "12 kg"]}).columns
    assert column.kind == "categorical"
    assert "12 kg" in column.reason


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["yes", "no", None], "binary"),
        (["0", "1", "NA"], "binary"),
        ([1, 1], "binary"),
        (["a", "b", "c"], "multiclass"),
        ([10.0, 20.0, 30.0], "multiclass"),
        (list(range(10)) * 20, "multiclass"),
        ([rating for rating in range(1, 11) for _ in range(5 * rating)], "regression"),
        (["0,5", "1,5", "?", "2"], "regression"),
    ],
)
def test_tasks(labels, task):
    assert infer({"y": labels}, target=("y",)).targets[0].task == task


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": pa.array([], pa.int64())}, "no rows"),
        ({"labels": [1]}, 'Did you mean "labels"'),
        ({"label": [None, ""]}, "empty in every"),
        ({"label": [[1], [2]]}, "type"),
        ({"label": [*map(str, range(50)), "oops"]}, '"oops"'),
    ],
)
def test_unusable_targets(columns, message):
    with pytest.raises(InputError, match=message):
        infer(columns, target=("label",))


def test_time_column():
    assert time_column(pa.array(["3", "4"]), "t", CsvOptions()).kind == "numeric"
    assert time_column(pa.array([20131231]), "t", CsvOptions(date_format="%Y%m%d")).kind == "time"
    column = time_column(pa.array(["13/01/1970", "02/01/1970"]), "t", CsvOptions())
    assert column.read(pa.array(["02/01/1970"])) == [86_400]
    with pytest.raises(InputError, match=r'--time.*"soon"'):
        time_column(pa.array(["12/31/2013", "soon"]), "t", CsvOptions())


@pytest.mark.parametrize("task", [("b=regression",), ("a=binary", "regression")])
def test_each_target_may_have_its_own_task(task):
    schema = infer({"a": [0, 1, 1], "b": [1, 2, 3]}, target=("a", "b"), task=task)
    assert [target.task for target in schema.targets] == ["binary", "regression"]
