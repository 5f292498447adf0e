"""Compares the network with CatBoost on the test rows, once every choice has been made."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from tabray.models import DEFAULT_CATBOOST
from tabray.models.saved import TargetSpec
from tabray.pipeline.run import RunContext
from tabray.pipeline.score import HeldOutScores, TargetScores, for_each_target
from tabray.pipeline.select import Selection
from tabray.report.page import MAX_DETAILED_TARGETS
from tabray.report.result import TargetResult
from tabray.scoring import caveats
from tabray.scoring.blend import Blend
from tabray.scoring.diagnosis import diagnose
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
        test, selection, diagnosis = scores.scored(index, Part.TEST), selections[index], None
        if index < MAX_DETAILED_TARGETS:
            blends, shown = selection.spec.blends, (*_COMPARED, selection.spec.shipped)
            compared = {n: test.apply(blends[n]) for n in shown if n in blends and n != "constant"}
            counts = dict(islice(test.counts.items(), _N_DIAGNOSED_COLUMNS))
            diagnosis = diagnose(test, compared, counts)
        result = target_result(test, selection.spec)
        result = replace(
            result, valid=selection.figures, notes=selection.notes, diagnosis=diagnosis
        )
        return TargetVerdict(selection.spec, result)

    return for_each_target(compare, scores, run.engine)


def target_result(test: TargetScores, spec: TargetSpec) -> TargetResult:
    """Each model's loss and metrics on these rows, and the verdict if it is a fair one."""
    label = test.label
    scores = {"constant": test.apply(Blend.constant(label))}
    if DEFAULT_CATBOOST in test.scores:
        scores[DEFAULT_CATBOOST] = test.scores[DEFAULT_CATBOOST]
    scores |= {name: test.apply(blend) for name, blend in spec.blends.items()}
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
