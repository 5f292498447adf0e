"""The steps that `fit`, `search` and `update` share, with the CPU time that each side spends."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.profile import Profile
from tabray.features.rows import Rows
from tabray.models.catboost_fit import catboost_bytes, fit_catboost, refit_catboost
from tabray.models.catboost_model import CatBoostModel
from tabray.models.documents import read_document, write_document
from tabray.models.members import PROFILE_FILE
from tabray.models.network_model import NetworkModel, replace_network, save_network
from tabray.models.predictor import MODEL_FILE, Manifest
from tabray.models.probe import Probe
from tabray.models.vocabulary import VOCABULARY_FILE
from tabray.report.findings import describe_table
from tabray.report.progress import catboost_reporter
from tabray.storage import Location, find, move, remove_tree
from tabray.table.source import Piece
from tabray.training.checkpoints import Checkpoints
from tabray.training.defaults import default_recipe
from tabray.training.history import best_of, has_reached, is_finished
from tabray.training.job import Limit, TrainingData, TrainingJob
from tabray.training.plan import Plan, choose_plan, size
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
from tabray.workflows.engine import Engine
from tabray.workflows.finish import finish
from tabray.workflows.job import Job
from tabray.workflows.outcome import Outcome, TrainedCatBoost, TrainedNetwork
from tabray.workflows.refit import all_rows, encode_again, refitted, with_watched_rows
from tabray.workflows.run_folder import RunFolder
from tabray.workflows.sources import Sources
from tabray.workflows.survey import Survey, survey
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
        self.cpu_seconds: dict[str, float] = {}
        self._resumed = 0.0
        with self._charging("network"):  # reading is shared, but the network bears all of it
            self._survey, self.recipe, self.data = self._prepare(sources, combinations)
            self._save_vocabulary(self.data, sources.data.pieces)

    @property
    def fingerprint(self) -> str:
        """Of all that decides the encoded rows."""
        run, profile = self._job.run, self.data.profile
        layout = (profile.fields, profile.time, [key.key for key in profile.keys])
        tasks = [(label.task, label.loss) for label in profile.labels]
        return digest(self._survey.checksum, layout, tasks, run.seed, run.max_ids)

    def learn_sizes(self, deadline: float = math.inf, kept_in: Location | None = None) -> list[Cut]:
        """Turns every `learned` in `recipe` into a number, and returns the sizes' front.

        A search keeps the front, so that it resumes with the same sizes.
        """
        if not (columns := learned_columns(self.recipe)):
            return []
        data, widest = self.data, self._widest(self.recipe)
        kept = (kept_in or self._folder.work) / f"sizes-{digest(self.fingerprint, widest)}.json"
        if not kept.exists():
            self._engine.say(f"Learning sizes, from {self._job.sizes.widest} wide")
            checkpoints = self._train(data, widest, "sizes", Limit(deadline))
            with self._charging("network"):
                costs = self._run(lambda: Probe(data, widest, checkpoints).size_costs(columns))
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
        return self._train(self.data, recipe, "network", limit or Limit())

    def save_network(self, recipe: Recipe, checkpoints: Checkpoints) -> TrainedNetwork:
        data, history = self.data, checkpoints.history()
        folder, best = (
            self._folder.model / NetworkModel.FOLDER,
            checkpoints.folder(best_of(history)),
        )
        with self._charging("network"):
            importances = self._run(lambda: Probe(data, recipe, checkpoints).importances())
            self._run(partial(save_network, folder, recipe, data, best))
        notes = []
        if not is_finished(history, recipe.training.patience):
            notes.append(f"The network was stopped {history[-1].done:.0%} of the way through.")
        if self._resumed:
            notes.append(f"The network resumed at {self._resumed:.0%}; CPU time counts from there.")
        return TrainedNetwork(recipe, history, importances, tuple(notes))

    def train_catboost(self) -> TrainedCatBoost:
        engine, settings = self._engine, self._job.catboost
        engine.say("Training CatBoost")
        folder, seed = self._folder.model / CatBoostModel.FOLDER, self._job.run.seed
        report = catboost_reporter(engine.say)
        fit = partial(fit_catboost, folder, self.data, settings, seed, report, Limit())
        with self._charging("catboost"):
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
        checkpoints = self._train(data, patient, "refit", Limit(), until)
        if not has_reached(history := checkpoints.history(), until):
            raise InputError("The refit diverged. Lower training.learning_rate, or drop --refit.")

        manifest = read_document(model / MODEL_FILE, Manifest)
        (model / MODEL_FILE).unlink()  # so that nothing loads until all is replaced
        write_document(model / PROFILE_FILE, data.profile)
        last = checkpoints.folder(history[-1])
        self._run(partial(replace_network, model / NetworkModel.FOLDER, recipe, data, last))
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
        self._plan(self._widest(recipe), profile)  # so that a model too large is refused early
        count = max(recipe.encodings.combinations.count, combinations)
        return surveyed, recipe, encode(surveyed, count, job.run.max_ids, engine)

    def _train(
        self, data: TrainingData, recipe: Recipe, purpose: str, limit: Limit, until: float = 1.0
    ) -> Checkpoints:
        run, engine = self._job.run, self._engine
        # Named after all that decides the weights, so that only the same fit resumes them.
        own = self._folder.checkpoints / purpose / digest(self.fingerprint, recipe, until)
        for other in find(own.parent, "*") - {own}:
            remove_tree(other)
        checkpoints = Checkpoints(own)
        if begun := checkpoints.history():
            self._resumed = begun[-1].done
            engine.say(f"Resuming the unfinished run's network from {self._resumed:.0%}")
        is_late = bool(begun) and limit.is_reached()
        if not is_finished(begun, recipe.training.patience) and not is_late:
            plan = self._plan(recipe, data.profile)
            engine.say(f"Training the network on {run.workers} worker(s): {plan}")
            with self._charging("network"):
                engine.train(
                    TrainingJob(data, recipe, run.seed, plan, own, limit, self._start, until)
                )
        if not checkpoints.history():
            raise InputError("Training diverged at once. Lower training.learning_rate.")
        return checkpoints

    def _widest(self, recipe: Recipe) -> Recipe:
        sizes = dict.fromkeys(learned_columns(recipe), self._job.sizes.widest)
        return recipe.with_choices(as_dims(sizes))

    def _plan(self, recipe: Recipe, profile: Profile) -> Plan:
        run = self._job.run
        memory = self._engine.memory(run.workers)
        return choose_plan(recipe.tables(profile), memory, run.workers, run.placement, run.servers)

    def _run(self, task: Callable[[], Any]) -> Any:
        return self._engine.run([task])[0].get()

    @contextmanager
    def _charging(self, side: str) -> Iterator[None]:
        started = self._engine.cpu_seconds()
        yield
        spent = self._engine.cpu_seconds() - started
        self.cpu_seconds[side] = self.cpu_seconds.get(side, 0.0) + spent


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
