"""Arrow's many types, brought down to the few that the readers of ids, numbers and times know.

Those are null, booleans, integers, float32 and float64, decimal128 and decimal256, string, binary,
dates, times of day, timestamps, durations, and lists. Structs, maps and unions stay unreadable.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pandas as pd
import pandas.core.arrays.arrow.extension_types
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.Array | pa.ChunkedArray

_WRITTEN_OUT = ("arrow.uuid", "pandas.period", "pandas.interval")  # as `str` writes their values
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType
_LIST_VIEWS = pa.ListViewType | pa.LargeListViewType
_ALWAYS_PLAIN = {dtype.id for dtype in (pa.string(), pa.int64(), pa.float64(), pa.bool_())}
_PLAIN_OF = {
    pa.float16().id: pa.float32(),
    pa.large_string().id: pa.string(),
    pa.string_view().id: pa.string(),
    pa.large_binary().id: pa.binary(),
    pa.binary_view().id: pa.binary(),
    pa.binary(1).id: pa.binary(),
    pa.month_day_nano_interval().id: pa.duration("us"),
}
_MOST_DIGITS_128, _MOST_DIGITS_256 = 38, 76
_DAYS_IN_A_MONTH = 30  # as PostgreSQL and DuckDB compare intervals
_CONTROL_BYTE = re.compile(rb"[\x00-\x08]")


def is_list(dtype: pa.DataType) -> bool:
    return isinstance(dtype, _LISTS)


def plain_type(dtype: pa.DataType) -> pa.DataType:
    """The type of the values, whatever their layout in memory."""
    if dtype.id in _ALWAYS_PLAIN:
        return dtype
    if isinstance(dtype, pa.BaseExtensionType):
        if dtype.extension_name in _WRITTEN_OUT:
            return pa.string()
        if _is_grid(dtype):
            return pa.list_(plain_type(dtype.storage_type))
        return pa.bool_() if isinstance(dtype, pa.Bool8Type) else plain_type(dtype.storage_type)
    if isinstance(dtype, pa.DictionaryType | pa.RunEndEncodedType):
        return plain_type(dtype.value_type)
    if isinstance(dtype, pa.MapType):
        return pa.map_(plain_type(dtype.key_type), plain_type(dtype.item_type))
    if isinstance(dtype, _LISTS | _LIST_VIEWS):
        item = plain_type(dtype.value_type)
        return dtype if is_list(dtype) and item == dtype.value_type else pa.list_(item)
    if _is_ragged_tensor(dtype):
        return plain_type(dtype.field("data").type)
    if pa.types.is_struct(dtype):
        return pa.struct([field.with_type(plain_type(field.type)) for field in dtype])
    if pa.types.is_decimal(dtype) and (dtype.bit_width < 128 or dtype.scale < 0):
        n_digits, scale = dtype.precision - min(dtype.scale, 0), max(dtype.scale, 0)
        wide = pa.decimal128 if n_digits <= _MOST_DIGITS_128 else pa.decimal256
        return wide(min(n_digits, _MOST_DIGITS_256), scale)
    return _PLAIN_OF.get(dtype.id, dtype)


def plain(cells: Cells) -> pa.Array:
    """One contiguous array of `plain_type`."""
    dtype = plain_type(cells.type)
    if isinstance(cells, pa.ChunkedArray):
        if cells.num_chunks == 1:
            return _converted(cells.chunk(0), dtype)
        chunks = [_converted(chunk, dtype) for chunk in cells.chunks]
        return pa.concat_arrays(chunks) if chunks else pa.nulls(0, dtype)
    return _converted(cells, dtype)


def as_text(cells: Cells) -> pa.Array:
    """Bytes that are not text become a UUID if there are 16 of them, and otherwise hexadecimal."""
    cells = plain(cells)
    if cells.type != pa.binary():
        return cells if cells.type == pa.string() else cells.cast(pa.string())
    with suppress(pa.ArrowInvalid):
        if not pc.any(pc.match_substring_regex(cells, _CONTROL_BYTE.pattern)).as_py():
            return cells.cast(pa.string())
    return _each_distinct(cells, _write_bytes)


def decoded(cell: bytes) -> str | None:
    """The text in these bytes, if they are text."""
    with suppress(UnicodeDecodeError):
        return None if _CONTROL_BYTE.search(cell) else cell.decode()
    return None


def with_extensions(table: pa.Table) -> pa.Table:
    """A table that was read before its extension types were registered has only their names."""
    if not any(b"ARROW:extension:name" in (field.metadata or ()) for field in table.schema):
        return table
    schema = pa.ipc.read_schema(table.schema.serialize())
    columns = [
        cells if cells.type == dtype else cells.cast(dtype)
        for cells, dtype in zip(table.columns, schema.types, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def interval_lengths(cells: pa.Array, layout: str, ticks_in_a_second: float) -> pa.Array:
    """Durations from months, days and ticks, which each cell holds in that NumPy `layout`."""
    packed = np.frombuffer(cells.buffers()[1] or b"", layout, cells.offset + len(cells))
    months, days, ticks = (packed[part][cells.offset :].astype("f8") for part in ("f0", "f1", "f2"))
    lengths = 86_400e6 * (_DAYS_IN_A_MONTH * months + days) + 1e6 / ticks_in_a_second * ticks
    microseconds = lengths.round().clip(-9e18, 9e18).astype("m8[us]")
    return pa.array(microseconds, mask=cells.is_null().to_numpy(zero_copy_only=False))


def _is_ragged_tensor(dtype: pa.DataType) -> bool:
    """Ray and Arrow both store tensors of several shapes so, with their extension or without."""
    return (
        pa.types.is_struct(dtype)
        and dtype.names == ["data", "shape"]
        and all(is_list(field.type) for field in dtype)
    )


def _is_grid(dtype: pa.BaseExtensionType) -> bool:
    """A tensor of several axes that is no vector when flattened, such as a picture's pixels."""
    if len(getattr(dtype, "shape", ())) < 2:
        return False
    stored = dtype.storage_type
    return not (is_list(stored) and pa.types.is_floating(stored.value_type))


def _converted(cells: pa.Array, dtype: pa.DataType) -> pa.Array:
    own = cells.type
    if own == dtype:
        return cells
    if isinstance(own, pa.BaseExtensionType):
        return _from_extension(cells, dtype)
    # Arrow's own casts of these either lack a kernel for some values, or lose a view's items.
    if isinstance(own, pa.DictionaryType):
        if len(cells) < len(cells.dictionary):  # a small batch must not convert every value
            used = cells.indices.dictionary_encode()
            with suppress(pa.ArrowNotImplementedError):
                return plain(cells.dictionary.take(used.dictionary)).take(used.indices)
        return plain(cells.dictionary).take(cells.indices)
    if isinstance(own, pa.RunEndEncodedType):
        rows = cells.offset + np.arange(len(cells))
        return plain(cells.values).take(np.searchsorted(cells.run_ends.to_numpy(), rows, "right"))
    if isinstance(own, pa.MapType):
        entries = pa.list_(pa.struct([own.key_field, own.item_field]))
        lists = plain(cells.view(entries))
        return lists.view(dtype)
    if isinstance(own, _LISTS | _LIST_VIEWS):
        ends = pc.list_value_length(cells).fill_null(0).to_numpy().cumsum()
        offsets = pa.array(np.append(0, ends), pa.int32())
        return pa.ListArray.from_arrays(offsets, plain(cells.flatten()), mask=cells.is_null())
    if _is_ragged_tensor(own):
        return plain(pc.struct_field(cells, "data"))
    if pa.types.is_struct(own):
        members = [plain(cells.field(index)) for index in range(own.num_fields)]
        return pa.StructArray.from_arrays(members, fields=list(dtype), mask=cells.is_null())
    if pa.types.is_interval(own):
        return interval_lengths(cells, "<i4,<i4,<i8", 1e9)
    if pa.types.is_large_binary(own) or pa.types.is_large_string(own):
        with suppress(pa.ArrowInvalid):
            return cells.cast(dtype)
        cells = pa.concat_arrays([cells])  # a slice past 2 GB needs offsets of its own
    return cells.cast(dtype)


def _from_extension(cells: pa.ExtensionArray, dtype: pa.DataType) -> pa.Array:
    name = cells.type.extension_name
    if name == "arrow.uuid":
        return _each_distinct(cells.storage, lambda cell: str(UUID(bytes=cell)))
    if name == "pandas.period":
        return _each_distinct(
            cells.storage, lambda n: str(pd.Period(ordinal=n, freq=cells.type.freq))
        )
    if name == "pandas.interval":
        ends = zip(*(end.to_pylist() for end in cells.storage.flatten()), strict=True)
        written = [
            None if None in pair else str(pd.Interval(*map(_boxed, pair), cells.type.closed))
            for pair in ends
        ]
        return pa.array(written, dtype)
    if _is_grid(cells.type):
        return pa.ListArray.from_arrays(np.arange(len(cells) + 1), plain(cells.storage))
    return plain(cells.storage).cast(dtype)


def _boxed(end: Any) -> Any:
    """An interval's end as pandas holds it."""
    return end if isinstance(end, int | float) else pd.Index([end])[0]


def _each_distinct(cells: pa.Array, write: Callable[[Any], str]) -> pa.Array:
    encoded = cells.dictionary_encode()
    written = [write(cell) for cell in encoded.dictionary.to_pylist()]
    return pa.array(written, pa.string()).take(encoded.indices)


def _write_bytes(cell: bytes) -> str:
    if (text := decoded(cell)) is not None:
        return text
    return str(UUID(bytes=cell)) if len(cell) == 16 else f"0x{cell.hex()}"
