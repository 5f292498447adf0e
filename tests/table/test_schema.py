import numpy as np
import pyarrow as pa
import pytest
from pydantic import TypeAdapter

from tabray.errors import InputError
from tabray.table.csv import CsvOptions
from tabray.table.kinds import infer_schema
from tabray.table.options import TableOptions
from tabray.table.schema import Column, Schema, Target


def infer(labels):
    sample = pa.table({"y": labels, "x": np.arange(len(labels))})
    return infer_schema(sample, TableOptions(target=("y",)), CsvOptions())


@pytest.mark.parametrize(
    "labels",
    [["yes", "no"], [True, False], [-1, 1], [10, 2, 30], ["1", "2"], ["True", "False"], [0.5, 1.5]],
)
def test_labels_come_back_as_given_after_saving(labels):
    adapter = TypeAdapter(Schema)
    (target,) = adapter.validate_json(adapter.dump_json(infer(labels))).targets
    assert target.labels().take(target.read(pa.array(labels)).astype(int)).equals(pa.array(labels))


def test_null_and_unknown_labels_are_nan():
    (target,) = infer([1, 2]).targets
    values = target.read(pa.array(["2.0", None, "3", " 1"]))
    np.testing.assert_array_equal(values, [1, np.nan, np.nan, 0])


def test_all_training_labels_settle_the_classes():
    guessed = Target("y", "binary", "two values")
    target = guessed.with_classes(["10", "9", "-1", "NA"])
    assert (target.task, target.classes) == ("multiclass", ("-1", "9", "10"))
    assert guessed.with_classes(["NA", "DE"]).classes == ("DE", "NA")
    with pytest.raises(InputError, match='only one class, "a"'):
        guessed.with_classes(["a"])
    with pytest.raises(InputError, match="more than 1,000"):
        guessed.with_classes(map(str, range(1001)))
    with pytest.raises(InputError, match="--task binary needs two"):
        Target("y", "binary", "--task", declared=True).with_classes("abc")


@pytest.mark.parametrize("kind", ["numeric", "time"])
def test_unreadable_cells_name_column_and_value(kind):
    column = Column("x", kind, "")
    assert np.isnan(column.read(pa.nulls(1))).all()
    with pytest.raises(InputError, match=r'"x".*"oops"'):
        column.read(pa.array(["?", "oops"]))
    with pytest.raises(InputError, match=r'"x".*list'):
        column.read(pa.array([[1]]))


def test_an_infinite_target_is_no_label():
    values = Target("y", "regression", "").read(pa.array([5.0, np.inf, -np.inf, 1e300, 1e20]))
    np.testing.assert_equal(values, [5.0, np.nan, np.nan, np.nan, 1e20])
