"""Telling ids from measurements in a column that reads as numbers."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabray.table.cells import without_missing
from tabray.table.ids import id_texts


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ID_WORDS = _words("id ids uid uuid idx code key sku zip zipcode postcode postal isbn ean upc hash")
_ENTITIES = _words(
    "account ad app article author brand campaign category city client country customer "
    "department device driver employee household item member merchant movie order patient "
    "product region seller session shop site store supplier type user vendor"
)
_MEASURES = _words(
    "age amount area avg balance cnt cost count date days distance duration height income length "
    "max mean min minutes n num per population price qty quantity rate revenue salary sales score "
    "seconds size sum time timestamp total ts value weight width year years"
)
_ROW_NUMBERS = ("index", "Unnamed: 0")  # as pandas writes them
_EARLIER_ROW_NUMBERS = re.compile(r"Unnamed: 0(\.\d+)+|level_0")  # and when it does so again


def why_ids(name: str, cells: pa.Array, values: np.ndarray) -> str | None:
    """The reason to take `cells`, which read as the numbers `values`, for ids; else None."""
    if pa.types.is_duration(cells.type):
        return None
    texts = without_missing(id_texts(cells.unique()))
    if not pc.all(pc.match_substring_regex(texts, r"^-?\d+$|^\d+[eE]\d+$")).as_py():
        return None
    # Programs write 1e+05 or 1.0E5; a bare 1e5 among whole numbers is hexadecimal.
    if len(odd := texts.filter(pc.match_substring_regex(texts, r"^0\d|[eE]"))):
        return f'codes such as "{odd[0]}"'
    words = [word.lower() for word in re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", name)] or [""]
    numbers_rows = _EARLIER_ROW_NUMBERS.fullmatch(name) and len(texts) == len(cells)
    if words[-1] in _ID_WORDS or name in _ROW_NUMBERS or numbers_rows:
        return "whole numbers, named like an id"
    if _MEASURES.intersection(words):
        return None
    if words[-1] in ("no", "nr", "nbr", "number") and len(words) > 1:
        words.pop()
    if _ID_WORDS.intersection(words) or words[-1].removesuffix("id") in _ENTITIES:
        return "whole numbers, named like an id"
    if not pa.types.is_floating(cells.type) and np.nanmax(np.abs(values)) >= 2.0**53:
        return "whole numbers too long to be measurements"
    return _why_codes(values[~np.isnan(values)])


def _why_codes(values: np.ndarray) -> str | None:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 10 or counts.mean() < 3 or distinct[0] < -1:
        return None
    # Amounts pile up at zero and at round numbers; codes have no reason to.
    commonest = distinct[np.argsort(-counts, kind="stable")[:20]]
    if commonest[0] == 0 or np.mean(commonest % 5 == 0) > 0.6:
        return None
    if np.median(distinct) >= 10_000 and np.ptp(distinct) > 3 * len(distinct):
        return "large whole numbers that repeat, with gaps between them"
    # A measurement is about as frequent as the next value up, give or take sampling noise.
    if len(distinct) >= 30 and counts.var() > 3 * counts.mean():
        log_counts = np.log(counts)
        if np.mean(np.diff(log_counts) ** 2) > 1.3 * log_counts.var():  # 2 if unrelated
            return "whole numbers whose frequencies are unrelated to their neighbours'"
    return None
