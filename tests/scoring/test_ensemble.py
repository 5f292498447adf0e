import numpy as np
import pytest

from tabray.features.labels import Label
from tabray.scoring.ensemble import Candidate, greedy_picks, select_ensemble
from tabray.scoring.truth import GroundTruth, JointTruth

LABEL, UNLIMITED = Label("y", "regression"), np.array([np.inf])


def models(seed, n_rows=4000, **errors):
    """The truth, and candidates that cost one each and are off by independent errors."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(n_rows, 1))
    truth = JointTruth([LABEL], GroundTruth(LABEL, signal + rng.normal(size=(n_rows, 1))))
    return truth, {
        name: Candidate([signal + error * rng.normal(size=(n_rows, 1))], np.ones(1))
        for name, error in errors.items()
    }


@pytest.mark.parametrize("seed", range(3))
def test_a_worse_model_joins_if_it_errs_apart_and_a_copy_or_a_bad_one_does_not(seed):
    truth, candidates = models(seed, best=0.5, worse=0.7, bad=5)
    candidates["copy"] = Candidate([1.3 * candidates["best"].scores[0] + 1], np.ones(1))
    picks = select_ensemble(truth, candidates, "best", UNLIMITED)
    assert set(picks) == {"best", "worse"}
    assert picks.count("worse") / len(picks) == pytest.approx(0.25 / 0.74, abs=0.1)


@pytest.mark.parametrize("limit", [0.5, 1, 2, 3])
def test_the_limits_hold_but_the_first_is_always_there(limit):
    truth, candidates = models(0, **dict.fromkeys("abcdef", 0.8))
    picks = select_ensemble(truth, candidates, "c", np.array([limit]))
    assert (picks[0], len(set(picks))) == ("c", max(1, limit))


def test_cross_fitting_sees_through_gains_that_are_chance():
    n_greedy = n_selected = 0
    for seed in range(10):
        truth, candidates = models(seed, 100, exact=0, **{str(n): 0.6 for n in range(40)})
        n_greedy += len(set(greedy_picks(truth, candidates, "exact", UNLIMITED)))
        n_selected += len(set(select_ensemble(truth, candidates, "exact", UNLIMITED)))
    assert n_selected < n_greedy / 2
