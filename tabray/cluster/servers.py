"""Parameter servers as Ray actors."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
import torch
from ray.train.collective import broadcast_from_rank_zero

from tabray.cluster.data import Stored
from tabray.cluster.mailbox import Mailbox
from tabray.embeddings.served import RowServer, Server
from tabray.training.job import TrainingJob
from tabray.training.workers import Workers


class ParameterServer(RowServer):
    def __init__(self, *arguments: Any) -> None:
        self._started = time.process_time()
        torch.set_num_threads(1)
        super().__init__(*arguments)

    def cpu_seconds(self) -> float:
        return time.process_time() - self._started


@contextmanager
def open_servers(job: TrainingJob, workers: Workers, mailbox: Mailbox) -> Iterator[list[Server]]:
    """Every worker calls this. The servers belong to the first, and last for one attempt.

    So whoever fails, all start afresh from the checkpoint, and no push is ever applied twice.
    """
    plan, prefix, actors = job.plan, uuid.uuid4().hex, list[Any]()
    if workers.rank == 0:
        options = {
            "num_cpus": 0,
            "memory": plan.bytes_each,
            "scheduling_strategy": "SPREAD",
            "max_concurrency": workers.count,
            "enable_task_events": False,
        }
        actors = [
            ray.remote(ParameterServer)
            .options(name=f"{prefix}-{index}", **options)
            .remote(job.tables, job.seed, index, plan.n_servers, workers.count)
            for index in range(plan.n_servers)
        ]
    try:
        prefix = broadcast_from_rank_zero(prefix) if plan.n_servers else prefix
        yield [partial(_call, ray.get_actor(f"{prefix}-{i}")) for i in range(plan.n_servers)]
        workers.wait_for_all()
        mailbox.charge(sum(ray.get([actor.cpu_seconds.remote() for actor in actors])))
    finally:
        for actor in actors:
            ray.kill(actor)


def _call(actor: Any, method: str, *arguments: Any) -> Stored[Any]:
    return Stored(getattr(actor, method).remote(*arguments))
