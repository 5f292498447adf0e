"""The one training loop: a plain fit, a trial and each worker of a distributed fit all run it."""

import math
import time
from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Any

from tabray.embeddings.local import LocalStore
from tabray.embeddings.served import RowServer, ServedStore
from tabray.embeddings.sharded import ShardedStore
from tabray.embeddings.store import Store
from tabray.features.key_stats import Server, StatisticsStore, in_this_process
from tabray.training.checkpoints import Checkpoints, CheckpointWriter
from tabray.training.history import Evaluation, has_reached, is_finished, scheduled
from tabray.training.job import TrainingJob
from tabray.training.learner import Batches, Learner
from tabray.training.limit_check import LimitCheck
from tabray.training.workers import Workers


def train(
    job: TrainingJob,
    workers: Workers,
    report: Callable[[Sequence[Evaluation]], None],
    servers: Sequence[Server] = (),
    statistics_shards: Sequence[Server] = (),
) -> list[Evaluation]:
    """Train, or resume, until the schedule ends, validation stops improving or it diverges."""
    learner, batches = open_learner(job, workers, servers, statistics_shards)
    settings = job.config.training
    checkpoints = Checkpoints(job.checkpoints) if job.checkpoints else None
    history = checkpoints.resume(learner, workers) if checkpoints else []
    last = history[-1] if history else Evaluation(step=0, done=0, loss=0, n_rows=0, seconds=0)
    step, started = last.step, time.monotonic() - last.seconds
    feed = Feed(batches, learner.store, step)
    n_evaluations = min(settings.evaluations, learner.n_steps)
    limit_check, is_stopped = LimitCheck(job.limit, workers), False
    with CheckpointWriter(checkpoints, workers) as writer:
        while not (
            is_stopped or is_finished(history, settings.patience) or has_reached(history, job.until)
        ):
            due = learner.n_steps * (len(scheduled(history)) + 1) // n_evaluations
            while step < due and not is_stopped:
                learner.step(*feed.next(), step)
                step += 1
                is_stopped = limit_check.stops_after_step()
            loss, n_rows = learner.evaluate(batches.validation)
            if not math.isfinite(loss):
                break
            seconds = (time.monotonic() - started, last.data_seconds + feed.seconds)
            latest = Evaluation(step, step / learner.n_steps, loss, n_rows, *seconds, step < due)
            history = [*scheduled(history), latest]
            writer.save(learner, history)
            report(history)
            is_stopped = is_stopped or limit_check.stops_after_validation()
    return history


def open_learner(
    job: TrainingJob,
    workers: Workers,
    servers: Sequence[Server] = (),
    statistics_shards: Sequence[Server] = (),
) -> tuple[Learner[Any], Batches]:
    """The job's network at its start, and its rows, on the worker's device."""
    store = _open_store(job, workers, servers)
    if job.start:
        store.load(job.start)
    statistics = StatisticsStore(job.data.id_stats, statistics_shards)
    return resolve_name(job.config.learner).open(job, workers, store, statistics)


class Feed:
    """Each step's request to the store, its batch and the size of the global batch."""

    def __init__(self, batches: Batches, store: Store[Any], step: int) -> None:
        self.seconds, self._store = 0.0, store
        self._chunks = batches.training(step)
        self._ready: list[tuple[Any, Any, int]] = []

    def next(self) -> tuple[Any, Any, int]:
        if not self._ready:
            asked = time.monotonic()
            batches, sizes = next(self._chunks)
            self.seconds += time.monotonic() - asked
            requests = self._store.plan([batch.ids for batch in batches])
            self._ready = list(zip(requests, batches, sizes, strict=True))
        return self._ready.pop(0)


def _open_store(job: TrainingJob, workers: Workers, servers: Sequence[Server]) -> Store[Any]:
    if job.plan.placement == "servers":
        servers = servers or [in_this_process(RowServer(job.tables, job.seed, 0, 1, 1))]
        return ServedStore(job.tables, servers, workers.rank, workers.device)
    if workers.has_group and job.plan.placement == "sharded":
        return ShardedStore(job.tables, job.seed, workers.device)
    return LocalStore(job.tables, job.seed, workers.device)
