"""Id statistics: counts and target sums for each value of a key, which are its vocabulary too.

Training rows fall into 32 subfolds, of which folds and orders are made. An entry holds the sums of
one value in one subfold, and is the same however the table is cut. Its code is the value's hash
with the subfold in the low bits, so sorting codes groups each value's entries.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from tabray.formats.records import stored_as
from tabray.table.ids import NULL_HASH
from tabray.table.split import N_SUBFOLDS

UNSEEN_ROW = 0
MIN_ROWS_FOR_EMBEDDING = 2  # values seen once train the row that unseen values will use
MAX_INDICATORS = 255
_WORTH_SORTING = 256
_SUBFOLD_BITS = np.uint64(N_SUBFOLDS - 1)


@dataclass(frozen=True)
class FoldSums:
    codes: np.ndarray  # uint64 [n_entries], ascending
    sums: np.ndarray  # float32 [n_entries, n_targets + n_channels]: see `labels.row_sums`
    capped: bool = False

    def expected_entries(self, n_targets: int, growth: float) -> float:
        """How many entries `growth` times the rows would have."""
        # The share of entries with a single row tells how fast entries still grow with rows.
        n_alone = np.sum(frequencies(self.sums, n_targets) == 1)
        return float(len(self.codes) * growth ** (n_alone / max(1, len(self.codes))))


@stored_as("Totals")
@dataclass(frozen=True)
class Totals:
    """The part of the id statistics that prediction needs. Index -1 stands for an unknown value."""

    hashes: np.ndarray  # uint64 [n_values], ascending, without the subfold bits
    sums: np.ndarray  # float32 [n_values + 1, n_targets + n_channels]
    rows: np.ndarray  # int32 [n_values + 1]: each value's embedding row
    common: np.ndarray  # int32: the most frequent values, which `onehot` tells apart
    # Sums in which far rows fade: like `sums` for a statistic's `recency`, or those of a timeline.
    recent: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))

    def find(self, hashes: np.ndarray) -> np.ndarray:
        return find_values(self.hashes, hashes)


@dataclass(frozen=True)
class IdStats:
    """One key's sums over the training rows, by value and subfold and by value alone."""

    fold_sums: FoldSums
    values: np.ndarray  # int32 [n_entries + 1]: each entry's index in `totals`, then -1
    totals: Totals
    earlier: np.ndarray | None = None  # like the totals' sums: what rows before an update left

    @property
    def subfolds(self) -> np.ndarray:
        return (self.fold_sums.codes & _SUBFOLD_BITS).astype(np.uint8)

    def sums_at_start(self) -> np.ndarray:
        return np.zeros_like(self.totals.sums) if self.earlier is None else self.earlier.copy()

    def find(self, hashes: np.ndarray, subfolds: np.ndarray) -> np.ndarray:
        return _find(self.fold_sums.codes, _codes(hashes, subfolds))


def value_hashes(hashes: np.ndarray) -> np.ndarray:
    """Hashes as `Totals` keeps them."""
    return hashes & ~_SUBFOLD_BITS


def subset(totals: Totals, values: np.ndarray, sums: np.ndarray) -> Totals:
    """Only these values, ascending, with `sums` in place of the totals'."""
    kept = np.append(values, -1)
    return Totals(totals.hashes[values], sums.take(kept, 0), totals.rows[kept], totals.common[:0])


def find_values(known: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Each hash's index among some of a `Totals.hashes`, or -1."""
    return _find(known, value_hashes(hashes))


def find_each(totals: Sequence[Totals], hashes: np.ndarray) -> np.ndarray:
    """`Totals.find` for each row of [n_keys, n]."""
    wanted, indices = hashes & ~_SUBFOLD_BITS, np.empty(hashes.shape, np.int32)
    found = np.empty_like(wanted)
    for row, known in enumerate(totals):
        indices[row] = nearest = search(known.hashes, wanted[row])
        found[row] = known.hashes.take(nearest, mode="clip")
    return np.where(found == wanted, indices, np.int32(-1))


def sum_by_subfold(hashes: np.ndarray, subfolds: np.ndarray, row_sums: np.ndarray) -> FoldSums:
    return merge_sums([FoldSums(_codes(hashes, subfolds), row_sums)])


def sums_and_entries(
    hashes: np.ndarray, subfolds: np.ndarray, row_sums: np.ndarray
) -> tuple[FoldSums, np.ndarray]:
    """`sum_by_subfold`, and each row's entry, which comes cheaper now than by a search."""
    codes = _codes(hashes, subfolds)
    order, entries = np.argsort(codes), np.empty(len(codes), np.int32)
    distinct, entries[order], summed = _sum_runs(codes[order], row_sums.take(order, axis=0))
    return FoldSums(distinct, summed), entries


def merge_sums(parts: Sequence[FoldSums]) -> FoldSums:
    codes = np.concatenate([part.codes for part in parts])
    order = np.argsort(codes)
    sums = np.concatenate([part.sums for part in parts]).take(order, axis=0)
    distinct, _, summed = _sum_runs(codes[order], sums)
    return FoldSums(distinct, summed)


def partition_sums(fold_sums: FoldSums, n_partitions: int) -> list[FoldSums]:
    """Cut by ranges of hash, so that partitions can be merged apart and then laid end to end."""
    borders = [((index << 64) // n_partitions) & -N_SUBFOLDS for index in range(n_partitions)]
    cuts = [*np.searchsorted(fold_sums.codes, np.array(borders, np.uint64)), len(fold_sums.codes)]
    return [FoldSums(fold_sums.codes[a:b], fold_sums.sums[a:b]) for a, b in pairwise(cuts)]


def cap_values(
    fold_sums: FoldSums, max_values: int, n_targets: int, inner_bits: np.uint64 | None = None
) -> FoldSums:
    """Keeps the most frequent values. Those that differ only in `inner_bits` stay or go together.

    On sums that are not fully merged, the result would depend on the parts.
    """
    hashes, values, sums = _sum_runs(fold_sums.codes & ~_SUBFOLD_BITS, fold_sums.sums)
    if len(hashes) <= max_values:
        return fold_sums
    _, owners, sums = _sum_runs(hashes & ~(inner_bits or _SUBFOLD_BITS), sums)
    order = np.argsort(-frequencies(sums, n_targets), kind="stable")
    fits = np.empty(len(sums), bool)
    fits[order] = np.bincount(owners)[order].cumsum() <= max_values
    kept = fits[owners]
    return FoldSums(fold_sums.codes[kept[values]], fold_sums.sums[kept[values]], capped=True)


def build_id_stats(partitions: Sequence[FoldSums], n_targets: int) -> IdStats:
    fold_sums = FoldSums(
        np.concatenate([part.codes for part in partitions]),
        np.concatenate([part.sums for part in partitions]),
        any(part.capped for part in partitions),
    )
    hashes, values, sums = _sum_runs(fold_sums.codes & ~_SUBFOLD_BITS, fold_sums.sums)
    rows = _number_rows(hashes, sums, np.zeros(len(hashes) + 1, np.int32), n_targets)
    counts = np.append(frequencies(sums, n_targets), np.zeros(MAX_INDICATORS + 1, np.float32))
    too_rare = np.partition(counts, -MAX_INDICATORS - 1)[-MAX_INDICATORS - 1]
    common = np.flatnonzero((counts[: len(rows)] > too_rare) & (rows != UNSEEN_ROW))
    totals = Totals(hashes, np.pad(sums, ((0, 1), (0, 0))), rows, common.astype(np.int32))
    return IdStats(fold_sums, np.append(values, np.int32(-1)), totals)


def extend_id_stats(old: Totals, new: IdStats, n_added: int, n_targets: int) -> IdStats:
    """The entries of the new rows, with the totals of all. Old values keep their embedding rows.

    Of the values that are new, only the `n_added` most frequent are kept.
    """
    fresh = np.flatnonzero(old.find(new.totals.hashes) < 0)
    ranks = np.argsort(-frequencies(new.totals.sums[fresh], n_targets), kind="stable")
    hashes = np.union1d(old.hashes, new.totals.hashes[fresh[ranks[:n_added]]])
    in_old, in_new = (np.append(known.find(hashes), -1) for known in (old, new.totals))
    sums = old.sums[in_old] + new.totals.sums[in_new]
    rows = _number_rows(hashes, sums[:-1], old.rows[in_old], n_targets)
    totals = Totals(hashes, sums, rows, _find(hashes, old.hashes[old.common]))
    values = totals.find(new.fold_sums.codes)
    kept = values >= 0
    fold_sums = FoldSums(new.fold_sums.codes[kept], new.fold_sums.sums[kept], new.fold_sums.capped)
    earlier = (old.recent if len(old.recent) else old.sums)[in_old]
    return IdStats(fold_sums, np.append(values[kept], np.int32(-1)), totals, earlier)


def frequencies(sums: np.ndarray, n_targets: int) -> np.ndarray:
    """Training rows per value, by the target that has most of them labelled."""
    return sums[:, :n_targets].max(axis=1)


def _number_rows(
    hashes: np.ndarray, sums: np.ndarray, rows: np.ndarray, n_targets: int
) -> np.ndarray:
    """Gives the next free embedding rows to the values that deserve one and have none."""
    deserves = (frequencies(sums, n_targets) >= MIN_ROWS_FOR_EMBEDDING) | (hashes == NULL_HASH)
    gets_one = np.append(deserves, False) & (rows == UNSEEN_ROW)
    return np.where(gets_one, rows.max() + np.cumsum(gets_one), rows).astype(np.int32)


def _codes(hashes: np.ndarray, subfolds: np.ndarray) -> np.ndarray:
    return hashes & ~_SUBFOLD_BITS | subfolds


def _sum_runs(codes: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct ones of some sorted codes, each code's index among them, and their sums."""
    starts = np.ones(len(codes), bool)
    starts[1:] = codes[1:] != codes[:-1]
    runs = np.cumsum(starts, dtype=np.int32) - 1
    summed = np.stack([np.bincount(runs, column) for column in sums.T], axis=1, dtype=np.float32)
    return codes[starts], runs, summed


def _find(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    if not len(known):
        return np.full(len(wanted), -1, np.int32)
    indices = search(known, wanted).astype(np.int32, copy=False)
    return np.where(known.take(indices, mode="clip") == wanted, indices, np.int32(-1))


def search(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`known.searchsorted(wanted)`."""
    if len(wanted) < _WORTH_SORTING:
        return known.searchsorted(wanted)
    order = np.argsort(wanted)  # searching in order stays in the cache
    indices = np.empty(len(wanted), np.int32)
    indices[order] = known.searchsorted(wanted[order])
    return indices
