"""The placement with rows split over the workers, and exchanged by all-to-all."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

from tabray.embeddings.routing import Route
from tabray.embeddings.shard import Shard
from tabray.embeddings.store import TableShape, Update


@dataclass(frozen=True)
class _Plan:
    """Who wants which rows for one batch. The outer lists are by table, the inner ones by rank."""

    ids: list[Tensor]
    routes: list[Route]
    n_asked: list[list[int]]  # rows that this rank wants from each owner
    n_served: list[list[int]]  # rows that each rank wants from this one
    served: list[Tensor]  # their places, rank after rank


class ShardedStore:
    """A `Store` on the default process group, with row r on rank `r % world`.

    Every method is collective. A step takes four exchanges, however many tables there are:
    counts, ids and rows in `pull`, and gradients in `push`. A `push` of other tensors than those
    just pulled repeats the first two, so all ranks must agree on whether they do that.
    """

    def __init__(
        self,
        shapes: Sequence[TableShape],
        seed: int,
        device: torch.device,
        init_scale: float = 0.05,
    ) -> None:
        self._shapes, self._device = list(shapes), device
        self._world = dist.get_world_size()
        self._shard = Shard(shapes, seed, device, init_scale, dist.get_rank(), self._world)
        self._pulled: _Plan | None = None

    def pull(self, ids: Sequence[Tensor]) -> list[Tensor]:
        if not self._shapes:
            return []
        plan = self._pulled = self._plan(ids)
        served = self._shard.gather(plan.served)
        answers = [rows.split(counts) for rows, counts in zip(served, plan.n_served, strict=True)]
        return [
            route.assemble(rows).to(table.device)
            for route, rows, table in zip(
                plan.routes, _exchange(answers, plan.n_asked), ids, strict=True
            )
        ]

    def push(self, ids: Sequence[Tensor], gradients: Sequence[Tensor], update: Update) -> None:
        if not self._shapes:
            return
        plan, self._pulled = self._pulled, None
        if plan is None or not all(map(operator.is_, ids, plan.ids)):
            plan = self._plan(ids)
        sums = [
            route.split(table.to(self._device))
            for route, table in zip(plan.routes, gradients, strict=True)
        ]
        received = [torch.cat(parts) for parts in _exchange(sums, plan.n_served)]
        self._shard.update(plan.served, received, update)

    def save(self, folder: Path) -> None:
        """Returns once every rank's files are written."""
        self._shard.save(folder)
        dist.barrier()

    def load(self, folder: Path) -> None:
        """Returns once no rank needs the files any more."""
        self._shard.load(folder)
        dist.barrier()

    def _plan(self, ids: Sequence[Tensor]) -> _Plan:
        routes = [
            Route(table.to(self._device), shape, self._world)
            for table, shape in zip(ids, self._shapes, strict=True)
        ]
        n_asked = [[len(places) for places in route.places] for route in routes]
        outgoing = torch.tensor(n_asked, device=self._device).T.contiguous()
        incoming = torch.empty_like(outgoing)
        dist.all_to_all_single(incoming, outgoing)
        n_served = incoming.T.tolist()
        served = _exchange([route.places for route in routes], n_served)
        return _Plan(list(ids), routes, n_asked, n_served, [torch.cat(parts) for parts in served])


def _exchange(parts: Sequence[Sequence[Tensor]], counts: list[list[int]]) -> list[list[Tensor]]:
    """Send `parts[table][rank]` to that rank, and get `counts[table][rank]` rows back from it."""
    tables, ranks = range(len(parts)), range(len(parts[0]))
    row_shapes = [table[0].shape[1:] for table in parts]
    sizes = [[counts[t][rank] * row_shapes[t].numel() for t in tables] for rank in ranks]
    n_incoming = [sum(message) for message in sizes]
    n_outgoing = [sum(table[rank].numel() for table in parts) for rank in ranks]

    outgoing = torch.cat([table[rank].flatten() for rank in ranks for table in parts])
    incoming = outgoing.new_empty(sum(n_incoming))
    dist.all_to_all_single(incoming, outgoing, n_incoming, n_outgoing)

    pieces = [message.split(sizes[rank]) for rank, message in enumerate(incoming.split(n_incoming))]
    return [[pieces[rank][t].view(-1, *row_shapes[t]) for rank in ranks] for t in tables]
