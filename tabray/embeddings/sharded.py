"""The placement with rows split over the workers, and exchanged by all-to-all."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

from tabray.embeddings.routing import Route
from tabray.embeddings.shard import Shard
from tabray.embeddings.store import Ids, TableShape, Update
from tabray.embeddings.transfer import to_device

Counts = Sequence[Sequence[int]]  # by table, then by rank


@dataclass(frozen=True)
class Request:
    """Who wants which rows for one batch. Each list is by table."""

    routes: list[Route]
    n_served: Counts  # rows that each rank wants from this one
    served: list[Tensor]  # their places, rank after rank

    @property
    def n_asked(self) -> Counts:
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
        self._shard = Shard(shapes, seed, device, dist.get_rank(), self._world)

    def plan(self, batches: Sequence[Ids]) -> list[Request]:
        routes = [
            Route(table, shape, self._world, self._device)
            for ids in batches
            for table, shape in zip(ids, self._shapes, strict=True)
        ]
        if not routes:
            return [Request([], [], []) for _ in batches]
        n_asked = [route.counts for route in routes]
        outgoing = torch.tensor(n_asked).T.contiguous()
        incoming = torch.empty_like(outgoing)
        dist.all_to_all_single(incoming, outgoing, group=self._hosts)
        n_served = incoming.T.tolist()
        asked = [torch.cat(list(map(torch.from_numpy, route.places))) for route in routes]
        served = [
            to_device(places, self._device)
            for places in _exchange(asked, n_asked, n_served, self._hosts)
        ]
        n_tables = len(self._shapes)
        steps = (slice(first, first + n_tables) for first in range(0, len(routes), n_tables))
        return [Request(routes[step], n_served[step], served[step]) for step in steps]

    def pull(self, request: Request) -> list[Tensor]:
        answers = _exchange(self._shard.gather(request.served), request.n_served, request.n_asked)
        return list(map(Route.assemble, request.routes, answers))

    def push(self, request: Request, gradients: Sequence[Tensor], update: Update) -> None:
        sums = list(map(Route.sum, request.routes, gradients))
        received = _exchange(sums, request.n_asked, request.n_served)
        self._shard.update(request.served, received, update)

    def save(self, folder: Path) -> None:
        self._shard.save(folder)
        dist.barrier(self._hosts)

    def load(self, folder: Path) -> None:
        self._shard.load(folder)
        dist.barrier(self._hosts)


def _exchange(
    tables: Sequence[Tensor], n_sent: Counts, n_received: Counts, group: object = None
) -> list[Tensor]:
    """Deal each table's rows out to the ranks, and return what they dealt to this one."""
    if not tables:
        return []
    if len(tables) == 1:  # which needs no packing
        incoming = tables[0].new_empty(sum(n_received[0]), *tables[0].shape[1:])
        dist.all_to_all_single(incoming, tables[0], n_received[0], n_sent[0], group)
        return [incoming]
    widths = [table.shape[1:].numel() for table in tables]
    sent, received = (
        [[n * d for n, d in zip(rank, widths, strict=True)] for rank in zip(*counts, strict=True)]
        for counts in (n_sent, n_received)
    )
    by_table = [table.split(list(counts)) for table, counts in zip(tables, n_sent, strict=True)]
    outgoing = torch.cat([part.flatten() for rank in zip(*by_table, strict=True) for part in rank])
    (incoming,) = _exchange([outgoing], [list(map(sum, sent))], [list(map(sum, received))], group)
    parts = incoming.split([size for rank in received for size in rank])
    return [
        torch.cat(parts[index :: len(tables)]).view(-1, *table.shape[1:])
        for index, table in enumerate(tables)
    ]
