"""One type for a column whose shards differ in it."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError
from tabray.table.cells import as_text, is_extension, is_list, plain, plain_type
from tabray.table.csv import UNTYPED
from tabray.table.ids import id_texts
from tabray.table.numbers import parse_numbers
from tabray.table.shards import Shard

_ANY_INTEGER = pa.decimal128(20, 0)


def common_field(name: str, sources: list[tuple[Shard, str]], is_kept: bool) -> pa.Field:
    """A field that holds the column of every shard without loss; text if nothing else does.

    `sources` pairs each shard with its name for the column.
    """
    stored = [_stored_type(shard, column) for shard, column in sources]
    if is_kept and is_extension(stored[0]) and all(map(stored[0].equals, stored)):
        return pa.field(name, stored[0])
    owners: dict[pa.DataType, str] = {}
    is_typed_text = has_long_integers = False
    for (shard, column), dtype in zip(sources, map(plain_type, stored), strict=True):
        owners.setdefault(dtype, shard.name)
        is_typed_text |= dtype == pa.string() and not shard.is_csv and _is_inside(shard, column)
        is_long = dtype in (pa.int64(), pa.uint64()) or pa.types.is_decimal(dtype)
        has_long_integers |= is_long and column not in shard.fits_float
    if (dtype := _common_type(owners, has_long_integers)) is None:
        nested = next(filter(pa.types.is_nested, owners))
        other = next(one for one in owners if one not in (nested, pa.null()))
        raise InputError(
            f'Column "{name}" has the type {nested} in {owners[nested]}, but {other} in '
            f"{owners[other]}. Save both alike, or pass --ignore {name}."
        )
    is_untyped = dtype == pa.string() and not is_typed_text
    return pa.field(name, dtype, metadata=UNTYPED if is_untyped else None)


def cast(cells: pa.Array, dtype: pa.DataType) -> pa.Array:
    """A shard's cells in the type of their `common_field`."""
    if cells.type == dtype or (cells := plain(cells)).type == dtype:
        return cells
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), dtype)
    if dtype != pa.string():
        return pc.cast(cells, options=pc.CastOptions(dtype, allow_time_truncate=True))
    if pa.types.is_duration(cells.type):
        cells = pa.array(parse_numbers(cells).values)  # seconds, and not a count of its unit
    # A plain cast would write a long id as 1e+15.
    return id_texts(cells) if pa.types.is_floating(cells.type) else as_text(cells)


def _is_inside(shard: Shard, column: str) -> bool:
    """Whether the column is in the file, and not from a folder's name."""
    return bool(shard.schema.get_field_index(column) >= 0)


def _stored_type(shard: Shard, column: str) -> pa.DataType:
    return shard.schema.field(column).type if _is_inside(shard, column) else pa.string()


def _common_type(given: Collection[pa.DataType], has_long_integers: bool) -> pa.DataType | None:
    types = set(given) - {pa.null()} or set(given)
    if len(types) == 1:
        return next(iter(types))
    if all(map(is_list, types)):
        item = _common_type([one.value_type for one in types], has_long_integers=False)
        return None if item is None else pa.list_(item)
    if any(map(pa.types.is_decimal, types)):  # Arrow would leave an integer too few digits
        types = {_ANY_INTEGER if pa.types.is_integer(one) else one for one in types}
    try:
        schemas = [pa.schema({"": one}) for one in sorted(types, key=str)]
        dtype = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None if any(map(pa.types.is_nested, types)) else pa.string()
    if has_long_integers and (pa.types.is_floating(dtype) or pa.uint64() in types):
        return pa.string()
    if pa.types.is_timestamp(dtype) and dtype.unit == "ns":  # which end in the year 2262
        return pa.timestamp("us", dtype.tz)
    return pa.float64() if pa.types.is_floating(dtype) else dtype
