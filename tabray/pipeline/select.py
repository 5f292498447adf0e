"""Selects the model to ship for each target, by the validation rows alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from tabray.engine.protocol import run_one
from tabray.models import BASELINES
from tabray.models.saved import Manifest, TargetSpec
from tabray.pipeline.run import RunContext
from tabray.pipeline.score import HeldOutScores, TargetScores, for_each_target
from tabray.pipeline.train import TrainedModels
from tabray.preprocess.encode import PreparedTable
from tabray.report.summary import NAMES
from tabray.scoring.blend import Blend
from tabray.storage import find, info
from tabray.table.schema import Target

# By the name that `--model` takes: a blend, and its scores on rows that did not fit it.
Candidates = dict[str, tuple[Blend, np.ndarray]]


@dataclass(frozen=True)
class Selection:
    """The candidate models for one target, and which of them is shipped."""

    spec: TargetSpec
    losses: dict[str, float]  # by candidate, on the validation rows
    mostly_new: tuple[str, ...]  # see `Manifest`
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, valid: TargetScores, target: Target, candidates: Candidates, shipped: str) -> Self:
        blends = {name: blend for name, (blend, _) in candidates.items()}
        losses = {name: valid.loss(scores) for name, (_, scores) in candidates.items()}
        return cls(TargetSpec(target, blends, shipped), losses, valid.mostly_new)

    def with_held_back(self, reasons: dict[str, list[str]]) -> Self:
        return replace(self, spec=replace(self.spec, held_back=reasons))


def select_models(
    run: RunContext, table: PreparedTable, models: TrainedModels, scores: HeldOutScores
) -> list[Selection]:
    """Ships the smallest candidate that the best does not beat by more than noise."""
    ranked, targets = by_size(models), table.summary.targets

    def select(index: int) -> Selection:
        valid = scores.scored(index)
        candidates = fit_candidates(valid)
        shipped = valid.gate.choose({n: candidates[n][1] for n in ranked if n in candidates})
        selection = Selection.of(valid, targets[index], candidates, shipped)
        return replace(selection, notes=_why_not_the_best(selection.losses, shipped))

    selections = for_each_target(select, scores, run.engine)
    return [one.with_held_back(models.held_back(index)) for index, one in enumerate(selections)]


def save_selection(
    run: RunContext, selections: Sequence[Selection], earlier: Manifest | None = None
) -> None:
    """Completes the saved model. In an update, what is not selected anew is as `earlier`."""
    manifest = earlier or Manifest((), mostly_new=selections[0].mostly_new)
    manifest = replace(manifest, target_specs=tuple(selection.spec for selection in selections))
    run_one(run.engine, partial(run.model.write_manifest, manifest))


def fit_candidates(valid: TargetScores) -> Candidates:
    """The constant, each baseline as it is, the calibrated network, and the blend of them all."""
    baselines = [name for name in BASELINES if name in valid.scores]
    fixed = {"constant": Blend.constant(valid.label)}
    fixed |= {name: Blend.unchanged(name, valid.label) for name in baselines}
    candidates = {name: (blend, valid.apply(blend)) for name, blend in fixed.items()}
    candidates["network"] = valid.fit(["network"])
    if baselines:
        candidates["blend"] = valid.fit(["network", *baselines])
    return candidates


def by_size(models: TrainedModels) -> list[str]:
    """The names of the candidates, the one with the fewest bytes first."""
    n_bytes = {
        name: sum(info(file).size for file in find(model.folder, "*"))
        for name, model in models.by_family.items()
    }
    return ["constant", *sorted(n_bytes, key=n_bytes.__getitem__), "blend"]


def _why_not_the_best(losses: Mapping[str, float], shipped: str) -> tuple[str, ...]:
    best = min(losses, key=losses.__getitem__)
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
