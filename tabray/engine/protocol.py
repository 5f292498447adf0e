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


class Engine(Protocol):
    """Runs work on rows. A call returns once it is done, and its arguments must be picklable."""

    @property
    def resources(self) -> Resources:
        """The CPUs, GPUs and memory that the command may use."""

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
