"""Trains a run's networks on its workers, resuming from checkpoints, and saves the one chosen."""

import hashlib
from functools import partial

from tabray.errors import InputError
from tabray.features.profile import Profile
from tabray.models.network_model import NetworkModel, save_network
from tabray.models.probe import Probe
from tabray.storage import Location, find, remove_tree
from tabray.training.checkpoints import Checkpoints
from tabray.training.history import best_of, is_finished
from tabray.training.job import Limit, TrainingData, TrainingJob
from tabray.training.plan import Plan, choose_plan
from tabray.training.recipe import Recipe
from tabray.workflows.engine import Engine, run_one
from tabray.workflows.job import Job
from tabray.workflows.meter import CpuMeter
from tabray.workflows.outcome import TrainedNetwork
from tabray.workflows.run_folder import RunFolder


class Trainer:
    def __init__(
        self, job: Job, folder: RunFolder, engine: Engine, meter: CpuMeter, start: Location | None
    ) -> None:
        """`start` will hold the first weights, if they are not to be new."""
        self._run, self._folder, self._engine = job.run, folder, engine
        self._meter, self._start, self._resumed = meter, start, 0.0

    def plan(self, recipe: Recipe, profile: Profile) -> Plan:
        """Refuses a model that cannot fit."""
        run = self._run
        memory = self._engine.memory(run.workers)
        return choose_plan(recipe.tables(profile), memory, run.workers, run.placement, run.servers)

    def train(
        self,
        purpose: str,
        fingerprint: str,
        data: TrainingData,
        recipe: Recipe,
        limit: Limit,
        until: float = 1.0,
    ) -> Checkpoints:
        """Removes the checkpoints of any other fit for the same purpose."""
        run, engine = self._run, self._engine
        # Named after all that decides the weights, so that only the same fit resumes them.
        own = self._folder.checkpoints / purpose / digest(fingerprint, recipe, until)
        for other in find(own.parent, "*") - {own}:
            remove_tree(other)
        checkpoints = Checkpoints(own)
        if begun := checkpoints.history():
            self._resumed = begun[-1].done
            engine.say(f"Resuming the unfinished run's network from {self._resumed:.0%}")
        is_late = bool(begun) and limit.is_reached()
        if not is_finished(begun, recipe.training.patience) and not is_late:
            plan = self.plan(recipe, data.profile)
            engine.say(f"Training the network on {run.workers} worker(s): {plan}")
            with self._meter.charging("network"):
                engine.train(
                    TrainingJob(data, recipe, run.seed, plan, own, limit, self._start, until)
                )
        if not checkpoints.history():
            raise InputError("Training diverged at once. Lower training.learning_rate.")
        return checkpoints

    def save(self, data: TrainingData, recipe: Recipe, checkpoints: Checkpoints) -> TrainedNetwork:
        engine, history = self._engine, checkpoints.history()
        folder = self._folder.model / NetworkModel.FOLDER
        best = checkpoints.folder(best_of(history))
        with self._meter.charging("network"):
            importances = run_one(engine, lambda: Probe(data, recipe, checkpoints).importances())
            run_one(engine, partial(save_network, folder, recipe, data, best))
        limits, notes = [], []
        if not is_finished(history, recipe.training.patience):
            limits.append(f"The network was stopped {history[-1].done:.0%} of the way through.")
        if self._resumed:
            notes.append(f"The network resumed at {self._resumed:.0%}; CPU time counts from there.")
        return TrainedNetwork(recipe, history, importances, tuple(limits), tuple(notes))


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
