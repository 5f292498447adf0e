"""Where a model's loss comes from: its calibration, and its loss by how often an id was seen."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tabray.formats.records import stored_as
from tabray.scoring.truth import GroundTruth

FREQUENT = 10  # training rows
_BANDS = ("unseen", "rare", "frequent")
_MAX_BINS, _MIN_BIN_ROWS = 12, 40

Scores = Mapping[str, np.ndarray]  # raw [n, n_outputs], by model


@stored_as("Calibration")
@dataclass(frozen=True)
class Calibration:
    """Means over bins of about as many rows each, in order of prediction."""

    predicted: list[float]
    observed: list[float]


@stored_as("Band")
@dataclass(frozen=True)
class Band:
    """The rows whose id was unseen, rare or frequent in training."""

    name: str
    n_rows: int
    losses: dict[str, float]  # by model


@stored_as("Diagnosis")
@dataclass(frozen=True)
class Diagnosis:
    """One target's calibration and losses by id frequency, on the test rows."""

    calibration: dict[str, Calibration]  # by model
    bands: dict[str, list[Band]]  # by column


def diagnose(truth: GroundTruth, scores: Scores, counts: Mapping[str, np.ndarray]) -> Diagnosis:
    return Diagnosis(
        {model: calibration(truth, raw) for model, raw in scores.items()},
        {column: bands(truth, scores, seen) for column, seen in counts.items()},
    )


def calibration(truth: GroundTruth, scores: np.ndarray) -> Calibration:
    """The calibration curve. With many classes, it is that of the likeliest class.

    For quantiles it is their levels, and the share of rows that are at or below each.
    """
    predictions, weights = truth.label.objective.predictions(scores), truth.row_weights
    if levels := truth.label.quantiles:
        shares = np.average(truth.targets[:, None] <= predictions, axis=0, weights=weights)
        return Calibration(list(levels), shares.tolist())
    predicted, observed = predictions[:, -1], truth.targets
    if truth.label.task == "multiclass":
        predicted, observed = predictions.max(axis=1), scores.argmax(axis=1) == truth.targets
    n_bins = int(np.clip(len(predicted) // _MIN_BIN_ROWS, 1, _MAX_BINS))
    # Bins go by value, not by rank: equal predictions must not be parted by the order of rows.
    borders = np.quantile(predicted, np.arange(1, n_bins) / n_bins)
    bins = np.unique_inverse(np.searchsorted(borders, predicted)).inverse_indices
    sums = (np.bincount(bins, weights * values) for values in (predicted, observed))
    return Calibration(*((by_bin / np.bincount(bins, weights)).tolist() for by_bin in sums))


def bands(truth: GroundTruth, scores: Scores, counts: np.ndarray) -> list[Band]:
    """The bands that have rows. `counts` [n] are the training rows of each row's id."""
    band_of_row = np.digitize(counts, [1, FREQUENT])
    return [
        Band(name, int(rows.sum()), {model: truth.loss(raw, rows) for model, raw in scores.items()})
        for index, name in enumerate(_BANDS)
        if (rows := band_of_row == index).any()
    ]
