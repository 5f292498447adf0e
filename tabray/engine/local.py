"""The engine that runs a command's steps in this process."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from tabray.engine.protocol import Loaded, Merge, Reader, Stream, Summarise, T, Transform
from tabray.engine.resources import Resources, gpu_memory
from tabray.features.rows import Handle, Held, Rows
from tabray.machine.hardware import current_device, current_threads
from tabray.training.history import log_latest
from tabray.training.job import TrainingJob
from tabray.training.loop import train
from tabray.training.plan import Memory
from tabray.training.workers import Workers


class LocalEngine:
    """An `Engine` of plain loops."""

    def __init__(self, n_cpus: int | None = None) -> None:
        """`n_cpus` are those that a search's trials share, if not all of the machine's."""
        self._n_cpus = n_cpus

    @property
    def resources(self) -> Resources:
        resources = Resources.of_this_machine().allowed()
        return replace(resources, cpus=(self._n_cpus,)) if self._n_cpus else resources

    @property
    def device(self) -> str:
        return current_device()

    def read(self, readers: Sequence[Reader]) -> Rows:
        return Rows.hold(table for reader in readers for table in reader())

    def map(self, rows: Rows, transform: Transform) -> Rows:
        return Rows.hold(transform(table.get()) for table in rows.tables)

    map_on_actors = map

    def stream_on_actors(
        self, load: Callable[[], Loaded], tasks: Sequence[Stream[Loaded, T]], on_gpus: bool = True
    ) -> Iterator[Handle[list[T]]]:
        loaded = load()
        return (Held([value]) for task in tasks for value in task(loaded))

    def gather(
        self, rows: Rows, summarise: Summarise[T], merge: Merge[T], n_partitions: int = 1
    ) -> Sequence[Handle[T]]:
        summaries = [summarise(run.block()) for run in rows.runs()]
        return [Held(merge(parts)) for parts in zip(*summaries, strict=True)]

    def run(self, tasks: Sequence[Callable[[], T]]) -> Sequence[Handle[T]]:
        return [Held(task()) for task in tasks]

    def run_side_by_side(
        self, tasks: Sequence[Callable[[], T]], n_bytes: int
    ) -> Sequence[Handle[T]]:
        return self.run(tasks)

    def run_on_a_node(self, task: Callable[[int], T], n_bytes: int) -> T:
        return task(current_threads())

    def memory(self, n_workers: int, n_bytes: int = 0) -> Memory:
        return self.resources.memory_for(n_workers, gpu_memory())

    def train(self, job: TrainingJob) -> None:
        train(job, Workers.alone(), partial(log_latest, job.data.error_name))

    def cpu_seconds(self) -> float:
        return time.process_time()
