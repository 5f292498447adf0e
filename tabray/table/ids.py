"""The id rule: the one way a cell becomes an id, for every model, in training and prediction."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.table.cells import Cells, as_text, is_number, plain, plain_type
from tabray.table.hashing import mix

NULL_HASH = np.uint64(0)

# Arrow, Spark and Python write a decimal zero of more than six decimals as 0E-10.
_ZEROS = ["-0", *(f"0E-{scale}" for scale in range(7, 77))]
_SPELT = pa.array(["", "True", "TRUE", "False", "FALSE", *_ZEROS])
_MEANT = pa.array([None, "true", "true", "false", "false", *["0"] * len(_ZEROS)])
_WRITTEN = (pa.string(), pa.binary())
_INTERVAL = r"^[(\[]-?(\d|inf)\S*, \S+[)\]]$"


def id_texts(column: Cells) -> pa.Array:
    """Each cell as text, such that 2, 2.0, "2", " 2" and "2.0" agree. Null if empty or NaN.

    Text is never read as a number, so "01234", "1e5" and 20-digit ids stay what they are.
    """
    cells = plain(column)
    if pa.types.is_floating(cells.type):
        return _float_texts(cells)
    text = as_text(cells)
    if pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type):
        return text
    if pa.types.is_temporal(cells.type):
        # The same instant has more or fewer zeros in each of Arrow's units.
        text = pc.replace_substring_regex(text, r"( 00:00:00(\.0+)?|\.0+)$", "")
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFC"))
    if pc.any(pc.ends_with(text, "0")).as_py():  # compiling a regex is slow for one row
        text = pc.replace_substring_regex(text, r"^(-?\d+)(\.0+|,0)$", r"\1")
    spelling = pc.index_in(text, _SPELT)
    if spelling.null_count == len(text):
        return text
    return pc.if_else(spelling.is_valid(), _MEANT.take(spelling), text)


def id_hashes(column: Cells) -> np.ndarray:
    """A uint64 hash of each cell's id text. Saved models depend on these values."""
    encoded = plain(column).dictionary_encode(null_encoding="encode")
    return hash_texts(id_texts(encoded.dictionary))[encoded.indices.to_numpy()]


def first_id_hashes(column: Cells) -> np.ndarray:
    """`id_hashes` as in format 1, where a decimal's zero kept Arrow's spelling."""
    hashes = id_hashes(cells := plain(column))
    if pa.types.is_decimal(cells.type) and (zero := f"0E-{cells.type.scale}") in _ZEROS:
        plain_zero, spelt_zero = hash_texts(pa.array(["0", zero]))
        hashes[hashes == plain_zero] = spelt_zero
    return hashes


def few_id_hashes(columns: Sequence[pa.Array]) -> np.ndarray:
    """`id_hashes` [n_columns, n] in few calls, since for a few rows the calls are all the cost."""
    by_type: dict[pa.DataType, list[int]] = {}
    for index, cells in enumerate(columns):
        by_type.setdefault(cells.type, []).append(index)
    texts = [id_texts(pa.concat_arrays([columns[i] for i in group])) for group in by_type.values()]
    hashes = np.empty((len(columns), len(columns[0])), np.uint64)
    order = [index for group in by_type.values() for index in group]
    hashes[order] = hash_texts(pa.concat_arrays(texts)).reshape(hashes.shape)
    return hashes


def with_nulls(cells: Cells, markers: Sequence[str]) -> Cells:
    """Empty the cells that --null names. By the id rule, -999 matches " -999" and -999.0 too."""
    if not markers or not (is_number(dtype := plain_type(cells.type)) or dtype in _WRITTEN):
        return cells
    cells = plain(cells)
    marked = pc.is_in(id_texts(cells), id_texts(pa.array(markers, pa.string())), skip_nulls=True)
    return pc.if_else(marked, None, cells)


def are_intervals(cells: pa.Array) -> bool:
    if cells.type != pa.string():
        return False
    return bool(pc.all(pc.match_substring_regex(cells, _INTERVAL)).as_py())


def interval_texts(cells: Cells) -> pa.Array:
    """Bins in one spelling: pandas writes (0, 5] as (0.0, 5.0] if its column has a gap."""
    return pc.replace_substring_regex(id_texts(cells), r"\.0([,)\]])", r"\1")


def typed_ids(texts: pa.Array) -> pa.Array:
    """Id texts as numbers or booleans, if that loses nothing."""
    for dtype in (pa.int64(), pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            if id_texts(typed := texts.cast(dtype)).equals(texts):
                return typed
    return texts


def _float_texts(cells: pa.Array) -> pa.Array:
    values = cells.to_numpy(zero_copy_only=False)
    whole = (np.abs(values) < 2.0**63) & (values == np.floor(values))
    integers = pa.array(np.where(whole, values, 0).astype(np.int64), mask=~whole)
    others = pa.array(values, mask=whole | np.isnan(values))
    return pc.coalesce(integers.cast(pa.string()), others.cast(pa.string()))


def hash_texts(texts: pa.Array) -> np.ndarray:
    """Hash non-empty text or bytes: sum the 8-byte words, each mixed with its position, and mix
    in the length.
    """
    if texts.null_count or not len(texts):
        hashes = np.full(len(texts), NULL_HASH)
        if texts.null_count < len(texts):
            hashes[texts.is_valid().to_numpy(zero_copy_only=False)] = hash_texts(texts.drop_null())
        return hashes
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(texts) + 1, 4 * texts.offset)
    lengths = offsets[1:] - offsets[:-1]
    n_words = (lengths + 7) // 8
    ends = n_words.cumsum()
    first_word = ends - n_words
    position = np.arange(ends[-1]) - first_word.repeat(n_words)

    # A view with a word starting at every byte, padded so that the last one can be read.
    padded = np.concatenate([np.frombuffer(data, np.uint8), np.zeros(8, np.uint8)])
    word_at: np.ndarray = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    words = word_at[offsets[:-1].repeat(n_words) + 8 * position]
    next_texts_bits = (-lengths % 8 * 8).astype(np.uint64)
    words[ends - 1] &= ~np.uint64(0) >> next_texts_bits

    sums = np.add.reduceat(mix(words ^ mix(position)), first_word)
    return np.maximum(mix(sums + lengths.astype(np.uint64)), NULL_HASH + 1)
