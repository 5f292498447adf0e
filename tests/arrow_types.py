"""A column of each Arrow type, beside the same values in a type that needs no converting."""

from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Case:
    cells: pa.Array
    meaning: pa.Array | None  # None if it cannot be read
    kind: str | None
    fits_parquet: bool = True


def _ids(values, dtype, meaning=None, **how):
    written = meaning or [None if value is None else str(value) for value in values]
    return Case(pa.array(values, dtype), pa.array(written, pa.string()), "categorical", **how)


def _numbers(values, dtype, meaning=None, **how):
    floats = meaning or [None if value is None else float(value) for value in values]
    return Case(pa.array(values, dtype), pa.array(floats, pa.float64()), "numeric", **how)


def _times(values, dtype):
    written = [value and value.isoformat() for value in values]
    return Case(pa.array(values, dtype), pa.array(written), "time")


def _wrapped(dtype, values):
    return pa.ExtensionArray.from_storage(dtype, pa.array(values, dtype.storage_type))


WORDS = ["BMW", "Köln", None, "a-b", "BMW"]
BYTES = [word and word.encode() for word in WORDS]
UUIDS = [UUID(int=9), UUID(int=10), None, UUID(int=2**128 - 1), UUID(int=0)]
RAW = [value and value.bytes for value in UUIDS]
DAYS = [date(2024, 2, 29), date(9999, 12, 31), None, date(1, 1, 1), date(1969, 12, 31)]
NEAR = [datetime(2024, 2, 29, 3), datetime(2262, 1, 1), None, datetime(1678, 1, 1)]
FAR = [datetime(9999, 12, 31, 23, 59, 59), datetime(1, 1, 1), *NEAR]
CLOCK = [time(0), time(23, 59, 59), None, time(12, 30)]
AMOUNTS = [Decimal(0), Decimal("-12.25"), None, Decimal("9999.5")]
SEEN = [[1, 2], [], None, [3, 1, 2], [2]]
TAGS = [ids and [f"t{n}" for n in ids] for ids in SEEN]
LOOKS = [[0.5, 1, 2, 3], [-1.5, 0, 1, 2], None, [2, 2, 2.25, 0]]
MONTHS = pd.PeriodIndex(["2023-01", "1969-12", None, "2024-07"], freq="M")
QUARTERS = pd.PeriodIndex(["2023Q1", None, "2024Q4", "2020Q2"], freq="Q")
BANDS = pd.arrays.IntervalArray.from_tuples([(0.0, 0.5), None, (0.5, 2.0), (2.0, np.inf)])
RAGGED = pa.struct({"data": pa.large_list(pa.int64()), "shape": pa.list_(pa.int64())})
_WORDS, _SEEN, _LOOKS = pa.array(WORDS), pa.array(SEEN), pa.array(LOOKS)

CASES = {
    **{
        name: _numbers([0, 1, None, 100, np.iinfo(name).min, np.iinfo(name).max], name)
        for name in ("int8", "int16", "int32", "uint8", "uint16", "uint32")
    },
    "int64": _ids([2**63 - 1, 2**63 - 2, None, -(2**63)], pa.int64()),
    "uint64": _ids([2**64 - 1, 2**64 - 2, None, 0], pa.uint64()),
    **{
        name: _numbers([0.5, -0.0, None, np.nan, np.inf, 65504], name)
        for name in ("float16", "float32", "float64")
    },
    "bool": _ids([True, None, False], pa.bool_()),
    "bool8": Case(
        _wrapped(pa.bool8(), [1, None, 0, -3]), pa.array([True, None, False, True]), "categorical"
    ),
    "decimal32": _numbers(AMOUNTS, pa.decimal32(9, 2)),
    "decimal64": _numbers(AMOUNTS, pa.decimal64(18, 9)),
    "decimal128": _numbers(AMOUNTS, pa.decimal128(38, 18)),
    "decimal256": _numbers(AMOUNTS, pa.decimal256(76, 40)),
    "decimal ids": _ids([0, 10**25, None, 10**25 + 1], pa.decimal128(38, 10)),
    "decimal hundreds": _ids([0, 10**20, None, 1200], pa.decimal128(30, -2), fits_parquet=False),
    "date32": _times(DAYS, pa.date32()),
    "date64": _times(DAYS, pa.date64()),
    **{f"timestamp[{unit}]": _times(FAR, pa.timestamp(unit)) for unit in ("s", "ms", "us")},
    "timestamp[ns]": _times(NEAR, pa.timestamp("ns")),
    **{name: _ids(CLOCK, name) for name in ("time32[s]", "time32[ms]", "time64[us]", "time64[ns]")},
    **{
        f"duration[{unit}]": _numbers(
            [0, -3 * n, None, 10**9 * n], pa.duration(unit), [0, -3, None, 10**9]
        )
        for unit, n in {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}.items()
    },
    "interval": _numbers(
        [(1, 0, 0), (0, -2, 0), None, (0, 0, 1_500_000_000)],
        pa.month_day_nano_interval(),
        [30 * 86400, -2 * 86400, None, 1.5],
        fits_parquet=False,
    ),
    **{str(t): _ids(WORDS, t) for t in (pa.string(), pa.large_string(), pa.string_view())},
    **{str(t): _ids(BYTES, t, WORDS) for t in (pa.binary(), pa.large_binary(), pa.binary_view())},
    "digests": _ids(
        [b"\xff\xfe", b"\0\t", None, b"\0\n", b"DE"],
        pa.binary(2),
        ["0xfffe", "0x0009", None, "0x000a", "DE"],
    ),
    "uuid": _ids(UUIDS, pa.uuid()),
    "uuid as bytes": _ids(RAW, pa.binary(16), [value and str(value) for value in UUIDS]),
    "json": Case(
        _wrapped(pa.json_(), ["{}", None, '"a"']), pa.array(["{}", None, '"a"']), "categorical"
    ),
    "dictionary": Case(_WORDS.dictionary_encode(), _WORDS, "categorical"),
    "dictionary of views": Case(
        _WORDS.cast(pa.string_view()).dictionary_encode(), _WORDS, "categorical", False
    ),
    "dictionary with a null": Case(
        _WORDS.dictionary_encode("encode"), _WORDS, "categorical", False
    ),
    "run-end": Case(pc.run_end_encode(_WORDS.sort()), _WORDS.sort(), "categorical", False),
    "months": Case(pa.array(MONTHS), pa.array(["2023-01", "1969-12", None, "2024-07"]), "time"),
    "quarters": Case(
        pa.array(QUARTERS), pa.array(["2023Q1", None, "2024Q4", "2020Q2"]), "categorical"
    ),
    "bands": Case(
        pa.array(BANDS), pa.array(["(0.0, 0.5]", None, "(0.5, 2.0]", "(2.0, inf]"]), "categorical"
    ),
    **{
        make.__name__: Case(pa.array(SEEN, make(pa.int8())), _SEEN, "history")
        for make in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
    },
    **{
        f"list of {item}": Case(pa.array(TAGS, pa.large_list(item)), pa.array(TAGS), "history")
        for item in (pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string()))
    },
    "fixed-size list": Case(pa.array(LOOKS, pa.list_(pa.float16(), 4)), _LOOKS, "vector"),
    "tensor": Case(_wrapped(pa.fixed_shape_tensor(pa.float32(), [2, 2]), LOOKS), _LOOKS, "vector"),
    "ragged tensor": Case(
        pa.array(
            [None if ids is None else {"data": ids, "shape": [len(ids)]} for ids in SEEN], RAGGED
        ),
        _SEEN,
        "history",
    ),
    "pixels": Case(
        _wrapped(pa.fixed_shape_tensor(pa.uint8(), [2, 2]), [[1, 2, 3, 4]] * 3), None, None
    ),
    "null": Case(pa.nulls(3), pa.nulls(3), None),
    "struct": Case(
        pa.array([{"a": "x"}, None, {"a": "y"}], pa.struct({"a": pa.string_view()})), None, None
    ),
    "map": Case(pa.array([{"a": 1}, None, {}], pa.map_(pa.string_view(), pa.int8())), None, None),
    "list of lists": Case(pa.array([[[1]], None, [[2], []]]), None, None),
    "union": Case(
        pa.UnionArray.from_sparse(
            pa.array([0, 1], "int8"), [pa.array([1, 2]), pa.array(["a", "b"])]
        ),
        None,
        None,
        False,
    ),
}
