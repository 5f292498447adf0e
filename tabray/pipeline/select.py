"""Selects the model to ship for each target, by the validation rows alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from tabray.engine.protocol import run_one
from tabray.models import BASELINES, FAMILIES
from tabray.models.saved import Manifest, TargetSpec, models_of
from tabray.pipeline.run import RunContext
from tabray.pipeline.score import HeldOutScores, TargetScores, for_each_target
from tabray.pipeline.train import TrainedModels
from tabray.preprocess.encode import PreparedTable
from tabray.report.summary import NAMES
from tabray.scoring.blend import Blend
from tabray.scoring.metrics import error_name
from tabray.storage import find, info, remove_tree
from tabray.table.schema import Target

# By the name that `--model` takes: a blend, and its scores on rows that did not fit it.
Candidates = dict[str, tuple[Blend, np.ndarray]]

_OVER_THE_LIMITS = (
    "The blend is better, but its models together are over a limit. To ship it, raise "
    "ensemble.max_models, ensemble.max_mb or ensemble.max_row_ms with --set, and --resume."
)


@dataclass(frozen=True)
class Selection:
    """The candidate models for one target, and which of them is shipped."""

    spec: TargetSpec
    figures: dict[str, float]  # by candidate, on the validation rows
    mostly_new: tuple[str, ...]  # see `Manifest`
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, valid: TargetScores, target: Target, candidates: Candidates, shipped: str) -> Self:
        blends = {name: blend for name, (blend, _) in candidates.items()}
        figures = {name: valid.figure(scores) for name, (_, scores) in candidates.items()}
        return cls(TargetSpec(target, blends, shipped), figures, valid.mostly_new)

    def with_held_back(self, reasons: dict[str, list[str]]) -> Self:
        return replace(self, spec=replace(self.spec, held_back=reasons))


def select_models(
    run: RunContext, table: PreparedTable, models: TrainedModels, scores: HeldOutScores
) -> list[Selection]:
    """Each target's candidates, and which of them is shipped."""
    ranked, targets = by_size(models), table.summary.targets
    ensemble, ships_blend = models.ensemble, models.ships_blend

    def select(index: int) -> Selection:
        return select_model(scores.scored(index), targets[index], ranked, ensemble, ships_blend)

    selections = for_each_target(select, scores, run.engine)
    return [one.with_held_back(models.held_back(index)) for index, one in enumerate(selections)]


def select_model(
    valid: TargetScores,
    target: Target,
    ranked: Sequence[str],
    ensemble: Sequence[str] = (),
    ships_blend: bool | None = None,
) -> Selection:
    """Ships the smallest candidate that the best does not beat by more than noise.

    A search may rule the blend out. If it rules it in, it ships unless it loses for this target.
    """
    candidates = fit_candidates(valid, ensemble)
    scores = {name: candidates[name][1] for name in ranked if name in candidates}
    shipped, notes = valid.gate.choose(scores), tuple[str, ...]()
    if ships_blend and shipped != "constant":
        loses = replace(valid.gate, strictness=0).passes(scores[shipped], scores["blend"])
        shipped = shipped if loses else "blend"
    elif ships_blend is False and shipped == "blend":
        del scores["blend"]
        shipped, notes = valid.gate.choose(scores), (_OVER_THE_LIMITS,)
    selection = Selection.of(valid, target, candidates, shipped)
    return replace(selection, notes=notes + _why_not_the_best(valid, scores, shipped))


def drop_unused_models(models: TrainedModels, selections: Sequence[Selection]) -> TrainedModels:
    """Deletes the further models of an ensemble to which no target's blend gives any weight."""
    used = models_of(blend for selection in selections for blend in selection.spec.blends.values())
    for name in (unused := models.saved.keys() - used):
        remove_tree(models.by_name[name].folder)
    return models.without(unused)


def save_selection(
    run: RunContext, selections: Sequence[Selection], earlier: Manifest | None = None
) -> None:
    """Completes the saved model. In an update, what is not selected anew is as `earlier`."""
    manifest = earlier or Manifest((), mostly_new=selections[0].mostly_new)
    manifest = replace(manifest, target_specs=tuple(selection.spec for selection in selections))
    run_one(run.engine, partial(run.model.write_manifest, manifest))


def fit_candidates(valid: TargetScores, ensemble: Sequence[str] = ()) -> Candidates:
    """The constant, each baseline as it is, the calibrated network, and a blend of them all.

    After a search, the blend is of the `ensemble` instead.
    """
    baselines = [name for name in BASELINES if name in valid.scores]
    fixed = {"constant": Blend.constant(valid.label)}
    fixed |= {name: Blend.unchanged(name, valid.label) for name in baselines}
    candidates = {name: (blend, valid.apply(blend)) for name, blend in fixed.items()}
    # A ranker's scores have no unit, so it is calibrated too.
    for name in ("network", *baselines * (valid.queries is not None)):
        candidates[name] = valid.fit([name])
    if len(blended := ensemble or ["network", *baselines]) > 1:
        blend, scores = valid.fit(blended)
        weights = {name: w for name, w in blend.weights.items() if w or name in FAMILIES}
        candidates["blend"] = replace(blend, weights=weights), scores
    return candidates


def by_size(models: TrainedModels) -> list[str]:
    """The names of the candidates, the one with the fewest bytes first."""
    n_bytes = {
        name: sum(info(file).size for file in find(model.folder, "*"))
        for name, model in models.by_family.items()
    }
    return ["constant", *sorted(n_bytes, key=n_bytes.__getitem__), "blend"]


def _why_not_the_best(
    valid: TargetScores, scores: Mapping[str, np.ndarray], shipped: str
) -> tuple[str, ...]:
    errors = {name: valid.error(each) for name, each in scores.items()}
    best = min(errors, key=errors.__getitem__)
    if shipped == "constant":
        return ("No model beat the constant on the validation rows by more than noise.",)
    if best == "constant":
        return ("The constant did best on the validation rows, but they are too few to go by.",)
    if errors[best] == errors[shipped] or shipped == "blend":
        return ()
    name, gap = error_name([valid.label]), 1 - errors[best] / errors[shipped]
    return (
        f"The {NAMES[best]} model has a validation {name} {gap:.2%} lower, which may be noise, so "
        "the smaller one is shipped.",
    )
