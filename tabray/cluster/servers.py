"""Runs parameter servers as Ray actors."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
import torch
import torch.distributed as dist

from tabray.cluster.gpus import hiding_others_gpus
from tabray.cluster.nodes import working_nodes
from tabray.cluster.progress import Progress
from tabray.embeddings.rpc import Endpoint, RpcClient, serve
from tabray.embeddings.served import RowServer
from tabray.embeddings.store import TableShape
from tabray.features.key_stats import KeyStats, Server, StatisticsShard
from tabray.training.job import TrainingJob
from tabray.training.plan import Plan
from tabray.training.workers import Workers


class ParameterServer:
    """The Ray actor that hosts one `RowServer`, and a shard of the id statistics."""

    def __init__(self) -> None:
        os.environ.update(hiding_others_gpus())

    def open(self, tables: list[TableShape], seed: int, index: int, plan: Plan) -> Endpoint:
        """Allocate shard `index`, and serve it to the workers by RPC."""
        self._started = time.process_time()
        torch.set_num_threads(1)
        rows = RowServer(tables, seed, index, plan.n_servers, plan.n_workers)
        return serve(rows, ray.util.get_node_ip_address(), plan.n_workers)

    def open_statistics(self, id_stats: Sequence[KeyStats], n_workers: int) -> Endpoint:
        """Serve whichever parts of the id statistics the workers ask this shard about."""
        return _serve_statistics(id_stats, n_workers)

    def cpu_seconds(self) -> float:
        """Return the CPU time used since `open`."""
        return time.process_time() - self._started


@contextmanager
def open_servers(
    job: TrainingJob, workers: Workers, progress: Progress
) -> Iterator[tuple[list[Server], list[Server]]]:
    """Start the plan's parameter servers, and the shards of statistics. Every worker calls this.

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
        shards = _open_statistics(job, workers, actors)
        # A machine that vanishes closes no connection, but Ray notices.
        connect = partial(RpcClient, check=partial(_cpu_seconds, actors))
        yield list(map(connect, endpoints)), list(map(connect, shards))
        workers.wait_for_all()
        progress.charge(_cpu_seconds(actors))
    finally:
        for actor in actors:
            ray.kill(actor)


def _open_statistics(job: TrainingJob, workers: Workers, actors: list[Any]) -> list[Endpoint]:
    """Shards of the large id statistics, beside those of the embeddings: on servers, or workers."""
    id_stats, plan = job.data.id_stats, job.plan
    if not any(stats.parts for stats in id_stats) or (not plan.n_servers and workers.count == 1):
        return []
    if plan.n_servers:
        own = ray.get([actor.open_statistics.remote(id_stats, workers.count) for actor in actors])
    else:
        own = [_serve_statistics(id_stats, workers.count)]
    by_rank: list[Any] = [None] * workers.count
    dist.all_gather_object(by_rank, own)
    return [endpoint for endpoints in by_rank for endpoint in endpoints]


def _serve_statistics(id_stats: Sequence[KeyStats], n_workers: int) -> Endpoint:
    return serve(StatisticsShard(id_stats), ray.util.get_node_ip_address(), n_workers)


def _cpu_seconds(actors: list[Any]) -> float:
    return sum(ray.get([actor.cpu_seconds.remote() for actor in actors]))
