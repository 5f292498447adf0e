"""The steps that `fit` and `search` share, with the CPU time that each side spends."""

import hashlib
import json
import math
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tabray.errors import InputError
from tabray.features.profile import Profile
from tabray.models.catboost_model import CatBoostFit, CatBoostModel, fit_catboost
from tabray.models.documents import write_document
from tabray.models.members import PROFILE_FILE
from tabray.models.model import MODEL_FILE, Manifest
from tabray.models.network_model import NetworkModel, save_network
from tabray.report.findings import describe_table
from tabray.report.result import result_document
from tabray.search.choices import check_against_kind
from tabray.training.checkpoints import Checkpoints
from tabray.training.defaults import default_recipe
from tabray.training.history import best_of, is_finished
from tabray.training.job import TrainingJob
from tabray.training.plan import Plan, choose_plan
from tabray.training.recipe import Recipe
from tabray.workflows.encode import encode
from tabray.workflows.engine import Engine
from tabray.workflows.job import Job, write_job
from tabray.workflows.judge import judge
from tabray.workflows.run_folder import RESULT_FILE, SETTINGS_FILE, RunFolder
from tabray.workflows.sources import Sources
from tabray.workflows.survey import survey


class Contest:
    """Creating one prepares the table. Then train each side, and finish."""

    def __init__(
        self, job: Job, sources: Sources, folder: RunFolder, engine: Engine, combinations: int = 0
    ) -> None:
        """`combinations` is the most that any trial may use, if that is more than the job's."""
        self._job, self._folder, self._engine = job, folder, engine
        self._cpu_seconds: dict[str, float] = {}
        self._baseline: list[CatBoostFit] = []
        self._resumed = 0.0
        with self.charging("network"):  # reading is shared, but the network bears all of it
            self._survey = survey(job, sources, engine)
            engine.say(describe_table(self._survey.findings))
            profile = self._survey.findings.profile
            for path, value in job.choices.items():
                check_against_kind(path, value, profile)
            self.defaults = default_recipe(profile)
            recipe = self.defaults.with_choices(job.choices)
            self._plan(recipe, profile)  # so that a model that cannot fit is refused early
            own = recipe.encodings.combinations.count
            self.data = encode(self._survey, max(own, combinations), job.run.max_ids, engine)

    @contextmanager
    def charging(self, side: str) -> Iterator[None]:
        started = self._engine.cpu_seconds()
        yield
        spent = self._engine.cpu_seconds() - started
        self._cpu_seconds[side] = self._cpu_seconds.get(side, 0.0) + spent

    def train_catboost(self, seconds: float | None = None) -> None:
        if not self._job.run.baseline:
            return
        engine, settings = self._engine, self._job.catboost
        if settings.max_seconds is None:
            settings = replace(settings, max_seconds=seconds)
        engine.say("Training CatBoost")
        folder, seed = self._folder.model / CatBoostModel.FOLDER, self._job.run.seed
        fit = partial(fit_catboost, folder, self.data, settings, seed, engine.node_cpus, engine.say)
        with self.charging("catboost"):
            self._baseline = engine.run([fit], cpus=engine.node_cpus)[0].get()

    def train_network(
        self, recipe: Recipe, deadline: float = math.inf, begun: Path | None = None
    ) -> None:
        """`begun` holds a trial's checkpoints of the same recipe, which may need no more steps."""
        run, engine = self._job.run, self._engine
        checkpoints = Checkpoints(begun or self._checkpoints_of(recipe))
        history = checkpoints.history()
        if history and not begun:
            self._resumed = history[-1].done
            engine.say(f"Resuming the unfinished run's network from {self._resumed:.0%}")
        is_late = bool(history) and time.time() > deadline
        with self.charging("network"):
            if not is_finished(history, recipe.training.patience) and not is_late:
                plan = self._plan(recipe, self.data.profile)
                engine.say(f"Training the network on {run.workers} worker(s): {plan}")
                engine.train(
                    TrainingJob(self.data, recipe, run.seed, plan, checkpoints.root, deadline)
                )
        if not checkpoints.history():
            raise InputError("Training diverged at once. Lower training.learning_rate.")
        self._recipe, self._checkpoints, self._history = recipe, checkpoints, checkpoints.history()

    def finish(self, n_trials: int = 0) -> dict[str, Any]:
        """Judge both sides, and write the results into the work folder."""
        self._save_network()
        self._engine.say("Scoring the validation and test rows")
        folder, findings, profile = self._folder, self._survey.findings, self.data.profile
        write_document(folder.model / PROFILE_FILE, profile)
        members = ["network", "catboost"] if self._baseline else ["network"]
        judged = judge(
            folder.model, members, self._survey.rows, findings.targets, profile.labels, self._engine
        )
        write_document(folder.model / MODEL_FILE, Manifest(tuple(answer for answer, _ in judged)))
        targets = {
            answer.target.name: replace(result, notes=self._notes(index))
            for index, (answer, result) in enumerate(judged)
        }
        result = result_document(
            findings, profile, self._recipe, targets, n_trials, self._cpu_seconds
        )
        write_job(folder.work / SETTINGS_FILE, self._job, self._recipe)
        (folder.work / RESULT_FILE).write_text(json.dumps(result, indent=2, allow_nan=False) + "\n")
        return result

    def _checkpoints_of(self, recipe: Recipe) -> Path:
        """Named after all that decides the weights, so that only the same fit resumes them."""
        run, profile = self._job.run, self.data.profile
        layout = (profile.fields, profile.time, [key.key for key in profile.keys])
        described = repr((self._survey.checksum, layout, recipe, run.seed, run.max_ids))
        own = self._folder.checkpoints / hashlib.sha256(described.encode()).hexdigest()[:16]
        for other in set(own.parent.glob("*")) - {own}:
            shutil.rmtree(other)
        return own

    def _save_network(self) -> None:
        # Saving moves the weights out, so from here on there is nothing to resume.
        trained = Checkpoints(self._checkpoints.root.rename(self._folder.work / "trained"))
        best, folder = (
            trained.folder(best_of(self._history)),
            self._folder.model / NetworkModel.FOLDER,
        )
        with self.charging("network"):
            self._engine.run([partial(save_network, folder, self._recipe, self.data.tallies, best)])

    def _plan(self, recipe: Recipe, profile: Profile) -> Plan:
        run = self._job.run
        memory = self._engine.memory(run.workers)
        return choose_plan(recipe.tables(profile), memory, run.workers, run.placement, run.servers)

    def _notes(self, index: int) -> tuple[str, ...]:
        """Whatever makes the comparison less than fair."""
        limits = self._baseline[index].limits if self._baseline else ()
        notes = [f"CatBoost was held back: {limit}." for limit in limits]
        if not is_finished(self._history, self._recipe.training.patience):
            notes.append(
                f"The network was stopped {self._history[-1].done:.0%} of the way through."
            )
        if self._resumed:
            notes.append(f"The network resumed at {self._resumed:.0%}; CPU time counts from there.")
        return tuple(notes)
