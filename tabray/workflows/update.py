"""`tabray update`: both models of a run go on learning from new rows, into a new run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.models.catboost_fit import catboost_bytes, copy_stages, replace_with_offsets
from tabray.models.catboost_model import CatBoostModel
from tabray.models.checksums import model_files
from tabray.models.documents import write_document
from tabray.models.growth import fine_tuning_recipe
from tabray.models.members import PROFILE_FILE
from tabray.models.network_model import NetworkModel, load_recipe, save_network
from tabray.models.probe import Probe
from tabray.models.saved import Manifest, Saved
from tabray.models.vocabulary import VOCABULARY_FILE
from tabray.report.findings import Findings, describe_table
from tabray.storage import Location, copy_file, move, remove_tree
from tabray.table.options import TableOptions
from tabray.table.split import Part
from tabray.training.job import TrainingData
from tabray.training.recipe import Recipe
from tabray.workflows.absorb import absorb_into_weights, absorb_rows
from tabray.workflows.contest import Contest
from tabray.workflows.engine import Engine, run_one
from tabray.workflows.engines import check_workers, open_engine
from tabray.workflows.ingest import Layout, ingest
from tabray.workflows.job import Job, make_job
from tabray.workflows.judge import Judged, by_size, for_each_target, give_verdict
from tabray.workflows.outcome import Outcome, TrainedCatBoost
from tabray.workflows.resuming import as_it_was_begun
from tabray.workflows.run_folder import SETTINGS_FILE, RunFolder, claim
from tabray.workflows.scores import HeldOut, score_held_out
from tabray.workflows.sources import Sources, open_sources
from tabray.workflows.stratify import stratify
from tabray.workflows.survey import Survey, take_census
from tabray.workflows.trainer import digest
from tabray.workflows.update_gate import Choose, UpdateGate

_SETTABLE = ("training", "catboost")
_NOTES = {
    "rejected": (
        "The update did worse on the validation rows, so the old model is saved as it was. Check "
        "the new rows, or train afresh with `tabray fit`."
    ),
    "ids": (
        "Each id has learned from its new rows. Fine-tuning the whole network is left out: it "
        "showed no gain beyond noise on the validation rows of known ids."
    ),
    "fine-tuned": "The whole network was fine-tuned.",
}


def update(
    run: str, flags: Mapping[str, Any], sets: Sequence[str], say: Callable[[str], None]
) -> dict[str, Any]:
    saved = Saved(run)
    job = _job(saved, flags, sets)
    sources = open_sources(job, [column.name for column in saved.profile.fields.columns])
    check_workers(job)
    with claim(job.paths.out) as folder, open_engine(job, sources, folder, say) as engine:
        job = as_it_was_begun(job, folder.checkpoints, "network/*", say)
        contest, catboost = _Update(saved, job, sources, folder, engine), None
        checkpoints = contest.train_network(contest.recipe)
        if job.run.baseline and "catboost" in saved.answers[0].mixtures:
            copy_stages(
                saved.members.verified(CatBoostModel.FOLDER), folder.model / CatBoostModel.FOLDER
            )
            catboost = contest.train_catboost()
        network = contest.save_network(contest.recipe, checkpoints)
        return contest.finish(Outcome(network, catboost, contest.cpu_seconds))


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

    _start: Location

    def __init__(
        self, saved: Saved, job: Job, sources: Sources, folder: RunFolder, engine: Engine
    ) -> None:
        self._saved, self._earlier = saved, saved.folder
        self._start = folder.work / "start"
        self._weights = saved.members.verified(NetworkModel.FOLDER)
        saved.members.verified(VOCABULARY_FILE)
        self._keeps_trees: list[bool] = []  # by target
        super().__init__(job, sources, folder, engine)

    @property
    def fingerprint(self) -> str:
        return digest(super().fingerprint, self._saved.answers)

    def _judge(self, outcome: Outcome) -> tuple[Outcome, list[Judged], Manifest]:
        saved, model, engine = self._saved, self._folder.model, self._engine
        members = [NetworkModel.FOLDER, *[CatBoostModel.FOLDER] * bool(outcome.catboost)]
        score = partial(score_held_out, rows=self._survey.rows, engine=engine)
        gate = UpdateGate(saved, score(saved.folder, saved.member_names))
        tuned = score(model, members, parts=[Part.VALID])
        outcome = self._choose_network(outcome, gate, tuned)
        if outcome.catboost:
            self._keeps_trees = for_each_target(partial(gate.trees_pass, new=tuned), tuned, engine)
            self._drop_trees(model / CatBoostModel.FOLDER, self.data)

        held_out = score(model, members)
        choose: Choose = partial(gate.choose, new=held_out, order=by_size(model))
        is_worse = partial(gate.is_worse, choose=choose)
        manifest = Manifest((), mostly_new=saved.manifest.mostly_new)
        if any(for_each_target(is_worse, held_out, engine)):
            network = replace(outcome.network, importances={})  # they were not the old one's
            outcome, manifest = replace(outcome, network=network, update="rejected"), saved.manifest
            held_out, choose = gate.old, gate.old_choice
            self._restore_old_model()
        held_back = [self._held_back(outcome, index) for index in range(len(saved.answers))]

        def judge_target(index: int) -> Judged:
            target = saved.answers[index].target
            judged = give_verdict(held_out, index, target, *choose(index), held_back[index])
            return gate.compared(index, judged, held_out)

        judged = for_each_target(judge_target, held_out, engine)
        outcome = replace(outcome, notes=(_NOTES[str(outcome.update)],))
        return outcome, judged, replace(manifest, answers=tuple(one.answer for one in judged))

    def _choose_network(self, outcome: Outcome, gate: UpdateGate, tuned: HeldOut) -> Outcome:
        """The fine-tuned one is in the model. Unless it passes, its start replaces it."""
        engine, data, recipe, start = self._engine, self.data, self.recipe, self._start
        other = self._folder.work / "not-tuned"
        run_one(engine, partial(save_network, other / NetworkModel.FOLDER, recipe, data, start))
        write_document(other / PROFILE_FILE, data.profile)
        plain = score_held_out(
            other, [NetworkModel.FOLDER], self._survey.rows, engine, [Part.VALID]
        )
        gain = partial(gate.fine_tuning_gain, counted=plain, tuned=tuned)
        if sorted(set(for_each_target(gain, tuned, engine)) - {0}) == [1]:
            return replace(outcome, update="fine-tuned")
        remove_tree(self._folder.model / NetworkModel.FOLDER)
        move(other / NetworkModel.FOLDER, self._folder.model / NetworkModel.FOLDER)
        importances = run_one(engine, lambda: Probe(data, recipe, start).importances())
        network = replace(outcome.network, importances=importances, limits=())
        return replace(outcome, network=network, update="ids")

    def _drop_trees(self, folder: Location, data: TrainingData) -> None:
        """Those that did not pass the gate."""
        if indices := [index for index, keeps in enumerate(self._keeps_trees) if not keeps]:
            settings, seed = self.catboost, self._job.run.seed
            task = partial(replace_with_offsets, folder, data, indices, settings.max_rows, seed)
            self._engine.run_on_a_node(lambda cpus: task(), catboost_bytes(data, settings))

    def _restore_old_model(self) -> None:
        remove_tree(self._folder.model)
        for name, file in model_files(self._saved.folder).items():
            (self._folder.model / name).parent.mkdir(parents=True, exist_ok=True)
            copy_file(file, self._folder.model / name)

    def _held_back(self, outcome: Outcome, index: int) -> dict[str, list[str]]:
        """As in the earlier run, and in this one as far as its training is kept."""
        earlier, now = self._saved.answers[index].held_back, outcome.held_back(index)
        if outcome.update == "rejected":
            return earlier
        if not outcome.catboost or not self._keeps_trees[index]:
            now["catboost"] = []
        return {side: list(dict.fromkeys(earlier.get(side, []) + own)) for side, own in now.items()}

    def _refit_network(self, outcome: Outcome, data: TrainingData) -> Location:
        return self._start if outcome.update == "ids" else super()._refit_network(outcome, data)

    def _refit_catboost(self, folder: Location, trees: TrainedCatBoost, data: TrainingData) -> None:
        copy_stages(self._saved.folder / CatBoostModel.FOLDER, folder)
        super()._refit_catboost(folder, trees, data)
        self._drop_trees(folder, data)

    def _prepare(self, sources: Sources, combinations: int) -> tuple[Survey, Recipe, TrainingData]:
        job, engine, old = self._job, self._engine, self._saved.profile
        targets = self._saved.targets(job.csv)
        table = ingest(job, sources, engine, Layout(old.fields.spelled(job.csv), targets, {}))
        table = stratify(table, job, sources, engine)
        census, _ = take_census(table, sources, engine)
        engine.say(f"Counting ids in {census.rows[Part.TRAIN]:,} new training rows")
        data = absorb_rows(
            self._saved, table.rows, int(census.rows[Part.TRAIN]), job.run.max_ids, engine
        )
        findings = Findings.of(data.profile, targets, census, {})
        findings = replace(findings, warnings=table.layout.warnings)
        if group := old.fields.group:
            warning = f'The earlier run may have trained on test groups of "{group.name}".'
            findings = replace(findings, leaks={targets[0].name: [warning]})
        engine.say(describe_table(findings))

        recipe = fine_tuning_recipe(load_recipe(self._weights), old, data.profile)
        self._write_start(recipe := recipe.with_choices(job.choices), data)
        return (
            Survey(findings, data.tallies, table.rows, table.sample, census.checksum),
            recipe,
            data,
        )

    def _encode_again(self, rows: Rows, sample: Block) -> TrainingData:
        data = absorb_rows(self._saved, rows, len(rows), self._job.run.max_ids, self._engine)
        self._write_start(self.recipe, data)
        return data

    def _write_start(self, recipe: Recipe, data: TrainingData) -> None:
        self._trainer.plan(recipe, data.profile)
        absorb_into_weights(
            self._saved, self._start, recipe, data, self._job.run.seed, self._engine
        )
