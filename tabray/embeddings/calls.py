"""Calls to a parameter server, over a connection of their own.

A call through Ray costs each side about a millisecond, which is a large share of a step.
"""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from threading import Thread
from typing import Any

_SECONDS_BETWEEN_CHECKS = 5.0


@dataclass(frozen=True)
class Door:
    """Where a server listens, and the secret that a caller must prove it knows."""

    address: Any
    secret: bytes


def serve(target: object, host: str, n_callers: int) -> Door:
    """Answer each caller on a thread of its own, and stop listening once all have come."""
    secret = os.urandom(32)
    listener = Listener((host, 0), backlog=n_callers, authkey=secret)
    door = Door(listener.address, secret)

    def admit() -> None:
        n_admitted = 0
        with listener:
            while n_admitted < n_callers:
                with suppress(AuthenticationError, EOFError, OSError):
                    Thread(target=_answer, args=(target, listener.accept()), daemon=True).start()
                    n_admitted += 1

    Thread(target=admit, daemon=True).start()
    return door


class Caller:
    """A `Server`. While an answer is slow, `check` is asked to raise if the server is gone."""

    def __init__(self, door: Door, check: Callable[[], object] = lambda: None) -> None:
        self._connection, self._check = Client(door.address, authkey=door.secret), check
        _send_at_once(self._connection)

    def __call__(self, method: str, *arguments: Any) -> "Caller":
        self._connection.send((method, arguments))
        return self

    def get(self) -> Any:
        while not self._connection.poll(_SECONDS_BETWEEN_CHECKS):
            self._check()
        if isinstance(answer := self._connection.recv(), Exception):
            raise answer
        return answer


def _answer(target: object, connection: Connection) -> None:
    _send_at_once(connection)
    with connection, suppress(EOFError, ConnectionError):
        while True:
            method, arguments = connection.recv()
            try:
                answer = getattr(target, method)(*arguments)
            except Exception as error:
                answer = error
            connection.send(answer)


def _send_at_once(connection: Connection) -> None:
    with socket.socket(fileno=os.dup(connection.fileno())) as same:
        same.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
