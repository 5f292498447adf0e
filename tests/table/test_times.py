from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest

from tabray.errors import InputError
from tabray.table.times import find_date_format, parse_times

MIDNIGHT = datetime(2013, 12, 31, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cell", "hours"),
    [
        (date(2013, 12, 31), 0),
        (datetime(2013, 12, 31, 14, 30), 14.5),
        (pa.scalar(int(MIDNIGHT), pa.timestamp("s", "Asia/Tokyo")), 0),
        ("2013-12-31", 0),
        ("2013/12/31", 0),
        ("12/31/2013", 0),
        ("31.12.2013", 0),
        ("31/12/13", 0),
        ("31-Dec-2013", 0),
        ("December 31, 2013", 0),
        ("2013-12-31T14:30:00.000Z", 14.5),
        ("2013-12-31 15:30:00+01:00", 14.5),
        ("31.12.2013 09:00 -0530", 14.5),
        ("12/31/2013 2:30 PM", 14.5),
        ("12/31/2013 12:30:00 AM", 0.5),
        ("Tue, 31 Dec 2013 14:30:00 GMT", 14.5),
    ],
)
def test_spellings_of_an_instant_agree(cell, hours):
    cells = pa.array([cell, None])
    values, unreadable = parse_times(cells, find_date_format(cells, "when"))
    assert unreadable is None
    np.testing.assert_array_equal(values, [MIDNIGHT + 3600 * hours, np.nan])


def test_zoned_and_zoneless_values_mix():
    cells = pa.array(["2013-12-31 01:00+01:00", "2013-12-31 00:00", "N/A"])
    np.testing.assert_array_equal(parse_times(cells).values, [MIDNIGHT, MIDNIGHT, np.nan])


def test_ambiguous_dates_ask_for_a_format():
    with pytest.raises(InputError, match=r'"when".*01/02/2013.*--date-format'):
        find_date_format(pa.array(["01/01/2013", "01/02/2013"]), "when")


def test_a_given_format_reads_digits_and_still_allows_iso():
    assert parse_times(pa.array([13123100]), "%y%m%d%H").values == [MIDNIGHT]
    values = parse_times(pa.array(["31.12.2013", "2013-12-31"]), "%d.%m.%Y").values
    assert values.tolist() == [MIDNIGHT] * 2


@pytest.mark.parametrize("cell", ["2013-02-31", "today", "2013", "1.2.10", "2013-12-31 25:00"])
def test_what_is_not_a_date_is_reported(cell):
    assert parse_times(pa.array([cell]), "%d/%m/%Y").unreadable == cell
