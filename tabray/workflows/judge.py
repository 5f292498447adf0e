"""Decides on the validation rows what to ship, and gives the verdict on the test rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.models.saved import Answer
from tabray.report.result import TargetResult
from tabray.scoring.diagnosis import Diagnosis, diagnose
from tabray.scoring.mixture import Mixture, cross_fitted_loss, fit_mixture
from tabray.storage import Location
from tabray.table.schema import Target
from tabray.table.split import Part
from tabray.workflows.engine import Engine
from tabray.workflows.scores import Scored, score_held_out

_RIVALS = ("network", "catboost")


@dataclass(frozen=True)
class Judged:
    answer: Answer
    result: TargetResult
    diagnosis: Diagnosis | None


def judge(
    folder: Location,
    members: Sequence[str],
    rows: Rows,
    targets: Sequence[Target],
    profile: Profile,
    engine: Engine,
    n_diagnosed: int,
) -> list[Judged]:
    """Only the first `n_diagnosed` targets get a diagnosis."""
    scored = score_held_out(folder, members, rows, engine)

    def judge_target(index: int) -> Judged:
        block = scored.block()
        valid, test = (
            Scored.of(block.labelled(part), index, profile, members)
            for part in (Part.VALID, Part.TEST)
        )
        mixtures, losses = _choose_mixtures(valid)
        answer = Answer(targets[index], mixtures, min(losses, key=losses.__getitem__))
        diagnosis = None
        if index < n_diagnosed:
            rivals = {name: mixtures[name].apply(test.scores) for name in _RIVALS if name in losses}
            diagnosis = diagnose(test.label, rivals, test.targets, test.counts, test.weights)
        return Judged(answer, test.result(answer, losses), diagnosis)

    tasks = [partial(judge_target, index) for index in range(len(targets))]
    return [done.get() for done in engine.run(tasks)]


def _choose_mixtures(valid: Scored) -> tuple[dict[str, Mixture], dict[str, float]]:
    """The calibrated network, CatBoost as it is, and their blend, with their validation losses."""
    label, fitted = valid.label, {"network": {"network": valid.scores["network"]}}
    mixtures, losses = {}, {}
    if "catboost" in valid.scores:
        fitted["blend"] = {name: valid.scores[name] for name in _RIVALS}
        mixtures["catboost"] = Mixture.unchanged("catboost", label)
        losses["catboost"] = valid.loss(valid.scores["catboost"])
    for name, scores in fitted.items():
        mixtures[name] = fit_mixture(label, scores, valid.targets, valid.weights, valid.groups)
        losses[name] = cross_fitted_loss(label, scores, valid.targets, valid.weights, valid.groups)
    return mixtures, losses
