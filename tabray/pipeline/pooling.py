"""The test rows of several folds as one set, though each fold's models have units of their own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tabray.errors import InputError
from tabray.features.labels import Label
from tabray.features.profile import Profile
from tabray.models.saved import TargetSpec
from tabray.objectives.logloss import Multiclass
from tabray.pipeline.score import HeldOutScores, TargetScores
from tabray.pipeline.verdict import TargetVerdict, candidate_scores, compared, diagnosed
from tabray.table.hashing import mix
from tabray.table.split import Part

_LOG_OF_NEVER = -30.0  # for a class that a fold's training rows lack


@dataclass(frozen=True)
class FoldScores:
    """One target's test rows in one fold, with each candidate's calibrated scores."""

    test: TargetScores
    spec: TargetSpec

    @classmethod
    def of(cls, scores: HeldOutScores, index: int, spec: TargetSpec) -> "FoldScores":
        test, profile = scores.scored(index, Part.TEST), scores.profile
        if test.times is not None and (at := profile.time_position) is not None:
            origin = profile.fields.numbers[at].column.origin
            test = replace(test, times=test.times.astype(np.float64) + origin)
        if test.weights is not None:  # each fold has divided them by a mean of its own
            units = (one.unit for one in (profile.fields.weight, profile.fields.exposure) if one)
            test = replace(test, weights=test.row_weights * math.prod(units))
        return cls(replace(test, scores=candidate_scores(test, spec)), spec)


def pooled_verdict(folds: Sequence[FoldScores], last: TargetVerdict) -> TargetVerdict:
    """The last fold's verdict, with the figures of all folds' test rows."""
    held_back: dict[str, list[str]] = {}
    for fold in folds:  # of each family, the latest reasons stand for all
        held_back |= {family: why for family, why in fold.spec.held_back.items() if why}
    spec, test = replace(last.spec, held_back=held_back), _joined(folds)
    note = (
        f"These figures are of the {len(test.targets):,} test rows of {len(folds)} folds. The "
        "saved model is the last fold's."
    )
    result = replace(
        compared(test, test.scores, spec),
        valid=last.result.valid,
        notes=(note, *last.result.notes),
        diagnosis=last.result.diagnosis and diagnosed(test, test.scores, spec),
    )
    return TargetVerdict(spec, result)


def time_span(fold: FoldScores, profile: Profile) -> tuple[str, str] | None:
    """The first and the last test row's date, or its number if the --time column has numbers."""
    if (times := fold.test.times) is None or (at := profile.time_position) is None:
        return None
    ends = np.array([np.nanmin(times), np.nanmax(times)])
    if profile.fields.numbers[at].aspect:
        return tuple(np.floor(ends).astype("i8").astype("M8[D]").astype(str).tolist())
    return f"{ends[0]:.10g}", f"{ends[1]:.10g}"


def _joined(folds: Sequence[FoldScores]) -> TargetScores:
    parts = [_as_in(folds[-1], fold, number) for number, fold in enumerate(folds)]

    def column(name: str) -> np.ndarray | None:
        arrays = [getattr(part, name) for part in parts]
        return None if any(array is None for array in arrays) else np.concatenate(arrays)

    def columns(name: str) -> dict[str, np.ndarray]:
        each = [getattr(part, name) for part in parts]
        shared = [key for key in each[-1] if all(key in one for one in each)]
        return {key: np.concatenate([one[key] for one in each]) for key in shared}

    plain = {name: column(name) for name in ("targets", "weights", "groups", "queries", "times")}
    plain["cv_folds"] = np.repeat(np.arange(len(parts)), [len(part.targets) for part in parts])
    return replace(parts[-1], scores=columns("scores"), counts=columns("counts"), **plain)  # type: ignore[arg-type]


def _as_in(last: FoldScores, fold: FoldScores, number: int) -> TargetScores:
    """The fold's rows in the last fold's units and classes. Rows of other classes are left out."""
    test, own, wanted = fold.test, fold.spec.target.classes, last.spec.target.classes
    if bool(own) != bool(wanted):
        raise InputError(
            f'Target "{test.label.name}" looks like classes in some folds, and like a quantity in '
            "others. Say which it is with --task."
        )
    if own:
        targets = _positions(own, wanted)[test.targets.astype(np.int64)].astype(np.float64)
        test = replace(test, targets=targets).subset(targets >= 0)
    classes, label = _positions(wanted, own), last.test.label
    scores = {
        name: _converted(raw, test.label, label, classes) for name, raw in test.scores.items()
    }
    # Two models' scores have no order between them, so a query is a new one in each fold.
    queries = None if test.queries is None else mix(test.queries) + np.uint64(number)
    return replace(test, label=label, scores=scores, queries=queries)


def _positions(classes: Sequence[str], among: Sequence[str]) -> np.ndarray:
    return np.array([among.index(name) if name in among else -1 for name in classes], np.int64)


def _converted(scores: np.ndarray, source: Label, wanted: Label, classes: np.ndarray) -> np.ndarray:
    """Scores that predict under one label what these do under the other."""
    if not isinstance(objective := source.objective, Multiclass):
        return wanted.objective.scores_of(objective.predictions(scores))
    logs = np.where(classes < 0, _LOG_OF_NEVER, objective.log_probabilities(scores)[:, classes])
    return np.diff(logs) if wanted.task == "binary" else logs
