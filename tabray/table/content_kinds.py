"""Guessing from a sample whether a column holds text, pictures, vectors or lists of ids."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError
from tabray.table import lists
from tabray.table.cells import as_text, decoded, is_number, plain, plain_type, without_missing
from tabray.table.ids import id_texts
from tabray.table.numbers import parse_numbers
from tabray.table.options import Kind
from tabray.table.pictures import looks_like_pictures
from tabray.table.schema import Column

_N_INSPECTED = 5000
_MIN_WORDS, _MIN_DISTINCT_SHARE = 3, 0.3
_LONGEST_DIGEST, _N_TRIED = 32, 20


def bytes_as_text(sample: pa.Table, pictures: Collection[str]) -> pa.Table:
    """Each column of bytes as the text or ids that it holds, but for those that hold pictures."""
    for index, field in enumerate(sample.schema):
        if plain_type(field.type) != pa.binary() or field.name in pictures:
            continue
        cells = plain(sample[index])
        # BMW starts as a bitmap does, and so does one hash in 65,536.
        long = np.flatnonzero(pc.binary_length(cells).fill_null(0).to_numpy() > _LONGEST_DIGEST)
        tried = [cell for cell in cells.take(long[:_N_TRIED]).to_pylist() if decoded(cell) is None]
        if not looks_like_pictures(pa.array(tried, pa.binary()), ()):
            sample = sample.set_column(index, field.name, as_text(cells))
    return sample


def guess_content(cells: pa.Array, name: str, folders: Sequence[str]) -> Column | None:
    """A text, picture, vector or history column; None for single ids, numbers or times."""
    if lists.is_list(cells.type):
        item = plain_type(cells.type.value_type)
        is_plain = is_number(item) or item in (pa.string(), pa.bool_())
        if item == pa.binary():  # Hive and Impala store text so
            is_plain = None not in map(decoded, cells.flatten().drop_null().unique().to_pylist())
        return _as_lists(cells, name) if is_plain else None
    if looks_like_pictures(cells, folders):
        return Column(name, "image", "pictures")
    if not pa.types.is_string(cells.type) or not len(text := _inspected(id_texts(cells))):
        return None
    if pc.all(lists.are_bracketed(without_missing(text)), min_count=1).as_py():
        is_nested = pc.any(pc.match_substring_regex(text, r"^\[\s*[\[{]")).as_py()
        if not is_nested:
            return _as_lists(cells, name)
    n_words = pc.count_substring_regex(lists.texts(text), r"\p{L}{2,}|\p{Han}").to_numpy()
    n_spaces = pc.count_substring_regex(lists.texts(text), r"\s+|\p{Han}").to_numpy()
    is_wordy = np.minimum(n_words, n_spaces + 1).mean() >= _MIN_WORDS
    if is_wordy and len(text.unique()) >= _MIN_DISTINCT_SHARE * len(text):
        return content_column(cells, name, "text", "several words, seldom the same")
    return None


def content_column(cells: pa.Array, name: str, kind: Kind, reason: str) -> Column:
    """A column of that kind, with the width that its cells need."""
    if kind == "image":
        return Column(name, kind, reason)
    cells = _inspected(cells)
    separator = None if kind == "text" else lists.find_separator(cells)
    split = lists.words(cells) if kind == "text" else lists.items(cells, separator)
    lengths = lists.lengths(split)
    counts = lengths[lengths > 0] if lengths.any() else np.array([1])
    if kind != "vector":
        most = lists.MAX_WORDS if kind == "text" else lists.MAX_HISTORY
        width = np.clip(np.quantile(counts, 0.99, method="higher"), 2, most)
        return Column(name, kind, reason, separator=separator, width=int(width))
    if (d := int(np.bincount(counts).argmax())) > lists.MAX_VECTOR:
        raise InputError(
            f'Column "{name}" has vectors of {d:,} numbers, and the limit is {lists.MAX_VECTOR:,}. '
            f'Shorten them, or pass --ignore "{name}".'
        )
    return Column(name, kind, reason, separator=separator, d=d)


def _as_lists(cells: pa.Array, name: str) -> Column:
    """A vector or a history. Whole numbers are ids, even as the floats that pandas makes."""
    split = lists.items(_inspected(cells)[:500])
    values, unreadable = parse_numbers(plain(split.flatten()))
    if unreadable is None and (values[np.isfinite(values)] % 1 != 0).any():
        counts = lists.lengths(split)
        if np.bincount(counts[counts > 0]).max() >= 0.9 * np.count_nonzero(counts):
            return content_column(cells, name, "vector", "lists of numbers, of one length")
    return content_column(cells, name, "history", "lists")


def _inspected(cells: pa.Array) -> pa.Array:
    """Cells from all over the sample, since a history is short in the first rows."""
    present = cells.drop_null()
    return present.take(np.arange(0, len(present), -(-max(1, len(present)) // _N_INSPECTED)))
