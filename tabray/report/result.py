"""The contents of `result.json`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tabray.features.aggregates import AGGREGATES
from tabray.features.keys import key_name
from tabray.features.profile import Profile
from tabray.formats.records import as_stored, stored_as
from tabray.report.table_summary import TableSummary
from tabray.scoring.diagnosis import Diagnosis
from tabray.scoring.verdict import Difference
from tabray.table.options import Task
from tabray.training.config import NetworkConfig

FORMAT = 1


@stored_as("Change")
@dataclass(frozen=True)
class Change:
    """The shipped model's loss on some of an update's test rows."""

    n_rows: int
    before: float
    after: float


@stored_as("Before")
@dataclass(frozen=True)
class Before:
    """How the run that was updated does on the new test rows."""

    test: dict[str, float]
    shipped: str
    by_ids: dict[str, Change]  # the rows whose ids were all `known`, and those with a `new` one


@stored_as("TargetResult")
@dataclass(frozen=True)
class TargetResult:
    """One target's entry in `result.json`."""

    task: Task | Literal["recommendation"]
    metric: str
    test: dict[str, float]  # each model's figure in the metric
    valid: dict[str, float]  # cross-fitted where the validation rows fitted a blend
    metrics: dict[str, dict[str, float]]  # by model, on the test rows
    difference: Difference | None  # None without a baseline, as is the verdict
    verdict: str | None  # the better family's name, or `tie`, as it is unless conclusive
    conclusive: bool
    caveats: tuple[str, ...]  # why it is not, and what to do
    shipped: str
    notes: tuple[str, ...] = ()
    before: Before | None = None
    diagnosis: Diagnosis | None = None  # for the first few targets
    baseline: str = "catboost"  # that the network is compared with
    quantiles: tuple[float, ...] = ()


@stored_as("FoldResult")
@dataclass(frozen=True)
class FoldResult:
    """One fold's entry in `result.json`."""

    rows: dict[str, int]  # by part
    test_times: tuple[str, str] | None  # under --time, the first and the last
    targets: dict[str, TargetResult]


def result_document(
    summary: TableSummary,
    config: NetworkConfig,
    importances: Mapping[str, Mapping[str, float]],
    targets: dict[str, TargetResult],
    cpu_seconds: dict[str, float],
) -> dict[str, Any]:
    profile = summary.profile
    combinations = profile.combinations[: config.encodings.combinations.count]
    return {
        "format": FORMAT,
        "rows": dict(zip(("train", "valid", "test"), summary.n_rows, strict=True)),
        "columns": _columns(profile, config, importances),
        "dropped": summary.dropped,
        "combinations": [key_name(combination.key) for combination in combinations],
        "aggregates": [e.aggregate.name for e in config.encodings.aggregates(profile).values()],
        "targets": as_stored(targets),
        "trials": 0,
        "embedding_bytes": config.embedding_bytes(profile),
        "cpu_seconds": {name: round(seconds, 2) for name, seconds in cpu_seconds.items()},
    }


def _columns(
    profile: Profile, config: NetworkConfig, importances: Mapping[str, Mapping[str, float]]
) -> dict[str, dict[str, Any]]:
    """The table's own columns, then the fields that its timestamps and texts gave."""
    columns: dict[str, dict[str, Any]] = {c.name: {"kind": c.kind} for c in profile.fields.columns}
    for name, key in profile.ids.items():
        settings = config.encodings.ids[name]
        columns[name] = {
            "kind": "categorical",
            "cardinality": key.n_values,
            "dim": settings.width(key.n_values),
            "encoder": settings.encoder,
            "statistic": settings.statistic,
            "permutations": settings.permutations,
            "folds": settings.folds,
            "aggregates": [kind for kind in AGGREGATES if getattr(settings, kind) != "none"],
        }
    for name, number in config.encodings.numbers.items():
        columns[name] = {"kind": "numeric", "encoder": number.encoder}
    for name, bagged in (config.encodings.texts | config.encodings.histories).items():
        columns[name] |= {"encoder": bagged.encoder, "dim": 0}
    for bag in config.encodings.bags(profile):
        if not bag.of_id:
            columns[bag.field]["dim"] = bag.d
    for field in profile.fields.vectors:
        vector = config.encodings.vectors[field.name]
        dim = min(vector.dim, len(profile.spaces[field.name].axes)) * (vector.encoder != "none")
        described = {"encoder": vector.encoder, "dim": dim, "model": field.column.model}
        columns.setdefault(field.name, {"kind": "vector"}).update(described)
    for name, column in columns.items():
        # The share by which the validation loss rises when the column is shuffled, if measured.
        for entry, model in (("importance", "network"), ("shipped_importance", "best")):
            rise = importances[model].get(name)
            column[entry] = None if rise is None else math.expm1(rise)
    return columns
