"""The `sharded` placement: embedding rows are split over the workers, and sent by all-to-all."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from tabray.embeddings.routing import Route
from tabray.embeddings.shard import EmbeddingShard
from tabray.embeddings.store import Ids, TableShape, Update, Write
from tabray.machine.transfer import to_device
from tabray.storage import Location

Counts = Sequence[Sequence[int]]  # by table, then by rank


@dataclass(frozen=True)
class ShardedRequest:
    """The rows that this rank asks for and serves in one batch. Each list is by table."""

    routes: list[Route]
    n_served: Counts  # rows that each rank wants from this one
    served: list[Tensor]  # their local rows, rank after rank

    @property
    def n_asked(self) -> Counts:
        """How many rows this rank wants from each rank."""
        return [route.counts for route in self.routes]


class ShardedStore:
    """A `Store` on the default process group, with row r on rank `r % world`.

    Every method is collective. Ids are exchanged between the hosts, for many steps at once. So a
    step takes two exchanges however many tables there are, and never waits for a GPU.
    """

    def __init__(self, shapes: Sequence[TableShape], seed: int, device: torch.device) -> None:
        self._shapes, self._device = list(shapes), device
        self._world = dist.get_world_size()
        self._hosts = None if device.type == "cpu" else dist.new_group(backend="gloo")
        self._shard = EmbeddingShard(shapes, seed, device, dist.get_rank(), self._world)

    def plan(self, batches: Sequence[Ids]) -> list[ShardedRequest]:
        routes = [
            Route(table, shape, self._world, self._device)
            for ids in batches
            for table, shape in zip(ids, self._shapes, strict=True)
        ]
        if not routes:
            return [ShardedRequest([], [], []) for _ in batches]
        n_asked = [route.counts for route in routes]
        ones = [1] * self._world
        n_served = self._all_to_all(torch.tensor(n_asked).T.contiguous(), ones, ones).T.tolist()
        asked = [torch.cat(list(map(torch.from_numpy, route.local_rows))) for route in routes]
        served = [
            to_device(local_rows, self._device)
            for local_rows in self._exchange(asked, n_asked, n_served)
        ]
        n_tables = len(self._shapes)
        steps = (slice(first, first + n_tables) for first in range(0, len(routes), n_tables))
        return [ShardedRequest(routes[step], n_served[step], served[step]) for step in steps]

    def pull(self, request: ShardedRequest) -> list[Tensor]:
        answers = self._exchange(
            self._shard.gather(request.served), request.n_served, request.n_asked
        )
        return list(map(Route.assemble, request.routes, answers))

    def push(self, request: ShardedRequest, gradients: Sequence[Tensor], update: Update) -> None:
        sums = list(map(Route.sum, request.routes, gradients))
        received = self._exchange(sums, request.n_asked, request.n_served)
        self._shard.update(request.served, received, update)

    def save(self, folder: Location) -> Write:
        return self._shard.save(folder)

    def load(self, folder: Location) -> None:
        self._shard.load(folder)
        dist.barrier(self._hosts)

    def _exchange(self, tables: Sequence[Tensor], n_sent: Counts, n_got: Counts) -> list[Tensor]:
        """Deal each table's rows out to the ranks, and return what they dealt to this one."""
        if len(tables) <= 1:  # which needs no packing
            return list(map(self._all_to_all, tables, n_sent, n_got))
        widths = [table.shape[1:].numel() for table in tables]
        sent, got = (
            [
                [n * d for n, d in zip(rank, widths, strict=True)]
                for rank in zip(*counts, strict=True)
            ]
            for counts in (n_sent, n_got)
        )
        by_table = [table.split(list(counts)) for table, counts in zip(tables, n_sent, strict=True)]
        packed = torch.cat(
            [part.flatten() for rank in zip(*by_table, strict=True) for part in rank]
        )
        incoming = self._all_to_all(packed, list(map(sum, sent)), list(map(sum, got)))
        parts = incoming.split([size for rank in got for size in rank])
        return [
            torch.cat(parts[index :: len(tables)]).view(-1, *table.shape[1:])
            for index, table in enumerate(tables)
        ]

    def _all_to_all(self, rows: Tensor, n_sent: Sequence[int], n_got: Sequence[int]) -> Tensor:
        incoming = rows.new_empty(sum(n_got), *rows.shape[1:])
        dist.all_to_all_single(incoming, rows, n_got, n_sent, self._hosts if rows.is_cpu else None)
        return incoming
