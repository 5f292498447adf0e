"""Where the embeddings and the id statistics go, given their size and the memory at hand."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tabray.embeddings.store import TableShape
from tabray.errors import InputError
from tabray.features.key_stats import KeyStats

Placement = Literal["local", "sharded", "servers"]

_USABLE = 0.7  # of a device's memory; the rest is for batches, activations and the runtime
_BYTES_PER_SERVER = 8 << 30  # by default: more servers also start, save and update sooner
_WAYS_OUT = (
    "Add machines and --servers, hash the largest columns into fewer rows (--set "
    "columns.NAME.encoder=hash --set columns.NAME.buckets=N), or use smaller sizes (--set "
    "categorical.dim=N)."
)


@dataclass(frozen=True)
class Memory:
    per_worker: int  # bytes on a worker's own device
    hosts: tuple[int, ...]  # bytes on each machine
    n_running: int | None = None  # if the others are started only when they are needed

    @property
    def room(self) -> int:
        """The bytes that one worker has for embeddings."""
        return int(_USABLE * self.per_worker)


@dataclass(frozen=True)
class WorkerOptions:
    """What the user asked for with `--workers`, `--placement` and `--servers`."""

    n_workers: int = 1
    placement: Placement | None = None
    n_servers: int | None = None


@dataclass(frozen=True)
class StatisticsBytes:
    """The size of a table's id statistics."""

    held: int = 0  # by every worker
    sharded: int = 0  # like the embeddings

    @classmethod
    def of(cls, id_stats: Sequence[KeyStats]) -> "StatisticsBytes":
        sharded = sum(stats.n_bytes for stats in id_stats if stats.parts)
        return cls(sum(stats.n_bytes for stats in id_stats) - sharded, sharded)


_NO_STATISTICS = StatisticsBytes()


@dataclass(frozen=True)
class Plan:
    """Where a run's embeddings go, and over how many processes."""

    placement: Placement = "local"
    n_workers: int = 1
    n_servers: int = 0
    n_bytes: int = 0  # of all rows, with their optimiser
    statistics: StatisticsBytes = _NO_STATISTICS

    @property
    def sharded_bytes(self) -> int:
        return self.n_bytes + self.statistics.sharded

    @property
    def bytes_each(self) -> int:
        return self.sharded_bytes // (self.n_servers or self.n_workers)

    def __str__(self) -> str:
        where = {
            "local": "in the worker",
            "sharded": f"over {self.n_workers} worker(s), {size(self.bytes_each)} each",
            "servers": f"on {self.n_servers} server(s), {size(self.bytes_each)} each",
        }[self.placement]
        what, (held, sharded) = (
            f"{size(self.n_bytes)} of embeddings",
            vars(self.statistics).values(),
        )
        what += f" and {size(sharded)} of statistics" * bool(sharded)
        also = f"; {size(held)} of statistics in each worker" * bool(held)
        return f"{self.placement} placement, {what} {where}{also}"


def choose_plan(
    shapes: Sequence[TableShape],
    memory: Memory,
    asked: WorkerOptions,
    statistics: StatisticsBytes = _NO_STATISTICS,
) -> Plan:
    """Keeps the embeddings with the workers, where they are fastest, unless they do not fit."""
    n_workers, placement, n_servers = asked.n_workers, asked.placement, asked.n_servers
    n_bytes = sum(shape.n_bytes for shape in shapes)
    need = f"The embeddings and their optimiser need {size(n_bytes)}"
    if statistics.sharded:
        need += f" beside {size(statistics.sharded)} of id statistics (see max_ids)"
    room = max(0, memory.room - statistics.held)
    if placement != "servers" and n_servers is None:
        plan = Plan(
            placement or ("sharded" if n_workers > 1 else "local"),
            n_workers,
            0,
            n_bytes,
            statistics,
        )
        if plan.bytes_each <= room:
            return plan
        if placement:
            raise InputError(
                f"{need}, and {n_workers} worker(s) have room for {size(room)} each. "
                f"Use more --workers, or --placement servers. {_WAYS_OUT}"
            )
    rooms = [int(_USABLE * host) for host in memory.hosts]
    n_hosts = len(rooms) if memory.n_running is None else max(1, memory.n_running)
    least = max(n_hosts, math.ceil((n_bytes + statistics.sharded) / _BYTES_PER_SERVER))
    for count in [n_servers] if n_servers else range(least, 4 * least + 1):
        plan = Plan("servers", n_workers, count, n_bytes, statistics)
        if sum(room // max(1, plan.bytes_each) for room in rooms) >= count:
            return plan
    raise InputError(
        f"{need}, which {n_servers or 'any number of'} server(s) cannot hold: there is room for "
        f"{size(sum(rooms))} on {len(rooms)} machine(s), at most {size(max(rooms))} on one. "
        + _WAYS_OUT
    )


def size(n_bytes: float) -> str:
    power = min(4, int(math.log10(max(1, n_bytes)) // 3))
    return f"{n_bytes / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
