import numpy as np
import pyarrow as pa
import pytest

from tabray.errors import InputError
from tabray.table.numbers import find_decimal, parse_numbers


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        (" 1.5 ", ".", 1.5),
        ("+1E3", ".", 1000),
        ("1,234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1\N{NO-BREAK SPACE}234,5 €", ",", 1234.5),
        ("-$1,200", ".", -1200),
        ("(12.5)", ".", -12.5),
        ("12.5-", ".", -12.5),
        ("\N{MINUS SIGN}3", ".", -3),
        ("\N{FULLWIDTH DIGIT ONE}\N{FULLWIDTH FULL STOP}\N{FULLWIDTH DIGIT FIVE}", ".", 1.5),
        ("12.5%", ".", 0.125),
        ("1e300", ".", 1e30),
        ("-inf", ",", -1e30),
    ],
)
def test_written_numbers(cell, decimal, value):
    parsed = parse_numbers(pa.array([cell]), decimal)
    assert (parsed.values.tolist(), parsed.unreadable) == ([value], None)


def test_missing_markers_are_nan():
    parsed = parse_numbers(pa.array(["?", "N/A", "", None, "NaN", " null", r"\N", "1"]))
    assert parsed.unreadable is None
    assert np.isnan(parsed.values).tolist() == [True] * 7 + [False]


def test_typed_extremes_are_clipped():
    values = parse_numbers(pa.array([np.inf, -1e300, np.nan, None])).values
    np.testing.assert_array_equal(values, [1e30, -1e30, np.nan, np.nan])


@pytest.mark.parametrize("cell", ["1,5", "0,125", "12 kg", "1.2.3", "0x10", "$", "10²"])
def test_other_text_is_reported(cell):
    assert parse_numbers(pa.array(["1", cell])).unreadable == cell


def test_a_comma_that_could_be_either_is_not_guessed():
    assert find_decimal(pa.array(["1,234", "2,5"]), "x") == ","
    assert find_decimal(pa.array(["1,234", "2.5"]), "x") == "."
    assert find_decimal(pa.array(["1,234", "999"]), "x", usual=",") == ","
    with pytest.raises(InputError, match=r'"x".*1,234.*--decimal'):
        find_decimal(pa.array(["1,234", "999"]), "x")
