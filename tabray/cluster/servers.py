"""Parameter servers as Ray actors."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
import torch
import torch.distributed as dist

from tabray.cluster.nodes import working_nodes
from tabray.cluster.progress import Progress
from tabray.embeddings.calls import Caller, Door, serve
from tabray.embeddings.served import RowServer, Server
from tabray.embeddings.store import TableShape
from tabray.training.job import TrainingJob
from tabray.training.plan import Plan
from tabray.training.workers import Workers


class ParameterServer:
    def open(self, tables: list[TableShape], seed: int, index: int, plan: Plan) -> Door:
        self._started = time.process_time()
        torch.set_num_threads(1)
        rows = RowServer(tables, seed, index, plan.n_servers, plan.n_workers)
        return serve(rows, ray.util.get_node_ip_address(), plan.n_workers)

    def cpu_seconds(self) -> float:
        return time.process_time() - self._started


@contextmanager
def open_servers(job: TrainingJob, workers: Workers, progress: Progress) -> Iterator[list[Server]]:
    """Every worker calls this. The servers belong to the first, and last for one attempt.

    So whoever fails, all start afresh from the checkpoint, and no push is ever applied twice.
    """
    plan, actors = job.plan, list[Any]()
    doors: list[Any] = [None] * plan.n_servers
    try:
        if workers.rank == 0:
            heads = {node["NodeID"] for node in ray.nodes()} - set(working_nodes())
            start = ray.remote(ParameterServer).options(
                num_cpus=0,
                memory=plan.bytes_each,
                scheduling_strategy="SPREAD",
                label_selector={"ray.io/node-id": f"!in({','.join(heads)})"} if heads else None,
            )
            actors = [start.remote() for _ in doors]
            opening = [a.open.remote(job.tables, job.seed, i, plan) for i, a in enumerate(actors)]
            doors = ray.get(opening)
        if doors:
            dist.broadcast_object_list(doors)
        # A machine that vanishes closes no connection, but Ray notices.
        yield [Caller(door, partial(_cpu_seconds, actors)) for door in doors]
        workers.wait_for_all()
        progress.charge(_cpu_seconds(actors))
    finally:
        for actor in actors:
            ray.kill(actor)


def _cpu_seconds(actors: list[Any]) -> float:
    return sum(ray.get([actor.cpu_seconds.remote() for actor in actors]))
