"""The compiled kernels, against NumPy and against the statistics that training uses."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tabray.features import kernels
from tabray.features.id_stats import build_id_stats, sum_by_subfold
from tabray.features.statistics import (
    Prior,
    StatisticSettings,
    by_time,
    entry_estimates,
    out_of_fold,
)
from tabray.table.hashing import mix

codes = st.lists(st.integers(0, 20) | st.integers(2**64 - 20, 2**64 - 1), max_size=100)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(codes, codes)
def test_searching_and_grouping_agree_with_numpy(known, wanted):
    known, wanted = np.sort(np.array(known, "u8")), np.array(wanted, "u8")
    np.testing.assert_array_equal(kernels.search(known, wanted), known.searchsorted(wanted))
    distinct, groups = kernels.group(wanted)
    np.testing.assert_array_equal(np.sort(distinct), np.unique(wanted))
    np.testing.assert_array_equal(distinct[groups], wanted)


@pytest.mark.parametrize("is_timed", [False, True])
def test_combinations_are_chosen_by_the_statistic_that_training_uses(is_timed):
    rng, prior = (
        np.random.default_rng(0),
        Prior(np.zeros(1), np.zeros(1, int), np.zeros(1, bool), 2),
    )
    hashes, subfolds = (
        mix(rng.integers(6000, size=9000)),
        np.sort(rng.integers(32, size=9000, dtype="u1")),
    )
    sums = np.column_stack([np.ones(9000), rng.normal(size=9000)]).astype("f4")
    folds = np.arange(32) // (1 if is_timed else 4)
    cuts = np.cumsum([0, *np.bincount(folds[subfolds])], dtype="i4")
    distinct, groups = kernels.group(hashes)
    seen = kernels.sums_of_other_folds(groups, len(distinct), sums, cuts, is_timed)

    stats = build_id_stats([sum_by_subfold(hashes, subfolds, sums)], 1)
    matrix = torch.from_numpy(by_time(StatisticSettings()) if is_timed else out_of_fold(folds))
    runs = [estimates for _, estimates in entry_estimates(stats, prior, [matrix])]
    assert len(runs) > 1
    expected = torch.cat(runs)[stats.find(hashes, subfolds)]
    torch.testing.assert_close(prior.estimate(torch.from_numpy(seen)), expected)
