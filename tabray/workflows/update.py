"""`tabray update`: both models of a run go on learning from new rows, into a new run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tabray.errors import InputError
from tabray.features import tally
from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.models.catboost_fit import copy_stages
from tabray.models.catboost_model import CatBoostModel
from tabray.models.growth import fine_tuning_recipe, write_grown
from tabray.models.network_model import NetworkModel, load_recipe, load_totals
from tabray.models.saved import Saved
from tabray.report.findings import Findings, describe_table
from tabray.report.result import Before
from tabray.storage import remove_tree
from tabray.table.options import TableOptions
from tabray.table.split import Part
from tabray.training.job import TrainingData
from tabray.training.recipe import Recipe
from tabray.workflows.contest import Contest
from tabray.workflows.encode import place_rows
from tabray.workflows.engine import Engine, run_one
from tabray.workflows.engines import check_workers, open_engine
from tabray.workflows.ingest import Layout, ingest
from tabray.workflows.job import Job, make_job
from tabray.workflows.outcome import Outcome
from tabray.workflows.run_folder import SETTINGS_FILE, RunFolder, claim
from tabray.workflows.scores import Scored, score_held_out
from tabray.workflows.sources import Sources, open_sources
from tabray.workflows.survey import Survey, take_census
from tabray.workflows.tallies import gather_tallies
from tabray.workflows.trainer import digest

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
    kept: dict[str, Any] = {"seed": earlier.run.seed, "max_ids": earlier.run.max_ids}
    kept |= {"target": earlier.table.target, "time": earlier.table.time}
    job = make_job({**kept, **flags}, None, sets)
    borders = {"valid_from": job.table.valid_from, "test_from": job.table.test_from}
    own = {**vars(TableOptions()), **kept, **borders}
    named = [(key,) for key, value in vars(job.table).items() if value != own[key]]
    for path in (*job.choices, *named):
        if path[0] not in _SETTABLE:
            raise InputError(
                f"{'.'.join(path)} cannot change in an update, which takes only training.* and "
                "catboost.* settings. Use `tabray fit` for another network."
            )
    trees = {path: value for path, value in earlier.choices.items() if path[0] == "catboost"}
    table = replace(earlier.table, valid_from=job.table.valid_from, test_from=job.table.test_from)
    return replace(job, table=table, choices={**trees, **job.choices})


class _Update(Contest):
    """Columns, classes, scales and combinations stay as they were. Only the ids grow."""

    def __init__(
        self, saved: Saved, job: Job, sources: Sources, folder: RunFolder, engine: Engine
    ) -> None:
        self._saved, self._earlier, self._start = saved, saved.folder, folder.work / "start"
        self._weights = saved.folder / NetworkModel.FOLDER
        super().__init__(job, sources, folder, engine)

    @property
    def fingerprint(self) -> str:
        return digest(super().fingerprint, self._saved.answers)

    def before(self) -> list[Before]:
        """What the earlier run scores on the new test rows, for each target."""
        saved, engine = self._saved, self._engine
        profile, answers, members = saved.profile, saved.answers, saved.member_names
        scored = score_held_out(saved.folder, members, self._survey.rows, engine)

        def before(index: int) -> Before:
            test = Scored.of(scored.block().labelled(Part.TEST), index, profile, members)
            mixtures = answers[index].mixtures.items()
            losses = {name: test.loss(mixture.apply(test.scores)) for name, mixture in mixtures}
            return Before(losses, answers[index].shipped)

        return [own.get() for own in engine.run([partial(before, i) for i in range(len(answers))])]

    def _prepare(self, sources: Sources, combinations: int) -> tuple[Survey, Recipe, TrainingData]:
        job, engine, old = self._job, self._engine, self._saved.profile
        targets = self._saved.targets(job.csv)
        table = ingest(job, sources, engine, Layout(old.fields.spelled(job.csv), targets, {}))
        census, _ = take_census(table, sources, engine)
        engine.say(f"Counting ids in {census.rows[Part.TRAIN]:,} new training rows")
        data = self._absorb(table.rows, int(census.rows[Part.TRAIN]))
        findings = Findings.of(data.profile, targets, census, {})
        if group := old.fields.group:
            warning = f'The earlier run may have trained on test groups of "{group.name}".'
            findings = replace(findings, leaks={targets[0].name: [warning]})
        engine.say(describe_table(findings))

        recipe = fine_tuning_recipe(load_recipe(self._weights), old, data.profile)
        self._grow(recipe := recipe.with_choices(job.choices), data.profile)
        return (
            Survey(findings, data.tallies, table.rows, table.sample, census.checksum),
            recipe,
            data,
        )

    def _encode_again(self, rows: Rows, sample: Block) -> TrainingData:
        data = self._absorb(rows, len(rows))
        self._grow(self.recipe, data.profile)
        return data

    def _absorb(self, rows: Rows, n_rows: int) -> TrainingData:
        old, weights, max_ids = self._saved.profile, self._weights, self._job.run.max_ids

        def extend(index: int, new: tally.Tally) -> tally.Tally:
            key, (totals,) = old.keys[index], load_totals(weights, [index])
            n_added = 0 if key.capped else max(0, max_ids - key.n_values)
            return tally.absorb(totals, new, n_added, len(old.labels))

        keys = [key.key for key in old.keys]
        gathered = gather_tallies(rows, keys, old.labels, max_ids, self._engine, extend)
        grown = tuple(
            replace(new, typical_log_count=key.typical_log_count, capped=key.capped)
            for key, (new, _) in zip(old.keys, gathered, strict=True)
        )
        profile = replace(old, n_rows=n_rows, keys=grown, n_updates=old.n_updates + 1)
        return place_rows(rows, profile, tuple(handle for _, handle in gathered), self._engine)

    def _grow(self, recipe: Recipe, profile: Profile) -> None:
        self._trainer.plan(recipe, profile)
        remove_tree(start := self._folder.work / "start")
        run_one(
            self._engine,
            partial(write_grown, self._weights, start, recipe, self._saved.profile, profile),
        )
