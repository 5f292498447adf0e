from itertools import permutations, product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tabray.features import statistics
from tabray.features.id_stats import (
    build_id_stats,
    cap_values,
    merge_sums,
    partition_sums,
    sum_by_subfold,
)
from tabray.features.statistic_encoder import StatisticEncoder
from tabray.features.statistics import Prior, StatisticSettings
from tabray.table.hashing import mix, uniform

PRIOR = Prior(np.array([0.05], "f4"), np.array([0]), np.array([True]), weight=1.0)


def row_sums(targets):
    return np.array([[1, target] for target in targets], "f4")


def one_value(targets, subfolds=None):
    """The id statistics of one value, by default with a row in each subfold."""
    subfolds = np.array(subfolds or range(len(targets)), "u1")
    hashes = np.full(len(targets), 1 << 40, "u8")
    return build_id_stats([sum_by_subfold(hashes, subfolds, row_sums(targets))], n_targets=1)


def by_row(name, targets, draw=0.5):
    evidence = torch.from_numpy(row_sums(targets))
    totals = 0 * evidence + evidence.sum(dim=0)
    estimates = statistics.row_estimates(
        name, totals, evidence, PRIOR, lambda _: torch.tensor(draw)
    )
    return estimates[:, 1].numpy()


def by_entry(stats, matrices):
    seen = list(map(torch.from_numpy, matrices))
    return torch.cat([part for _, part in statistics.entry_estimates(stats, PRIOR, seen)]).numpy()


@pytest.mark.parametrize(
    ("recency", "lag", "counts", "sums"),
    [
        (0, 0, [0, 1, 2, 3], [0, 0, 1, 2]),
        (32, 0, [0, 1, 1.5, 1.75], [0, 0, 1, 1.5]),
        (32, 1 / 32, [0, 0, 1, 1.5], [0, 0, 0, 1]),
    ],
)
def test_by_time_old_rows_fade_and_the_latest_are_hidden(recency, lag, counts, sums):
    latest = one_value([0, 1, 1, 0], [28, 29, 30, 31])
    chosen = StatisticSettings(recency=recency, lag=lag)
    seen_counts, means = by_entry(latest, [statistics.by_time(chosen)]).T
    assert seen_counts.tolist() == counts
    assert means * (seen_counts + 1) - 0.05 == pytest.approx(sums, abs=1e-6)
    final = statistics.faded_totals(latest, chosen)
    assert final[0].tolist() == ([1.875, 0.75] if recency else [4, 2])


def test_ordered():
    estimates = by_entry(one_value([0, 1, 1, 0]), [statistics.ordered(np.arange(32))])
    assert estimates[:, 1] == pytest.approx([0.05, 0.025, 0.35, 0.5125])
    assert estimates[:, 0].tolist() == [0, 1, 2, 3]


def test_by_time_a_row_sees_strictly_earlier_subfolds_only():
    counted, rng = one_value([1, 1, 0], subfolds=[3, 3, 9]), np.random.default_rng(0)
    estimates = by_entry(counted, statistics.visibilities(StatisticSettings("ordered"), True, rng))
    assert estimates[:, 1] == pytest.approx([0.05, 2.05 / 3])


def test_greedy_loo_and_analytic():
    assert by_row("greedy", [0, 1, 1, 0]) == pytest.approx([0.41] * 4)
    assert by_row("loo", [0, 1, 1, 0])[:2] == pytest.approx([2.05 / 4, 1.05 / 4])
    assert by_row("analytic", [0, 1, 1, 0])[:2] == pytest.approx([0.345486, 0.185764], abs=1e-6)


@pytest.mark.parametrize("n_rows", range(1, 8))
def test_analytic_is_the_mean_over_all_orders(n_rows):
    targets = np.random.default_rng(n_rows).integers(2, size=n_rows).tolist()
    orders = ([*order, *range(n_rows, 32)] for order in permutations(range(n_rows)))
    every_order = by_entry(one_value(targets), map(statistics.ordered, orders))
    assert by_row("analytic", targets) == pytest.approx(every_order[:, 1], rel=1e-4)


def test_kfold_and_holdout():
    counted = one_value([1, 1, 0, 1], subfolds=[0, 1, 2, 31])
    folds = by_entry(counted, [statistics.out_of_fold(np.arange(32) % 2)])
    assert folds[:, 1] == pytest.approx([2.05 / 3, 1.05 / 3, 2.05 / 3, 1.05 / 3])
    assert by_entry(counted, [statistics.holdout()])[-1] == pytest.approx([3, 2.05 / 4])


def test_beta_gives_the_posteriors_spread_and_count_no_target():
    estimate = PRIOR.estimate(torch.from_numpy(one_value([0, 1, 1, 0]).totals.sums[0]))
    beta, count = (
        StatisticEncoder(StatisticSettings(name), PRIOR, 0.0).inputs(estimate).numpy()
        for name in ("beta", "count")
    )
    assert beta[2] == pytest.approx(np.sqrt(2.05 * 2.95 / (5**2 * 6)))
    assert count == pytest.approx([np.log(5) / 2])


@pytest.mark.parametrize(("n_rows", "accuracy"), [(5, 0.6915), (21, 0.6915), (101, 0.540)])
def test_noisy_loo_hides_the_rows_own_target_this_well(n_rows, accuracy):
    totals = one_value([1] * (n_rows // 2) + [0] * (n_rows // 2 + 1), [0] * n_rows).totals
    row_numbers = np.arange(400_000, dtype=np.uint64)
    evidence = row_sums([0, 1]).repeat(len(row_numbers) // 2, axis=0)
    encoder = StatisticEncoder(
        StatisticSettings("noisy_loo"), Prior(PRIOR.means, PRIOR.targets, ~PRIOR.is_share, 1), 0.0
    )
    draws, sums = (
        torch.from_numpy(uniform(row_numbers, 0, "noise")),
        torch.from_numpy(totals.sums[0]),
    )
    _, noisy = encoder.by_row(sums, torch.from_numpy(evidence), lambda _: draws).numpy().T
    assert np.mean((noisy < np.median(noisy)) == evidence[:, 1]) == pytest.approx(
        accuracy, abs=0.003
    )
    assert by_row("noisy_loo", [1], draw=0.999) == pytest.approx([0.05])


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 300), st.lists(st.integers(0, 300), max_size=5), st.integers(1, 4))
def test_merging_does_not_depend_on_the_cuts(n_rows, cuts, n_partitions):
    rng = np.random.default_rng(n_rows)
    hashes, subfolds = mix(rng.integers(20, size=n_rows)), rng.integers(32, size=n_rows, dtype="u1")
    sums = rng.integers(3, size=(n_rows, 2)).astype("f4")
    pieces = zip(
        *(np.split(array, sorted(cuts)) for array in (hashes, subfolds, sums)), strict=True
    )
    parts = [partition_sums(sum_by_subfold(*piece), n_partitions) for piece in pieces]
    merged = build_id_stats([merge_sums(part) for part in zip(*parts, strict=True)], 1)
    whole = build_id_stats([sum_by_subfold(hashes, subfolds, sums)], 1)
    for name in ("fold_sums", "totals"):
        np.testing.assert_equal(vars(getattr(merged, name)), vars(getattr(whole, name)))
    assert merged.totals.sums.sum() == sums.sum()


def test_the_cap_keeps_the_most_frequent_values():
    values = np.array([value for value, _ in product(range(10), range(10)) if _ <= value])
    fold_sums = sum_by_subfold(
        mix(values), np.zeros(len(values), "u1"), row_sums([0] * len(values))
    )
    totals = build_id_stats([cap_values(fold_sums, 3, 1)], 1).totals
    assert (totals.find(mix(np.arange(10))) >= 0).tolist() == [False] * 7 + [True] * 3
