"""Compares the network with CatBoost on the test rows, once every choice has been made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from tabray.models import DEFAULT_CATBOOST
from tabray.models.saved import TargetSpec
from tabray.pipeline.run import RunContext
from tabray.pipeline.score import HeldOutScores, TargetScores, for_each_target
from tabray.pipeline.select import Selection
from tabray.report.page import MAX_DETAILED_TARGETS
from tabray.report.result import TargetResult
from tabray.scoring import caveats
from tabray.scoring.blend import Blend
from tabray.scoring.diagnosis import Diagnosis, diagnose
from tabray.scoring.metrics import is_higher_better
from tabray.scoring.verdict import paired_difference
from tabray.table.split import Part

_COMPARED = ("network", "catboost")
_N_DIAGNOSED_COLUMNS = 3


@dataclass(frozen=True)
class TargetVerdict:
    """One target's figures on the test rows."""

    spec: TargetSpec
    result: TargetResult


def compare_on_test_rows(
    run: RunContext, scores: HeldOutScores, selections: Sequence[Selection]
) -> list[TargetVerdict]:
    """Each target's test losses, metrics and verdict."""

    def compare(index: int) -> TargetVerdict:
        test, selection = scores.scored(index, Part.TEST), selections[index]
        candidates = candidate_scores(test, spec := selection.spec)
        result = replace(
            compared(test, candidates, spec),
            valid=selection.figures,
            notes=selection.notes,
            diagnosis=diagnosed(test, candidates, spec) if index < MAX_DETAILED_TARGETS else None,
        )
        return TargetVerdict(spec, result)

    return for_each_target(compare, scores, run.engine)


def target_result(test: TargetScores, spec: TargetSpec) -> TargetResult:
    """Each model's loss and metrics on these rows, and the verdict if it is a fair one."""
    return compared(test, candidate_scores(test, spec), spec)


def candidate_scores(test: TargetScores, spec: TargetSpec) -> dict[str, np.ndarray]:
    """The calibrated scores of each model that is reported."""
    scores = {"constant": test.apply(Blend.constant(test.label))}
    if DEFAULT_CATBOOST in test.scores:
        scores[DEFAULT_CATBOOST] = test.scores[DEFAULT_CATBOOST]
    return scores | {name: test.apply(blend) for name, blend in spec.blends.items()}


def diagnosed(test: TargetScores, scores: Mapping[str, np.ndarray], spec: TargetSpec) -> Diagnosis:
    """The diagnosis of the two sides and of what is shipped, from their `candidate_scores`."""
    shown = {n: scores[n] for n in (*_COMPARED, spec.shipped) if n in scores and n != "constant"}
    return diagnose(test, shown, dict(islice(test.counts.items(), _N_DIAGNOSED_COLUMNS)))


def compared(
    test: TargetScores, scores: Mapping[str, np.ndarray], spec: TargetSpec
) -> TargetResult:
    """`target_result`, from the `candidate_scores`."""
    label = test.label
    difference, verdict, doubts = None, None, [caveats.NO_BASELINE]
    if "catboost" in scores:
        by_draw = replace(test, groups=test.draws)
        difference = paired_difference(by_draw, scores["network"], scores["catboost"])
        doubts = [
            *caveats.held_back(spec.held_back, difference.verdict),
            *caveats.too_few_rows(by_draw, test.unit),
            *caveats.below_constant({name: test.error(raw) for name, raw in scores.items()}),
        ]
        verdict = "tie" if doubts else difference.verdict
        difference = -difference if is_higher_better(test.metric) else difference
    return TargetResult(
        task=label.task,
        metric=test.metric,
        test={name: test.figure(raw) for name, raw in scores.items()},
        valid={},
        metrics={name: test.measure(raw) for name, raw in scores.items()},
        difference=difference,
        verdict=verdict,
        conclusive=not doubts,
        caveats=tuple(doubts),
        shipped=spec.shipped,
        quantiles=label.quantiles,
    )
