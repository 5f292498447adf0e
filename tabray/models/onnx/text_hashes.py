"""`hash_texts` in standard operators, none of which gives a string's bytes.

Splitting a string at some byte gives pieces whose lengths tell where that byte was, and a regular
expression can tell one bit of a length.
"""

import numpy as np

from tabray.models.onnx.graph import Value, joined, traced, where
from tabray.table.hashing import mix

_LENGTH_BITS = 9  # RE2 repeats at most 1,000 times
MOST_BYTES = 2**_LENGTH_BITS - 1
_BYTES = np.array([*range(0xC0), *range(0xC2, 0xF5)])  # that UTF-8 uses
_WORDS = np.arange((MOST_BYTES + 1) // 8)


def text_hashes(texts: Value) -> Value:
    """Strings [n] of 1 to `MOST_BYTES` bytes, to the bits of their hashes as int64."""
    lengths = _lengths(texts)[:, None]
    values, positions = _bytes(texts)
    shifted = values * (positions % 8).rows_of(256 ** np.arange(8))
    words = (lengths * np.zeros_like(_WORDS)).then(
        "ScatterElements", (positions // 8) % len(_WORDS), shifted, axis=1, reduction="add"
    )
    mixed = traced(mix, words.astype("u8") ^ mix(_WORDS)) * (lengths > 8 * _WORDS)
    sums = mixed @ np.ones((len(_WORDS), 1), "u8")  # unlike ReduceSum, it wraps around
    return traced(mix, sums + lengths.astype("u8")).astype("i8")[:, 0]


def _bytes(texts: Value) -> tuple[Value, Value]:
    """The strings' bytes [n, k] in no order and among zeros, and the position of each."""
    graph = texts.graph
    splits = [
        graph.nodes("StringSplit", [texts], [object, "i8"], delimiter=bytes([byte]))
        for byte in _BYTES.tolist()
    ]
    pieces = joined([pieces for pieces, _ in splits])
    counts = joined([counts for _, counts in splits], 0).reshape(len(_BYTES), -1).transpose(1, 0)
    # Each split is padded to the most pieces that it made of any string.
    widths = counts.max(axis=0)
    starts = widths.then("CumSum", 0, exclusive=1)
    columns = graph.node("Range", [0, widths.sum(axis=0), 1], "i8")
    owners = (columns[:, None] >= starts).astype("i8").sum(axis=1) - 1
    sizes = _lengths(pieces) + 1
    before = sizes.then("CumSum", 1, exclusive=1)
    has_byte_after = columns - starts[owners] + 1 < counts[:, owners]
    positions = before - before[:, starts[owners]] + sizes - 1
    return where(has_byte_after, owners.rows_of(_BYTES), 0), positions


def _lengths(texts: Value) -> Value:
    """In bytes."""

    def bit(size: int) -> Value:
        pattern = rf"(?:\C{{{2 * size}}})*\C{{{size},{2 * size - 1}}}"
        return texts.matches(pattern).astype("i8") * size

    return sum((bit(2**power) for power in range(1, _LENGTH_BITS)), bit(1))
