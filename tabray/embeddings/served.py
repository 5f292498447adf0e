"""The `servers` placement: embedding rows live on parameter servers, in host memory.

A step is one RPC to each server. It carries this step's gradients and asks for the next step's
rows, which the server reads after its update, so they are never stale. While the RPC is under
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
from tabray.embeddings.shard import EmbeddingShard
from tabray.embeddings.store import Ids, TableShape, Update, Write
from tabray.features.key_stats import Server
from tabray.features.rows import Handle
from tabray.machine.transfer import to_device
from tabray.storage import Location

Arrays = Sequence[np.ndarray]  # one for each table


class RowServer:
    """One shard that all workers share, each from its own thread. A write waits for them all."""

    def __init__(
        self, shapes: Sequence[TableShape], seed: int, index: int, n_servers: int, n_workers: int
    ) -> None:
        self._shard = EmbeddingShard(shapes, seed, torch.device("cpu"), index, n_servers)
        self._pushes: list[tuple[Arrays, Arrays]] = [((), ())] * n_workers
        self._write: Callable[[], None]
        self._everyone = threading.Barrier(n_workers, lambda: self._write())
        self._reading = threading.Lock()

    def pull(self, local_rows: Arrays) -> Arrays:
        """Look up each table's `local_rows`."""
        with self._reading:
            return [rows.numpy() for rows in self._shard.gather(_joined([local_rows]))]

    def push(
        self, rank: int, rows: Arrays, gradients: Arrays, update: Update, wanted: Arrays | None
    ) -> Arrays | None:
        """Update the local `rows` once every worker has pushed, then pull the `wanted` ones."""
        self._pushes[rank] = (rows, gradients)
        self._once(partial(self._update, update))
        return None if wanted is None else self.pull(wanted)

    def save(self, folder: Location) -> None:
        """Write the shard's files, once every worker has asked."""
        self._once(lambda: self._shard.save(folder, may_copy=False)())

    def load(self, folder: Location) -> None:
        """Read the shard's rows, once every worker has asked."""
        self._once(partial(self._shard.load, folder))

    def _update(self, update: Update) -> None:
        local_rows, gradients = map(_joined, zip(*self._pushes, strict=True))
        self._shard.update(local_rows, gradients, update)

    def _once(self, write: Callable[[], None]) -> None:
        self._write = write
        self._everyone.wait()


@dataclass
class ServedRequest:
    """One batch's routes to the servers, by table, and the next batch's request, to prefetch."""

    routes: list[Route]
    following: "ServedRequest | None" = None

    def local_rows(self, server: int) -> Arrays:
        """Return the rows of each table that are wanted from one server."""
        return [route.local_rows[server] for route in self.routes]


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
        self._pending: list[Handle[Any]] = []
        self._asked_for: ServedRequest | None = None  # whose rows those RPCs bring

    def plan(self, batches: Sequence[Ids]) -> list[ServedRequest]:
        route = partial(Route, n_shards=len(self._servers), device=self._device)
        requests = [ServedRequest(list(map(route, ids, self._shapes))) for ids in batches]
        for request, following in pairwise(requests):
            request.following = following
        return requests

    def pull(self, request: ServedRequest) -> list[Tensor]:
        if self._asked_for is not request:
            self._send("pull", lambda server: [request.local_rows(server)], request)
        return [
            route.assemble(to_device(rows, self._device))
            for route, rows in zip(request.routes, _joined(self._replies()), strict=True)
        ]

    def push(self, request: ServedRequest, gradients: Sequence[Tensor], update: Update) -> None:
        following = request.following
        sums = [
            route.sum(table).cpu().split(route.counts)
            for route, table in zip(request.routes, gradients, strict=True)
        ]

        def arguments(server: int) -> list[Any]:
            summed = [parts[server].numpy() for parts in sums]
            wanted = following.local_rows(server) if following else None
            return [self._rank, request.local_rows(server), summed, update, wanted]

        self._send("push", arguments, following)

    def save(self, folder: Location) -> Write:
        self._send("save", lambda server: [folder])
        self._replies()
        return lambda: None

    def load(self, folder: Location) -> None:
        self._send("load", lambda server: [folder])
        self._replies()

    def _send(
        self, method: str, arguments: Callable[[int], list[Any]], pulls: ServedRequest | None = None
    ) -> None:
        self._replies()  # only one RPC is ever under way
        self._pending = [rpc(method, *arguments(index)) for index, rpc in enumerate(self._servers)]
        self._asked_for = pulls

    def _replies(self) -> list[Any]:
        pending, self._pending, self._asked_for = self._pending, [], None
        return [reply.get() for reply in pending]


def _joined(messages: Sequence[Arrays]) -> list[Tensor]:
    """Concatenate each table's part of every message. It copies, as messages may be read-only."""
    return [torch.from_numpy(np.concatenate(parts)) for parts in zip(*messages, strict=True)]
