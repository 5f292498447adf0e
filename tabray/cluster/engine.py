"""The engine that runs a workflow on Ray."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import ray

from tabray.cluster import data
from tabray.cluster.data import Reader, Stored
from tabray.cluster.errors import plain_input_errors
from tabray.cluster.mailbox import Mailbox
from tabray.cluster.resources import Resources, gpu_memory
from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.training.job import TrainingJob
from tabray.training.plan import Memory

T = TypeVar("T")


class RayEngine:
    """See `workflows.engine.Engine`. Steps run one after another, so none starves another."""

    def __init__(self, mailbox: Mailbox, storage: Path) -> None:
        self.mailbox, self.say = mailbox, mailbox.say
        self.resources = Resources.of_cluster()
        self.node_cpus = max(self.resources.cpus)
        self._storage = storage

    def read(self, readers: Sequence[Reader]) -> Rows:
        with plain_input_errors():
            return data.read(readers, self.mailbox)

    def map(self, rows: Rows, transform: Callable[[pa.Table], pa.Table]) -> Rows:
        with plain_input_errors():
            return data.transform(rows, transform, self.mailbox)

    def gather(
        self,
        rows: Rows,
        summarise: Callable[[Block], Sequence[T]],
        merge: Callable[[Sequence[T]], T],
        n_partitions: int = 1,
    ) -> Sequence[Stored[T]]:
        """Tasks that return each partition as its own object: Ray Data's group-by would sort."""

        def summarise_tables(*tables: pa.Table) -> Any:
            parts = summarise(Block.concatenate([Block.from_arrow(table) for table in tables]))
            return tuple(parts) if n_partitions > 1 else parts[0]

        mapper, summariser = _call.options(num_returns=n_partitions), ray.put(summarise_tables)
        summaries = [
            mapper.remote(self.mailbox, summariser, *data.references(run)) for run in rows.runs()
        ]
        partitions = zip(*summaries, strict=True) if n_partitions > 1 else [summaries]
        merger = ray.put(lambda *parts: merge(parts))
        return self._finished([_call.remote(self.mailbox, merger, *parts) for parts in partitions])

    def run(self, tasks: Sequence[Callable[[], T]], cpus: int = 1) -> Sequence[Stored[T]]:
        return self._finished([_call.options(num_cpus=cpus).remote(self.mailbox, t) for t in tasks])

    def train(self, job: TrainingJob, share: dict[str, float] | None = None) -> None:
        from tabray.cluster.train import train_on_workers  # Ray Train takes a while to import

        share = share or self.resources.for_each(job.plan.n_workers)
        with plain_input_errors():
            train_on_workers(job, share, self.mailbox, self._storage)

    def memory(self, n_workers: int) -> Memory:
        on_gpu = _call.options(num_gpus=1).remote
        gpu = ray.get(on_gpu(self.mailbox, gpu_memory)) if sum(self.resources.gpus) else None
        return self.resources.memory_for(n_workers, gpu)

    def cpu_seconds(self) -> float:
        return self.mailbox.cpu_seconds()

    def _finished(self, results: list[Any]) -> list[Stored[Any]]:
        """Wait, and raise what a task raised, without bringing any result to the driver."""
        with plain_input_errors():
            ray.get([_call.remote(self.mailbox, lambda _: None, result) for result in results])
        return [Stored(result) for result in results]


@ray.remote(scheduling_strategy="DEFAULT")  # not within the resources of a trial that calls it
def _call(mailbox: Mailbox, function: Callable[..., Any], *arguments: Any) -> Any:
    with mailbox.metered():
        return function(*arguments)
