"""What the readers of ids, numbers and times share: a few plain Arrow types, and missing markers.

The types are null, booleans, integers, float32 and float64, decimal128 and decimal256, string,
binary, dates, times of day, timestamps, durations and lists. Structs, maps and unions stay unread.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias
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
# Missing in a column of numbers or dates. Among ids they are ids: Namibia is NA.
_MARKERS = (
    "|?|-|--|\N{EN DASH}|\N{EM DASH}|.|na|n/a|n.a.|nan|nat|<na>|null|(null)|none"
    "|nil|missing|\\n|#n/a|#div/0!|#value!|#num!|#ref!|#null!"
)
_MISSING = pa.array(_MARKERS.split("|"))


class Parsed(NamedTuple):
    values: np.ndarray  # float64; NaN where missing or unreadable
    unreadable: str | None = None  # the first cell that is neither a value nor a missing marker


def is_number(dtype: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)
    )


def is_list(dtype: pa.DataType) -> bool:
    return isinstance(dtype, _LISTS)


def is_extension(dtype: pa.DataType) -> bool:
    return isinstance(dtype, pa.BaseExtensionType)


def plain_type(dtype: pa.DataType) -> pa.DataType:
    """The type of the values, whatever their layout in memory."""
    if dtype.id in _ALWAYS_PLAIN:
        return dtype
    if is_extension(dtype):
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
    if not isinstance(cells, pa.ChunkedArray):
        return _converted(cells, dtype)
    chunks = [_converted(chunk, dtype) for chunk in cells.chunks] or [pa.nulls(0, dtype)]
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


def as_text(cells: Cells) -> pa.Array:
    """Cells as strings. Bytes that are not text become a UUID if 16 long, else hexadecimal."""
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


def is_missing(text: pa.Array) -> pa.Array:
    folded = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    return pc.or_(pc.is_in(folded, _MISSING), text.is_null())


def without_missing(text: pa.Array) -> pa.Array:
    return text.filter(pc.invert(is_missing(text)))


def mask(booleans: pa.Array) -> np.ndarray:
    """Arrow's booleans as NumPy's, with false for null."""
    if booleans.null_count:
        booleans = booleans.fill_null(False)
    return booleans.to_numpy(zero_copy_only=False)


def folded_name(name: object) -> str:
    """A column's name without its case and padding."""
    return str(name).strip().casefold()


def floats(numbers: pa.Array) -> np.ndarray:
    """A numeric array as float64, with NaN for null."""
    if pa.types.is_integer(numbers.type) or pa.types.is_floating(numbers.type):
        return numbers.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    return numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def parse_text(text: pa.Array, parse: Callable[[pa.Array], np.ndarray]) -> Parsed:
    """Apply `parse`, which gives NaN for what it cannot read, once to each distinct cell."""
    encoded = text.dictionary_encode(null_encoding="encode")
    distinct = pc.utf8_trim_whitespace(encoded.dictionary)
    present = ~mask(is_missing(distinct))
    values = np.full(len(distinct), np.nan)
    if present.any():
        values[present] = parse(distinct.filter(present))
    failed = np.flatnonzero(present & np.isnan(values))
    unreadable = distinct[failed[0]].as_py() if len(failed) else None
    return Parsed(values[encoded.indices.to_numpy()], unreadable)


def with_extensions(table: pa.Table) -> pa.Table:
    """Restore the extension types of a table that was read before they were registered."""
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
    """Whether it is the struct in which Ray and Arrow store tensors of several shapes."""
    return (
        pa.types.is_struct(dtype)
        and dtype.names == ["data", "shape"]
        and all(is_list(field.type) for field in dtype)
    )


def _is_grid(dtype: pa.BaseExtensionType) -> bool:
    """Whether it is a tensor of several axes that is no vector when flattened, like pixels."""
    if len(getattr(dtype, "shape", ())) < 2:
        return False
    stored = dtype.storage_type
    return not (is_list(stored) and pa.types.is_floating(stored.value_type))


def _converted(cells: pa.Array, dtype: pa.DataType) -> pa.Array:
    source = cells.type
    if source == dtype:
        return cells
    if is_extension(source):
        return _from_extension(cells, dtype)
    # Arrow's own casts of these either lack a kernel for some values, or lose a view's items.
    if isinstance(source, pa.DictionaryType):
        if len(cells) < len(cells.dictionary):  # a small batch must not convert every value
            used = cells.indices.dictionary_encode()
            with suppress(pa.ArrowNotImplementedError):
                return plain(cells.dictionary.take(used.dictionary)).take(used.indices)
        return plain(cells.dictionary).take(cells.indices)
    if isinstance(source, pa.RunEndEncodedType):
        rows = cells.offset + np.arange(len(cells))
        return plain(cells.values).take(np.searchsorted(cells.run_ends.to_numpy(), rows, "right"))
    if isinstance(source, pa.MapType):
        entries = pa.list_(pa.struct([source.key_field, source.item_field]))
        return plain(cells.view(entries)).view(dtype)
    if isinstance(source, _LISTS | _LIST_VIEWS):
        ends = pc.list_value_length(cells).fill_null(0).to_numpy().cumsum()
        offsets = pa.array(np.append(0, ends), pa.int32())
        return pa.ListArray.from_arrays(offsets, plain(cells.flatten()), mask=cells.is_null())
    if _is_ragged_tensor(source):
        return plain(pc.struct_field(cells, "data"))
    if pa.types.is_struct(source):
        children = [plain(cells.field(index)) for index in range(source.num_fields)]
        return pa.StructArray.from_arrays(children, fields=list(dtype), mask=cells.is_null())
    if pa.types.is_interval(source):
        return interval_lengths(cells, "<i4,<i4,<i8", 1e9)
    if pa.types.is_large_binary(source) or pa.types.is_large_string(source):
        with suppress(pa.ArrowInvalid):
            return cells.cast(dtype)
        cells = pa.concat_arrays([cells])  # a slice past 2 GB needs offsets of its own
    return cells.cast(dtype)


def _from_extension(cells: pa.ExtensionArray, dtype: pa.DataType) -> pa.Array:
    name = cells.type.extension_name
    if name == "arrow.uuid":
        return _each_distinct(cells.storage, lambda cell: str(UUID(bytes=cell)))
    if name == "pandas.period":
        freq = cells.type.freq
        return _each_distinct(cells.storage, lambda n: str(pd.Period(ordinal=n, freq=freq)))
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
