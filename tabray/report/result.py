"""The contents of `result.json`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tabray.features.keys import key_name
from tabray.features.profile import Profile
from tabray.models.catboost_fit import CatBoostSettings
from tabray.report.findings import Findings
from tabray.report.trials import counted, trial_front
from tabray.scoring.verdict import Difference, Verdict
from tabray.table.options import Task
from tabray.training.recipe import Recipe
from tabray.tuning.records import Record

FORMAT = 1


@dataclass(frozen=True)
class Change:
    """The shipped model's loss on some of an update's test rows."""

    n_rows: int
    before: float
    after: float


@dataclass(frozen=True)
class Before:
    """The run that was updated, on the new test rows."""

    test: dict[str, float]
    shipped: str
    by_ids: dict[str, Change]  # the rows whose ids were all `known`, and those with a `new` one


@dataclass(frozen=True)
class TargetResult:
    task: Task
    metric: str
    test: dict[str, float]  # each model's loss
    valid: dict[str, float]  # cross-fitted where the validation rows fitted a mixture
    metrics: dict[str, dict[str, float]]  # by model, on the test rows
    difference: Difference | None  # None without a baseline, as is the verdict
    verdict: Verdict | None  # a tie unless it is conclusive
    conclusive: bool
    caveats: tuple[str, ...]  # why it is not, and what to do
    shipped: str
    notes: tuple[str, ...] = ()
    before: Before | None = None


def result_document(
    findings: Findings,
    recipe: Recipe,
    importances: Mapping[str, float],
    targets: dict[str, TargetResult],
    cpu_seconds: dict[str, float],
) -> dict[str, Any]:
    profile = findings.profile
    combinations = profile.combinations[: recipe.encodings.combinations.count]
    return {
        "format": FORMAT,
        "rows": dict(zip(("train", "valid", "test"), findings.n_rows, strict=True)),
        "columns": _columns(profile, recipe, importances),
        "dropped": findings.dropped,
        "combinations": [key_name(combination.key) for combination in combinations],
        "targets": {name: asdict(result) for name, result in targets.items()},
        "trials": 0,
        "embedding_bytes": recipe.embedding_bytes(profile),
        "cpu_seconds": {side: round(seconds, 2) for side, seconds in cpu_seconds.items()},
    }


def search_entries(trials: Sequence[Record], tuned: CatBoostSettings | None) -> dict[str, Any]:
    """What a search adds to `result_document`."""
    return {
        "trials": len(counted(trials, "network")),
        "catboost_trials": len(counted(trials, "catboost")),
        "catboost": asdict(tuned) if tuned else None,
        "front": [
            {"number": trial.number, "embedding_bytes": trial.n_bytes, "valid": trial.loss}
            for trial in trial_front(trials)
        ],
    }


def _columns(
    profile: Profile, recipe: Recipe, importances: Mapping[str, float]
) -> dict[str, dict[str, Any]]:
    """The table's own columns, then the fields that its timestamps and texts gave."""
    columns: dict[str, dict[str, Any]] = {c.name: {"kind": c.kind} for c in profile.fields.columns}
    for name, key in profile.ids.items():
        settings = recipe.encodings.ids[name]
        columns[name] = {
            "kind": "categorical",
            "cardinality": key.n_values,
            "dim": settings.width(key.n_values),
            "encoder": settings.encoder,
            "statistic": settings.statistic,
            "permutations": settings.permutations,
        }
    for name, number in recipe.encodings.numbers.items():
        columns[name] = {"kind": "numeric", "encoder": number.encoder}
    for name, own in (recipe.encodings.texts | recipe.encodings.histories).items():
        columns[name] |= {"encoder": own.encoder, "dim": 0}
    for bag in recipe.encodings.bags(profile):
        columns[bag.field]["dim"] = bag.d
    for field in profile.fields.vectors:
        vector = recipe.encodings.vectors[field.name]
        dim = min(vector.dim, len(profile.spaces[field.name].axes)) * (vector.encoder != "none")
        described = {"encoder": vector.encoder, "dim": dim, "model": field.column.model}
        columns.setdefault(field.name, {"kind": "vector"}).update(described)
    for name, column in columns.items():
        # The share by which the validation loss rises when the column is shuffled, if measured.
        column["importance"] = math.expm1(importances[name]) if name in importances else None
    return columns
