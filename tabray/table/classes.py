"""Which labels are one class, and which are no label at all."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.table.cells import Cells, floats, is_missing, plain
from tabray.table.ids import id_texts

# False, then true.
_BOOLEANS = (("false", "true"), ("0", "1"))
_WORDS = (*_BOOLEANS, ("no", "yes"))
_INITIALS = (("n", "y"), ("f", "t"))
# What databases and spreadsheets write for a gap. "None" and "NA" may also be classes.
_GAPS = frozenset(("\\n", "null", "(null)", "nan", "<na>", "#n/a"))
_NUMBER = r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?"


def sorted_classes(keys: Iterable[str | None], task: str | None = None) -> tuple[str, ...]:
    """The classes in order, each in its first spelling. `task` is what --task says, if anything.

    Under --task multiclass, every spelling is a class.
    """
    labels = _without_gaps([key for key in dict.fromkeys(keys) if key is not None], task)
    if labels and all(re.fullmatch(_NUMBER, key) for key in labels):
        if task != "multiclass":
            labels = list({key.removeprefix("+"): key for key in reversed(labels)}.values())
        return tuple(sorted(sorted(labels), key=float))
    meaning = str if task == "multiclass" else _meaning(labels)
    if len(meanings := sorted(set(map(meaning, labels)))) == len(labels):
        return tuple(sorted(labels))
    # So that 0, 1 and true give 0 and 1, and not 0 and true.
    pair = next((pair for pair in (*_WORDS, *_INITIALS) if labels[0].casefold() in pair), ())
    labels.sort(key=lambda key: key.casefold() not in pair)
    spelling = {meaning(key): key for key in reversed(labels)}
    return tuple(spelling[one] for one in meanings)


def class_indices(cells: Cells, classes: Sequence[str]) -> np.ndarray:
    """As float64, NaN if there is none. Another spelling counts if it fits just one class."""
    keys = id_texts(cells)
    # Format 1 kept a decimal zero as 0E-10.
    indices = floats(pc.index_in(keys, id_texts(pa.array(classes, pa.string()))))
    is_other = np.isnan(indices) & keys.is_valid().to_numpy(zero_copy_only=False)
    if not is_other.any():
        return indices
    meaning = _meaning(classes)
    index_of: dict[str, float] = {}
    for index, one in enumerate(map(meaning, classes)):
        index_of[one] = np.nan if one in index_of else index
    others = keys.filter(is_other).dictionary_encode()
    found = np.array([index_of.get(meaning(key), np.nan) for key in others.dictionary.to_pylist()])
    indices = indices.copy()
    indices[is_other] = found[others.indices.to_numpy()]
    return indices


def find_truths(cells: Cells) -> tuple[str, ...]:
    """The ids for false and true, if a column has no other."""
    keys = id_texts(plain(cells).unique())
    present = set(keys.filter(pc.invert(is_missing(keys)))[:5].to_pylist())
    if not present <= {key for pair in _BOOLEANS for key in pair}:
        return ()
    return next((pair for pair in _BOOLEANS if present.intersection(pair)), ())


def respell_truths(cells: Cells, truths: Sequence[str]) -> pa.Array:
    """Id keys, with true, false, 1 and 0 written as `truths` writes them."""
    keys = id_texts(cells)
    found = pc.index_in(keys, pa.array([key for pair in _BOOLEANS for key in pair]))
    return pc.coalesce(pa.array([*truths] * len(_BOOLEANS)).take(found), keys)


def _without_gaps(labels: list[str], task: str | None) -> list[str]:
    """A missing marker is a gap where it could hardly be a class among the others."""
    present = (
        (text := pa.array(labels, pa.string())).filter(pc.invert(is_missing(text))).to_pylist()
    )
    if present and all(re.fullmatch(_NUMBER, key) for key in present):
        return present
    n_classes = len(set(map(_meaning(present), present)))
    if n_classes < 2 or (n_classes == 2 and task == "multiclass"):
        return labels
    if n_classes == 2 and (task == "binary" or _truth_values(present)):
        return present
    # R writes NA. Beside EU and APAC it is a place.
    is_gap = n_classes == 2 and not all(key.isupper() for key in present)
    gaps = _GAPS | {"na", "n/a"} if is_gap else _GAPS
    return [key for key in labels if key.casefold() not in gaps]


def _meaning(labels: Collection[str]) -> Callable[[str], str]:
    """Gives the same text for the spellings of one class. In an alphabet, a and A are two."""
    truths = _truth_values(labels)
    is_alphabet = not truths and all(len(key) == 1 for key in labels)

    def meaning(key: str) -> str:
        key = key.removeprefix("+") if re.fullmatch(_NUMBER, key) else key
        return key if is_alphabet else truths.get(key.casefold(), key.casefold())

    return meaning


def _truth_values(labels: Collection[str]) -> dict[str, str]:
    """Each way to write false or true, if all the labels are among them."""
    folded = {key.casefold() for key in labels}
    initials = {key[0] for key in folded}
    pairs = [*_WORDS, *(pair for pair in _INITIALS if initials.issuperset(pair))]
    truths = {key: value for pair in pairs for key, value in zip(pair, "01", strict=True)}
    return truths if {truths.get(key) for key in folded} == {"0", "1"} else {}
