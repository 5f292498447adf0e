"""The steps that only an update has: its job and settings, and keeping what passes the gate."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tabray.config.job import Job, make_job, take_tables
from tabray.errors import InputError
from tabray.models import BASELINES, EXTRA_BASELINES, FAMILIES, family_of
from tabray.models.family import Trained
from tabray.models.network.family import NETWORK
from tabray.models.network.growth import fine_tuning_config
from tabray.models.network.model import load_config
from tabray.models.saved import SavedModel, models_of
from tabray.pipeline.run import RunContext
from tabray.pipeline.run_folder import SETTINGS_FILE
from tabray.pipeline.score import HeldOutScores, TargetScores, for_each_target, score_rows
from tabray.pipeline.select import Selection, by_size, fit_candidates
from tabray.pipeline.settings import ModelSettings, baseline_settings
from tabray.pipeline.train import TrainedModels
from tabray.pipeline.verdict import TargetVerdict
from tabray.preprocess.encode import PreparedTable
from tabray.report.result import Before, Change
from tabray.report.summary import digits
from tabray.scoring.gate import Gate
from tabray.table.options import TableOptions
from tabray.table.split import Part
from tabray.training.config import NetworkConfig

# An update asks the gate several things, and chance must seldom pass any of them.
_STRICTNESS = 1.5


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

    def select(
        self, index: int, new: HeldOutScores, ranked: Collection[str], ensemble: Sequence[str]
    ) -> Selection | None:
        """Keeps the earlier blends and choice unless others pass. None if the update is worse."""
        valid, spec = new.scored(index), self.saved.target_specs[index]
        gate, candidates = self._gate(index, known=True), fit_candidates(valid, ensemble)
        for name in candidates.keys() & spec.blends.keys():
            if spec.blends[name].weights.keys() - valid.scores.keys():  # under --no-baseline
                continue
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
        figures = {name: valid.figure(valid.apply(blend)) for name, blend in spec.blends.items()}
        return Selection(spec, figures, valid.mostly_new)

    def compared(self, index: int, verdict: TargetVerdict, new: HeldOutScores) -> TargetVerdict:
        """The verdict, with what the earlier run scores on the same test rows."""
        earlier, spec = self.saved.target_specs[index], verdict.spec
        old, test = self.old.scored(index, Part.TEST), new.scored(index, Part.TEST)
        scores = (old.apply(earlier.blends[earlier.shipped]), test.apply(spec.blends[spec.shipped]))
        is_known = self._has_known_ids(old)
        changes = {
            name: Change(int(rows.sum()), *(test.take(rows).figure(raw[rows]) for raw in scores))
            for name, rows in (("known", is_known), ("new", ~is_known))
            if rows.any() and test.take(rows).metric == test.metric
        }
        losses = {name: old.figure(old.apply(blend)) for name, blend in earlier.blends.items()}
        before, after = losses[earlier.shipped], verdict.result.test[spec.shipped]
        if earlier.shipped != "constant":
            losses.pop("constant", None)  # an update leaves it as it is
        note = (
            f"On the new test rows, the shipped model's {test.metric} is {digits(before, 5)} "
            f"before the update, and {digits(after, 5)} after it."
        )
        for name, change in changes.items() if "new" in changes else ():
            note += (
                f" On the {change.n_rows:,} with {name} ids it goes from "
                f"{digits(change.before, 5)} to {digits(change.after, 5)}."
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
    ids_only: dict[str, list[int]]  # by model: the targets for which only the ids have learned

    @property
    def extent(self) -> str:
        return "ids" if "network" in self.ids_only else "fine-tuned"


def update_job(earlier: SavedModel, flags: Mapping[str, Any], sets: Sequence[str]) -> Job:
    """The update's job: the earlier run's columns, families and baseline settings, on new files."""
    job = earlier_job(earlier, flags, sets, BASELINES)
    baselines = earlier.models if job.options.baseline else []
    extras = tuple(name for name in baselines if name in EXTRA_BASELINES)
    options = replace(job.options, baseline="catboost" in baselines, extra_baseline=extras)
    return replace(job, options=options)


def earlier_job(
    earlier: SavedModel, flags: Mapping[str, Any], sets: Sequence[str], sections: Collection[str]
) -> Job:
    """The earlier run's job on new files. Only `training` and these `sections` may change."""
    before = make_job({}, str(earlier.folder.parent / SETTINGS_FILE))
    kept: dict[str, Any] = {"seed": before.options.seed, "max_ids": before.options.max_ids}
    kept |= {"target": before.table.target, "time": before.table.time}
    kept |= {role: getattr(before.table, role) for role in ("query", "user", "item")}
    kept["metric"] = before.options.metric
    flags = {**kept, **flags}
    job = make_job(flags, None, sets, take_tables(flags))
    borders: dict[str, Any] = {"valid_from": job.table.valid_from, "test_from": job.table.test_from}
    allowed = {**vars(TableOptions()), **kept, **borders}
    named = [(key,) for key, value in vars(job.table).items() if value != allowed[key]]
    named += [(key,) for key in ("extra_baseline", "cv") if getattr(job.options, key)]
    for path in (*job.overrides, *named):
        if path[0] not in ("training", *sections):
            raise InputError(
                f"{'.'.join(path)} cannot change in an update, which takes only training.* and "
                "a baseline's settings. Use `tabray fit` for another network."
            )
    given = {path: value for path, value in before.overrides.items() if path[0] in sections}
    return replace(
        job, table=replace(before.table, **borders), overrides={**given, **job.overrides}
    )


def fine_tuning_settings(
    run: RunContext, table: PreparedTable, earlier: SavedModel
) -> ModelSettings:
    """The earlier network's settings, with a short and gentle schedule."""
    network = _fine_tuning_config(run, table, earlier, "network")
    return ModelSettings(network, baseline_settings(run.job, table.data.profile))


def _fine_tuning_config(
    run: RunContext, table: PreparedTable, earlier: SavedModel, name: str
) -> NetworkConfig:
    config, profile = load_config(earlier.files.verified(name)), table.data.profile
    return fine_tuning_config(config, earlier.profile, profile).with_overrides(run.job.overrides)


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
        network = replace(network, limits=())
        ids_only["network"] = every_target

    for name, settings in models.baselines.items():
        passes = for_each_target(
            partial(gate.baseline_passes, family=name, new=tuned), tuned, engine
        )
        if failed := [target for target in every_target if not passes[target]]:
            FAMILIES[name].update_ids(run.task(table, name, gate.saved), settings, failed)
            ids_only[name] = failed
    further = _update_further_models(run, table, models, gate.saved)
    ids_only |= dict.fromkeys(further, every_target)
    by_name = models.by_name | {"network": network} | further
    blended = models_of(
        spec.blends.get("blend") or spec.blends["network"] for spec in gate.saved.target_specs
    )
    ensemble = tuple(name for name in by_name if name in blended) if further else ()
    return KeptUpdate(TrainedModels(by_name, ensemble), ids_only)


def _update_further_models(
    run: RunContext, table: PreparedTable, models: TrainedModels, earlier: SavedModel
) -> dict[str, Trained]:
    """The further models of an ensemble, in which only the ids learn."""
    further, every_target = dict[str, Trained](), range(len(table.data.profile.labels))
    for name in earlier.models:
        if name not in FAMILIES and (family := family_of(name)) in models.by_name:
            task, best = run.task(table, name, earlier), models.by_name[family]
            is_network = family == "network"
            settings = (
                _fine_tuning_config(run, table, earlier, name) if is_network else best.settings
            )
            FAMILIES[family].update_ids(task, settings, every_target)
            further[name] = replace(best, settings=settings, folder=task.folder)
    return further


def select_updated_models(
    run: RunContext, kept: KeptUpdate, scores: HeldOutScores, gate: UpdateGate
) -> list[Selection] | None:
    """Selects what to ship, or returns None if any target does worse than before the update."""
    select = partial(
        gate.select, new=scores, ranked=by_size(kept.models), ensemble=kept.models.ensemble
    )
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


def restore_earlier_model(run: RunContext, gate: UpdateGate) -> list[Selection]:
    """Puts the earlier run's model back, for an update that is rejected."""
    run.model.restore(gate.saved)
    return for_each_target(gate.earlier_selection, gate.old, run.engine)


def compare_with_earlier(
    run: RunContext, scores: HeldOutScores, verdicts: Sequence[TargetVerdict], gate: UpdateGate
) -> list[TargetVerdict]:
    """Adds to each verdict what the earlier run scores on the same test rows."""
    return for_each_target(lambda at: gate.compared(at, verdicts[at], scores), scores, run.engine)
