"""The steps that `fit`, `search` and `update` share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.models.catboost_fit import catboost_bytes, fit_catboost, refit_catboost
from tabray.models.catboost_model import CatBoostModel
from tabray.models.documents import read_document, write_document
from tabray.models.members import PROFILE_FILE
from tabray.models.network_model import NetworkModel, replace_network
from tabray.models.probe import Probe
from tabray.models.saved import MODEL_FILE, Manifest
from tabray.models.vocabulary import VOCABULARY_FILE
from tabray.report.findings import describe_table
from tabray.report.progress import catboost_reporter
from tabray.storage import Location, move
from tabray.table.source import Piece
from tabray.training.checkpoints import Checkpoints
from tabray.training.defaults import default_recipe
from tabray.training.history import best_of, has_reached
from tabray.training.job import Limit, TrainingData
from tabray.training.plan import size
from tabray.training.recipe import Recipe
from tabray.tuning.choices import check_against_kind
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
from tabray.workflows.meter import CpuMeter
from tabray.workflows.outcome import Outcome, TrainedCatBoost, TrainedNetwork
from tabray.workflows.refit import all_rows, encode_again, refitted, with_watched_rows
from tabray.workflows.run_folder import RunFolder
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
            self._save_vocabulary(self.data, sources.data.pieces)

    @property
    def cpu_seconds(self) -> dict[str, float]:
        return self._meter.seconds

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
        engine, settings = self._engine, self._job.catboost
        engine.say("Training CatBoost")
        folder, seed = self._folder.model / CatBoostModel.FOLDER, self._job.run.seed
        report = catboost_reporter(engine.say)
        fit = partial(fit_catboost, folder, self.data, settings, seed, report, Limit())
        with self._meter.charging("catboost"):
            fits = engine.run_on_a_node(fit, catboost_bytes(self.data, settings))
        return TrainedCatBoost(settings, fits)

    def finish(self, outcome: Outcome) -> dict[str, Any]:
        profile = self.data.profile
        result = finish(self._job, self._survey, profile, outcome, self._folder, self._engine)
        if self._job.run.refit:
            self._refit(outcome)
        return result

    def forgo_refit(self) -> None:
        self._job = replace(self._job, run=replace(self._job.run, refit=False))

    def _refit(self, outcome: Outcome) -> None:
        """Both models again, for as many passes and trees as the validation rows chose."""
        engine, model, seed = self._engine, self._folder.model, self._job.run.seed
        engine.say("Training again on all rows, so the validation loss below is flattered")
        rows, sample = all_rows(self._survey, seed, engine)
        data = with_watched_rows(self._encode_again(rows, sample), self.data.valid, engine)
        recipe, until = outcome.network.recipe, best_of(outcome.network.history).done
        patient = recipe.with_choices({("training", "patience"): recipe.training.evaluations})
        checkpoints = self._trainer.train("refit", self.fingerprint, data, patient, Limit(), until)
        if not has_reached(history := checkpoints.history(), until):
            raise InputError("The refit diverged. Lower training.learning_rate, or drop --refit.")

        manifest = read_document(model / MODEL_FILE, Manifest)
        (model / MODEL_FILE).unlink()  # so that nothing loads until all is replaced
        write_document(model / PROFILE_FILE, data.profile)
        last = checkpoints.folder(history[-1])
        run_one(engine, partial(replace_network, model / NetworkModel.FOLDER, recipe, data, last))
        self._save_vocabulary(data, [piece for own in self._sources.tables for piece in own.pieces])
        if trees := outcome.catboost:
            engine.say("Training CatBoost again")
            folder = model / CatBoostModel.FOLDER
            refit = partial(refit_catboost, folder, data, trees.settings, trees.fits, seed)
            engine.run_on_a_node(refit, catboost_bytes(data, trees.settings))
        write_document(model / MODEL_FILE, refitted(manifest, data.profile))

    def _encode_again(self, rows: Rows, sample: Block) -> TrainingData:
        return encode_again(self.data.profile, rows, sample, self._job.run.max_ids, self._engine)

    def _save_vocabulary(self, data: TrainingData, pieces: Sequence[Piece]) -> None:
        earlier = self._earlier and self._earlier / VOCABULARY_FILE
        save_vocabulary(self._folder.model / VOCABULARY_FILE, data, pieces, earlier, self._engine)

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
        return surveyed, recipe, encode(surveyed, count, job.run.max_ids, engine)

    def _widest(self, recipe: Recipe) -> Recipe:
        sizes = dict.fromkeys(learned_columns(recipe), self._job.sizes.widest)
        return recipe.with_choices(as_dims(sizes))
