"""Brings each query's rows together, wherever in the table they were."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tabray.engine.protocol import run_one
from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.id_stats import partition_borders
from tabray.features.rows import Handle, Rows
from tabray.preprocess.sources import TableContext
from tabray.scoring.truth import JointTruth
from tabray.table.hashing import mix
from tabray.training.job import TrainingData

_PARTITION_BYTES, _MAX_PARTITIONS = 48 << 20, 1024


def sort_by_query(
    run: TableContext, rows: Rows, finish: Callable[[Block], Block] = lambda block: block
) -> Rows:
    """The rows by their query's hash, and within it at random. `finish` gets whole queries."""
    n_partitions = min(-(-rows.n_bytes // _PARTITION_BYTES), _MAX_PARTITIONS)

    def partition(block: Block) -> list[Block]:
        block = _sorted(block)
        cuts = np.searchsorted(np.asarray(block.query), partition_borders(n_partitions))
        return [block[start:stop] for start, stop in pairwise([*cuts, len(block)])]

    def merge(parts: Sequence[Block]) -> Block:
        return finish(_sorted(Block.concatenate(parts)))

    partitions = run.engine.gather(rows, partition, merge, n_partitions)
    return run.engine.read([partial(_tables, each) for each in partitions])


def check_queries(run: TableContext, data: TrainingData) -> None:
    """Refuses a table whose validation rows have nothing to put in order."""
    if not (query := data.profile.fields.query):
        return

    def unranked() -> list[str]:
        truths = JointTruth.of(data.valid.block(), data.profile.labels).by_target.values()
        return [truth.label.name for truth, _ in truths if truth.metric != truth.label.metric]

    for target in run_one(run.engine, unranked):
        raise InputError(
            f'In {run.sources.data.name}, no query of "{query.name}" has validation rows that '
            f'differ in "{target}", so no order can be scored. Check --query, or keep each query '
            f"whole with --group {query.name}."
        )


def _sorted(block: Block) -> Block:
    return block[np.lexsort((mix(block.row_number), np.asarray(block.query)))]


def _tables(partition: Handle[Block]) -> Iterator[pa.Table]:
    if len(block := partition.get()):
        yield block.to_arrow()
