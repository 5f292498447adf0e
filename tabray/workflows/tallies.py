"""Gathers the tallies of some keys over the training rows. The driver sees only their profiles."""

from collections.abc import Callable, Sequence
from functools import partial

from tabray.features import tally
from tabray.features.block import Block
from tabray.features.keys import Key, each_key
from tabray.features.labels import Label, evidence
from tabray.features.profile import KeyProfile
from tabray.features.rows import Handle, Rows
from tabray.features.tally import Cells, Tally
from tabray.table.split import Part
from tabray.workflows.engine import Engine, run_one

ROWS_PER_PARTITION = 1_000_000
_MAX_PARTITIONS = 256


def gather_tallies(
    rows: Rows,
    keys: Sequence[Key],
    labels: Sequence[Label],
    max_values: int,
    engine: Engine,
    extend: Callable[[int, Tally], Tally] = lambda index, own: own,
) -> list[tuple[KeyProfile, Handle[Tally]]]:
    """`extend` adds what an earlier run knows of the key with that index."""
    if not keys:
        return []
    n_targets = len(labels)
    # It depends on the row count alone, so the cap keeps the same values on any engine.
    n_partitions = min(-(-len(rows) // ROWS_PER_PARTITION), _MAX_PARTITIONS, max_values)

    def summarise(block: Block) -> list[Sequence[Cells]]:
        train = block.labelled(Part.TRAIN)
        sums = evidence(labels, train.targets, train.weight)
        by_key = (tally.summarise(hashes, train.bucket, sums) for hashes in each_key(keys, train))
        return list(zip(*(tally.partition(cells, n_partitions) for cells in by_key), strict=True))

    def merge(summaries: Sequence[Sequence[Cells]]) -> Sequence[Cells]:
        merged = map(tally.merge, zip(*summaries, strict=True))
        return [tally.cap(cells, max_values // n_partitions, n_targets) for cells in merged]

    partitions = engine.gather(rows, summarise, merge, n_partitions)

    def finish(index: int) -> Tally:
        cells = [partition.get()[index] for partition in partitions]
        return extend(index, tally.finish(cells, n_targets))

    tallies = engine.run([partial(finish, index) for index in range(len(keys))])

    def profiles() -> list[KeyProfile]:
        return [KeyProfile.of(k, t.get(), n_targets) for k, t in zip(keys, tallies, strict=True)]

    return list(zip(run_one(engine, profiles), tallies, strict=True))
