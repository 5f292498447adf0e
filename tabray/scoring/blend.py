"""Calibration and blending, which are one thing: a weighted sum of models' raw scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tabray.features.labels import Label
from tabray.formats.records import stored_as
from tabray.scoring.truth import GroundTruth

N_FOLDS = 4
_PRIOR_ROWS = 20.0  # how firmly few validation rows are held to "equal weights, no shift"
_MOST_DEVIATIONS = 3.0  # of chance, between the validation and the training rows' means
_LEAST_RANKER_WEIGHT = 0.01  # its scores may say nothing across queries, and must keep their order


@stored_as("Mixture")
@dataclass(frozen=True)
class Blend:
    """A weight for each model's raw scores, and a shift for each output."""

    weights: dict[str, float]
    shift: tuple[float, ...]

    @classmethod
    def unchanged(cls, model: str, label: Label) -> "Blend":
        return cls({model: 1.0}, (0.0,) * label.n_outputs)

    @classmethod
    def constant(cls, label: Label) -> "Blend":
        return cls({}, tuple(label.objective.constant.tolist()))

    def uncalibrated(self, label: Label) -> "Blend":
        """The models in the same proportions, with no scale or shift."""
        if not self.weights:
            return self
        total, n_models = sum(self.weights.values()), len(self.weights)
        shares = {model: w / total if total else 1 / n_models for model, w in self.weights.items()}
        return Blend(shares, (0.0,) * label.n_outputs)

    def apply(self, scores: Mapping[str, np.ndarray], n_rows: int = 1) -> np.ndarray:
        """The blended raw scores. Only a constant needs `n_rows`."""
        weighted = (weight * scores[model] for model, weight in self.weights.items())
        return sum(weighted, np.tile(self.shift, (1 if self.weights else n_rows, 1)))


def fit_blend(truth: GroundTruth, scores: Mapping[str, np.ndarray]) -> Blend:
    """The non-negative weights and the shift with the lowest loss on these rows."""
    from scipy.optimize import minimize

    objective, targets, row_weights = truth.label.objective, truth.targets, truth.row_weights
    # Weights act on the departure from the constant, so that they do not trade against the shift.
    departures = np.stack([values - objective.constant for values in scores.values()])
    n_models, n_outputs, n_rows = len(departures), truth.label.n_outputs, max(1, len(targets))
    # The rows of a group may all be alike, so the prior counts in groups.
    group_size = 1 if truth.groups is None else n_rows / max(1, len(np.unique(truth.groups)))
    neutral = np.concatenate([np.full(n_models, 1 / n_models), np.zeros(n_outputs)])
    firmness = np.full(len(neutral), _PRIOR_ROWS * group_size)
    if truth.queries is not None:  # a ranker's scores have no level to hold on to
        firmness[n_models:] = _LEAST_RANKER_WEIGHT

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, shift = parameters[:n_models], parameters[n_models:]
        blended = objective.constant + shift + np.tensordot(weights, departures, 1)
        loss = (objective.row_losses(blended, targets) * row_weights).sum()
        slopes = objective.row_slopes(blended, targets) * row_weights[:, None]
        gradient = np.concatenate([np.tensordot(departures, slopes, 2), slopes.sum(axis=0)])
        pull = firmness * (parameters - neutral)
        return (loss + pull @ (parameters - neutral)) / n_rows, (gradient + 2 * pull) / n_rows

    least = _LEAST_RANKER_WEIGHT if truth.queries is not None and n_models == 1 else 0
    bounds = [(least, None)] * n_models + [(None, None)] * n_outputs
    best = minimize(loss_and_gradient, neutral, jac=True, bounds=bounds, method="L-BFGS-B").x
    shift = best[n_models:] + (1 - best[:n_models].sum()) * objective.constant
    return Blend(dict(zip(scores, best.tolist(), strict=False)), tuple(shift.tolist()))


def balanced(blend: Blend, truth: GroundTruth, scores: np.ndarray, n_training: int) -> Blend:
    """A blend of log-linked scores, with its level set by the training rows' mean too.

    Counts are so noisy that the validation rows alone put a predicted total off by percents. If
    their mean is the training rows' up to noise, the two are weighed by their precision.
    """
    objective, shares = truth.label.objective, truth.row_weights / truth.row_weights.sum()
    actual = objective.in_model_units(truth.targets)  # in which the training rows' mean is 1
    predicted = objective.in_model_units(objective.predictions(scores)[:, 0])
    mean = shares @ actual
    # The variances of the two estimates of what these rows' mean prediction should be.
    of_own, of_spread = (
        np.square(shares * d).sum() for d in (actual - predicted, predicted - mean)
    )
    of_training = of_spread + (of_own + of_spread) * len(actual) / n_training
    if not mean or (mean - 1) ** 2 >= _MOST_DEVIATIONS**2 * (of_own + of_training):
        return blend
    level = (mean * of_training + of_own) / (of_own + of_training)
    return replace(blend, shift=(blend.shift[0] + float(np.log(level / mean)),))


def cross_fitted_scores(truth: GroundTruth, scores: Mapping[str, np.ndarray]) -> np.ndarray:
    """Scores each row by a blend that other rows fitted: on its own rows, a blend cannot lose."""
    blended = np.empty((len(truth.targets), truth.label.n_outputs))
    for fold in np.unique(folds := truth.folds(N_FOLDS)):
        held = folds == fold
        blend = fit_blend(truth.take(~held), {model: raw[~held] for model, raw in scores.items()})
        blended[held] = blend.apply({model: raw[held] for model, raw in scores.items()})
    return blended
