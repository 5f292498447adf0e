"""Calibration and blending, which are one thing: a weighted sum of models' raw scores."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tabray.features.labels import Label
from tabray.scoring.losses import log_probabilities, loss, row_losses

_N_FOLDS = 4
_PRIOR_ROWS = 20.0  # how firmly few validation rows are held to "equal weights, no shift"


@dataclass(frozen=True)
class Mixture:
    weights: dict[str, float]
    shift: tuple[float, ...]

    @classmethod
    def unchanged(cls, model: str, label: Label) -> "Mixture":
        return cls({model: 1.0}, (0.0,) * label.n_outputs)

    def apply(self, scores: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.array(self.shift) + sum(w * scores[model] for model, w in self.weights.items())


def fit_mixture(label: Label, scores: Mapping[str, np.ndarray], targets: np.ndarray) -> Mixture:
    """The non-negative weights and the shift with the lowest loss on these rows."""
    from scipy.optimize import minimize

    # Weights act on the departure from the constant, so that they do not trade against the shift.
    departures = np.stack([values - label.constant for values in scores.values()])
    n_models, n_rows = len(departures), max(1, len(targets))
    neutral = np.concatenate([np.full(n_models, 1 / n_models), np.zeros(label.n_outputs)])

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = (
            label.constant
            + parameters[n_models:]
            + np.tensordot(parameters[:n_models], departures, 1)
        )
        slopes = _slopes(label, mixed, targets)
        gradient = np.concatenate([np.tensordot(departures, slopes, 2), slopes.sum(axis=0)])
        pull = _PRIOR_ROWS * (parameters - neutral)
        total = row_losses(label, mixed, targets).sum() + pull @ (parameters - neutral)
        return total / n_rows, (gradient + 2 * pull) / n_rows

    bounds = [(0, None)] * n_models + [(None, None)] * label.n_outputs
    best = minimize(objective, neutral, jac=True, bounds=bounds, method="L-BFGS-B").x
    shift = best[n_models:] + (1 - best[:n_models].sum()) * label.constant
    return Mixture(dict(zip(scores, best.tolist(), strict=False)), tuple(shift.tolist()))


def cross_fitted_loss(label: Label, scores: Mapping[str, np.ndarray], targets: np.ndarray) -> float:
    """The mixture's loss on rows that did not fit it: on those that did, a blend cannot lose."""
    folds = np.arange(len(targets)) % _N_FOLDS
    mixed = np.empty((len(targets), label.n_outputs))
    for fold in np.unique(folds):
        held = folds == fold
        mixture = fit_mixture(label, {m: s[~held] for m, s in scores.items()}, targets[~held])
        mixed[held] = mixture.apply({model: values[held] for model, values in scores.items()})
    return loss(label, mixed, targets)


def _slopes(label: Label, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The derivative of each row's loss by its raw scores."""
    if label.task == "regression":
        return 2 * (scores - label.standardise(targets)[:, None])
    slopes = np.exp(log_probabilities(scores))
    slopes[np.arange(len(targets)), targets.astype(np.int64)] -= 1
    return slopes[:, -label.n_outputs :]
