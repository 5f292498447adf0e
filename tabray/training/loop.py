"""The one training loop: a plain fit, a trial and each worker of a distributed fit all run it."""

import math
import time
from collections.abc import Callable, Sequence

import torch

from tabray.embeddings.local import LocalStore
from tabray.embeddings.sharded import ShardedStore
from tabray.embeddings.store import Store, TableShape
from tabray.errors import InputError
from tabray.features.encoder import Encoder
from tabray.network.network import Network
from tabray.training.batches import row_bytes, scoring_batches, training_batches
from tabray.training.checkpoints import Checkpoints
from tabray.training.history import Evaluation, is_finished
from tabray.training.job import TrainingJob
from tabray.training.learner import Learner
from tabray.training.order import Order
from tabray.training.workers import Workers


def table_shapes(tables: dict[int, list[int]]) -> list[TableShape]:
    return [TableShape(sum(sizes), width) for width, sizes in tables.items()]


def train(
    job: TrainingJob, workers: Workers, report: Callable[[Sequence[Evaluation]], None]
) -> list[Evaluation]:
    """Train, or resume, until the schedule ends or validation stops improving."""
    data, settings = job.data, job.recipe.training
    tallies = [handle.get() for handle in data.tallies]
    encoder = Encoder(data.profile, job.recipe.encodings, [tally.totals for tally in tallies])
    shape = encoder.shape
    order = Order.of(data.train, row_bytes(data.train), settings.batch_size, job.seed)
    network = Network(shape, data.profile.labels, job.recipe.network, job.seed)
    store = _open_store(job, table_shapes(shape.tables), workers)
    learner = Learner(network, store, data.profile.labels, settings, order.steps_per_epoch, workers)

    checkpoints = Checkpoints(job.checkpoints) if job.checkpoints else None
    history = checkpoints.resume(learner, workers) if checkpoints else []
    step = history[-1].step if history else 0
    started = time.monotonic() - (history[-1].seconds if history else 0)
    batches = training_batches(data.train, order, encoder, tallies, workers, step)
    n_evaluations = min(settings.evaluations, learner.n_steps)
    while not is_finished(history, settings.patience):
        while step < learner.n_steps * (len(history) + 1) // n_evaluations:
            learner.step(*next(batches), step)
            step += 1
        loss, n_rows = learner.evaluate(scoring_batches(data.valid, encoder, workers))
        if not math.isfinite(loss):
            if history:
                break
            raise InputError("Training diverged at once. Lower training.learning_rate.")
        history.append(
            Evaluation(step, step / learner.n_steps, loss, n_rows, time.monotonic() - started)
        )
        if checkpoints:
            checkpoints.save(learner, history, workers)
        report(history)
        out_of_time = torch.tensor(float(time.time() > job.deadline), device=workers.device)
        if workers.sum(out_of_time):  # clocks differ, and all must stop together
            break
    return history


def _open_store(job: TrainingJob, shapes: list[TableShape], workers: Workers) -> Store:
    if job.placement == "sharded" and workers.count > 1:
        return ShardedStore(shapes, job.seed, workers.device)
    return LocalStore(shapes, job.seed, workers.device)
