"""Gathers id statistics over the training rows. The driver sees only their profiles."""

from collections.abc import Callable, Sequence
from functools import partial

from tabray.engine.protocol import run_one
from tabray.features.block import Block
from tabray.features.id_stats import (
    FoldSums,
    IdStats,
    build_id_stats,
    cap_values,
    merge_sums,
    partition_sums,
    sum_by_subfold,
)
from tabray.features.keys import Key, each_key
from tabray.features.labels import Label, row_sums
from tabray.features.profile import KeyProfile
from tabray.features.rows import Handle, Rows
from tabray.preprocess.sources import TableContext
from tabray.table.split import Part

ROWS_PER_PARTITION = 1_000_000
_MAX_PARTITIONS = 256

KeyStats = tuple[Handle[IdStats], ...]  # one for each key of a profile


def gather_id_stats(
    run: TableContext,
    rows: Rows,
    keys: Sequence[Key],
    labels: Sequence[Label],
    extend: Callable[[int, IdStats], IdStats] = lambda index, stats: stats,
) -> tuple[tuple[KeyProfile, ...], KeyStats]:
    """Each key's profile and statistics. `extend` adds an earlier run's, by the key's index."""
    if not keys:
        return (), ()
    engine, max_values, n_targets = run.engine, run.job.options.max_ids, len(labels)
    # It depends on the row count alone, so the cap keeps the same values on any engine.
    n_partitions = min(-(-len(rows) // ROWS_PER_PARTITION), _MAX_PARTITIONS, max_values)

    def summarise(block: Block) -> list[Sequence[FoldSums]]:
        train = block.labelled(Part.TRAIN)
        sums = row_sums(labels, train.targets, train.weight)
        by_key = (sum_by_subfold(hashes, train.subfold, sums) for hashes in each_key(keys, train))
        return list(zip(*(partition_sums(each, n_partitions) for each in by_key), strict=True))

    def merge(summaries: Sequence[Sequence[FoldSums]]) -> Sequence[FoldSums]:
        merged = map(merge_sums, zip(*summaries, strict=True))
        return [cap_values(each, max_values // n_partitions, n_targets) for each in merged]

    partitions = engine.gather(rows, summarise, merge, n_partitions)

    def finish(index: int) -> IdStats:
        fold_sums = [partition.get()[index] for partition in partitions]
        return extend(index, build_id_stats(fold_sums, n_targets))

    id_stats = engine.run([partial(finish, index) for index in range(len(keys))])

    def profiles() -> list[KeyProfile]:
        return [KeyProfile.of(k, t.get(), n_targets) for k, t in zip(keys, id_stats, strict=True)]

    return tuple(run_one(engine, profiles)), tuple(id_stats)
