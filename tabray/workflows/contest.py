"""The steps that `fit`, `search` and `update` share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.models.catboost_fit import (
    CatBoostSettings,
    catboost_bytes,
    default_choices,
    fit_catboost,
    refit_catboost,
)
from tabray.models.catboost_model import CatBoostModel
from tabray.models.documents import read_document, write_document
from tabray.models.members import PROFILE_FILE
from tabray.models.network_model import NetworkModel, save_refitted_network
from tabray.models.probe import Probe
from tabray.models.saved import Manifest, Saved, write_manifest
from tabray.models.vocabulary import VOCABULARY_FILE
from tabray.report.findings import describe_table
from tabray.report.progress import catboost_reporter
from tabray.storage import Location, move, remove_tree
from tabray.table.source import Piece
from tabray.training.checkpoints import Checkpoints
from tabray.training.defaults import default_recipe
from tabray.training.history import best_of, has_reached
from tabray.training.job import Limit, TrainingData
from tabray.training.plan import size
from tabray.training.recipe import Recipe
from tabray.tuning.choices import check_against_kind, section_of
from tabray.tuning.sizes import (
    Cut,
    Front,
    as_dims,
    capped_defaults,
    choose_cut,
    learned_columns,
    size_front,
)
from tabray.workflows.encode import encode
from tabray.workflows.engine import Engine, run_one
from tabray.workflows.finish import finish
from tabray.workflows.job import Job
from tabray.workflows.judge import Judged, judge
from tabray.workflows.meter import CpuMeter
from tabray.workflows.outcome import DEFAULT_CATBOOST, Outcome, TrainedCatBoost, TrainedNetwork
from tabray.workflows.refit import (
    REFIT_NOTE,
    WORSE_REFIT_NOTE,
    all_rows,
    encode_again,
    has_gone_wrong,
    refitted,
    with_watched_rows,
)
from tabray.workflows.run_folder import RunFolder
from tabray.workflows.scores import score_held_out
from tabray.workflows.sources import Sources
from tabray.workflows.survey import Survey, survey
from tabray.workflows.trainer import Trainer, digest
from tabray.workflows.vocabulary import save_vocabulary


class Contest:
    """Creating one prepares the table. Then train each side, and finish."""

    # In an update: the earlier run's model, and its weights in the grown tables.
    _earlier: Location | None = None
    _start: Location | None = None

    def __init__(
        self, job: Job, sources: Sources, folder: RunFolder, engine: Engine, combinations: int = 0
    ) -> None:
        """`combinations` is the most that any trial may use, if that is more than the job's."""
        self._job, self._sources, self._folder, self._engine = job, sources, folder, engine
        self._meter = CpuMeter(engine)
        self._trainer = Trainer(job, folder, engine, self._meter, self._start)
        with self._meter.charging("network"):  # reading is shared, but the network bears all of it
            self._survey, self.recipe, self.data = self._prepare(sources, combinations)
            self._save_vocabulary(folder.model, self.data, sources.data.pieces)

    @property
    def cpu_seconds(self) -> dict[str, float]:
        return self._meter.seconds

    @property
    def catboost(self) -> CatBoostSettings:
        job = self._job
        if job.resumes_format_1:
            return job.catboost
        return section_of(CatBoostSettings, {**default_choices(self.data.profile), **job.choices})

    @property
    def fingerprint(self) -> str:
        """Of all that decides the encoded rows."""
        run, profile = self._job.run, self.data.profile
        layout = (profile.fields, profile.time, [key.key for key in profile.keys])
        tasks = [(label.task, label.loss) for label in profile.labels]
        return digest(self._survey.checksum, layout, tasks, run.seed, run.max_ids)

    def learn_sizes(self, limit: Limit, kept_in: Location | None = None) -> list[Cut]:
        """Turns every `learned` in `recipe` into a number, and returns the sizes' front.

        A search keeps the front, so that it resumes with the same sizes.
        """
        if not (columns := learned_columns(self.recipe)):
            return []
        data, widest = self.data, self._widest(self.recipe)
        kept = (kept_in or self._folder.work) / f"sizes-{digest(self.fingerprint, widest)}.json"
        if not kept.exists():
            self._engine.say(f"Learning sizes, from {self._job.sizes.widest} wide")
            checkpoints = self._trainer.train("sizes", self.fingerprint, data, widest, limit)
            with self._meter.charging("network"):
                costs = run_one(
                    self._engine, lambda: Probe(data, widest, checkpoints).size_costs(columns)
                )
            write_document(
                draft := self._folder.work / "sizes.json",
                Front(size_front(costs, widest, data.profile)),
            )
            kept.parent.mkdir(exist_ok=True)
            move(draft, kept)
        front = read_document(kept, Front).cuts
        cut = choose_cut(front, self._job.sizes)
        self.recipe = widest.with_choices(as_dims(cut.sizes))
        self._engine.say(f"Cut {size(widest.embedding_bytes(data.profile))} to {size(cut.n_bytes)}")
        return front

    def train_network(self, recipe: Recipe, limit: Limit | None = None) -> Checkpoints:
        return self._trainer.train("network", self.fingerprint, self.data, recipe, limit or Limit())

    def save_network(self, recipe: Recipe, checkpoints: Checkpoints) -> TrainedNetwork:
        return self._trainer.save(self.data, recipe, checkpoints)

    def train_catboost(self) -> TrainedCatBoost:
        engine, settings = self._engine, self.catboost
        engine.say("Training CatBoost")
        folder, seed = self._folder.model / CatBoostModel.FOLDER, self._job.run.seed
        report = catboost_reporter(engine.say)
        fit = partial(fit_catboost, folder, self.data, settings, seed, report, Limit())
        with self._meter.charging("catboost"):
            fits = engine.run_on_a_node(fit, catboost_bytes(self.data, settings))
        return TrainedCatBoost(settings, fits)

    def finish(self, outcome: Outcome) -> dict[str, Any]:
        """Chooses what to ship, gives the verdict, refits if asked to, and writes the results."""
        self._engine.say("Scoring the validation and test rows")
        write_document(self._folder.model / PROFILE_FILE, self.data.profile)
        outcome, judged, manifest = self._judge(outcome)
        run_one(self._engine, partial(write_manifest, self._folder.model, manifest))
        is_rejected = outcome.update == "rejected"
        if self._job.run.refit and not is_rejected:
            outcome = self._refit(outcome, manifest)
        profile = Saved(self._folder.model).profile if is_rejected else self.data.profile
        findings = replace(self._survey.findings, profile=profile)
        return finish(
            self._job, self.catboost, findings, outcome, judged, self._folder, self._engine
        )

    def forgo_refit(self) -> None:
        self._job = replace(self._job, run=replace(self._job.run, refit=False))

    def _judge(self, outcome: Outcome) -> tuple[Outcome, list[Judged], Manifest]:
        model, engine, targets = self._folder.model, self._engine, self._survey.findings.targets
        members = [NetworkModel.FOLDER, *[CatBoostModel.FOLDER] * bool(outcome.catboost)]
        members += [DEFAULT_CATBOOST] * bool(outcome.default_catboost)
        held_out = score_held_out(model, members, self._survey.rows, engine)
        held_back = list(map(outcome.held_back, range(len(targets))))
        judged = judge(model, held_out, targets, held_back, engine)
        remove_tree(model / DEFAULT_CATBOOST)
        answers = tuple(one.answer for one in judged)
        return outcome, judged, Manifest(answers, mostly_new=judged[0].mostly_new)

    def _refit(self, outcome: Outcome, manifest: Manifest) -> Outcome:
        """Both models again, for as many passes and trees as the validation rows chose."""
        engine, scored, model = self._engine, self._folder.model, self._folder.work / "refit"
        engine.say("Training again on all rows, so the validation loss below is flattered")
        rows, sample = all_rows(self._survey, self._job.run.seed, engine)
        data = with_watched_rows(self._encode_again(rows, sample), self.data.valid, engine)
        self._save_vocabulary(model, data, [p for own in self._sources.tables for p in own.pieces])
        write_document(model / PROFILE_FILE, data.profile)
        weights, recipe = self._refit_network(outcome, data), outcome.network.recipe
        before, after = (own / NetworkModel.FOLDER for own in (scored, model))
        run_one(engine, partial(save_refitted_network, before, after, recipe, data, weights))
        if outcome.catboost:
            engine.say("Training CatBoost again")
            self._refit_catboost(model / CatBoostModel.FOLDER, outcome.catboost, data)
        manifest = refitted(manifest, data.profile, learned_drift=outcome.update != "ids")
        run_one(engine, partial(write_manifest, model, manifest))

        if has_gone_wrong(Saved(model), Saved(scored), self._survey.rows, engine):
            return replace(outcome, notes=(*outcome.notes, WORSE_REFIT_NOTE))
        remove_tree(scored)
        move(model, scored)
        return replace(outcome, is_refitted=True, notes=(*outcome.notes, REFIT_NOTE))

    def _refit_network(self, outcome: Outcome, data: TrainingData) -> Location:
        recipe, until = outcome.network.recipe, best_of(outcome.network.history).done
        patient = recipe.with_choices({("training", "patience"): recipe.training.evaluations})
        checkpoints = self._trainer.train("refit", self.fingerprint, data, patient, Limit(), until)
        if not has_reached(history := checkpoints.history(), until):
            raise InputError("The refit diverged. Lower training.learning_rate, or drop --refit.")
        return checkpoints.folder(history[-1])

    def _refit_catboost(self, folder: Location, trees: TrainedCatBoost, data: TrainingData) -> None:
        refit = partial(
            refit_catboost, folder, data, trees.settings, trees.fits, self._job.run.seed
        )
        self._engine.run_on_a_node(refit, catboost_bytes(data, trees.settings))

    def _encode_again(self, rows: Rows, sample: Block) -> TrainingData:
        return encode_again(self.data.profile, rows, sample, self._job.run.max_ids, self._engine)

    def _save_vocabulary(
        self, model: Location, data: TrainingData, pieces: Sequence[Piece]
    ) -> None:
        earlier = self._earlier and self._earlier / VOCABULARY_FILE
        save_vocabulary(model / VOCABULARY_FILE, data, pieces, earlier, self._engine)

    def _prepare(self, sources: Sources, combinations: int) -> tuple[Survey, Recipe, TrainingData]:
        job, engine = self._job, self._engine
        surveyed = survey(job, sources, engine)
        engine.say(describe_table(surveyed.findings))
        profile = surveyed.findings.profile
        for path, value in job.choices.items():
            check_against_kind(path, value, profile)
        defaults = default_recipe(profile)
        defaults.with_choices(job.choices).encodings.check()
        recipe = capped_defaults(defaults, job.choices, profile, job.sizes).with_choices(
            job.choices
        )
        self._trainer.plan(self._widest(recipe), profile)  # refuses a model too large early
        count = max(recipe.encodings.combinations.count, combinations)
        return (
            surveyed,
            recipe,
            encode(
                surveyed, count, job.run.max_ids, engine, counts_classes=not job.resumes_format_1
            ),
        )

    def _widest(self, recipe: Recipe) -> Recipe:
        sizes = dict.fromkeys(learned_columns(recipe), self._job.sizes.widest)
        return recipe.with_choices(as_dims(sizes))
