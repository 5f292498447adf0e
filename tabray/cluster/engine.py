"""The engine that runs a command's steps on Ray."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
import torch
from ray.data import ActorPoolStrategy

from tabray.cluster import data
from tabray.cluster.data import Stored
from tabray.cluster.errors import plain_input_errors
from tabray.cluster.gpus import can_probe_now, can_use_gpus, probe_gpu, require_gpu
from tabray.cluster.nodes import announce_waits, cluster_resources, working_nodes
from tabray.cluster.progress import Progress, in_background, relaying_progress
from tabray.engine.protocol import Loaded, Merge, Reader, Stream, Summarise, T, Transform
from tabray.engine.resources import Resources, hardware_of, threads_of
from tabray.errors import InputError
from tabray.features.block import Block
from tabray.features.rows import Handle, Rows
from tabray.machine.hardware import Hardware, using
from tabray.storage import Location
from tabray.training.job import TrainingJob
from tabray.training.plan import Memory

_SMALL_GPU_BYTES = 15 * 10**9  # a T4's, the smallest that clouds rent out
_FRESH_SECONDS = 5.0


class RayEngine:
    """An `Engine` on Ray. Steps run one after another, so none starves another."""

    def __init__(
        self, progress: Progress, storage: Location, given: Resources | None = None
    ) -> None:
        """A trial is `given` the search's resources, since other trials hold part of them."""
        self.progress, self._storage = progress, storage
        resources = given or cluster_resources().allowed()
        has_gpus = any(resources.gpus) if given else can_use_gpus(resources)
        self.device = "cuda" if has_gpus else "cpu"
        self.resources = resources if has_gpus else resources.without_gpus()
        self._counted = math.inf if given else time.monotonic()
        self._cpus = self.resources.task_cpus
        self._task = _call.options(num_cpus=self._cpus).remote

    def check_sees(self, file: Path, complaint: str) -> None:
        """Refuses unless every node that is up sees the file, or else the first node to come."""
        selectors = [{"ray.io/node-id": node} for node in working_nodes()]
        looks = [_call.options(num_cpus=0, label_selector=node).remote for node in selectors]
        if not all(ray.get([look(self.progress, file.exists) for look in looks or [self._task]])):
            raise InputError(complaint)

    def read(self, readers: Sequence[Reader]) -> Rows:
        return data.read([partial(_read, self.progress, reader) for reader in readers], self._cpus)

    def map(self, rows: Rows, transform: Transform) -> Rows:
        reported = partial(_call_reporting, self.progress, transform)
        # Ray Data wants a function with a name, which a partial has not.
        return data.transform(rows, lambda table: reported(table), num_cpus=self._cpus)

    def map_on_actors(self, rows: Rows, transform: Transform) -> Rows:
        n_actors = min(self._recounted().n_slots, len(rows.tables))
        share = self.resources.for_each(n_actors)
        reported = partial(_call_reporting, self.progress, _call_using, hardware_of(share))

        class Encode:
            def __init__(self) -> None:
                torch.set_num_threads(threads_of(share))

            def __call__(self, table: pa.Table) -> pa.Table:
                return reported(transform, table)

        return data.transform(rows, Encode, **_pool(n_actors, share))

    def stream_on_actors(
        self, load: Callable[[], Loaded], tasks: Sequence[Stream[Loaded, T]], on_gpus: bool = True
    ) -> Iterator[Handle[list[T]]]:
        resources = self.resources if on_gpus else self.resources.without_gpus()
        n_slots, progress = resources.n_slots, self.progress
        share = resources.for_each(n_slots)

        class Work:
            def __init__(self) -> None:
                self.load = cache(load)  # not yet: a constructor's error comes back only as text

            def __call__(self, numbers: pa.Table) -> Iterator[pa.Table]:
                with progress.reporting(), using(hardware_of(share)):
                    for number in numbers["number"].to_pylist():
                        yield from map(data.pickled, tasks[number](self.load()))

        # An actor waits for no more than one CPU, since a Python caller may hold the others.
        asked = share | {"CPU": min(share["CPU"], 1)}
        return data.stream(len(tasks), Work, **_pool(min(n_slots, len(tasks)), asked))

    def gather(
        self, rows: Rows, summarise: Summarise[T], merge: Merge[T], n_partitions: int = 1
    ) -> Sequence[Stored[T]]:
        """Uses tasks that return each partition as an object: Ray Data's group-by would sort."""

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
        hardware = hardware_of({"CPU": cpus or self._cpus})
        return self._finished([start(self.progress, _call_using, hardware, task) for task in tasks])

    def run_side_by_side(
        self, tasks: Sequence[Callable[[], T]], n_bytes: int
    ) -> Sequence[Stored[T]]:
        resources = self._recounted().with_room_for(n_bytes)
        n_fitting = sum(memory // max(1, n_bytes) for memory in resources.memory)
        share = resources.for_each(min(len(tasks), resources.n_slots, n_fitting))
        if "GPU" in share:
            require_gpu()
        call = _call_on_gpu if "GPU" in share else _call
        start = call.options(num_cpus=share["CPU"], num_gpus=share.get("GPU", 0), memory=n_bytes)
        using_share = partial(_call_using, hardware_of(share))
        return self._finished([start.remote(self.progress, using_share, task) for task in tasks])

    def run_on_a_node(self, task: Callable[[int], T], n_bytes: int) -> T:
        """Starts a node for the task only if none that is up has the memory."""
        running = self._recounted().running
        nodes = running if max(running.memory, default=0) >= n_bytes else self.resources
        asked = nodes.node_for(n_bytes)
        with plain_input_errors():
            return ray.get(_call.options(**asked).remote(self.progress, task, asked["num_cpus"]))

    def train(self, job: TrainingJob, share: dict[str, float] | None = None) -> None:
        """Trains on Ray Train. A trial gives its `share`, and keeps its number of workers."""
        from tabray.cluster.train import train_on_workers  # Ray Train takes a while to import

        plan, fewest = job.plan, None
        if self.device == "cuda" and not share:
            require_gpu()
        if self._recounted().may_lose_nodes and not share:
            in_workers = 0 if plan.n_servers else plan.n_bytes
            needed = -(-in_workers // self.memory(plan.n_workers, in_workers).room)
            fewest = min(plan.n_workers, max(1, needed))
        share = share or self.resources.for_each(plan.n_workers)
        with plain_input_errors():
            train_on_workers(job, share, self.progress, self._storage, fewest)

    def memory(self, n_workers: int, n_bytes: int = 0) -> Memory:
        resources = self._recounted()
        if self.device == "cpu":
            return resources.memory_for(n_workers, None)
        assumed = resources.memory_for(n_workers, _SMALL_GPU_BYTES)
        if n_bytes <= assumed.room and not can_probe_now():
            return assumed  # so no node is started only to be asked
        return resources.memory_for(n_workers, probe_gpu().n_bytes)

    def cpu_seconds(self) -> float:
        return self.progress.cpu_seconds()

    def _recounted(self) -> Resources:
        """Looks at the cluster again before long work, as others' work comes and goes.

        If nodes have gone, the earlier plan stands: it has a GPU for each worker, and waits or
        trains on fewer.
        """
        if time.monotonic() - self._counted > _FRESH_SECONDS:
            with suppress(InputError):  # no node is left
                now = cluster_resources().allowed()
                now = now if self.device == "cuda" else now.without_gpus()
                had = self.resources
                if now.n_slots >= had.n_slots and sum(now.gpus) >= sum(had.gpus):
                    self.resources = now
            self._counted = time.monotonic()
        return self.resources

    def _finished(self, results: list[Any]) -> list[Stored[Any]]:
        """Waits, and raises what a task raised, without bringing any result to the driver."""
        with plain_input_errors():
            ray.get([self._task(self.progress, lambda _: None, result) for result in results])
        return [Stored(result) for result in results]


@contextmanager
def connect(storage: Location) -> Iterator[RayEngine]:
    with relaying_progress() as progress, in_background(partial(announce_waits, progress)):
        yield RayEngine(progress, storage)


def _call_using(hardware: Hardware, function: Callable[..., T], *arguments: Any) -> T:
    with using(hardware):
        return function(*arguments)


def _pool(n_actors: int, share: dict[str, float]) -> dict[str, Any]:
    """Ray Data's options for so many actors. The work starts as soon as one of them is up."""
    pool = ActorPoolStrategy(min_size=1, max_size=n_actors, initial_size=n_actors)
    return {"compute": pool, "num_cpus": share["CPU"], "num_gpus": share.get("GPU", 0)}


def _read(progress: Progress, read: Reader) -> Iterator[pa.Table]:
    with progress.reporting():
        yield from read()


def _call_reporting(progress: Progress, function: Callable[..., Any], *arguments: Any) -> Any:
    with progress.reporting():
        return function(*arguments)


# This strategy keeps a task out of the resources of a trial that calls it.
_call = ray.remote(scheduling_strategy="DEFAULT")(_call_reporting)
# Its process ends with it, since nothing else frees a CUDA context.
_call_on_gpu = ray.remote(scheduling_strategy="DEFAULT", max_calls=1)(_call_reporting)
