"""The reasons for which a comparison gives no verdict."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from tabray.scoring.truth import GroundTruth
from tabray.scoring.verdict import Verdict

Unit = Literal["days", "times", "groups"]

NO_BASELINE = "CatBoost was not run. Drop --no-baseline to compare with it."
_COMPARED = {"network": "The network", "catboost": "CatBoost"}
_FEWEST_ROWS, _FEWEST_OF_OTHER_CLASSES, _FEWEST_QUERIES = 100, 10, 20
_FEWEST_DRAWS = {"days": 4, "times": 4, "groups": 10}
_MORE_ROWS = "Add rows, or give more with --test."


def held_back(by_family: Mapping[str, Sequence[str]], leader: Verdict) -> list[str]:
    """Why a model that did not win was held back. One that won would have won anyway."""
    behind = set(_COMPARED) - {leader}
    return [reason for name, reasons in by_family.items() if name in behind for reason in reasons]


def below_constant(errors: Mapping[str, float]) -> list[str]:
    return [
        f"{name} did no better than a constant on the test rows. Check the columns' kinds with "
        "`tabray profile`, or add rows or columns that tell the target."
        for family, name in _COMPARED.items()
        if not errors[family] < errors["constant"]
    ]


def too_few_rows(truth: GroundTruth, unit: Unit) -> list[str]:
    """Why these rows are too few for a verdict. `unit` names what their groups are."""
    targets, weights, draws = truth.targets, truth.row_weights, truth.groups
    more = _MORE_ROWS if truth.cv_folds is None else "Add rows."  # --cv takes no --test
    if (n_rows := round(weights.sum() ** 2 / (weights @ weights))) < _FEWEST_ROWS:
        found = "number" if n_rows == len(targets) else "are weighted so as to count for"
        return [f"The test rows {found} {n_rows}, and a verdict needs {_FEWEST_ROWS}. {more}"]
    if truth.label.task != "regression":
        n_others = len(targets) - np.bincount(targets.astype(np.int64)).max()
        if n_others < _FEWEST_OF_OTHER_CLASSES:
            return [
                f"All but {n_others} of the test rows have one class, and a verdict needs "
                f"{_FEWEST_OF_OTHER_CLASSES} of the others. {more}"
            ]
    if truth.queries is not None and len(truth.ranked) < _FEWEST_QUERIES:
        return [
            f"A verdict needs {_FEWEST_QUERIES} queries whose test rows differ in their label, and "
            f"there are {len(truth.ranked)}. {more}"
        ]
    if draws is not None and (n_draws := len(np.unique(draws))) < _FEWEST_DRAWS[unit]:
        remedy = more if unit == "groups" else "Test on a longer time."
        return [
            f"A verdict needs test rows from {_FEWEST_DRAWS[unit]} different {unit}, and these "
            f"are from {n_draws}. {remedy}"
        ]
    return []
