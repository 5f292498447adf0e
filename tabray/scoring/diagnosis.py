"""Where a model's loss comes from: its calibration, and its loss by how often an id was seen."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tabray.features.labels import Label

FREQUENT = 10  # training rows
_BANDS = ("unseen", "rare", "frequent")
_MAX_BINS, _MIN_BIN_ROWS = 12, 40

Scores = Mapping[str, np.ndarray]  # raw [n, n_outputs], by model


@dataclass(frozen=True)
class Calibration:
    """Means over bins of about as many rows each, in order of prediction."""

    predicted: list[float]
    observed: list[float]


@dataclass(frozen=True)
class Band:
    """The rows whose id was unseen, rare or frequent in training."""

    name: str
    n_rows: int
    losses: dict[str, float]  # by model


@dataclass(frozen=True)
class Diagnosis:
    """One target's calibration and losses by id frequency, on the test rows."""

    calibration: dict[str, Calibration]  # by model
    bands: dict[str, list[Band]]  # by column


def diagnose(
    label: Label,
    scores: Scores,
    targets: np.ndarray,
    counts: Mapping[str, np.ndarray],
    weights: np.ndarray | None = None,
) -> Diagnosis:
    return Diagnosis(
        {model: calibration(label, raw, targets, weights) for model, raw in scores.items()},
        {column: bands(label, scores, targets, seen, weights) for column, seen in counts.items()},
    )


def calibration(
    label: Label, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None
) -> Calibration:
    """With many classes: the likeliest one's probability, against how often it was right."""
    predictions = label.objective.predictions(scores)
    predicted, observed = predictions[:, -1], targets
    if label.task == "multiclass":
        predicted, observed = predictions.max(axis=1), scores.argmax(axis=1) == targets
    n_bins = int(np.clip(len(targets) // _MIN_BIN_ROWS, 1, _MAX_BINS))
    # Bins go by value, not by rank: equal predictions must not be parted by the order of rows.
    borders = np.quantile(predicted, np.arange(1, n_bins) / n_bins)
    bins = np.unique_inverse(np.searchsorted(borders, predicted)).inverse_indices
    weights = np.ones(len(bins)) if weights is None else weights
    sums = (np.bincount(bins, weights * values) for values in (predicted, observed))
    return Calibration(*((own / np.bincount(bins, weights)).tolist() for own in sums))


def bands(
    label: Label,
    scores: Scores,
    targets: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray | None = None,
) -> list[Band]:
    """`counts` [n] are the training rows of each row's id. A band without rows is left out."""
    weights = np.ones(len(counts)) if weights is None else weights
    band_of_row = np.digitize(counts, [1, FREQUENT])
    return [
        Band(
            name,
            int(rows.sum()),
            {
                model: label.objective.loss(raw[rows], targets[rows], weights[rows])
                for model, raw in scores.items()
            },
        )
        for index, name in enumerate(_BANDS)
        if (rows := band_of_row == index).any()
    ]
