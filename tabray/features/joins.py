"""Moves values between blocks that have different fields."""

from dataclasses import replace

import numpy as np

from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.table.hashing import combine
from tabray.table.ids import NULL_HASH

_EMPTY = {"hashes": NULL_HASH, "bags": NULL_HASH, "numbers": np.nan, "vectors": np.nan}


def projected(block: Block, source: Fields, wanted: Fields) -> Block:
    """The rows of a block of the `source` fields, with the `wanted` ones. Any others are empty."""
    arrays = {}
    for array, empty in _EMPTY.items():
        spans = {name: span for name, (of, span) in wanted.spans.items() if of == array}
        width, old = max((span.stop for span in spans.values()), default=0), getattr(block, array)
        arrays[array] = np.full((len(block), width), empty, old.dtype)
        for name in spans.keys() & source.spans.keys():
            arrays[array][:, spans[name]] = source.values(block, name)
    return replace(block, **arrays)


def clear_rows(block: Block, rows: np.ndarray) -> None:
    """Empties every field of those rows, in place."""
    for array, empty in _EMPTY.items():
        getattr(block, array)[rows] = empty


def overlaid(block: Block, top: Block, fields: Fields) -> Block:
    """The block, with each value that the same row of `top` has in place of its own."""
    arrays = {array: getattr(block, array).copy() for array in _EMPTY}
    for array, span in fields.spans.values():
        values = getattr(top, array)[:, span]
        is_empty = np.isnan(values) if values.dtype.kind == "f" else values == NULL_HASH
        np.copyto(arrays[array][:, span], values, where=~is_empty.all(axis=1, keepdims=True))
    return replace(block, **arrays)


def value_keys(block: Block, fields: Fields, names: list[str]) -> np.ndarray:
    """A hash for each row of its values in the fields of those names."""
    bits = [np.zeros((len(block), 1), np.uint64)]
    for name in names:
        values = fields.values(block, name)
        bits.append(values.view("u4") if values.dtype.kind == "f" else values)
    return combine(np.hstack(bits, dtype=np.uint64))
