"""The steps that only an update has: its job and settings, and keeping what passes the gate."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tabray.config.job import Job, make_job
from tabray.errors import InputError
from tabray.models import BASELINES, EXTRA_BASELINES, FAMILIES
from tabray.models.network.family import NETWORK, measure_importances
from tabray.models.network.growth import fine_tuning_config
from tabray.models.network.model import load_config
from tabray.models.saved import SavedModel
from tabray.pipeline.run import RunContext
from tabray.pipeline.run_folder import SETTINGS_FILE
from tabray.pipeline.score import HeldOutScores, TargetScores, for_each_target, score_rows
from tabray.pipeline.select import Selection, by_size, fit_candidates
from tabray.pipeline.settings import ModelSettings, baseline_settings
from tabray.pipeline.train import TrainedModels
from tabray.pipeline.verdict import TargetVerdict
from tabray.preprocess.encode import PreparedTable
from tabray.report.result import Before, Change
from tabray.scoring.gate import Gate
from tabray.table.options import TableOptions
from tabray.table.split import Part

# An update asks the gate several things, and chance must seldom pass any of them.
_STRICTNESS = 1.5
_SETTABLE = ("training", *BASELINES)


@dataclass(frozen=True)
class UpdateGate:
    """Compares an update with the earlier run, for the target with a given index."""

    saved: SavedModel
    old: HeldOutScores  # the earlier run's scores on the new rows

    def fine_tuning_gain(self, index: int, ids_only: HeldOutScores, tuned: HeldOutScores) -> int:
        """1 if fine-tuning passes the gate, -1 if going without it does, else 0."""
        gate = self._gate(index, known=True)
        plain, fine = (scores.scored(index).fit(["network"])[1] for scores in (ids_only, tuned))
        return gate.passes(fine, plain) - gate.passes(plain, fine)

    def baseline_passes(self, index: int, family: str, new: HeldOutScores) -> bool:
        """Whether what a baseline learned in this update is a gain."""
        after, before = (scores.scored(index).scores[family] for scores in (new, self.old))
        return self._gate(index, known=True).passes(after, before)

    def select(self, index: int, new: HeldOutScores, ranked: Collection[str]) -> Selection | None:
        """Keeps the earlier blends and choice unless others pass. None if the update is worse."""
        valid, spec = new.scored(index), self.saved.target_specs[index]
        gate, candidates = self._gate(index, known=True), fit_candidates(valid)
        for name in candidates.keys() & spec.blends.keys():
            kept = valid.apply(spec.blends[name])
            if not gate.passes(candidates[name][1], kept):
                candidates[name] = spec.blends[name], kept
        first = spec.shipped if spec.shipped in candidates else "network"
        ordered = {name: candidates[name][1] for name in (first, *ranked) if name in candidates}
        # The constant has no ids to protect.
        shipped = (valid.gate if first == "constant" else gate).choose(ordered)
        old = self.old.scored(index)
        is_worse = any(
            rows.passes(old.apply(spec.blends[before]), candidates[after][1])
            for before, after in ((spec.shipped, shipped), ("network", "network"))
            for rows in (self._gate(index, known=False), gate)
        )
        return None if is_worse else Selection.of(valid, spec.target, candidates, shipped)

    def earlier_selection(self, index: int) -> Selection:
        valid, spec = self.old.scored(index), self.saved.target_specs[index]
        losses = {name: valid.loss(valid.apply(blend)) for name, blend in spec.blends.items()}
        return Selection(spec, losses, valid.mostly_new)

    def compared(self, index: int, verdict: TargetVerdict, new: HeldOutScores) -> TargetVerdict:
        """The verdict, with what the earlier run scores on the same test rows."""
        earlier, spec = self.saved.target_specs[index], verdict.spec
        old, test = self.old.scored(index, Part.TEST), new.scored(index, Part.TEST)
        scores = (old.apply(earlier.blends[earlier.shipped]), test.apply(spec.blends[spec.shipped]))
        is_known = self._has_known_ids(old)
        changes = {
            name: Change(int(rows.sum()), *(test.loss(raw, rows) for raw in scores))
            for name, rows in (("known", is_known), ("new", ~is_known))
            if rows.any()
        }
        losses = {name: old.loss(old.apply(blend)) for name, blend in earlier.blends.items()}
        before, after = losses[earlier.shipped], verdict.result.test[spec.shipped]
        if earlier.shipped != "constant":
            losses.pop("constant", None)  # an update leaves it as it is
        note = (
            f"On the new test rows, the shipped model's {test.label.loss_name} is {before:#.5g} "
            f"before the update, and {after:#.5g} after it."
        )
        for name, change in changes.items() if "new" in changes else ():
            note += (
                f" On the {change.n_rows:,} with {name} ids it goes from {change.before:#.5g} to "
                f"{change.after:#.5g}."
            )
        result = replace(
            verdict.result, before=Before(losses, earlier.shipped, changes), notes=(note,)
        )
        return replace(verdict, result=result)

    def _gate(self, index: int, known: bool) -> Gate:
        """The gate over all validation rows, or only over those whose ids are `known`."""
        valid = self.old.scored(index)
        rows = self._has_known_ids(valid) if known else slice(None)
        return replace(valid.gate, rows=rows, strictness=_STRICTNESS)

    def _has_known_ids(self, old: TargetScores) -> np.ndarray:
        """Whether training saw all of each row's ids, apart from dates and session-like ones."""
        ids = {field.name for field in self.saved.profile.fields.ids if not field.aspect}
        if (fleeting := self.saved.manifest.mostly_new) is None:
            # Rows that come later in time show what to expect. Others may be of new users alone.
            fleeting = old.mostly_new if self.saved.profile.time else ()
        lasting = ids.difference(fleeting) & old.counts.keys()
        return np.all([np.ones(len(old.targets)), *(old.counts[name] for name in lasting)], axis=0)


@dataclass(frozen=True)
class KeptUpdate:
    """The part of an update's training that passed the gate, and so is in the model."""

    models: TrainedModels
    ids_only: dict[str, list[int]]  # by family: the targets for which only the ids have learned

    @property
    def extent(self) -> str:
        return "ids" if "network" in self.ids_only else "fine-tuned"


def update_job(earlier: SavedModel, flags: Mapping[str, Any], sets: Sequence[str]) -> Job:
    """The update's job: the earlier run's columns, families and baseline settings, on new files."""
    before = make_job({}, str(earlier.folder.parent / SETTINGS_FILE))
    kept: dict[str, Any] = {"seed": before.options.seed, "max_ids": before.options.max_ids}
    kept |= {"target": before.table.target, "time": before.table.time}
    job = make_job({**kept, **flags}, None, sets)
    borders: dict[str, Any] = {"valid_from": job.table.valid_from, "test_from": job.table.test_from}
    allowed = {**vars(TableOptions()), **kept, **borders}
    named = [(key,) for key, value in vars(job.table).items() if value != allowed[key]]
    named += [("extra_baseline",)] if job.options.extra_baseline else []
    for path in (*job.overrides, *named):
        if path[0] not in _SETTABLE:
            raise InputError(
                f"{'.'.join(path)} cannot change in an update, which takes only training.* and "
                "a baseline's settings. Use `tabray fit` for another network."
            )
    trees = {path: value for path, value in before.overrides.items() if path[0] in BASELINES}
    baselines = earlier.families if job.options.baseline else []
    extras = tuple(name for name in baselines if name in EXTRA_BASELINES)
    options = replace(job.options, baseline="catboost" in baselines, extra_baseline=extras)
    table = replace(before.table, **borders)
    return replace(job, table=table, options=options, overrides={**trees, **job.overrides})


def fine_tuning_settings(
    run: RunContext, table: PreparedTable, earlier: SavedModel
) -> ModelSettings:
    """The earlier network's settings, with a short and gentle schedule."""
    config, profile = load_config(earlier.files.verified("network")), table.data.profile
    network = fine_tuning_config(config, earlier.profile, profile).with_overrides(run.job.overrides)
    return ModelSettings(network, baseline_settings(run.job, profile))


def keep_what_gains(
    run: RunContext, table: PreparedTable, models: TrainedModels, gate: UpdateGate
) -> KeptUpdate:
    """Where fine-tuning or new trees gain no more than noise, only the ids learn."""
    engine, network, ids_only = run.engine, models.network, dict[str, list[int]]()
    score = partial(score_rows, engine, table.rows, run.model.folder, parts=[Part.VALID])
    tuned = score({name: model.folder for name, model in models.by_name.items()})
    every_target = list(range(len(table.data.profile.labels)))

    task = run.task(table, "network", gate.saved, folder=run.folder.work / "ids-only")
    NETWORK.update_ids(task, network.settings, every_target)
    gain = partial(gate.fine_tuning_gain, ids_only=score({"network": task.folder}), tuned=tuned)
    gains = for_each_target(gain, tuned, engine)
    if 1 not in gains or -1 in gains:  # one network serves all targets, so none may lose
        run.model.move_in(task.folder, "network")
        importances = measure_importances(task, network.settings, network.folder)
        network = replace(network, importances=importances, limits=())
        ids_only["network"] = every_target

    for name, settings in models.baselines.items():
        passes = for_each_target(
            partial(gate.baseline_passes, family=name, new=tuned), tuned, engine
        )
        if failed := [target for target in every_target if not passes[target]]:
            FAMILIES[name].update_ids(run.task(table, name, gate.saved), settings, failed)
            ids_only[name] = failed
    return KeptUpdate(TrainedModels(models.by_name | {"network": network}), ids_only)


def select_updated_models(
    run: RunContext, kept: KeptUpdate, scores: HeldOutScores, gate: UpdateGate
) -> list[Selection] | None:
    """Selects what to ship, or returns None if any target does worse than before the update."""
    select = partial(gate.select, new=scores, ranked=by_size(kept.models))
    selections = []
    for index, selection in enumerate(for_each_target(select, scores, run.engine)):
        if selection is None:
            return None
        before, held_back = gate.saved.target_specs[index].held_back, {}
        for name, reasons in kept.models.held_back(index).items():
            is_kept = index not in kept.ids_only.get(name, ())
            held_back[name] = list(dict.fromkeys(before.get(name, []) + reasons * is_kept))
        selections.append(selection.with_held_back(held_back))
    return selections


def restore_earlier_model(
    run: RunContext, models: TrainedModels, gate: UpdateGate
) -> tuple[TrainedModels, list[Selection]]:
    """Puts the earlier run's model back, for an update that is rejected."""
    run.model.restore(gate.saved)
    network = replace(models.network, importances={})  # they were not the earlier network's
    selections = for_each_target(gate.earlier_selection, gate.old, run.engine)
    return TrainedModels(models.by_name | {"network": network}), selections


def compare_with_earlier(
    run: RunContext, scores: HeldOutScores, verdicts: Sequence[TargetVerdict], gate: UpdateGate
) -> list[TargetVerdict]:
    """Adds to each verdict what the earlier run scores on the same test rows."""
    return for_each_target(lambda at: gate.compared(at, verdicts[at], scores), scores, run.engine)
