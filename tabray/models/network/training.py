"""Trains a network on an engine's workers, resuming from its checkpoints."""

import logging

from tabray.engine.protocol import Engine
from tabray.errors import InputError
from tabray.features.profile import Profile
from tabray.formats.records import identity
from tabray.models.family import FitTask
from tabray.models.network.growth import updated_weights
from tabray.storage import find, remove_tree
from tabray.training.checkpoints import Checkpoints
from tabray.training.config import NetworkConfig
from tabray.training.history import is_finished
from tabray.training.job import TrainingJob
from tabray.training.plan import Plan, WorkerOptions, choose_plan

logger = logging.getLogger(__name__)


def plan_training(
    config: NetworkConfig, profile: Profile, workers: WorkerOptions, engine: Engine
) -> Plan:
    """Where the embeddings will live. Refuses a network that cannot fit."""
    return choose_plan(config.tables(profile), engine.memory(workers.n_workers), workers)


def train_network(
    task: FitTask, config: NetworkConfig, until: float = 1.0
) -> tuple[Checkpoints, tuple[str, ...]]:
    """Runs that share of the schedule. Returns the checkpoints, and a note if it resumed."""
    # Named after all that decides the weights, so that only the same fit resumes them.
    folder = task.checkpoints / identity(task.identity, config, until)
    for other in find(task.checkpoints, "*") - {folder}:
        remove_tree(other)
    checkpoints, notes = Checkpoints(folder), []
    if begun := checkpoints.history():
        logger.info(f"Resuming the unfinished run's network from {begun[-1].done:.0%}")
        notes.append(f"The network resumed at {begun[-1].done:.0%}; CPU time counts from there.")
    is_late = bool(begun) and task.limit.is_reached()
    if not is_finished(begun, config.training.patience) and not is_late:
        plan = plan_training(config, task.data.profile, task.workers, task.engine)
        start = updated_weights(task, config) if task.earlier else None
        logger.info(f"Training the network on {plan.n_workers} worker(s): {plan}")
        job = TrainingJob(task.data, config, task.seed, plan, folder, task.limit, start, until)
        task.engine.train(job)
    if not checkpoints.history():
        raise InputError("Training diverged at once. Lower training.learning_rate.")
    return checkpoints, tuple(notes)
