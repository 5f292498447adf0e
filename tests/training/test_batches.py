from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tabray.features.block import Block
from tabray.features.encoder import Encoder
from tabray.features.key_stats import StatisticsStore
from tabray.features.rows import Rows
from tabray.training import batches
from tabray.training.shuffle import N_LANES, Shuffle
from tabray.training.workers import Workers


def numbered_rows(n_rows, n_blocks):
    empty = Block.empty()
    block = Block(*(np.zeros((n_rows, *a.shape[1:]), a.dtype) for a in vars(empty).values()))
    block = replace(block, row_number=np.arange(n_rows, dtype=np.uint64))
    return Rows.hold(block[part].to_arrow() for part in np.array_split(np.arange(n_rows), n_blocks))


def global_batches(shuffle, rows, epoch, n_workers, first_step=0):
    by_rank = [
        [
            Block.concatenate(window.blocks).row_number[window.order[start:stop]].tolist()
            for window in shuffle.windows(rows, epoch, first_step, rank, n_workers)
            for start, stop in pairwise(window.cuts)
        ]
        for rank in range(n_workers)
    ]
    return [sorted(key for part in parts for key in part) for parts in zip(*by_rank, strict=True)]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(1, 1500), st.sampled_from([1, 7, 64]), st.integers(2, 5), st.integers(0, 30))
def test_global_batches_cover_the_rows_once_whatever_the_layout(n_rows, size, n_workers, skipped):
    shuffle = Shuffle(n_rows, size, size * N_LANES, seed=1)
    expected = global_batches(shuffle, numbered_rows(n_rows, 1), 0, 1)
    assert sorted(key for batch in expected for key in batch) == list(range(n_rows))
    assert len(expected) == shuffle.steps_per_epoch
    skipped %= len(expected)
    rows = numbered_rows(n_rows, 5)
    assert global_batches(shuffle, rows, 0, n_workers, skipped) == expected[skipped:]


def test_a_sorted_table_is_mixed_anew_each_epoch():
    rows, shuffle = numbered_rows(20_000, 9), Shuffle(20_000, 128, 1024, seed=0)
    first, second = (global_batches(shuffle, rows, epoch, 1)[:-1] for epoch in (0, 1))
    assert all(abs(np.mean(np.array(batch) < 10_000) - 0.5) < 0.05 for batch in first)
    assert not set(map(tuple, first)) & set(map(tuple, second))


@pytest.mark.parametrize(("n_rows", "n_workers"), [(101, 2), (101, 3), (2, 5), (33, 2)])
def test_every_row_is_scored_exactly_once(shop_job, monkeypatch, n_rows, n_workers):
    monkeypatch.setattr(batches, "SCORING_ROWS", 16)
    data, block = shop_job.data, shop_job.data.valid.block(0, n_rows)
    rows = Rows.hold(block[part].to_arrow() for part in np.array_split(np.arange(n_rows), 4))
    encoder = Encoder(data.profile, shop_job.config.encodings, StatisticsStore(data.id_stats))
    by_rank = [
        list(batches.ScoringBatches(rows, encoder, Workers(torch.device("cpu"), rank, n_workers)))
        for rank in range(n_workers)
    ]
    assert len(set(map(len, by_rank))) == 1  # or some would wait for ever in a collective
    scored = torch.cat([batch.targets for batches in by_rank for batch in batches])
    np.testing.assert_array_equal(scored, encoder.transform(block).targets)
