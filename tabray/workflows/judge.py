"""Decides on the validation rows what to ship, and gives the verdict on the test rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np

from tabray.models.checksums import model_files
from tabray.models.saved import Answer
from tabray.report.page import MAX_DETAILED_TARGETS
from tabray.report.result import TargetResult
from tabray.report.summary import NAMES
from tabray.scoring.diagnosis import Diagnosis, diagnose
from tabray.scoring.mixture import Mixture
from tabray.storage import Location, info
from tabray.table.schema import Target
from tabray.table.split import Part
from tabray.workflows.engine import Engine
from tabray.workflows.scores import HeldOut, Scored

RIVALS = ("network", "catboost")
_N_DIAGNOSED_COLUMNS = 3

T = TypeVar("T")
# By the name that `--model` takes: a mixture, and its scores on rows that did not fit it.
Candidates = dict[str, tuple[Mixture, np.ndarray]]


@dataclass(frozen=True)
class Judged:
    answer: Answer
    result: TargetResult
    diagnosis: Diagnosis | None
    mostly_new: tuple[str, ...]  # see `Manifest`


def for_each_target(task: Callable[[int], T], held_out: HeldOut, engine: Engine) -> list[T]:
    tasks = [partial(task, index) for index in range(len(held_out.profile.labels))]
    return [done.get() for done in engine.run(tasks)]


def judge(
    folder: Location,
    held_out: HeldOut,
    targets: Sequence[Target],
    held_back: Sequence[dict[str, list[str]]],
    engine: Engine,
) -> list[Judged]:
    """Ships the smallest model that the best does not beat by more than noise."""
    order = by_size(folder)

    def judge_target(index: int) -> Judged:
        valid = held_out.scored(index)
        candidates = fit_candidates(valid)
        shipped = valid.gate.choose({n: candidates[n][1] for n in order if n in candidates})
        judged = give_verdict(
            held_out, index, targets[index], candidates, shipped, held_back[index]
        )
        notes = _why_not_the_best(judged.result)
        return replace(judged, result=replace(judged.result, notes=notes))

    return for_each_target(judge_target, held_out, engine)


def fit_candidates(valid: Scored) -> Candidates:
    """The constant, CatBoost as it is, the calibrated network, and the blend of those two."""
    fixed = {"constant": Mixture.constant(valid.label)}
    fitted: dict[str, Sequence[str]] = {"network": ["network"]}
    if "catboost" in valid.scores:
        fixed["catboost"], fitted["blend"] = Mixture.unchanged("catboost", valid.label), RIVALS
    candidates = {name: (mixture, valid.apply(mixture)) for name, mixture in fixed.items()}
    return candidates | {name: valid.fit(members) for name, members in fitted.items()}


def give_verdict(
    held_out: HeldOut,
    index: int,
    target: Target,
    candidates: Candidates,
    shipped: str,
    held_back: dict[str, list[str]],
) -> Judged:
    """The only step that looks at the test rows. Every choice has been made."""
    valid, test = held_out.scored(index), held_out.scored(index, Part.TEST)
    mixtures = {name: mixture for name, (mixture, _) in candidates.items()}
    answer, diagnosis = Answer(target, mixtures, shipped, held_back), None
    if index < MAX_DETAILED_TARGETS:
        rivals = {name: test.apply(mixtures[name]) for name in RIVALS if name in mixtures}
        counts = dict(islice(test.counts.items(), _N_DIAGNOSED_COLUMNS))
        diagnosis = diagnose(test.label, rivals, test.targets, counts, test.weights)
    losses = {name: valid.loss(scores) for name, (_, scores) in candidates.items()}
    return Judged(answer, test.result(answer, losses), diagnosis, valid.mostly_new)


def by_size(folder: Location) -> list[str]:
    """The names of the candidates, the one with the fewest bytes first."""
    n_bytes = dict.fromkeys(RIVALS, 0)
    for name, file in model_files(folder).items():
        if (member := name.split("/")[0]) in n_bytes:
            n_bytes[member] += info(file).size
    return ["constant", *sorted(n_bytes, key=n_bytes.__getitem__), "blend"]


def _why_not_the_best(result: TargetResult) -> tuple[str, ...]:
    losses: Mapping[str, float] = result.valid
    best, shipped = min(losses, key=losses.__getitem__), result.shipped
    if shipped == "constant":
        return ("No model beat the constant on the validation rows by more than noise.",)
    if best == "constant":
        return ("The constant did best on the validation rows, but they are too few to go by.",)
    if best == shipped:
        return ()
    return (
        f"The {NAMES[best]} model has a validation loss {1 - losses[best] / losses[shipped]:.2%} "
        "lower, which may be noise, so the smaller one is shipped.",
    )
