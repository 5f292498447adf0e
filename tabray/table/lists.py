"""Cells that hold several things: the words of a text, a list of ids, or a vector."""

import ast
import json
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.errors import InputError
from tabray.table.cells import Cells, is_list, is_missing, plain, plain_type
from tabray.table.ids import NULL_HASH, id_hashes, id_texts
from tabray.table.numbers import parse_numbers

MAX_WORDS, MAX_HISTORY, MAX_VECTOR = 256, 64, 8192
MAX_ITEMS = 100_000  # of a list; a longer one is refused
MAX_CHARACTERS = 4096  # of a text; the rest is not read

# Each mark is a word, and so is each character of a script that has no spaces.
_STANDS_ALONE = r"([^\p{L}\p{N}\p{M}\s']|[\p{Han}\p{Hiragana}\p{Katakana}])"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)|({_QUOTED}|[^,\s]+)")


class ListError(ValueError):
    """An unreadable list. Its message goes on from "The column has"; the caller has the name."""


def texts(cells: Cells) -> pa.Array:
    return id_texts(pc.utf8_slice_codeunits(id_texts(cells), 0, MAX_CHARACTERS))


def words(cells: Cells) -> pa.Array:
    folded = pc.utf8_lower(pc.utf8_normalize(texts(cells), "NFKD"))
    folded = pc.replace_substring(folded, "\N{RIGHT SINGLE QUOTATION MARK}", "'")
    spaced = pc.replace_substring_regex(folded, _STANDS_ALONE, r" \1 ")
    return pc.utf8_split_whitespace(pc.utf8_trim_whitespace(spaced))


def are_bracketed(text: pa.Array) -> pa.Array:
    return pc.and_(pc.starts_with(text, "["), pc.ends_with(text, "]"))


def find_separator(cells: Cells) -> str | None:
    """The separator of lists without brackets: the first of "|;, " that occurs."""
    if is_list(plain_type(cells.type)):
        return None
    text = id_texts(cells)
    bare = text.filter(pc.invert(are_bracketed(text)))
    return next((mark for mark in "|;, " if pc.any(pc.match_substring(bare, mark)).as_py()), None)


def items(cells: Cells, separator: str | None = None) -> pa.Array:
    """Lists as they are, or from text: `a|b`, or in brackets as JSON, Python or NumPy print."""
    cells = plain(cells)
    split = cells if is_list(cells.type) else _written_items(cells, separator)
    if (longest := lengths(split).max(initial=0)) > MAX_ITEMS:
        raise ListError(
            f"a list of {longest:,} items, and the limit is {MAX_ITEMS:,}. Keep its latest ones."
        )
    return split


def _written_items(cells: pa.Array, separator: str | None) -> pa.Array:
    text = id_texts(cells)
    text = pc.if_else(is_missing(text), None, text)
    split = pc.split_pattern_regex(text, f"[{separator or '|;,'}]")
    if not pc.any(bracketed := are_bracketed(text)).as_py():
        return split
    printed = pc.if_else(bracketed, text, None).to_pylist()
    parsed = [cell and _printed_items(cell) for cell in printed]
    return pc.if_else(bracketed, pa.array(parsed, split.type), split)


def lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def padded_hashes(lists: pa.Array, width: int, from_the_end: bool = False) -> np.ndarray:
    """uint64 [n, width]: the first or the last ids of each list, then `NULL_HASH`."""
    hashes = id_hashes(lists.flatten())
    present = hashes != NULL_HASH
    hashes, owners = hashes[present], np.repeat(np.arange(len(lists)), lengths(lists))[present]
    counts = np.bincount(owners, minlength=len(lists))
    slots = np.arange(len(hashes)) - (np.cumsum(counts) - counts)[owners]
    if from_the_end:
        slots = counts[owners] - 1 - slots
    padded, kept = np.full((len(lists), width), NULL_HASH), slots < width
    padded[owners[kept], slots[kept]] = hashes[kept]
    return padded


def vectors(lists: pa.Array, name: str, d: int) -> np.ndarray:
    """float32 [n, d], NaN where a vector or one of its numbers is missing."""
    counts = lengths(lists)
    if len(wrong := np.flatnonzero((counts != d) & (counts > 0))):
        raise InputError(
            f'Column "{name}" holds vectors of {d:,} numbers, but "{lists[wrong[0]].as_py()!s:.60}"'
            f" has {counts[wrong[0]]:,}. Correct or empty that cell."
        )
    values, unreadable = parse_numbers(lists.flatten())
    if unreadable is not None:
        raise InputError(
            f'Column "{name}" holds vectors, but one has the value "{unreadable:.80}". Correct or '
            "empty that cell."
        )
    matrix = np.full((len(lists), d), np.nan, np.float32)
    matrix[counts > 0] = values.reshape(-1, d)
    return matrix


def _printed_items(cell: str) -> list[str | None]:
    found = [wrapped or item for wrapped, item in _ITEM.findall(cell[1:-1])]
    if "..." in found:  # as NumPy prints a long array
        raise ListError(
            f'lists with their middle left out, such as "{cell:.80}". Save it as Parquet, or write '
            "each list as JSON."
        )
    return [None if item in ("None", "null", "nan", "NaN") else _unquoted(item) for item in found]


def _unquoted(item: str) -> str:
    if len(item) < 2 or item[0] not in "'\"" or item[-1] != item[0]:
        return item
    for read in (json.loads, ast.literal_eval) if "\\" in item else ():
        with suppress(ValueError, SyntaxError):
            return read(item).encode().decode()  # half of a surrogate pair fails here
    return item[1:-1]
