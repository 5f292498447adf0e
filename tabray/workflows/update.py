"""`tabray update`: both models of a run go on learning from new rows, into a new run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tabray.errors import InputError
from tabray.features import tally
from tabray.features.block import Block
from tabray.models.catboost_model import CatBoostModel, copy_stages
from tabray.models.growth import fine_tuning_recipe, write_grown
from tabray.models.network_model import NetworkModel, load_recipe, load_totals
from tabray.models.predictor import Saved, members_of
from tabray.report.findings import Findings, describe_table
from tabray.report.result import Before
from tabray.scoring.losses import loss_from_mean, row_losses
from tabray.table.split import Part
from tabray.training.job import TrainingData
from tabray.training.recipe import Recipe
from tabray.workflows.contest import Contest, digest
from tabray.workflows.encode import place_rows
from tabray.workflows.engine import Engine
from tabray.workflows.engines import check_workers, open_engine
from tabray.workflows.ingest import Layout, ingest
from tabray.workflows.job import Job, make_job
from tabray.workflows.outcome import Outcome
from tabray.workflows.run_folder import SETTINGS_FILE, RunFolder, claim
from tabray.workflows.sources import Sources, open_sources
from tabray.workflows.survey import Survey, take_census
from tabray.workflows.tallies import gather_tallies

_SETTABLE = ("training", "catboost")


def update(
    run: str, flags: Mapping[str, Any], sets: Sequence[str], say: Callable[[str], None]
) -> dict[str, Any]:
    saved = Saved(run)
    job = _job(saved, flags, sets)
    sources = open_sources(job, [column.name for column in saved.profile.fields.columns])
    check_workers(job)
    with claim(job.paths.out) as folder, open_engine(job, sources, folder, say) as engine:
        contest, catboost = _Update(saved, job, sources, folder, engine), None
        checkpoints = contest.train_network(contest.recipe)
        if job.run.baseline and "catboost" in saved.answers[0].mixtures:
            copy_stages(saved.folder / CatBoostModel.FOLDER, folder.model / CatBoostModel.FOLDER)
            catboost = contest.train_catboost()
        network = contest.save_network(contest.recipe, checkpoints)
        outcome = Outcome(network, catboost, contest.cpu_seconds, before=contest.before())
        return contest.finish(outcome)


def _job(saved: Saved, flags: Mapping[str, Any], sets: Sequence[str]) -> Job:
    """The earlier run's columns and CatBoost settings, with new files."""
    earlier = make_job({}, str(saved.folder.parent / SETTINGS_FILE))
    kept = {"seed": earlier.run.seed, "max_ids": earlier.run.max_ids}
    job = make_job({**kept, **flags, "target": earlier.table.target}, None, sets)
    named = [(key,) for key, value in vars(job.table).items() if value and key != "target"]
    for path in (*job.choices, *named):
        if path[0] not in _SETTABLE:
            raise InputError(
                f"{'.'.join(path)} cannot change in an update, which takes only training.* and "
                "catboost.* settings. Use `tabray fit` for another network."
            )
    trees = {path: value for path, value in earlier.choices.items() if path[0] == "catboost"}
    return replace(job, table=earlier.table, choices={**trees, **job.choices})


class _Update(Contest):
    """Columns, classes, scales and combinations stay as they were. Only the ids grow."""

    def __init__(
        self, saved: Saved, job: Job, sources: Sources, folder: RunFolder, engine: Engine
    ) -> None:
        self._saved, self._earlier, self._start = saved, saved.folder, folder.work / "start"
        super().__init__(job, sources, folder, engine)

    @property
    def fingerprint(self) -> str:
        return digest(super().fingerprint, self._saved.answers)

    def before(self) -> list[Before]:
        """What the earlier run scores on the new test rows, for each target."""
        summarise, merge = partial(_loss_sums, str(self._earlier)), partial(np.sum, axis=0)
        sums = self._engine.gather(self._survey.rows, summarise, merge)[0].get()
        scored = zip(self._saved.profile.labels, self._saved.answers, sums, strict=True)
        return [
            Before(
                {m: loss_from_mean(label, own[i] / own[-1]) for i, m in enumerate(answer.mixtures)},
                answer.shipped,
            )
            for label, answer, own in scored
        ]

    def _prepare(self, sources: Sources, combinations: int) -> tuple[Survey, Recipe, TrainingData]:
        job, engine, old = self._job, self._engine, self._saved.profile
        weights, max_ids = self._saved.folder / NetworkModel.FOLDER, job.run.max_ids
        targets = tuple(answer.target for answer in self._saved.answers)
        table = ingest(job, sources, engine, Layout(old.fields.spelled(job.csv), targets, {}))
        census, _ = take_census(table, sources, engine)

        def extend(index: int, new: tally.Tally) -> tally.Tally:
            key, (totals,) = old.keys[index], load_totals(weights, [index])
            n_added = 0 if key.capped else max(0, max_ids - key.n_values)
            return tally.absorb(totals, new, n_added, len(old.labels))

        engine.say(f"Counting ids in {census.rows[Part.TRAIN]:,} new training rows")
        keys = [key.key for key in old.keys]
        gathered = gather_tallies(table.rows, keys, old.labels, max_ids, engine, extend)
        grown = tuple(
            replace(new, typical_log_count=key.typical_log_count, capped=key.capped)
            for key, (new, _) in zip(old.keys, gathered, strict=True)
        )
        n_rows = int(census.rows[Part.TRAIN])
        profile = replace(old, n_rows=n_rows, keys=grown, n_updates=old.n_updates + 1)
        findings = Findings.of(profile, targets, census, {})
        engine.say(describe_table(findings))

        recipe = fine_tuning_recipe(load_recipe(weights), old, profile).with_choices(job.choices)
        self._plan(recipe, profile)
        self._run(partial(write_grown, weights, self._folder.work / "start", recipe, old, profile))
        tallies = tuple(handle for _, handle in gathered)
        surveyed = Survey(findings, tallies, table.rows, table.sample, census.checksum)
        return surveyed, recipe, place_rows(table.rows, profile, tallies, engine)


def _loss_sums(run: str, block: Block) -> list[np.ndarray]:
    """[n_targets, n_models + 1] over the test rows: each model's summed loss, then their number."""
    saved, test, sums = Saved(run), block.labelled(Part.TEST), []
    raw = {
        name: saved.members.scores(name, test)
        for name in members_of(saved.answers[0].mixtures.values())
    }
    for index, (label, answer) in enumerate(zip(saved.profile.labels, saved.answers, strict=True)):
        known = ~np.isnan(targets := test.targets[:, index])
        scores = {name: own[index][known] for name, own in raw.items()}
        mixed = (mixture.apply(scores) for mixture in answer.mixtures.values())
        sums.append([*(row_losses(label, own, targets[known]).sum() for own in mixed), known.sum()])
    return [np.array(sums)]
