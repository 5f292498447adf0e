"""Which labels are one class, and which are no label at all."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.table.cells import Cells, floats, mask, plain, without_missing
from tabray.table.ids import id_texts

# False, then true.
_BOOLEANS = (("false", "true"), ("0", "1"))
_WORDS = (*_BOOLEANS, ("no", "yes"))
_INITIALS = (("n", "y"), ("f", "t"))
# What databases and spreadsheets write for a gap. "None" and "NA" may also be classes.
_GAPS = frozenset(("\\n", "null", "(null)", "nan", "<na>", "#n/a"))
_NUMBER = r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?"


def sorted_classes(texts: Iterable[str | None], task: str | None = None) -> tuple[str, ...]:
    """The classes in order, each in its first spelling. `task` is from --task, if given.

    Under --task multiclass, every spelling is a class.
    """
    labels = _without_gaps([text for text in dict.fromkeys(texts) if text is not None], task)
    if labels and all(re.fullmatch(_NUMBER, text) for text in labels):
        if task != "multiclass":
            labels = list({text.removeprefix("+"): text for text in reversed(labels)}.values())
        return tuple(sorted(sorted(labels), key=float))
    meaning = str if task == "multiclass" else _meaning(labels)
    if len(meanings := sorted(set(map(meaning, labels)))) == len(labels):
        return tuple(sorted(labels))
    # So that 0, 1 and true give 0 and 1, and not 0 and true.
    pair = next((pair for pair in (*_WORDS, *_INITIALS) if labels[0].casefold() in pair), ())
    labels.sort(key=lambda text: text.casefold() not in pair)
    spelling = {meaning(text): text for text in reversed(labels)}
    return tuple(spelling[one] for one in meanings)


def class_indices(cells: Cells, classes: Sequence[str]) -> np.ndarray:
    """Each cell's class index as float64, or NaN. Another spelling counts if it fits one class."""
    texts = id_texts(cells)
    # Format 1 kept a decimal zero as 0E-10.
    indices = floats(pc.index_in(texts, id_texts(pa.array(classes, pa.string()))))
    is_other = np.isnan(indices) & mask(texts.is_valid())
    if not is_other.any():
        return indices
    meaning = _meaning(classes)
    index_of: dict[str, float] = {}
    for index, one in enumerate(map(meaning, classes)):
        index_of[one] = np.nan if one in index_of else index
    others = texts.filter(is_other).dictionary_encode()
    meanings = map(meaning, others.dictionary.to_pylist())
    found = np.array([index_of.get(one, np.nan) for one in meanings])
    indices = indices.copy()
    indices[is_other] = found[others.indices.to_numpy()]
    return indices


def find_truths(cells: Cells) -> tuple[str, ...]:
    """The ids for false and true, if a column has no other."""
    texts = id_texts(plain(cells).unique())
    present = set(without_missing(texts)[:5].to_pylist())
    if not present <= {text for pair in _BOOLEANS for text in pair}:
        return ()
    return next((pair for pair in _BOOLEANS if present.intersection(pair)), ())


def respell_truths(cells: Cells, truths: Sequence[str]) -> pa.Array:
    """Id texts, with true, false, 1 and 0 written as `truths` writes them."""
    texts = id_texts(cells)
    found = pc.index_in(texts, pa.array([text for pair in _BOOLEANS for text in pair]))
    return pc.coalesce(pa.array([*truths] * len(_BOOLEANS)).take(found), texts)


def _without_gaps(labels: list[str], task: str | None) -> list[str]:
    """The labels without the missing markers that could hardly be a class among the others."""
    present = without_missing(pa.array(labels, pa.string())).to_pylist()
    if present and all(re.fullmatch(_NUMBER, text) for text in present):
        return present
    n_classes = len(set(map(_meaning(present), present)))
    if n_classes < 2 or (n_classes == 2 and task == "multiclass"):
        return labels
    if n_classes == 2 and (task == "binary" or _truth_values(present)):
        return present
    # R writes NA. Beside EU and APAC it is a region.
    is_gap = n_classes == 2 and not all(text.isupper() for text in present)
    gaps = _GAPS | {"na", "n/a"} if is_gap else _GAPS
    return [text for text in labels if text.casefold() not in gaps]


def _meaning(labels: Collection[str]) -> Callable[[str], str]:
    """A function that maps the spellings of a class to one text. In an alphabet, a is not A."""
    truths = _truth_values(labels)
    is_alphabet = not truths and all(len(text) == 1 for text in labels)

    def meaning(text: str) -> str:
        text = text.removeprefix("+") if re.fullmatch(_NUMBER, text) else text
        return text if is_alphabet else truths.get(text.casefold(), text.casefold())

    return meaning


def _truth_values(labels: Collection[str]) -> dict[str, str]:
    """Each way to write false or true, if all the labels are among them."""
    folded = {text.casefold() for text in labels}
    initials = {text[0] for text in folded}
    pairs = [*_WORDS, *(pair for pair in _INITIALS if initials.issuperset(pair))]
    truths = {text: value for pair in pairs for text, value in zip(pair, "01", strict=True)}
    return truths if {truths.get(text) for text in folded} == {"0", "1"} else {}
