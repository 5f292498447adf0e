"""Calibration and blending, which are one thing: a weighted sum of models' raw scores."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tabray.features.labels import Label
from tabray.formats.records import stored_as

_N_FOLDS = 4
_PRIOR_ROWS = 20.0  # how firmly few validation rows are held to "equal weights, no shift"


@stored_as("Mixture")
@dataclass(frozen=True)
class Blend:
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
        """Only a constant needs `n_rows`."""
        weighted = (weight * scores[model] for model, weight in self.weights.items())
        return sum(weighted, np.tile(self.shift, (1 if self.weights else n_rows, 1)))


def fit_blend(
    label: Label,
    scores: Mapping[str, np.ndarray],
    targets: np.ndarray,
    row_weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> Blend:
    """The non-negative weights and the shift with the lowest loss on these rows."""
    from scipy.optimize import minimize

    # Weights act on the departure from the constant, so that they do not trade against the shift.
    departures = np.stack([values - label.objective.constant for values in scores.values()])
    n_models, n_rows = len(departures), max(1, len(targets))
    row_weights = np.ones(len(targets)) if row_weights is None else row_weights
    # The rows of a group may all say the same, so the prior counts in groups.
    prior = _PRIOR_ROWS * (1 if groups is None else n_rows / max(1, len(np.unique(groups))))
    neutral = np.concatenate([np.full(n_models, 1 / n_models), np.zeros(label.n_outputs)])

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = (
            label.objective.constant
            + parameters[n_models:]
            + np.tensordot(parameters[:n_models], departures, 1)
        )
        slopes = label.objective.row_slopes(mixed, targets) * row_weights[:, None]
        gradient = np.concatenate([np.tensordot(departures, slopes, 2), slopes.sum(axis=0)])
        pull = prior * (parameters - neutral)
        total = (label.objective.row_losses(mixed, targets) * row_weights).sum() + pull @ (
            parameters - neutral
        )
        return total / n_rows, (gradient + 2 * pull) / n_rows

    bounds = [(0, None)] * n_models + [(None, None)] * label.n_outputs
    best = minimize(objective, neutral, jac=True, bounds=bounds, method="L-BFGS-B").x
    shift = best[n_models:] + (1 - best[:n_models].sum()) * label.objective.constant
    return Blend(dict(zip(scores, best.tolist(), strict=False)), tuple(shift.tolist()))


def cross_fitted_scores(
    label: Label,
    scores: Mapping[str, np.ndarray],
    targets: np.ndarray,
    row_weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Each row's by a mixture that other rows fitted: on its own rows, a blend cannot lose."""
    units = np.arange(len(targets)) if groups is None else np.unique_inverse(groups).inverse_indices
    mixed = np.empty((len(targets), label.n_outputs))
    for fold in np.unique(folds := units % _N_FOLDS):
        held = folds == fold
        others = {model: values[~held] for model, values in scores.items()}
        about = (None if own is None else own[~held] for own in (row_weights, groups))
        blend = fit_blend(label, others, targets[~held], *about)
        mixed[held] = blend.apply({model: values[held] for model, values in scores.items()})
    return mixed
