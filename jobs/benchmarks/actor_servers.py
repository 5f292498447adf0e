"""`tabray.cluster.servers` with plain actor calls in place of its RPC. `rpc.py` times both."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
import torch
import torch.distributed as dist

from tabray.cluster.data import Stored
from tabray.cluster.nodes import working_nodes
from tabray.cluster.progress import Progress
from tabray.embeddings.served import RowServer
from tabray.embeddings.store import TableShape
from tabray.features.key_stats import Server
from tabray.training.job import TrainingJob
from tabray.training.plan import Plan
from tabray.training.workers import Workers


class ParameterServer:
    """The Ray actor that holds one `RowServer`."""

    def open(self, tables: list[TableShape], seed: int, index: int, plan: Plan) -> None:
        """Allocate the rows. In a constructor, running out of memory would look like a fault."""
        self._started = time.process_time()
        torch.set_num_threads(1)
        self._rows = RowServer(tables, seed, index, plan.n_servers, plan.n_workers)

    def run(self, method: str, *arguments: Any) -> Any:
        """Run one of the `RowServer`'s methods."""
        return getattr(self._rows, method)(*arguments)

    def cpu_seconds(self) -> float:
        """Return the CPU time used since `open`."""
        return time.process_time() - self._started


@contextmanager
def open_servers(
    job: TrainingJob, workers: Workers, progress: Progress
) -> Iterator[tuple[list[Server], list[Server]]]:
    """Start the plan's parameter servers for one attempt at training. Every worker calls this.

    Rank 0 owns them. So whoever fails, all restart from the checkpoint, and no push applies twice.
    """
    plan = job.plan
    owned, actors = list[Any](), list[Any]([None] * plan.n_servers)
    try:
        if workers.rank == 0:
            heads = {node["NodeID"] for node in ray.nodes()} - set(working_nodes())
            start = ray.remote(ParameterServer).options(
                num_cpus=0,
                memory=plan.bytes_each,
                max_concurrency=plan.n_workers,  # a push blocks until every worker's has come
                scheduling_strategy="SPREAD",
                label_selector={"ray.io/node-id": f"!in({','.join(heads)})"} if heads else None,
            )
            owned = actors = [start.remote() for _ in actors]
            ray.get([a.open.remote(job.tables, job.seed, i, plan) for i, a in enumerate(owned)])
        if actors:
            dist.broadcast_object_list(actors)
        yield [partial(_submit, actor) for actor in actors], []
        workers.wait_for_all()
        progress.charge(sum(ray.get([actor.cpu_seconds.remote() for actor in owned])))
    finally:
        for actor in owned:
            ray.kill(actor)


def _submit(actor: Any, method: str, *arguments: Any) -> Stored[Any]:
    return Stored(actor.run.remote(method, *arguments))
