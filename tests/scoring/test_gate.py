"""The gate, the interval over blocks of time, and the reasons for giving no verdict."""

import numpy as np
import pytest

from tabray.features.labels import Label
from tabray.pipeline.score import TargetScores
from tabray.pipeline.select import select_model
from tabray.scoring import caveats
from tabray.scoring.gate import Gate
from tabray.scoring.truth import GroundTruth
from tabray.scoring.verdict import paired_difference

AMOUNT, BINARY = Label("y", "regression"), Label("y", "binary", (0.5, 0.5))


def equally_good(seed):
    """Two predictors of one table, whose errors are partly those of the day."""
    rng = np.random.default_rng(seed)
    n_days = rng.integers(5, 60)
    day = np.repeat(np.arange(n_days), rng.integers(10, 200, n_days))
    one, other, targets = (
        (rng.normal(size=n_days)[day] + rng.normal(size=len(day)))[:, None] for _ in range(3)
    )
    times = 19_000 + day + rng.random(len(day)) * 0.99
    scores = {"network": one, "catboost": other}
    return TargetScores(AMOUNT, targets[:, 0], scores=scores, counts={}, times=times, unit="days")


def test_an_interval_over_days_holds_zero_where_one_over_rows_does_not():
    by_days = by_rows = 0
    for seed in range(200):
        test = equally_good(seed)
        scores, by_day = test.scores.values(), GroundTruth(AMOUNT, test.targets, groups=test.draws)
        by_days += paired_difference(by_day, *scores).verdict == "tie"
        by_rows += paired_difference(test, *scores).verdict == "tie"
    assert by_days >= 180
    assert by_rows < 100


def noisy(n_rows, *errors, seed=0):
    """Targets, and predictors of them whose own errors have those sizes."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=n_rows)
    predictors = [(truth + size * rng.normal(size=n_rows))[:, None] for size in errors]
    return Gate(GroundTruth(AMOUNT, truth + rng.normal(size=n_rows))), *predictors


def test_chance_seldom_passes_and_a_real_gain_does():
    gates = [noisy(500, 0.3, 0.3, 0.8, seed=seed) for seed in range(200)]
    assert sum(gate.passes(one, same) for gate, one, same, _ in gates) <= 16
    assert all(gate.passes(one, worse) for gate, one, _, worse in gates)


def test_a_sure_but_tiny_gain_does_not_pay_for_a_larger_model():
    gate, exact = noisy(2_000_000, 0)
    rival = exact + 0.035  # 0.06% worse
    assert paired_difference(gate.truth, exact, rival).verdict == "network"
    assert gate.choose({"network": rival, "blend": exact}) == "network"
    assert gate.choose({"network": exact + 0.1, "blend": exact}) == "blend"


def test_rows_that_lack_a_rare_class_do_not_show_that_it_never_comes():
    gate, constant = Gate(GroundTruth(BINARY, np.zeros(2000))), np.full((2000, 1), np.log(0.0005))
    assert gate.choose({"constant": constant, "network": constant - 5}) == "constant"


def test_one_odd_row_of_twenty_does_not_ship_the_constant():
    gate, constant = Gate(GroundTruth(BINARY, np.ones(20))), np.zeros((20, 1))
    mostly_right = np.append(-15.0, np.full(19, 5.0))[:, None]
    assert gate.choose({"constant": constant, "network": mostly_right}) == "network"
    assert gate.choose({"constant": constant, "network": -mostly_right}) == "constant"


def test_without_rows_nothing_passes():
    gate, good, bad = noisy(100, 0, 5)
    gate = Gate(gate.truth, rows=np.zeros(100, bool))
    assert gate.choose({"old": bad, "new": good}) == "old"


@pytest.mark.parametrize(
    ("label", "targets", "weights", "draws", "reason"),
    [
        (AMOUNT, np.arange(99.0), None, None, "number 99"),
        (AMOUNT, np.arange(500.0), np.append(1e4, np.ones(499)), None, "count for 1,"),
        (BINARY, np.arange(5000) < 9, None, None, "All but 9"),
        (AMOUNT, np.arange(300.0), None, np.arange(300) % 3, "are from 3. Test on a longer"),
    ],
)
def test_too_few_rows(label, targets, weights, draws, reason):
    (found,) = caveats.too_few_rows(GroundTruth(label, targets, weights, draws), "days")
    assert reason in found
    enough = GroundTruth(label, np.arange(100) % 2, None, np.arange(100) % 4)
    assert not caveats.too_few_rows(enough, "days")


@pytest.mark.parametrize(
    ("error", "ships_blend", "shipped"),
    [(0.7, None, "blend"), (0.7, False, "network"), (0.02, None, "network"), (0.02, True, "blend")],
)
def test_a_search_may_rule_the_blend_in_or_out(error, ships_blend, shipped):
    signal, noise, one, other = np.random.default_rng(0).normal(size=(4, 5000, 1))
    scores = {"network": signal + error * one, "catboost": signal + error * other}
    valid = TargetScores(
        AMOUNT, (signal + noise)[:, 0], scores=scores, counts={}, times=None, unit="times"
    )
    ranked = ["constant", "network", "catboost", "blend"]
    selection = select_model(valid, None, ranked, ships_blend=ships_blend)
    assert (selection.spec.shipped, list(selection.spec.blends)[-1]) == (shipped, "blend")
    assert any("ensemble.max_mb" in note for note in selection.notes) == (ships_blend is False)
