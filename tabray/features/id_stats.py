"""Id statistics: counts and target sums for each value of a key, which are its vocabulary too.

Training rows fall into 32 subfolds, of which folds and orders are made. An entry holds the sums of
one value in one subfold, and is the same however the table is cut. Its code is the value's hash
with the subfold in the low bits, so sorting codes groups each value's entries.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from tabray.formats.records import stored_as
from tabray.table.ids import NULL_HASH
from tabray.table.split import N_SUBFOLDS

UNSEEN_ROW = 0
MIN_ROWS_FOR_EMBEDDING = 2  # values seen once train the row that unseen values will use
MAX_INDICATORS = 255
_WORTH_A_KERNEL = 2048  # searches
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

    @property
    def latest_sums(self) -> np.ndarray:
        """What a new row's statistic is made of."""
        return self.recent if len(self.recent) else self.sums


@dataclass(frozen=True)
class IdStats:
    """One key's sums over the training rows, by value and subfold and by value alone."""

    fold_sums: FoldSums
    values: np.ndarray  # int32 [n_entries + 1]: each entry's index in `totals`, then -1
    totals: Totals
    earlier: np.ndarray | None = None  # like the totals' sums: what rows before an update left
    has_subfolds: bool = True  # or all rows count as one subfold's, as no statistic is made of them

    @property
    def n_bytes(self) -> int:
        arrays = [*vars(self.fold_sums).values(), *vars(self.totals).values(), *vars(self).values()]
        return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))

    @property
    def subfolds(self) -> np.ndarray:
        return self.fold_sums.codes.astype(np.uint8) & np.uint8(_SUBFOLD_BITS)

    def sums_at_start(self) -> np.ndarray:
        return np.zeros_like(self.totals.sums) if self.earlier is None else self.earlier.copy()

    def find(self, hashes: np.ndarray, subfolds: np.ndarray) -> np.ndarray:
        return _find(self.fold_sums.codes, _codes(hashes, subfolds * self.has_subfolds))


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
        found[row] = known.hashes.take(nearest, mode="clip") if len(known.hashes) else ~wanted[row]
    return np.where(found == wanted, indices, np.int32(-1))


def sum_by_subfold(hashes: np.ndarray, subfolds: np.ndarray, row_sums: np.ndarray) -> FoldSums:
    return _in_order(unordered_sums(hashes, subfolds, row_sums))


def unordered_sums(hashes: np.ndarray, subfolds: np.ndarray, row_sums: np.ndarray) -> FoldSums:
    """The entries as they first appear, which is enough to count them."""
    return _summed(_codes(hashes, subfolds), row_sums)


def merge_sums(parts: Sequence[FoldSums]) -> FoldSums:
    joined = _end_to_end(parts)
    return _in_order(_summed(joined.codes, joined.sums))


def partition_borders(n_partitions: int) -> np.ndarray:
    """The least hash of each partition."""
    borders = [((index << 64) // n_partitions) & -N_SUBFOLDS for index in range(n_partitions)]
    return np.array(borders, np.uint64)


def partition_sums(fold_sums: FoldSums, n_partitions: int) -> list[FoldSums]:
    """Cut by ranges of hash, so that partitions can be merged apart and then laid end to end."""
    cuts = [*fold_sums.codes.searchsorted(partition_borders(n_partitions)), len(fold_sums.codes)]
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


def build_id_stats(partitions: Sequence[FoldSums], n_targets: int, rows_before: int = 0) -> IdStats:
    """The statistics of consecutive partitions, whose embedding rows follow so many others."""
    fold_sums = _end_to_end(partitions)
    hashes, values, sums = _sum_runs(fold_sums.codes & ~_SUBFOLD_BITS, fold_sums.sums)
    rows = _number_rows(hashes, sums, np.zeros(len(hashes) + 1, np.int32), n_targets)
    rows[rows != UNSEEN_ROW] += rows_before
    sums = np.pad(sums, ((0, 1), (0, 0)))
    totals = Totals(hashes, sums, rows, _common(sums, rows, n_targets))
    return IdStats(fold_sums, np.append(values, np.int32(-1)), totals)


def select_values(stats: IdStats, hashes: np.ndarray) -> IdStats:
    """The statistics of those that are known among some distinct, ascending `Totals.hashes`."""
    values = stats.totals.find(hashes)
    values, codes = values[values >= 0], stats.fold_sums.codes
    totals = subset(stats.totals, values, stats.totals.sums)
    owners, entries = spans(codes, totals.hashes, totals.hashes | _SUBFOLD_BITS)
    fold_sums = replace(
        stats.fold_sums, codes=codes[entries], sums=stats.fold_sums.sums.take(entries, 0)
    )
    earlier = None if stats.earlier is None else stats.earlier.take(np.append(values, -1), 0)
    owners = np.append(owners, -1).astype(np.int32)
    return IdStats(fold_sums, owners, totals, earlier, stats.has_subfolds)


def join_id_stats(parts: Sequence[IdStats]) -> IdStats:
    """Lays the statistics of consecutive ranges of hash end to end. No value is `common`."""

    def joined(arrays: Sequence[Any]) -> np.ndarray:
        """Of arrays that each end with the unknown value's row."""
        return np.concatenate([*(array[:-1] for array in arrays), arrays[0][-1:]])

    first, totals = parts[0], [part.totals for part in parts]
    n_before = np.cumsum([0, *(len(each.hashes) for each in totals[:-1])], dtype=np.int32)
    by_value = (joined([each.sums for each in totals]), joined([each.rows for each in totals]))
    return IdStats(
        _end_to_end([part.fold_sums for part in parts]),
        joined([part.values + n for part, n in zip(parts, n_before, strict=True)]),
        Totals(np.concatenate([each.hashes for each in totals]), *by_value, totals[0].common[:0]),
        None if first.earlier is None else joined([part.earlier for part in parts]),
        first.has_subfolds,
    )


def common_values(parts: Iterable[IdStats], n_targets: int) -> IdStats:
    """The statistics of the values that would be `common`, were the parts joined."""

    def most_frequent(part: IdStats) -> IdStats:
        counts = frequencies(part.totals.sums[:-1], n_targets)
        values = np.argpartition(counts, -min(len(counts), MAX_INDICATORS + 1))
        return select_values(part, part.totals.hashes[np.sort(values[-MAX_INDICATORS - 1 :])])

    stats = join_id_stats(list(map(most_frequent, parts)))
    common = _common(stats.totals.sums, stats.totals.rows, n_targets)
    stats = select_values(stats, stats.totals.hashes[common])
    return replace(stats, totals=replace(stats.totals, common=np.arange(len(common), dtype="i4")))


def spans(
    known: np.ndarray, firsts: np.ndarray, lasts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The index of each range [first, last] once for every known code in it, and that code's."""
    starts = search(known, firsts)
    sizes = known.searchsorted(lasts, "right") - starts
    owners = np.repeat(np.arange(len(firsts)), sizes)
    return owners, np.arange(len(owners)) + (starts - sizes.cumsum() + sizes)[owners]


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
    earlier = old.latest_sums[in_old]
    return IdStats(fold_sums, np.append(values[kept], np.int32(-1)), totals, earlier)


def frequencies(sums: np.ndarray, n_targets: int) -> np.ndarray:
    """Training rows per value, by the target that has most of them labelled."""
    return reduce(np.maximum, sums.T[:n_targets])


def _end_to_end(partitions: Sequence[FoldSums]) -> FoldSums:
    return FoldSums(
        np.concatenate([part.codes for part in partitions]),
        np.concatenate([part.sums for part in partitions]),
        any(part.capped for part in partitions),
    )


def _common(sums: np.ndarray, rows: np.ndarray, n_targets: int) -> np.ndarray:
    counts = np.append(frequencies(sums, n_targets), np.zeros(MAX_INDICATORS, np.float32))
    too_rare = np.partition(counts, -MAX_INDICATORS - 1)[-MAX_INDICATORS - 1]
    return np.flatnonzero((counts[: len(rows)] > too_rare) & (rows != UNSEEN_ROW)).astype(np.int32)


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
    return codes[starts], runs, _sum_by_group(runs, int(starts.sum()), sums)


def _summed(codes: np.ndarray, sums: np.ndarray) -> FoldSums:
    from tabray.features import kernels

    distinct, groups = kernels.group(np.ascontiguousarray(codes))
    return FoldSums(distinct, _sum_by_group(groups, len(distinct), sums))


def _sum_by_group(groups: np.ndarray, n_groups: int, sums: np.ndarray) -> np.ndarray:
    from tabray.features import kernels

    rows = np.ascontiguousarray(sums, np.float32)
    return kernels.sum_by_group(groups, n_groups, rows).astype(np.float32)


def _in_order(entries: FoldSums) -> FoldSums:
    order = np.argsort(entries.codes)
    return FoldSums(entries.codes.take(order), entries.sums.take(order, axis=0))


def _find(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    if not len(known):
        return np.full(len(wanted), -1, np.int32)
    indices = search(known, wanted).astype(np.int32, copy=False)
    return np.where(known.take(indices, mode="clip") == wanted, indices, np.int32(-1))


def search(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`known.searchsorted(wanted)`."""
    if len(wanted) < _WORTH_A_KERNEL:
        return known.searchsorted(wanted)
    from tabray.features import kernels

    return kernels.search(np.ascontiguousarray(known), np.ascontiguousarray(wanted))
