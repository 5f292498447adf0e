"""Gathers id statistics over the training rows. The driver sees only their profiles."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from tabray.engine.protocol import Engine, run_one
from tabray.features.aggregates import AGGREGATES
from tabray.features.block import Block
from tabray.features.id_stats import (
    FoldSums,
    IdStats,
    Totals,
    build_id_stats,
    cap_values,
    common_values,
    merge_sums,
    partition_borders,
    partition_sums,
    select_values,
    sum_by_subfold,
)
from tabray.features.key_stats import KeyStats
from tabray.features.keys import Key, each_key, has_class
from tabray.features.labels import Label, row_sums
from tabray.features.profile import KeyProfile, Profile
from tabray.features.rows import Handle, Rows
from tabray.preprocess.sources import TableContext
from tabray.table.split import Part

ROWS_PER_PARTITION = 1_000_000
_MAX_PARTITIONS, _N_CUT_PARTS = 256, 32
_MOST_HELD_BYTES = 128 << 20  # of one key's fold sums, beyond which its statistics are sharded

Partitions = Sequence[Handle[Sequence[FoldSums]]]  # by range of hash, then by key
Builder = Callable[[], IdStats]
Extend = Callable[[int, IdStats], IdStats]  # adds an earlier run's sums to those of that index


def gather_id_stats(
    run: TableContext,
    rows: Rows,
    keys: Sequence[Key],
    labels: Sequence[Label],
    extend: Extend | None = None,
) -> tuple[tuple[KeyProfile, ...], tuple[KeyStats, ...]]:
    """Each key's profile and statistics."""
    engine, n_targets = run.engine, len(labels)
    has_subfolds = [
        bool(key[1:]) or key[0].source != "id" or run.job.uses_statistic("categorical", key[0].name)
        for key in keys
    ]

    def sums(train: Block) -> Iterator[FoldSums]:
        by_row = row_sums(labels, train.targets, train.weight)
        for hashes, is_split in zip(each_key(keys, train), has_subfolds, strict=True):
            yield sum_by_subfold(hashes, train.subfold * is_split, by_row)

    partitions = _gather(run, rows, sums, [None] * len(keys), n_targets)

    def build(index: int, some: Partitions = partitions, rows_before: int = 0) -> IdStats:
        stats = build_id_stats([each.get()[index] for each in some], n_targets, rows_before)
        return replace(extend(index, stats) if extend else stats, has_subfolds=has_subfolds[index])

    n_bytes = run_one(engine, partial(_bytes_by_key, partitions)) if keys else []
    # An update joins the earlier totals in one task, and a class's key is looked up by ranges.
    may_shard = [not has_class(key) for key in keys]
    in_parts = [
        may and n > _MOST_HELD_BYTES and not extend
        for may, n in zip(may_shard, n_bytes, strict=True)
    ]
    whole = iter(
        _finished(engine, [partial(build, at) for at in range(len(keys)) if not in_parts[at]])
    )
    id_stats = []
    for index, is_in_parts in enumerate(in_parts):
        if is_in_parts:
            stats = _sharded(
                engine, _part_builders(engine, partial(build, index), partitions), n_targets
            )
        elif (stats := next(whole)).n_bytes > 2 * _MOST_HELD_BYTES and may_shard[index] and extend:
            stats = _sharded(engine, _part_cutters(stats), n_targets)
        id_stats.append(stats)

    def profiles() -> list[KeyProfile]:
        by_key = zip(keys, id_stats, strict=True)
        return [KeyProfile.of(key, stats.each_part(), n_targets) for key, stats in by_key]

    return tuple(run_one(engine, profiles)) if keys else (), tuple(id_stats)


def gather_aggregates(
    run: TableContext, rows: Rows, profile: Profile, earlier: Callable[[int], Totals] | None = None
) -> tuple[KeyStats, ...]:
    """The sums of each of the profile's aggregates, on top of any `earlier` totals of its index."""
    encoders = [AGGREGATES[each.kind](each, profile) for each in profile.aggregates]
    inner_bits, max_values = [encoder.inner_bits for encoder in encoders], run.job.options.max_ids
    partitions = _gather(run, rows, lambda block: (e.sums(block) for e in encoders), inner_bits, 1)

    def build(index: int) -> IdStats:
        new = build_id_stats([partition.get()[index] for partition in partitions], 1)
        return encoders[index].extended(earlier(index), new, max_values) if earlier else new

    return _finished(run.engine, [partial(build, index) for index in range(len(encoders))])


def _gather(
    run: TableContext,
    rows: Rows,
    sums: Callable[[Block], Iterator[FoldSums]],
    inner_bits: Sequence[np.uint64 | None],
    n_counts: int,
) -> Partitions:
    """Merges and caps each key's `sums`, whose first `n_counts` columns are counts."""
    if not inner_bits:
        return ()
    engine, max_values = run.engine, run.job.options.max_ids
    # It depends on the row count alone, so the cap keeps the same values on any engine.
    n_partitions = min(-(-len(rows) // ROWS_PER_PARTITION), _MAX_PARTITIONS, max_values)

    def summarise(block: Block) -> list[Sequence[FoldSums]]:
        by_key = sums(block.labelled(Part.TRAIN))
        return list(zip(*(partition_sums(each, n_partitions) for each in by_key), strict=True))

    def merge(summaries: Sequence[Sequence[FoldSums]]) -> Sequence[FoldSums]:
        merged = map(merge_sums, zip(*summaries, strict=True))
        cap = partial(cap_values, max_values=max_values // n_partitions, n_targets=n_counts)
        return [cap(each, inner_bits=bits) for each, bits in zip(merged, inner_bits, strict=True)]

    return engine.gather(rows, summarise, merge, n_partitions)


def _bytes_by_key(partitions: Partitions) -> list[int]:
    sizes = [[sums.codes.nbytes + sums.sums.nbytes for sums in each.get()] for each in partitions]
    return np.sum(sizes, axis=0).tolist()


def _finished(engine: Engine, builders: Sequence[Builder]) -> tuple[KeyStats, ...]:
    """Statistics that are not sharded."""
    built = engine.run(builders)
    sizes = run_one(engine, lambda: [stats.get().n_bytes for stats in built]) if built else []
    return tuple(map(KeyStats, built, sizes))


def _sharded(engine: Engine, builders: Sequence[Builder], n_targets: int) -> KeyStats:
    """One key's statistics, from a task for each part."""
    built = _finished(engine, builders)
    (common,) = engine.run([lambda: common_values((part.get() for part in built), n_targets)])
    return KeyStats(common, sum(part.n_bytes for part in built), tuple(part.held for part in built))


def _part_builders(
    engine: Engine, build: Callable[[Partitions, int], IdStats], partitions: Partitions
) -> list[Builder]:
    """Each partition becomes a part, whose embedding rows follow those of the earlier ones."""

    def count_rows(partition: Handle[Sequence[FoldSums]]) -> int:
        return int(build([partition], 0).totals.rows.max())

    counts = [n.get() for n in engine.run([partial(count_rows, each) for each in partitions])]
    by_part = zip(partitions, accumulate(counts, initial=0), strict=False)
    return [partial(build, [partition], rows_before) for partition, rows_before in by_part]


def _part_cutters(whole: KeyStats) -> list[Builder]:
    def cut(part: int) -> IdStats:
        hashes = (stats := whole.get()).totals.hashes
        ranges = np.split(hashes, hashes.searchsorted(partition_borders(_N_CUT_PARTS))[1:])
        return select_values(stats, ranges[part])

    return [partial(cut, part) for part in range(_N_CUT_PARTS)]
