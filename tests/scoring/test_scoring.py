import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, root_mean_squared_error

from tabray.features.labels import Label
from tabray.scoring.blend import balanced, cross_fitted_scores, fit_blend
from tabray.scoring.truth import GroundTruth
from tabray.scoring.verdict import paired_difference

BINARY = Label("y", "binary", (0.5, 0.5))
THREE = Label("y", "multiclass", (0.2, 0.3, 0.5))
AMOUNT = Label("y", "regression", mean=100, scale=10)


def clicks(n, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(n, 1))
    return logits, (rng.random(n) < expit(logits[:, 0])).astype(float), rng


def test_losses_agree_with_scikit_learn():
    logits, targets, rng = clicks(200)
    assert BINARY.objective.loss(logits, targets) == pytest.approx(log_loss(targets, expit(logits)))
    scores, classes = rng.normal(size=(200, 3)), rng.integers(3, size=200)
    assert THREE.objective.loss(scores, classes) == pytest.approx(
        log_loss(classes, softmax(scores, 1))
    )
    amounts = rng.normal(100, 10, 200)
    expected = root_mean_squared_error(amounts, 100 + 10 * logits)
    assert AMOUNT.objective.loss(logits, amounts) == pytest.approx(expected)


def test_one_class_among_the_rows_leaves_out_the_ranking_metrics():
    assert "auc" not in GroundTruth(BINARY, np.zeros(5)).measure(np.zeros((5, 1)))


def test_calibration_undoes_overconfidence_and_bias():
    logits, targets, _ = clicks(50_000)
    blend = fit_blend(GroundTruth(BINARY, targets), {"network": 2 * logits + 1})
    assert blend.weights["network"] == pytest.approx(0.5, abs=0.02)
    assert blend.shift[0] == pytest.approx(-0.5, abs=0.03)


def test_a_blend_with_noise_gains_only_on_the_rows_that_fitted_it():
    logits, targets, rng = clicks(400)
    scores = {"good": logits, **{f"noise {i}": rng.normal(size=(400, 1)) for i in range(30)}}
    fitted = BINARY.objective.loss(
        fit_blend(GroundTruth(BINARY, targets), scores).apply(scores), targets
    )
    assert (
        fitted
        < BINARY.objective.loss(logits, targets)
        < BINARY.objective.loss(cross_fitted_scores(GroundTruth(BINARY, targets), scores), targets)
    )


@pytest.mark.parametrize("label", [BINARY, AMOUNT])
def test_equally_good_models_tie_nineteen_times_in_twenty(label):
    verdicts = []
    for seed in range(600):
        truth, targets, rng = clicks(300, seed)
        if label is AMOUNT:
            targets = 100 + 10 * (truth[:, 0] + rng.normal(size=300))
        one, other = truth + rng.normal(size=(2, 300, 1)) / 2
        verdicts.append(paired_difference(GroundTruth(label, targets), one, other).verdict)
    assert verdicts.count("tie") / 600 == pytest.approx(0.95, abs=0.025)


def test_the_verdict_names_the_better_model():
    good, targets, _ = clicks(2000)
    difference = paired_difference(GroundTruth(BINARY, targets), good, 0 * good)
    assert difference.mean == pytest.approx(BINARY.objective.loss(good, targets) - np.log(2))
    assert difference.verdict == "network"
    assert paired_difference(GroundTruth(BINARY, targets), 0 * good, good).verdict == "catboost"
    assert (
        paired_difference(GroundTruth(BINARY, targets[:1]), good[:1], 0 * good[:1]).verdict == "tie"
    )


def level_errors(drift):
    """The log of the predicted total over the true one [n, 2]: calibrated, and then balanced."""
    errors = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        rates = 0.05 * rng.lognormal(-0.125, 0.5, 45_000)
        label = Label("y", "regression", (), rng.poisson(rates[5000:]).mean(), 1.0, "poisson")
        rates = drift * rates[:5000]
        truth = GroundTruth(label, rng.poisson(rates).astype(float))
        scores = {"network": np.log(rates / drift / label.mean)[:, None] + 0.1}
        blend = fit_blend(truth, scores)
        both = (blend, balanced(blend, truth, blend.apply(scores), 40_000))
        totals = [label.objective.predictions(one.apply(scores)).sum() for one in both]
        errors.append(np.log(np.array(totals) / rates.sum()))
    return np.array(errors)


def test_balancing_halves_the_error_of_a_predicted_total_and_leaves_a_drift_alone():
    calibrated, steadied = np.sqrt(np.square(level_errors(1.0)).mean(axis=0))
    assert steadied < calibrated / 2
    np.testing.assert_array_equal(*level_errors(1.6).T)
