"""What the readers of ids, numbers and times share: plain Arrow arrays, and missing markers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.table.arrow_types import Cells as Cells
from tabray.table.arrow_types import plain as plain
from tabray.table.arrow_types import plain_type as plain_type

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


def is_missing(text: pa.Array) -> pa.Array:
    folded = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    return pc.or_(pc.is_in(folded, _MISSING), text.is_null())


def floats(numbers: pa.Array) -> np.ndarray:
    """A numeric array as float64, with NaN for null."""
    if pa.types.is_integer(numbers.type) or pa.types.is_floating(numbers.type):
        return numbers.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    return numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def parse_text(text: pa.Array, parse: Callable[[pa.Array], np.ndarray]) -> Parsed:
    """Apply `parse`, which gives NaN for what it cannot read, once to each distinct cell."""
    encoded = text.dictionary_encode(null_encoding="encode")
    distinct = pc.utf8_trim_whitespace(encoded.dictionary)
    present = ~is_missing(distinct).to_numpy(zero_copy_only=False)
    values = np.full(len(distinct), np.nan)
    if present.any():
        values[present] = parse(distinct.filter(present))
    failed = np.flatnonzero(present & np.isnan(values))
    unreadable = distinct[failed[0]].as_py() if len(failed) else None
    return Parsed(values[encoded.indices.to_numpy()], unreadable)
