"""The engine protocol, by which each step is written once for this process and for Ray."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeVar

import pyarrow as pa

from tabray.engine.resources import Resources
from tabray.features.block import Block
from tabray.features.rows import Handle, Rows
from tabray.training.job import TrainingJob
from tabray.training.plan import Memory

T = TypeVar("T")
Loaded = TypeVar("Loaded")
Reader = Callable[[], Iterator[pa.Table]]
Transform = Callable[[pa.Table], pa.Table]
Stream = Callable[[Loaded], Iterator[T]]
Summarise = Callable[[Block], Sequence[T]]
Merge = Callable[[Sequence[T]], T]


class Engine(Protocol):
    """Runs work on rows. All but a stream return once done. Arguments must be picklable."""

    @property
    def resources(self) -> Resources:
        """The CPUs, GPUs and memory that the command may use."""

    @property
    def device(self) -> str:
        """What the network trains on: "cpu" or "cuda"."""

    def read(self, readers: Sequence[Reader]) -> Rows:
        """Holds the tables that the readers yield, in order."""

    def map(self, rows: Rows, transform: Transform) -> Rows: ...

    def map_on_actors(self, rows: Rows, transform: Transform) -> Rows:
        """Maps in lasting processes, each with a GPU if any, so that a model is loaded once."""

    def stream_on_actors(
        self, load: Callable[[], Loaded], tasks: Sequence[Stream[Loaded, T]], on_gpus: bool = True
    ) -> Iterator[Handle[list[T]]]:
        """Yields what the tasks yield, in order and as they run, a few values at a time.

        Each actor calls `load` once, and gives the result to all of its tasks. With `on_gpus` it
        has a GPU, if there are any.
        """

    def gather(
        self, rows: Rows, summarise: Summarise[T], merge: Merge[T], n_partitions: int = 1
    ) -> Sequence[Handle[T]]:
        """Summarises runs of rows into `n_partitions` parts each, and merges each partition."""

    def run(self, tasks: Sequence[Callable[[], T]]) -> Sequence[Handle[T]]: ...

    def run_side_by_side(
        self, tasks: Sequence[Callable[[], T]], n_bytes: int
    ) -> Sequence[Handle[T]]:
        """Runs long tasks, each with that much memory and an equal share of the CPUs and GPUs."""

    def run_on_a_node(self, task: Callable[[int], T], n_bytes: int) -> T:
        """Runs the task on a node with that much memory, and tells it its number of CPUs."""

    def memory(self, n_workers: int, n_bytes: int = 0) -> Memory:
        """The memory for so many workers' embeddings. It may be a guess that holds `n_bytes`."""

    def train(self, job: TrainingJob) -> None:
        """Trains a network, which is left in the job's checkpoints."""

    def cpu_seconds(self) -> float:
        """A clock of the CPU time spent on the work, wherever it ran."""


def run_one(engine: Engine, task: Callable[[], T]) -> T:
    """Runs one task, whose result is small enough to bring to this process."""
    return engine.run([task])[0].get()


class CpuMeter:
    """Shares an engine's CPU time out between the model families."""

    def __init__(self, engine: Engine) -> None:
        self.seconds: dict[str, float] = {}
        self._engine, self._charged = engine, engine.cpu_seconds()

    def charge(self, name: str) -> None:
        """Adds all the time since the last charge to that family."""
        before, self._charged = self._charged, self._engine.cpu_seconds()
        self.seconds[name] = self.seconds.get(name, 0.0) + self._charged - before
