"""The placement with rows on parameter servers, in host memory.

A step is one call to each server. It carries this step's gradients and asks for the next step's
rows, which the server reads after its update, so they are never stale. While the call is under
way the worker updates the dense weights.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabray.embeddings.routing import Route
from tabray.embeddings.shard import Shard
from tabray.embeddings.store import Ids, TableShape, Update
from tabray.embeddings.transfer import to_device
from tabray.features.rows import Handle, Held
from tabray.storage import Location

Arrays = Sequence[np.ndarray]  # one for each table
# Starts a call of a `RowServer`'s method, by its name, with these arguments.
Server = Callable[..., Handle[Any]]


class RowServer:
    """One shard, for all workers. Each calls from a thread of its own, and writes wait for all."""

    def __init__(
        self, shapes: Sequence[TableShape], seed: int, index: int, n_servers: int, n_workers: int
    ) -> None:
        self._shard = Shard(shapes, seed, torch.device("cpu"), index, n_servers)
        self._pushes: list[tuple[Arrays, Arrays]] = [((), ())] * n_workers
        self._write: Callable[[], None]
        self._everyone = threading.Barrier(n_workers, lambda: self._write())
        self._reading = threading.Lock()

    def pull(self, places: Arrays) -> Arrays:
        with self._reading:
            return [rows.numpy() for rows in self._shard.gather(_joined([places]))]

    def push(
        self, rank: int, places: Arrays, gradients: Arrays, update: Update, wanted: Arrays | None
    ) -> Arrays | None:
        self._pushes[rank] = (places, gradients)
        self._once(partial(self._update, update))
        return None if wanted is None else self.pull(wanted)

    def save(self, folder: Location) -> None:
        self._once(partial(self._shard.save, folder))

    def load(self, folder: Location) -> None:
        self._once(partial(self._shard.load, folder))

    def _update(self, update: Update) -> None:
        places, gradients = map(_joined, zip(*self._pushes, strict=True))
        self._shard.update(places, gradients, update)

    def _once(self, write: Callable[[], None]) -> None:
        self._write = write
        self._everyone.wait()


@dataclass
class Request:
    routes: list[Route]
    following: "Request | None" = None

    def places(self, server: int) -> Arrays:
        return [route.places[server] for route in self.routes]


class ServedStore:
    """A `Store` with row r on server `r % len(servers)`."""

    def __init__(
        self,
        shapes: Sequence[TableShape],
        servers: Sequence[Server],
        rank: int,
        device: torch.device,
    ) -> None:
        self._shapes, self._servers, self._rank, self._device = shapes, servers, rank, device
        self._calls: list[Handle[Any]] = []
        self._asked_for: Request | None = None  # whose rows those calls bring

    def plan(self, batches: Sequence[Ids]) -> list[Request]:
        route = partial(Route, n_shards=len(self._servers), device=self._device)
        requests = [Request(list(map(route, ids, self._shapes))) for ids in batches]
        for request, following in pairwise(requests):
            request.following = following
        return requests

    def pull(self, request: Request) -> list[Tensor]:
        if self._asked_for is not request:
            self._call("pull", lambda server: [request.places(server)], request)
        return [
            route.assemble(to_device(rows, self._device))
            for route, rows in zip(request.routes, _joined(self._answers()), strict=True)
        ]

    def push(self, request: Request, gradients: Sequence[Tensor], update: Update) -> None:
        following = request.following
        sums = [
            route.sum(table).cpu().split(route.counts)
            for route, table in zip(request.routes, gradients, strict=True)
        ]

        def arguments(server: int) -> list[Any]:
            own = [parts[server].numpy() for parts in sums]
            wanted = following.places(server) if following else None
            return [self._rank, request.places(server), own, update, wanted]

        self._call("push", arguments, following)

    def save(self, folder: Location) -> None:
        self._call("save", lambda server: [folder])
        self._answers()

    def load(self, folder: Location) -> None:
        self._call("load", lambda server: [folder])
        self._answers()

    def _call(
        self, method: str, arguments: Callable[[int], list[Any]], asks_for: Request | None = None
    ) -> None:
        self._answers()  # only one call is ever under way
        self._calls = [call(method, *arguments(index)) for index, call in enumerate(self._servers)]
        self._asked_for = asks_for

    def _answers(self) -> list[Any]:
        calls, self._calls, self._asked_for = self._calls, [], None
        return [call.get() for call in calls]


def in_this_process(server: RowServer) -> Server:
    """Keeps one GPU worker's rows in host memory, without a cluster."""
    return lambda method, *arguments: Held(getattr(server, method)(*arguments))


def _joined(messages: Sequence[Arrays]) -> list[Tensor]:
    """For each table, its part of every message. A copy, as messages may be read-only."""
    return [torch.from_numpy(np.concatenate(parts)) for parts in zip(*messages, strict=True)]
