"""Encoders of several ids in one cell: a text's words, and a history."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tabray.errors import require_range
from tabray.features.block import Block
from tabray.features.fields import Fields
from tabray.formats.records import stored_as
from tabray.table.hashing import mix
from tabray.table.ids import NULL_HASH

NO_ITEM = "none"
_MIN_OVERLAP = 0.3
_N_COMPARED = 20_000


@dataclass(frozen=True)
class BagSettings:
    dim: int = 16
    buckets: int = 2**18
    dropout: float = 0.1  # the share of words or ids that a training row loses

    def __post_init__(self) -> None:
        require_range(self, dim=(1, 1024), buckets=(1, 2**40), dropout=(0, 0.99))


@stored_as("TextSettings")
@dataclass(frozen=True)
class TextSettings(BagSettings):
    encoder: Literal["pairs", "words", "none"] = "pairs"  # `pairs` has the words too


@stored_as("HistorySettings")
@dataclass(frozen=True)
class HistorySettings(BagSettings):
    encoder: Literal["attention", "mean", "none"] = "attention"
    item: str = NO_ITEM  # the id column whose rows it shares, in place of `dim` and `buckets`


@dataclass(frozen=True)
class Bag:
    """Embeddings that are pooled into one."""

    field: str
    owner: str  # the field whose table it looks up
    d: int
    n_slots: int
    dropout: float
    of_pairs: bool = False
    attends: bool = False  # to the owner's own embedding
    of_id: bool = False  # the field is a column of ids that shares the owner's table


def word_pairs(words: np.ndarray) -> np.ndarray:
    """Hashes each word with the next: [n, n_words] to [n, n_words - 1]."""
    return np.where(words[:, 1:] == NULL_HASH, NULL_HASH, mix(words[:, :-1]) ^ words[:, 1:])


def find_items(fields: Fields, sample: Block) -> dict[str, str]:
    """Matches each history to the id column whose values are most alike in their frequencies."""
    items, rows = {}, sample[:: -(-max(1, len(sample)) // _N_COMPARED)]
    for field in fields.bags:
        if field.column.kind == "history":
            listed = rows.bags[:, fields.bag_spans[field.name]].ravel()
            overlaps = [overlap(listed, hashes) for hashes in rows.hashes.T]
            if max(overlaps, default=0) >= _MIN_OVERLAP:
                items[field.name] = fields.ids[int(np.argmax(overlaps))].name
    return items


def overlap(one: np.ndarray, other: np.ndarray) -> float:
    """The share that two columns' distributions of ids have in common."""
    (ids, counts), (other_ids, other_counts) = (
        np.unique(hashes[hashes != NULL_HASH], return_counts=True) for hashes in (one, other)
    )
    _, here, there = np.intersect1d(ids, other_ids, assume_unique=True, return_indices=True)
    shared = np.minimum(counts[here] / counts.sum(), other_counts[there] / other_counts.sum())
    return float(shared.sum())
