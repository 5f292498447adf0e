"""Batches of whole queries."""

from collections import Counter

import numpy as np
import pytest

from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.training.shuffle import Shuffle


def batches(rows, shuffle, n_workers, first_step=0):
    """Each global batch as its lists, each of which is a tuple of row numbers."""
    steps = {}
    for rank in range(n_workers):
        step = first_step
        for window in shuffle.windows(rows, 1, first_step, rank, n_workers):
            block = Block.concatenate(window.blocks)[window.order]
            for start, stop in zip(window.cuts, window.cuts[1:], strict=False):
                batch = block[start:stop]
                cuts = 1 + np.flatnonzero(np.diff(batch.queries[:, 0]))
                lists = {tuple(rows) for rows in np.split(batch.row_number, cuts) if len(rows)}
                steps[step] = steps.get(step, set()) | lists
                step += 1
    return steps


@pytest.mark.parametrize("lengths", [[3], [1] * 70, [500], [*range(1, 40), 200, 17, 16] * 3])
def test_an_epoch_has_each_row_once_and_short_queries_whole_on_any_workers(lengths):
    queries = np.repeat(np.arange(1, 1 + len(lengths), dtype="u8"), lengths)
    block = Block.of(row_number=np.arange(len(queries), dtype="u8"), queries=queries[:, None])
    rows = Rows.hold(block[at : at + 97].to_arrow() for at in range(0, len(block), 97))
    shuffle = Shuffle(len(rows), batch_size=64, window_rows=640, seed=0, list_rows=16)
    alone = batches(rows, shuffle, 1)
    lists = [each for batch in alone.values() for each in batch]
    assert len(alone) == shuffle.steps_per_epoch
    assert sorted(row for each in lists for row in each) == list(range(len(queries)))
    assert all(len(each) <= 16 and len(set(queries[list(each)])) == 1 for each in lists)
    n_lists = Counter(queries[each[0]] for each in lists)
    assert all(n_lists[query] == 1 for query, n in enumerate(lengths, 1) if n <= 16)
    assert batches(rows, shuffle, 3) == alone
    last = len(alone) // 2
    assert batches(rows, shuffle, 2, last) == {at: b for at, b in alone.items() if at >= last}
