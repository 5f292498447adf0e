"""Where the work runs. Workflows are written once, for this process or for Ray."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

import pyarrow as pa

from tabray.cluster.resources import Resources, gpu_memory
from tabray.features.block import Block
from tabray.features.rows import Handle, Held, Rows
from tabray.machine.hardware import current_device, current_threads
from tabray.report.progress import training_reporter
from tabray.training.job import TrainingJob
from tabray.training.loop import train
from tabray.training.plan import Memory
from tabray.training.workers import Workers

T = TypeVar("T")


class Engine(Protocol):
    """Every call returns once its work is done. What it is given must be picklable."""

    @property
    def say(self) -> Callable[[str], None]:
        """Shows a line of progress, from any process."""

    @property
    def device(self) -> str:
        """What the network trains on: "cpu" or "cuda"."""

    def read(self, readers: Sequence[Callable[[], Iterator[pa.Table]]]) -> Rows:
        """What the readers yield, in order."""

    def map(self, rows: Rows, transform: Callable[[pa.Table], pa.Table]) -> Rows: ...

    def map_on_actors(self, rows: Rows, transform: Callable[[pa.Table], pa.Table]) -> Rows:
        """For a transform that loads a model: in lasting processes, each with a GPU if any."""

    def gather(
        self,
        rows: Rows,
        summarise: Callable[[Block], Sequence[T]],
        merge: Callable[[Sequence[T]], T],
        n_partitions: int = 1,
    ) -> Sequence[Handle[T]]:
        """Summarise runs of rows into `n_partitions` parts each, and merge each partition."""

    def run(self, tasks: Sequence[Callable[[], T]]) -> Sequence[Handle[T]]: ...

    def run_on_a_node(self, task: Callable[[int], T], n_bytes: int) -> T:
        """On one with that much memory. `task` is told its CPUs."""

    def memory(self, n_workers: int) -> Memory:
        """What there is for the embeddings of so many workers."""

    def train(self, job: TrainingJob) -> None:
        """The result is in the job's checkpoints."""

    def cpu_seconds(self) -> float:
        """A clock of the CPU time spent on the work, wherever it ran."""


def run_one(engine: Engine, task: Callable[[], T]) -> T:
    """For a result small enough to bring to this process."""
    return engine.run([task])[0].get()


class LocalEngine:
    """Plain loops in this process."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say

    @property
    def device(self) -> str:
        return current_device()

    def read(self, readers: Sequence[Callable[[], Iterator[pa.Table]]]) -> Rows:
        return Rows.hold(table for reader in readers for table in reader())

    def map(self, rows: Rows, transform: Callable[[pa.Table], pa.Table]) -> Rows:
        return Rows.hold(transform(table.get()) for table in rows.tables)

    map_on_actors = map

    def gather(
        self,
        rows: Rows,
        summarise: Callable[[Block], Sequence[T]],
        merge: Callable[[Sequence[T]], T],
        n_partitions: int = 1,
    ) -> Sequence[Handle[T]]:
        summaries = [summarise(run.block()) for run in rows.runs()]
        return [Held(merge(parts)) for parts in zip(*summaries, strict=True)]

    def run(self, tasks: Sequence[Callable[[], T]]) -> Sequence[Handle[T]]:
        return [Held(task()) for task in tasks]

    def run_on_a_node(self, task: Callable[[int], T], n_bytes: int) -> T:
        return task(current_threads())

    def memory(self, n_workers: int) -> Memory:
        return Resources.of_this_machine().allowed().memory_for(n_workers, gpu_memory())

    def train(self, job: TrainingJob) -> None:
        train(job, Workers.alone(), training_reporter(self.say))

    def cpu_seconds(self) -> float:
        return time.process_time()
