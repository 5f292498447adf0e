"""Where a key's id statistics are kept. Large ones are sharded, and pulled for some rows at a time.

They are cut into parts by ranges of hash, and part p belongs to shard `p % n_shards`.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from tabray.features.id_stats import (
    IdStats,
    join_id_stats,
    partition_borders,
    select_values,
    value_hashes,
)
from tabray.features.rows import Handle, Held

# Starts an RPC to a shard, given the method's name and its arguments.
Server = Callable[..., Handle[Any]]
Wanted = tuple[int, int, np.ndarray]  # a key's position, one of its parts, and hashes in that part


@dataclass(frozen=True)
class KeyStats:
    """One key's id statistics, which are fetched only where they are needed."""

    held: Handle[IdStats]  # all of them, or if they are sharded, the `common` values'
    n_bytes: int
    parts: tuple[Handle[IdStats], ...] = ()  # if they are sharded

    def get(self) -> IdStats:
        return self.held.get()

    def each_part(self) -> Iterator[IdStats]:
        """Every value's statistics, in order of hash."""
        return (part.get() for part in self.parts or [self.held])

    def of_values(self, hashes: np.ndarray) -> IdStats:
        """The statistics of at least these values."""
        return StatisticsStore([self]).pull({0: hashes})[0] if self.parts else self.get()


class StatisticsShard:
    """Answers for the parts that it is asked about, which are all that it ever fetches."""

    def __init__(self, id_stats: Sequence[KeyStats], keeps_parts: bool = True) -> None:
        def part(position: int, index: int) -> IdStats:
            return id_stats[position].parts[index].get()

        self._part = cache(part) if keeps_parts else part

    def select(self, wanted: Sequence[Wanted]) -> list[IdStats]:
        return [select_values(self._part(at, part), hashes) for at, part, hashes in wanted]


class StatisticsStore:
    """The id statistics as one process sees them. Without `shards`, it reads each part in turn."""

    def __init__(self, id_stats: Sequence[KeyStats], shards: Sequence[Server] = ()) -> None:
        self.held = [stats.get() for stats in id_stats]
        self.sharded = {at: len(stats.parts) for at, stats in enumerate(id_stats) if stats.parts}
        self._shards = shards or [in_this_process(StatisticsShard(id_stats, keeps_parts=False))]
        self._pulling = threading.Lock()  # validation may pull while the next batches do

    def pull(self, hashes: Mapping[int, np.ndarray]) -> dict[int, IdStats]:
        """For each sharded key, by its position: the statistics of these values and the common."""
        wanted: list[Wanted] = []
        for at, asked in hashes.items():
            distinct = np.sort(np.append(value_hashes(asked), self.held[at].totals.hashes))
            distinct = distinct[np.append(distinct[1:] != distinct[:-1], True)[: len(distinct)]]
            cuts = distinct.searchsorted(partition_borders(self.sharded[at]))[1:]
            wanted += [(at, part, each) for part, each in enumerate(np.split(distinct, cuts))]
        n_shards = len(self._shards)
        with self._pulling:
            calls = [
                shard("select", [each for each in wanted if each[1] % n_shards == index])
                for index, shard in enumerate(self._shards)
            ]
            replies = [iter(call.get()) for call in calls]
        parts: dict[int, list[IdStats]] = {at: [] for at in hashes}
        for at, part, _ in wanted:
            parts[at].append(next(replies[part % n_shards]))
        return {at: self._joined(at, each) for at, each in parts.items()}

    def _joined(self, position: int, parts: Sequence[IdStats]) -> IdStats:
        stats = join_id_stats(parts)
        common = stats.totals.find(self.held[position].totals.hashes)
        return replace(stats, totals=replace(stats.totals, common=common))


def in_this_process(target: object) -> Server:
    """Calls `target`'s methods as if it were a server."""
    return lambda method, *arguments: Held(getattr(target, method)(*arguments))
