"""Runs parameter servers as Ray actors."""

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
from tabray.embeddings.rpc import Endpoint, RpcClient, serve
from tabray.embeddings.served import RowServer, Server
from tabray.embeddings.store import TableShape
from tabray.training.job import TrainingJob
from tabray.training.plan import Plan
from tabray.training.workers import Workers


class ParameterServer:
    """The Ray actor that hosts one `RowServer`."""

    def open(self, tables: list[TableShape], seed: int, index: int, plan: Plan) -> Endpoint:
        """Allocate shard `index`, and serve it to the workers by RPC."""
        self._started = time.process_time()
        torch.set_num_threads(1)
        rows = RowServer(tables, seed, index, plan.n_servers, plan.n_workers)
        return serve(rows, ray.util.get_node_ip_address(), plan.n_workers)

    def cpu_seconds(self) -> float:
        """Return the CPU time used since `open`."""
        return time.process_time() - self._started


@contextmanager
def open_servers(job: TrainingJob, workers: Workers, progress: Progress) -> Iterator[list[Server]]:
    """Start the plan's parameter servers for one attempt at training. Every worker calls this.

    Rank 0 owns them. So whoever fails, all restart from the checkpoint, and no push applies twice.
    """
    plan, actors = job.plan, list[Any]()
    endpoints: list[Any] = [None] * plan.n_servers
    try:
        if workers.rank == 0:
            heads = {node["NodeID"] for node in ray.nodes()} - set(working_nodes())
            start = ray.remote(ParameterServer).options(
                num_cpus=0,
                memory=plan.bytes_each,
                scheduling_strategy="SPREAD",
                label_selector={"ray.io/node-id": f"!in({','.join(heads)})"} if heads else None,
            )
            actors = [start.remote() for _ in endpoints]
            opening = [a.open.remote(job.tables, job.seed, i, plan) for i, a in enumerate(actors)]
            endpoints = ray.get(opening)
        if endpoints:
            dist.broadcast_object_list(endpoints)
        # A machine that vanishes closes no connection, but Ray notices.
        yield [RpcClient(endpoint, partial(_cpu_seconds, actors)) for endpoint in endpoints]
        workers.wait_for_all()
        progress.charge(_cpu_seconds(actors))
    finally:
        for actor in actors:
            ray.kill(actor)


def _cpu_seconds(actors: list[Any]) -> float:
    return sum(ray.get([actor.cpu_seconds.remote() for actor in actors]))
