"""Collectives between CPU workers on one machine, over Unix sockets.

gloo hands each message to threads of its own. When every core is training, those wait their turn,
and an exchange takes milliseconds. Here the thread that trains does the sending.
"""

import os
import select
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch.distributed as dist
from torch import Tensor

_BUFFER_BYTES = 4 << 20
# A peer that is running answers in this time. One that is not needs the core.
_SPIN_SECONDS = 0.0005


class Links:
    def __init__(self, peers: dict[int, socket.socket], rank: int) -> None:
        self._peers, self._rank = peers, rank
        for peer in peers.values():
            peer.setblocking(False)
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)

    @classmethod
    def connect(cls) -> "Links | None":
        """Join the default process group's ranks, if all of them see the same temporary folder."""
        rank, world = dist.get_rank(), dist.get_world_size()
        # The folder is this user's alone, and is gone once everyone is connected.
        with TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as door:
            door.bind(f"{folder}/door")
            door.listen(world)
            doors = _from_all(f"{folder}/door")
            if not all(_from_all(all(Path(path).exists() for path in doors))):
                return None
            peers = {lower: socket.socket(socket.AF_UNIX) for lower in range(rank)}
            for lower, peer in peers.items():
                peer.connect(doors[lower])
                peer.sendall(bytes([rank]))
            for _ in range(rank + 1, world):
                peer, _address = door.accept()
                peers[peer.recv(1)[0]] = peer
        return cls(peers, rank)

    def all_to_all(self, incoming: Sequence[Tensor], outgoing: Sequence[Tensor]) -> None:
        """Contiguous tensors, by rank."""
        incoming[self._rank].copy_(outgoing[self._rank])
        unread, unsent = (
            {peer: _bytes(parts[rank]) for rank, peer in self._peers.items() if parts[rank].numel()}
            for parts in (incoming, outgoing)
        )
        while unread or unsent:
            for left, move in ((unsent, socket.socket.send), (unread, socket.socket.recv_into)):
                for peer, view in list(left.items()):
                    with suppress(BlockingIOError):
                        if not (n_moved := move(peer, view)):
                            raise ConnectionError("Another worker has stopped.")
                        left[peer] = view[n_moved:]
                        if n_moved == len(view):
                            del left[peer]
            if unread or unsent:
                _wait(list(unread), list(unsent))

    def all_reduce(self, tensor: Tensor) -> None:
        """Each rank adds up one slice and hands it round, so all get the same bits."""
        world = len(self._peers) + 1
        slices = tensor.view(-1).tensor_split(world)
        own = tensor.new_empty(world, len(slices[self._rank]))
        self.all_to_all(own.unbind(), slices)
        self.all_to_all(slices, [sum(own[1:], own[0])] * world)


def _from_all(value: Any) -> list[Any]:
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.numpy().data.cast("B")


def _wait(reading: list[socket.socket], writing: list[socket.socket]) -> None:
    poll = select.poll()
    for peer in {*reading, *writing}:
        poll.register(peer, select.POLLIN * (peer in reading) | select.POLLOUT * (peer in writing))
    # A sleeper is often woken on the sender's core, and then the two take turns on it.
    patience = time.monotonic() + _SPIN_SECONDS
    while not poll.poll(0 if time.monotonic() < patience else None):
        os.sched_yield()
