"""Columns that tell the target too well to be believed."""

import numpy as np
import pandas as pd

from tabray.features.block import Block
from tabray.features.profile import Profile

_N_BINS, _MAX_RANKED = 256, 20_000
_MIN_ROWS = 10  # that differ from the commonest target, or agreement may be chance
_TOO_WELL = {"binary": 0.9, "multiclass": 0.9, "regression": 0.98}
_FEW_VALUES = 30  # beyond the classes: a column with more names things, and is no copy


def find_leaks(sample: Block, profile: Profile) -> dict[str, list[str]]:
    """Warnings for each target, from a sample of the training rows."""
    fields, found = profile.fields, {}
    for label, targets in zip(profile.labels, sample.targets.T, strict=True):
        known, warnings = np.flatnonzero(~np.isnan(targets)), []
        is_amount, enough = label.task == "regression", _TOO_WELL[label.task]
        targets = pd.Series(targets[known]).rank().to_numpy() if is_amount else targets[known]
        for field, key, hashes in zip(fields.ids, profile.keys, sample.hashes.T, strict=False):
            if agreement(hashes[known], targets, is_amount) < enough:
                continue
            if key.n_values <= _FEW_VALUES + len(label.shares):
                warnings.append(_gives_away(field.column.name, label.name))
            elif not profile.time and not fields.group:
                name = field.column.name
                warnings.append(
                    f'"{name}" all but determines "{label.name}", so a random split rewards '
                    f"remembering its ids. To predict for new ones, pass --group {name}."
                )
        few = slice(None, None, 1 + len(known) // _MAX_RANKED)
        for field, values in zip(fields.numbers, sample.numbers.T, strict=True):
            ranks = pd.Series(values[known[few]]).rank(method="min", na_option="top").to_numpy() - 1
            bins = ranks // max(4, len(ranks) // _N_BINS)
            if not field.aspect and agreement(bins, targets[few], is_amount) >= enough:
                warnings.append(_gives_away(field.name, label.name))
        found[label.name] = list(dict.fromkeys(warnings))[:5]
    return found


def _gives_away(column: str, target: str) -> str:
    return (
        f'"{column}" all but equals "{target}", which looks like a leak. If it is not known when '
        f"you predict, pass --ignore {column}."
    )


def agreement(values: np.ndarray, targets: np.ndarray, is_amount: bool) -> float:
    """1 if rows that share a value always share their target; about 0 if no more than any do."""
    _, owners, counts = np.unique(values, return_inverse=True, return_counts=True)
    repeated = counts[owners] > 1
    owners, targets = owners[repeated], targets[repeated]
    _, kinds, totals = np.unique(targets, return_inverse=True, return_counts=True)
    if len(targets) - totals.max(initial=0) < _MIN_ROWS:
        return 0.0
    n_rows = counts[owners]
    if is_amount:
        gaps = targets - np.bincount(owners, targets)[owners] / n_rows
        return float(1 - np.mean(gaps**2 * n_rows / (n_rows - 1)) / targets.var())
    pairs = owners * len(totals) + kinds
    _, pair_of_row, alike = np.unique(pairs, return_inverse=True, return_counts=True)
    differing = np.mean((n_rows - alike[pair_of_row]) / (n_rows - 1))
    return float(1 - differing / (1 - np.square(totals / len(targets)).sum()))
