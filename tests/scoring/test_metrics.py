"""One contract, for every metric."""

import numpy as np
import pytest

from tabray.scoring.metrics import METRICS

CASES = [(name, task) for name, metric in METRICS.items() for task in metric.tasks]
every_metric = pytest.mark.parametrize(("name", "task"), CASES)


def predicted(task, noise, n_rows=400):
    """Predictions that are off by so much noise, and their targets."""
    rng = np.random.default_rng(0)
    if task == "regression":
        targets = rng.lognormal(size=n_rows)
        return (targets * rng.lognormal(0, noise, n_rows))[:, None], targets
    targets = rng.integers(n_classes := 2 if task == "binary" else 4, size=n_rows)
    odds = np.exp(np.eye(n_classes)[targets] + rng.normal(0, noise, (n_rows, n_classes)))
    return odds / odds.sum(axis=1, keepdims=True), targets.astype(float)


@pytest.mark.parametrize(("name", "task"), [case for case in CASES if METRICS[case[0]].better])
def test_closer_predictions_are_better_in_its_direction(name, task):
    close, far = (METRICS[name].compute(*predicted(task, noise), None) for noise in (0.3, 2))
    assert close < far if METRICS[name].better == "lower" else close > far


@every_metric
def test_rows_can_be_resampled_by_their_weights_in_any_order(name, task):
    (predictions, targets), compute = predicted(task, 1), METRICS[name].compute
    drawn = np.random.default_rng(1).integers(len(targets), size=len(targets))
    weighted = compute(predictions, targets, np.bincount(drawn, minlength=len(targets)))
    assert weighted == pytest.approx(compute(predictions[drawn], targets[drawn], None))
    assert weighted != pytest.approx(compute(predictions, targets, None))


@every_metric
@pytest.mark.filterwarnings("error")
def test_a_single_row_gives_a_figure_or_nan(name, task):
    assert not np.isinf(METRICS[name].compute(*predicted(task, 1, n_rows=1), None))
