"""Counts and target sums for each value of a key: the vocabulary and the statistics in one.

`summarise` and `merge` give the same cells however the table is cut. A cell is one value in one
bucket, and its code is the value's hash with the bucket in the low bits, so sorting codes groups
each value's cells and a range of hashes is a slice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from tabray.table.ids import NULL_HASH
from tabray.table.split import N_BUCKETS

UNSEEN_ROW = 0
MIN_ROWS_FOR_EMBEDDING = 2  # values seen once train the row that unseen values will use
_BUCKET_BITS = np.uint64(N_BUCKETS - 1)


@dataclass(frozen=True)
class Cells:
    codes: np.ndarray  # uint64 [n_cells], ascending
    sums: np.ndarray  # float32 [n_cells, n_targets + n_channels]: see `labels.evidence`
    capped: bool = False


@dataclass(frozen=True)
class Totals:
    """The part of a tally that prediction needs. Index -1 stands for an unknown value."""

    hashes: np.ndarray  # uint64 [n_values], ascending, without the bucket bits
    sums: np.ndarray  # float32 [n_values + 1, n_targets + n_channels]
    rows: np.ndarray  # int32 [n_values + 1]: each value's embedding row
    # Like `sums`, with later rows weighing more; empty unless a statistic's `recency` asks for it.
    recent: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))

    def find(self, hashes: np.ndarray) -> np.ndarray:
        return _find(self.hashes, hashes & ~_BUCKET_BITS)


@dataclass(frozen=True)
class Tally:
    cells: Cells
    values: np.ndarray  # int32 [n_cells + 1]: each cell's index in `totals`, then -1
    totals: Totals

    @property
    def buckets(self) -> np.ndarray:
        return (self.cells.codes & _BUCKET_BITS).astype(np.uint8)

    def find(self, hashes: np.ndarray, buckets: np.ndarray) -> np.ndarray:
        return _find(self.cells.codes, _codes(hashes, buckets))


def summarise(hashes: np.ndarray, buckets: np.ndarray, evidence: np.ndarray) -> Cells:
    return merge([Cells(_codes(hashes, buckets), evidence)])


def merge(parts: Sequence[Cells]) -> Cells:
    codes = np.concatenate([part.codes for part in parts])
    order = np.argsort(codes)
    sums = np.concatenate([part.sums for part in parts]).take(order, axis=0)
    distinct, _, summed = _sum_runs(codes[order], sums)
    return Cells(distinct, summed)


def partition(cells: Cells, n_partitions: int) -> list[Cells]:
    """Cut by ranges of hash, so that partitions can be merged apart and then laid end to end."""
    borders = [((index << 64) // n_partitions) & -N_BUCKETS for index in range(n_partitions)]
    cuts = [*np.searchsorted(cells.codes, np.array(borders, np.uint64)), len(cells.codes)]
    return [Cells(cells.codes[a:b], cells.sums[a:b]) for a, b in pairwise(cuts)]


def cap(cells: Cells, max_values: int, n_targets: int) -> Cells:
    """Keep the most frequent values. Only for fully merged cells, or the cut would matter."""
    hashes, values, sums = _sum_runs(cells.codes & ~_BUCKET_BITS, cells.sums)
    if len(hashes) <= max_values:
        return cells
    kept = np.zeros(len(hashes), bool)
    kept[np.argsort(-frequencies(sums, n_targets), kind="stable")[:max_values]] = True
    return Cells(cells.codes[kept[values]], cells.sums[kept[values]], capped=True)


def finish(partitions: Sequence[Cells], n_targets: int) -> Tally:
    cells = Cells(
        np.concatenate([part.codes for part in partitions]),
        np.concatenate([part.sums for part in partitions]),
        any(part.capped for part in partitions),
    )
    hashes, values, sums = _sum_runs(cells.codes & ~_BUCKET_BITS, cells.sums)
    has_row = (frequencies(sums, n_targets) >= MIN_ROWS_FOR_EMBEDDING) | (hashes == NULL_HASH)
    rows = np.append(np.where(has_row, np.cumsum(has_row), UNSEEN_ROW), UNSEEN_ROW)
    totals = Totals(hashes, np.pad(sums, ((0, 1), (0, 0))), rows.astype(np.int32))
    return Tally(cells, np.append(values, np.int32(-1)), totals)


def frequencies(sums: np.ndarray, n_targets: int) -> np.ndarray:
    """Training rows per value, by the target that has most of them labelled."""
    return sums[:, :n_targets].max(axis=1)


def _codes(hashes: np.ndarray, buckets: np.ndarray) -> np.ndarray:
    return hashes & ~_BUCKET_BITS | buckets


def _sum_runs(codes: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For sorted codes: the distinct ones, each entry's index among them, and their sums."""
    starts = np.ones(len(codes), bool)
    starts[1:] = codes[1:] != codes[:-1]
    runs = np.cumsum(starts, dtype=np.int32) - 1
    summed = np.stack([np.bincount(runs, column) for column in sums.T], axis=1, dtype=np.float32)
    return codes[starts], runs, summed


def _find(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    if not len(known):
        return np.full(len(wanted), -1, np.int32)
    order = np.argsort(wanted)  # searching in order stays in the cache
    places = np.empty(len(wanted), np.int32)
    places[order] = np.searchsorted(known, wanted[order])
    return np.where(known.take(places, mode="clip") == wanted, places, np.int32(-1))
