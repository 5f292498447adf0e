import numpy as np
import pytest

from tabray.features.labels import Label
from tabray.scoring.ensemble import ScoredModel, select_ensemble
from tabray.scoring.truth import GroundTruth, JointTruth

LABEL, UNLIMITED = Label("y", "regression"), np.array([np.inf])


def models(seed, n_rows=4000, **errors):
    """The truth, and candidates that cost one each and are off by independent errors."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(n_rows, 1))
    truth = JointTruth([LABEL], GroundTruth(LABEL, signal + rng.normal(size=(n_rows, 1))))
    return truth, {
        name: ScoredModel([signal + error * rng.normal(size=(n_rows, 1))], np.ones(1))
        for name, error in errors.items()
    }


@pytest.mark.parametrize("seed", range(3))
def test_a_worse_model_joins_if_it_errs_apart_and_a_bad_one_does_not(seed):
    ensemble = select_ensemble(*models(seed, best=0.5, worse=0.7, bad=9), UNLIMITED)
    assert ensemble.chosen == ["best", "worse"]
    together = 1 + 1 / (1 / 0.5**2 + 1 / 0.7**2)  # the variance that the best weights leave
    assert ensemble.gain == pytest.approx(np.log(1.25 / together) / 2, abs=0.01)


@pytest.mark.parametrize("limit", [0.5, 1, 2, 3])
def test_the_limits_hold_but_the_first_is_always_there(limit):
    truth, candidates = models(0, poor=3, **dict.fromkeys("abcdef", 0.8))
    chosen = select_ensemble(truth, candidates, np.array([limit])).chosen
    assert (chosen[0], len(chosen)) == ("poor", max(1, limit))


def test_cross_fitting_sees_through_gains_that_are_chance():
    noisy = dict.fromkeys(map(str, range(40)), 0.6)
    losses = []
    for seed in range(10):
        truth, candidates = models(seed, 200, exact=0, **noisy)
        found = select_ensemble(truth, candidates, UNLIMITED)
        losses.append(
            found.log_error - select_ensemble(truth, {"": candidates["exact"]}, UNLIMITED).log_error
        )
    assert np.mean(losses) > 0  # though each fold's picks beat the exact model on that fold


def test_it_pays_for_a_gain_that_is_neither_tiny_nor_within_the_noise():
    def share_that_pay(n_rows, error):
        found = (models(seed, n_rows, a=error, b=error) for seed in range(20))
        return np.mean([select_ensemble(*each, UNLIMITED).pays for each in found])

    assert share_that_pay(20_000, 0.2) == 1  # a gain of 1%
    assert share_that_pay(20_000, 0.03) == 0  # of 0.02%
    assert share_that_pay(40, 0.1) <= 0.5  # of 0.25%, where the standard error is 1%


@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_a_few_rows_are_enough_to_choose(n_rows):
    assert select_ensemble(*models(0, n_rows, a=1, b=1), UNLIMITED).chosen[0] == "a"
