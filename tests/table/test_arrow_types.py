import pickle
from datetime import datetime
from decimal import Decimal
from itertools import combinations

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tabray.errors import InputError
from tabray.table.cells import plain, plain_type
from tabray.table.content_kinds import bytes_as_text
from tabray.table.csv import CsvOptions
from tabray.table.ids import id_hashes, id_texts
from tabray.table.kinds import infer_schema
from tabray.table.numbers import parse_numbers
from tabray.table.options import TableOptions
from tabray.table.source import open_table
from tests.arrow_types import CASES, MONTHS, SEEN, UUIDS

READABLE = [name for name, case in CASES.items() if case.kind]


def load(data, required=(), **options):
    table = open_table(data, required, **options)
    pieces = pickle.loads(pickle.dumps(table.pieces))
    return pa.concat_tables(batch for piece in pieces for batch in piece.read())


def infer(sample, **options):
    return infer_schema(bytes_as_text(sample, ()), TableOptions(**options), CsvOptions())


def shards(folder, *columns):
    for index, cells in enumerate(columns):
        pq.write_table(pa.table({"c": cells}), folder / f"{index}.parquet")
    return folder


@pytest.mark.parametrize("name", CASES)
def test_each_type_reads_as_its_meaning_from_memory_and_from_a_file(name, tmp_path):
    case = CASES[name]
    sources = [pa.table({"c": pa.chunked_array([case.cells[:1], case.cells[1:]])})]
    sources += [shards(tmp_path, case.cells)] if case.fits_parquet else []
    for source in sources:
        sample = load(source)
        schema = infer(sample.filter(np.ones(len(sample), bool)))
        assert [column.kind for column in schema.columns] == [case.kind] * bool(case.kind)
        assert case.kind or ("empty" if case.meaning else "not supported") in schema.dropped["c"]
        for column in schema.columns:
            for cells in (sample["c"], case.cells):
                np.testing.assert_array_equal(column.read(cells), column.read(case.meaning))


@pytest.mark.parametrize("name", CASES)
def test_any_slice_converts_as_the_whole_does(name):
    cells = CASES[name].cells
    whole = plain(cells)
    assert whole.type == plain_type(cells.type) == plain_type(whole.type)
    assert plain(pa.chunked_array([], cells.type)).type == whole.type
    for start, stop in combinations(range(len(cells) + 1), 2):
        (part := plain(cells[start:stop])).validate(full=True)
        assert str(part.to_pylist()) == str(whole[start:stop].to_pylist())


@pytest.mark.parametrize("name", [name for name in READABLE if CASES[name].kind == "categorical"])
def test_ids_of_each_type_have_the_keys_of_their_text(name):
    assert id_texts(CASES[name].cells).to_pylist() == id_texts(CASES[name].meaning).to_pylist()


def test_any_two_types_in_two_shards_keep_every_row_or_name_the_column(tmp_path):
    names = [name for name, case in CASES.items() if case.fits_parquet]
    rng = np.random.default_rng(0)
    for pair in rng.permutation(list(combinations(names, 2)))[:300]:
        first, second = (plain(CASES[name].cells) for name in pair)
        try:
            both = load(shards(tmp_path, *(CASES[name].cells for name in pair)))["c"]
        except InputError as error:
            assert 'olumn "c"' in str(error), pair
            assert pa.types.is_nested(first.type) or pa.types.is_nested(second.type), pair
        else:
            assert len(both) == len(first) + len(second)


@pytest.mark.parametrize(
    ("first", "second", "numbers"),
    [
        (pa.array([2**62]), pa.array([Decimal("0.5")]), [2**62, 0.5]),
        (pa.array([1500], "duration[ms]"), pa.array([2.5]), [1.5, 2.5]),
        (pa.array([1500], "duration[ms]"), pa.array([2], "duration[s]"), [1.5, 2]),
        (pa.array([b"7"]), pa.array([8]), [7, 8]),
    ],
)
def test_shards_of_two_types_keep_their_numbers(tmp_path, first, second, numbers):
    assert parse_numbers(load(shards(tmp_path, first, second))["c"]).values.tolist() == numbers


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_int96_holds_far_dates(tmp_path, zone):
    far = pa.array([datetime(9999, 12, 30), datetime(1, 1, 2), None], pa.timestamp("us", zone))
    how = {"use_deprecated_int96_timestamps": True, "store_schema": bool(zone)}
    pq.write_table(pa.table({"c": far}), tmp_path / "int96.parquet", **how)
    assert load(tmp_path)["c"].cast("int64").to_pylist() == far.cast("int64").to_pylist()
    shards(tmp_path, pa.array([1001], pa.timestamp("ns", load(tmp_path)["c"].type.tz)))
    assert load(tmp_path)["c"].cast("int64").to_pylist() == [1, *far.cast("int64").to_pylist()]


def test_what_duckdb_writes(tmp_path):
    duckdb.sql(
        f"""select * from (values ('{UUIDS[0]}'::uuid, interval '1 month 2 days 1.5 seconds'),
        (null, null)) own(id, wait)"""
    ).write_parquet(str(tmp_path / "a.parquet"))
    table = load(tmp_path)
    assert table["id"].to_pylist() == [str(UUIDS[0]), None]
    np.testing.assert_array_equal(parse_numbers(table["wait"]).values, [32 * 86400 + 1.5, np.nan])


def test_a_decimal_zero_is_the_id_and_the_label_zero(tmp_path):
    cells = pa.array([0, 1, 2] * 9, pa.decimal128(38, 10))
    typed = pa.table({"user_id": cells, "y": cells})
    pyarrow.csv.write_csv(typed, tmp_path / "a.csv")
    for sample in (typed, load(tmp_path)):
        schema = infer(sample, target=("y",))
        assert schema.columns[0].kind == "categorical"
        assert schema.targets[0].labels().to_pylist() == [0, 1, 2]
        assert id_hashes(sample["user_id"])[0] == id_hashes(pa.array([0]))[0]


def test_an_extension_that_was_unknown_when_the_table_was_read():
    periods = pa.array(MONTHS)
    named = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    table = pa.table([periods.storage], pa.schema([pa.field("c", pa.int64(), metadata=named)]))
    assert load(table)["c"].to_pylist() == CASES["months"].meaning.to_pylist()


def test_rays_tensors_of_one_shape_and_of_several(tmp_path):
    from ray.data.extensions import ArrowTensorArray

    even, ragged = np.arange(6).reshape(2, 3), np.array([np.arange(1), np.arange(3)], object)
    expected = [array.tolist() for array in (*even, *ragged)]
    folder = shards(tmp_path, *map(ArrowTensorArray.from_numpy, (even, ragged)))
    assert load(folder)["c"].to_pylist() == expected
    looks = load(pa.table({"c": ArrowTensorArray.from_numpy(even / 7)}))
    assert [infer(table).columns[0].kind for table in (load(folder), looks)] == [
        "history",
        "vector",
    ]


def test_lists_in_one_shard_and_text_in_another(tmp_path):
    with pytest.raises(InputError, match=r'"c" has the type list.*0\.parquet, but string in .*1\.'):
        open_table(shards(tmp_path, SEEN, ["a"]), [])


def test_text_that_is_not_utf8_is_named(tmp_path):
    with pytest.raises(InputError, match=r'0\.parquet: column "c" .*UTF8'):
        load(shards(tmp_path, pa.array([b"K\xf6ln"]).view(pa.string())))


def test_bytes_are_pictures_only_if_they_are_no_text_or_digest():
    picture = b"\x89PNG" + bytes(60)
    columns = {"a": [picture], "b": [b"BMW " * 20], "c": [b"BM" + bytes(30)], "d": [b"\xff"]}
    types = bytes_as_text(pa.table(columns), ["d"]).schema.types
    assert types == [pa.binary(), pa.string(), pa.string(), pa.binary()]


def test_a_duration_is_a_number_whatever_its_name():
    waits = pd.to_timedelta(np.arange(90) % 30, "s")
    assert infer(pa.table({"session": waits})).columns[0].kind == "numeric"


def test_a_kept_column_holds_on_to_its_type(tmp_path):
    cells = CASES["uuid"].cells
    assert load(shards(tmp_path, cells), keep=["c"])["c"].to_pylist() == UUIDS
