"""Permutation importance, of any model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.scoring.truth import JointTruth

_MAX_SHUFFLED, _MAX_ROWS = 64, 4096
_PASS_CELLS = 200_000_000  # scored for one question, over all its passes


def permutation_importances(
    profile: Profile,
    valid: Rows,
    score: Callable[[Block], Mapping[str, Sequence[np.ndarray]]],
    n_models: int = 1,
) -> dict[str, dict[str, float]]:
    """By model and field, the rise in the log of the loss when the field is shuffled.

    `score` gives raw scores by model. The more models it runs, the fewer rows are taken.
    """
    spans = profile.fields.spans
    combined = {factor.name for key in profile.combinations for factor in key.key}
    chosen = sorted(spans, key=lambda name: name not in combined)[:_MAX_SHUFFLED]
    block = valid.sample(affordable_rows(profile, len(chosen) * n_models, _MAX_ROWS))
    truth = JointTruth.of(block, profile.labels)
    shuffle = np.random.default_rng(0).permutation(len(block))
    whole = {model: truth.log_loss(scores) for model, scores in score(block).items()}
    rises: dict[str, dict[str, float]] = {model: {} for model in whole}
    for name in chosen:
        array, span = spans[name]
        shuffled = getattr(block, array).copy()
        shuffled[:, span] = shuffled[shuffle, span]
        for model, scores in score(replace(block, **{array: shuffled})).items():
            rises[model][name] = truth.log_loss(scores) - whole[model]
    return rises


def affordable_rows(profile: Profile, n_passes: int, most: int) -> int:
    """How many rows can be scored so many times in a few seconds."""
    n_fields = len(profile.fields.all) + len(profile.combinations)
    n_fields += sum(field.column.width for field in profile.fields.bags) // 4
    return int(np.clip(_PASS_CELLS // (16 * n_fields * max(1, n_passes)), 512, most))
