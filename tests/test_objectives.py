"""One contract, for every objective."""

from functools import partial

import numpy as np
import pytest
import torch
from catboost import CatBoost, Pool
from sklearn import metrics

import tabray
from tabray.features.labels import Label
from tabray.objectives import LOSSES
from tests import tables

LABELS = {
    "binary": Label("y", "binary", (0.7, 0.3)),
    "multiclass": Label("y", "multiclass", (0.2, 0.3, 0.5)),
    **{name: Label("y", "regression", (), 4.0, 2.0, name) for name in LOSSES},
    "quantile": Label("y", "regression", (), 4.0, 2.0, "quantile", quantiles=(0.1, 0.5, 0.8)),
    "one quantile": Label("y", "regression", (), 4.0, 2.0, "quantile", quantiles=(0.9,)),
    "tweedie 1.2": Label("y", "regression", (), 4.0, 2.0, "tweedie", power=1.2),
}
REFERENCES = {
    "binary": metrics.log_loss,
    "multiclass": metrics.log_loss,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "poisson": metrics.mean_poisson_deviance,
    "tweedie": partial(metrics.mean_tweedie_deviance, power=1.5),
    "tweedie 1.2": partial(metrics.mean_tweedie_deviance, power=1.2),
    "one quantile": partial(metrics.mean_pinball_loss, alpha=0.9),
}


@pytest.fixture(params=LABELS)
def case(request):
    """An objective, with scores, targets and weights for it."""
    label, rng = LABELS[request.param], np.random.default_rng(0)
    targets = (
        rng.choice(len(label.shares), 300, p=label.shares) if label.shares else rng.poisson(4, 300)
    )
    scores = rng.normal(size=(300, label.n_outputs)) / 2
    scores = np.sort(scores) if label.quantiles else scores  # see the test of crossing
    return label.objective, scores, targets.astype(float), rng.random(300)


def test_torch_and_numpy_agree_on_the_loss_and_its_slopes(case):
    objective, scores, targets, _ = case
    members = torch.tensor(np.stack([scores, scores]), requires_grad=True)
    actual = torch.tensor(objective.in_model_units(targets)).expand(2, -1)
    (losses := objective.torch_losses(members, actual)).sum().backward()
    np.testing.assert_allclose(losses[1].detach(), objective.row_losses(scores, targets), atol=1e-9)
    np.testing.assert_allclose(members.grad[1], objective.row_slopes(scores, targets), atol=1e-9)


def test_wild_scores_give_finite_figures(case):
    objective, scores, targets, _ = case
    for figures in (
        objective.row_losses(1e4 * scores, targets),
        objective.row_slopes(1e4 * scores, targets),
        objective.predictions(1e4 * scores),
    ):
        assert np.isfinite(figures).all()


def test_information_is_positive_and_predictions_have_a_name_each(case):
    objective, scores, _, _ = case
    information = objective.information(scores, objective.likelihood_scale(0.5))
    assert information.shape == objective.curvatures(scores).shape == scores.shape
    assert (information > 0).all()
    suffixes = objective.column_suffixes(range(len(objective.shares)))
    assert objective.predictions(scores).shape == (300, len(set(suffixes)))


def test_the_constant_predicts_the_mean_or_the_shares(case):
    objective = case[0]
    (predicted,) = objective.predictions(objective.constant[None])
    np.testing.assert_allclose(predicted, objective.shares or objective.mean)


def test_the_slope_turns_a_difference_of_mean_losses_into_a_reported_one(case):
    objective = case[0]
    one, other = objective.reported(0.7), objective.reported(0.6)
    assert 0.1 * objective.reported_slope(one, other) == pytest.approx(one - other)


def test_catboost_minimises_the_same_loss(case):
    objective, scores, targets, weights = case
    actual = objective.in_model_units(targets)
    pool = Pool(scores + targets[:, None], actual, weight=weights)
    quiet = {"logging_level": "Silent", "allow_writing_files": False, "thread_count": 1}
    model = CatBoost({"loss_function": objective.catboost, "iterations": 5, **quiet})
    (curve,) = model.fit(pool, eval_set=pool).evals_result_["validation"].values()
    raw = model.predict(pool, "RawFormulaVal").reshape(scores.shape)
    reported = objective.from_catboost(actual, weights)(min(curve))
    assert reported == pytest.approx(objective.loss(raw, targets, weights), rel=1e-3)


@pytest.mark.parametrize("case", REFERENCES, indirect=True)
def test_the_reported_loss_is_scikit_learns(case, request):
    objective, scores, targets, weights = case
    reference = REFERENCES[request.node.callspec.params["case"]]
    expected = reference(targets, objective.predictions(scores).squeeze(), sample_weight=weights)
    assert objective.loss(scores, targets, weights) == pytest.approx(expected)


def test_quantiles_never_cross_and_are_scored_as_they_are_predicted():
    objective, rng = LABELS["quantile"].objective, np.random.default_rng(0)
    scores, targets = rng.normal(size=(300, 3)), rng.normal(4, 2, 300)
    predicted = objective.predictions(scores)
    assert (np.diff(predicted) >= 0).all()
    by_level = zip(predicted.T, objective.quantiles, strict=True)
    losses = [metrics.mean_pinball_loss(targets, values, alpha=q) for values, q in by_level]
    assert objective.loss(scores, targets) == pytest.approx(np.mean(losses))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "poison"}, "'poison', but must be one of rmse, .*Did you mean \"poisson\""),
        ({"set": "numeric.encoder=cfd"}, "numeric.encoder is 'cfd', but must be one of standard"),
    ],
)
def test_an_unknown_name_is_an_error(tmp_path, options, message):
    with pytest.raises(tabray.InputError, match=message):
        tabray.fit(tables.shop(50), target="spent", out=tmp_path, **options)
