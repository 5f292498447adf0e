"""The engine that runs a command's steps on Ray."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import ray

from tabray.cluster import data
from tabray.cluster.data import Reader, Stored
from tabray.cluster.errors import plain_input_errors
from tabray.cluster.nodes import cluster_resources, working_nodes
from tabray.cluster.progress import Progress, relaying_progress
from tabray.cluster.waits import announcing_waits
from tabray.engine.resources import Resources, gpu_memory, hardware_of, threads_of
from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.rows import Rows
from tabray.machine.hardware import Hardware, using
from tabray.storage import Location
from tabray.training.job import TrainingJob
from tabray.training.plan import Memory

T = TypeVar("T")


class RayEngine:
    """An `Engine` on Ray. Steps run one after another, so none starves another."""

    def __init__(self, progress: Progress, storage: Location) -> None:
        self.progress = progress
        self.resources = cluster_resources().allowed()
        self.device = "cuda" if any(self.resources.gpus) else "cpu"
        self._storage, self._cpus = storage, self.resources.task_cpus
        self._task = _call.options(num_cpus=self._cpus).remote

    def check_sees(self, file: Path, complaint: str) -> None:
        """On every node that is up, or else on the first to come."""
        selectors = [{"ray.io/node-id": node} for node in working_nodes()]
        looks = [_call.options(num_cpus=0, label_selector=own).remote for own in selectors]
        if not all(ray.get([look(self.progress, file.exists) for look in looks or [self._task]])):
            raise InputError(complaint)

    def read(self, readers: Sequence[Reader]) -> Rows:
        with plain_input_errors():
            return data.read(readers, self.progress, self._cpus)

    def stream(self, readers: Sequence[Reader]) -> Iterator[pa.Table]:
        hardware = self._hardware(self._cpus)
        limited = [partial(_read_using, hardware, reader) for reader in readers]
        return data.stream(limited, self.progress, self._cpus)

    def map(self, rows: Rows, transform: Callable[[pa.Table], pa.Table]) -> Rows:
        with plain_input_errors():
            return data.transform(rows, transform, self.progress, self._cpus)

    def map_on_actors(self, rows: Rows, transform: Callable[[pa.Table], pa.Table]) -> Rows:
        n_actors = min(self.resources.n_slots, len(rows.tables))
        share = self.resources.for_each(n_actors)
        transform = partial(_call_using, hardware_of(share), transform)
        with plain_input_errors():
            return data.transform_on_actors(rows, transform, self.progress, n_actors, share)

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

        mapper = _call.options(num_cpus=self._cpus, num_returns=n_partitions)
        summariser = ray.put(summarise_tables)
        summaries = [
            mapper.remote(self.progress, summariser, *data.references(run)) for run in rows.runs()
        ]
        partitions = zip(*summaries, strict=True) if n_partitions > 1 else [summaries]
        merger = ray.put(lambda *parts: merge(parts))
        return self._finished([self._task(self.progress, merger, *parts) for parts in partitions])

    def run(self, tasks: Sequence[Callable[[], T]], cpus: int = 0) -> Sequence[Stored[T]]:
        start = _call.options(num_cpus=cpus or self._cpus).remote
        hardware = self._hardware(cpus or self._cpus)
        return self._finished([start(self.progress, _call_using, hardware, own) for own in tasks])

    def run_on_a_node(self, task: Callable[[int], T], n_bytes: int) -> T:
        """A node is started for it only if none that is up has the memory."""
        running = Resources.of_nodes(list(working_nodes().values()))
        nodes = running if max(running.memory, default=0) >= n_bytes else self.resources
        asked = nodes.node_for(n_bytes)
        with plain_input_errors():
            return ray.get(_call.options(**asked).remote(self.progress, task, asked["num_cpus"]))

    def train(self, job: TrainingJob, share: dict[str, float] | None = None) -> None:
        """With a `share`, others train beside it, and its number of workers is fixed."""
        from tabray.cluster.train import train_on_workers  # Ray Train takes a while to import

        plan, fewest = job.plan, None
        if self.resources.may_lose_nodes and not share:
            in_workers = 0 if plan.n_servers else plan.n_bytes
            needed = -(-in_workers // self.memory(plan.n_workers).room)
            fewest = min(plan.n_workers, max(1, needed))
        share = share or self.resources.for_each(plan.n_workers)
        with plain_input_errors():
            train_on_workers(job, share, self.progress, self._storage, fewest)

    def memory(self, n_workers: int) -> Memory:
        on_gpu = _call.options(num_cpus=self._cpus, num_gpus=1).remote
        gpu = ray.get(on_gpu(self.progress, gpu_memory)) if sum(self.resources.gpus) else None
        return self.resources.memory_for(n_workers, gpu)

    def cpu_seconds(self) -> float:
        return self.progress.cpu_seconds()

    def _hardware(self, cpus: float) -> Hardware:
        return Hardware(threads_of({"CPU": cpus}), "cpu" if self.device == "cpu" else "auto")

    def _finished(self, results: list[Any]) -> list[Stored[Any]]:
        """Wait, and raise what a task raised, without bringing any result to the driver."""
        with plain_input_errors():
            ray.get([self._task(self.progress, lambda _: None, result) for result in results])
        return [Stored(result) for result in results]


@contextmanager
def connect(storage: Location) -> Iterator[RayEngine]:
    with relaying_progress() as progress, announcing_waits(progress):
        yield RayEngine(progress, storage)


def _call_using(hardware: Hardware, function: Callable[..., T], *arguments: Any) -> T:
    with using(hardware):
        return function(*arguments)


def _read_using(hardware: Hardware, reader: Reader) -> Iterator[pa.Table]:
    with using(hardware):
        yield from reader()


@ray.remote(scheduling_strategy="DEFAULT")  # not within the resources of a trial that calls it
def _call(progress: Progress, function: Callable[..., Any], *arguments: Any) -> Any:
    with progress.reporting():
        return function(*arguments)
