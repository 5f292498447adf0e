import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss, root_mean_squared_error

from tabray.features.labels import Label
from tabray.scoring.diagnosis import bands, calibration
from tabray.scoring.truth import GroundTruth

BINARY = Label("y", "binary", (0.5, 0.5))
AMOUNT = Label("y", "regression", mean=100, scale=10)


def coin_flips(n):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(n, 1))
    return logits, (rng.random(n) < expit(logits[:, 0])).astype(float)


def test_binary_calibration_is_scikit_learns():
    logits, targets = coin_flips(5000)
    observed, predicted = calibration_curve(
        targets, expit(2 * logits[:, 0]), n_bins=12, strategy="quantile"
    )
    curve = calibration(GroundTruth(BINARY, targets), 2 * logits)
    assert curve.predicted == pytest.approx(predicted)
    assert curve.observed == pytest.approx(observed)


def test_only_honest_class_probabilities_lie_on_the_diagonal():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(60_000, 4))
    targets = rng.multinomial(1, softmax(logits, axis=1)).argmax(axis=1).astype(float)
    label = Label("y", "multiclass", (0.25,) * 4)
    honest, boastful = (
        calibration(GroundTruth(label, targets), factor * logits) for factor in (1, 3)
    )
    assert honest.observed == pytest.approx(honest.predicted, abs=0.03)
    assert min(np.subtract(boastful.predicted, boastful.observed)) > 0.05


def test_a_regression_is_calibrated_in_the_targets_units():
    scores = np.repeat([1.0, -1.0], 50)[:, None]
    curve = calibration(GroundTruth(AMOUNT, np.repeat([113.0, 88.0], 50)), scores)
    assert (curve.predicted, curve.observed) == ([90, 110], [88, 113])


@pytest.mark.parametrize("n", [1, 1000])
def test_equal_predictions_are_one_point(n):
    targets = np.sort(coin_flips(n)[1])
    curve = calibration(GroundTruth(BINARY, targets), np.zeros((n, 1)))
    assert (curve.predicted, curve.observed) == ([0.5], [targets.mean()])


def test_each_band_has_the_loss_of_its_own_rows():
    logits, targets = coin_flips(600)
    counts = np.tile([0, 1, 9, 10, 11, 5000], 100)
    scores = {"network": logits, "catboost": logits / 2}
    found = bands(GroundTruth(BINARY, targets), scores, counts)
    assert [(b.name, b.n_rows) for b in found] == [
        ("unseen", 100),
        ("rare", 200),
        ("frequent", 300),
    ]
    for band, members in zip(found, ([0], [1, 9], [10, 11, 5000]), strict=True):
        rows = np.isin(counts, members)
        for model, raw in scores.items():
            assert band.losses[model] == pytest.approx(log_loss(targets[rows], expit(raw[rows])))


def test_a_band_without_rows_is_left_out():
    scores, targets = np.array([[1.0], [-2.0]]), np.array([104.0, 90.0])
    (band,) = bands(GroundTruth(AMOUNT, targets), {"network": scores}, np.array([3, 4]))
    assert band.name == "rare"
    assert band.losses["network"] == pytest.approx(root_mean_squared_error(targets, [110, 80]))
