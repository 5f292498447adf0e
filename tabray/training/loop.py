"""The one training loop: a plain fit, a trial and each worker of a distributed fit all run it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tabray.embeddings.local import LocalStore
from tabray.embeddings.served import RowServer, ServedStore, Server, in_this_process
from tabray.embeddings.sharded import ShardedStore
from tabray.embeddings.store import Store
from tabray.features.encoder import Encoder
from tabray.network.network import Network
from tabray.training.batches import Batch, row_bytes, scoring_batches, training_batches
from tabray.training.checkpoints import Checkpoints, load_network
from tabray.training.history import Evaluation, has_reached, is_finished, scheduled
from tabray.training.job import TrainingJob
from tabray.training.learner import Learner
from tabray.training.limit_check import LimitCheck
from tabray.training.shuffle import Shuffle
from tabray.training.workers import Workers


def train(
    job: TrainingJob,
    workers: Workers,
    report: Callable[[Sequence[Evaluation]], None],
    servers: Sequence[Server] = (),
) -> list[Evaluation]:
    """Train, or resume, until the schedule ends, validation stops improving or it diverges."""
    data, settings = job.data, job.config.training
    id_stats = [handle.get() for handle in data.id_stats]
    encodings = job.config.encodings
    encoder = Encoder(data.profile, encodings, encodings.totals(data.profile, id_stats))
    shuffle = Shuffle.of(data.train, row_bytes(data.train), settings.batch_size, job.seed)
    network = Network(encoder.shape, data.profile.labels, job.config.network, job.seed)
    store = _open_store(job, workers, servers)
    if job.start:
        load_network(network, job.start)
        store.load(job.start)
    learner = Learner(job, network, store, workers)

    checkpoints = Checkpoints(job.checkpoints) if job.checkpoints else None
    history = checkpoints.resume(learner, workers) if checkpoints else []
    last = history[-1] if history else Evaluation(step=0, done=0, loss=0, n_rows=0, seconds=0)
    step, started = last.step, time.monotonic() - last.seconds
    feed = _Feed(training_batches(data.train, shuffle, encoder, id_stats, workers, step), store)
    n_evaluations = min(settings.evaluations, learner.n_steps)
    limit_check, is_stopped = LimitCheck(job.limit, workers), False
    while not (
        is_stopped or is_finished(history, settings.patience) or has_reached(history, job.until)
    ):
        due = learner.n_steps * (len(scheduled(history)) + 1) // n_evaluations
        while step < due and not is_stopped:
            learner.step(*feed.next(), step)
            step += 1
            is_stopped = limit_check.stops_after_step()
        loss, n_rows = learner.evaluate(scoring_batches(data.valid, encoder, workers))
        if not math.isfinite(loss):
            break
        seconds = (time.monotonic() - started, last.data_seconds + feed.seconds)
        latest = Evaluation(step, step / learner.n_steps, loss, n_rows, *seconds, step < due)
        history = [*scheduled(history), latest]
        if checkpoints:
            checkpoints.save(learner, history, workers)
        report(history)
        is_stopped = is_stopped or limit_check.stops_after_validation()
    return history


class _Feed:
    """Each step's request to the store, its batch and the size of the global batch."""

    def __init__(self, chunks: Iterator[list[tuple[Batch, int]]], store: Store[Any]) -> None:
        self.seconds = 0.0
        self._chunks, self._store = chunks, store
        self._ready: list[tuple[Any, Batch, int]] = []

    def next(self) -> tuple[Any, Batch, int]:
        if not self._ready:
            asked = time.monotonic()
            batches, sizes = zip(*next(self._chunks), strict=True)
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
