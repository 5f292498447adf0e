"""What a search adds to `result.json`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tabray.formats.records import as_stored, stored_as
from tabray.tuning.family_spaces import alternatives_of
from tabray.tuning.records import TrialRecord, ended_trials, pareto_front


@stored_as("Gain")
@dataclass(frozen=True)
class Gain:
    """By how much the shipped model beats the defaults on the test rows, with a 95% interval."""

    mean: float  # in the metric's units, and positive if it is better
    low: float
    high: float
    defaults: float  # their figure


@dataclass(frozen=True)
class SearchSummary:
    """What a search came to. A fit has an empty one."""

    trials: Sequence[TrialRecord] = ()  # in order within each family
    # By family: the number of its best trial, then those of its others that are shipped.
    best_trials: Mapping[str, list[int]] = field(default_factory=dict)
    weights: Mapping[str, float] = field(default_factory=dict)  # of the shipped trials, by name
    error_name: str = "loss"  # what the trials' validation figures are
    gain: Gain | None = None
    next_step: str = ""
    cpu_seconds: Mapping[str, float] = field(default_factory=dict)  # by family
    notes: tuple[str, ...] = ()


def search_entries(search: SearchSummary, tuned: Mapping[str, Any]) -> dict[str, Any]:
    """`tuned` has each baseline's best settings."""
    trials = search.trials
    return {
        "trials": len(ended_trials(trials, "network")),
        **{f"{name}_trials": len(ended_trials(trials, name)) for name in ("catboost", *tuned)},
        "catboost": None,
        **{name: vars(settings) for name, settings in tuned.items()},
        "front": [
            {"number": trial.number, "embedding_bytes": trial.n_bytes, "valid": trial.loss}
            for trial in pareto_front(trials)
        ],
        "search": {
            "best_trials": search.best_trials,
            "gain": as_stored(search.gain),
            "error": search.error_name,
            "next": search.next_step,
            "alternatives": _alternatives(trials),
            "trials": [_trial(trial, search.weights.get(trial.name, 0.0)) for trial in trials],
        },
    }


def _trial(trial: TrialRecord, weight: float) -> dict[str, Any]:
    return {
        "family": trial.family,
        "number": trial.number,
        "role": trial.role,
        "change": trial.change,
        "state": trial.state,
        "valid": trial.loss if math.isfinite(trial.loss) else None,
        "seconds": round(trial.seconds, 2),
        "embedding_bytes": trial.n_bytes,
        "is_over_cap": trial.is_over_cap,
        "weight": weight,
        "settings": trial.parameters,
    }


def _alternatives(trials: Sequence[TrialRecord]) -> dict[str, list[dict[str, Any]]]:
    """By column, the share by which screening saw each alternative raise the validation loss."""
    by_column: dict[str, list[dict[str, Any]]] = {}
    for each in alternatives_of(trials):
        entry = {"settings": each.settings, "cost": math.expm1(each.rise), "taken": each.is_taken}
        by_column.setdefault(each.column, []).append(entry)
    return by_column
