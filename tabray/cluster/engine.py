"""The engine that runs a workflow on Ray."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import ray

from tabray.cluster import data
from tabray.cluster.data import Reader, Stored
from tabray.cluster.mailbox import Mailbox
from tabray.cluster.resources import Resources
from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.training.job import TrainingJob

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

    def train(self, job: TrainingJob, n_workers: int) -> None:
        from tabray.cluster.train import train_on_workers  # Ray Train takes a while to import

        share = self.resources.for_each(n_workers)
        with plain_input_errors():
            train_on_workers(job, n_workers, share, self.mailbox, self._storage)

    def cpu_seconds(self) -> float:
        return self.mailbox.cpu_seconds()

    def _finished(self, results: list[Any]) -> list[Stored[Any]]:
        """Wait, and raise what a task raised, without bringing any result to the driver."""
        with plain_input_errors():
            ray.get([_call.remote(self.mailbox, lambda _: None, result) for result in results])
        return [Stored(result) for result in results]


@ray.remote
def _call(mailbox: Mailbox, function: Callable[..., Any], *arguments: Any) -> Any:
    with mailbox.metered():
        return function(*arguments)


@contextmanager
def plain_input_errors() -> Iterator[None]:
    """Ray wraps a worker's error in its traceback, several times over. Users get the message."""
    try:
        yield
    except Exception as error:
        pending: list[BaseException | None] = [error]
        while pending:
            cause = pending.pop()
            if type(cause) is InputError:
                raise InputError(*cause.args) from None
            if cause is not None:
                pending += [cause.__cause__, getattr(cause, "cause", None)]
                pending += getattr(cause, "worker_failures", {}).values()
        raise
