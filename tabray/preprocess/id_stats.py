"""Gathers id statistics over the training rows. The driver sees only their profiles."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from tabray.engine.protocol import run_one
from tabray.features.aggregates import AGGREGATES
from tabray.features.block import Block
from tabray.features.id_stats import (
    FoldSums,
    IdStats,
    Totals,
    build_id_stats,
    cap_values,
    merge_sums,
    partition_sums,
    sum_by_subfold,
)
from tabray.features.keys import Key, each_key
from tabray.features.labels import Label, row_sums
from tabray.features.profile import KeyProfile, Profile
from tabray.features.rows import Handle, Rows
from tabray.preprocess.sources import TableContext
from tabray.table.split import Part

ROWS_PER_PARTITION = 1_000_000
_MAX_PARTITIONS = 256

KeyStats = tuple[Handle[IdStats], ...]  # one for each key of a profile, then for each aggregate
Extend = Callable[[int, IdStats], IdStats]  # adds an earlier run's sums to those of that index


def gather_id_stats(
    run: TableContext,
    rows: Rows,
    keys: Sequence[Key],
    labels: Sequence[Label],
    extend: Extend = lambda index, stats: stats,
) -> tuple[tuple[KeyProfile, ...], KeyStats]:
    """Each key's profile and statistics."""

    def sums(train: Block) -> Iterator[FoldSums]:
        by_row = row_sums(labels, train.targets, train.weight)
        return (sum_by_subfold(hashes, train.subfold, by_row) for hashes in each_key(keys, train))

    id_stats = _gather(run, rows, sums, [None] * len(keys), len(labels), extend)

    def profiles() -> list[KeyProfile]:
        return [KeyProfile.of(k, t.get(), len(labels)) for k, t in zip(keys, id_stats, strict=True)]

    return tuple(run_one(run.engine, profiles)) if keys else (), id_stats


def gather_aggregates(
    run: TableContext, rows: Rows, profile: Profile, earlier: Callable[[int], Totals] | None = None
) -> KeyStats:
    """The sums of each of the profile's aggregates, on top of any `earlier` totals of its index."""
    encoders = [AGGREGATES[each.kind](each, profile) for each in profile.aggregates]
    max_values = run.job.options.max_ids

    def extend(index: int, new: IdStats) -> IdStats:
        return encoders[index].extended(earlier(index), new, max_values) if earlier else new

    inner_bits = [encoder.inner_bits for encoder in encoders]
    return _gather(run, rows, lambda b: (e.sums(b) for e in encoders), inner_bits, 1, extend)


def _gather(
    run: TableContext,
    rows: Rows,
    sums: Callable[[Block], Iterator[FoldSums]],
    inner_bits: Sequence[np.uint64 | None],
    n_counts: int,
    extend: Extend,
) -> KeyStats:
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

    partitions = engine.gather(rows, summarise, merge, n_partitions)

    def finish(index: int) -> IdStats:
        stats = build_id_stats([partition.get()[index] for partition in partitions], n_counts)
        return extend(index, stats)

    return tuple(engine.run([partial(finish, index) for index in range(len(inner_bits))]))
