"""Calls to a parameter server, over a connection of their own.

A call through Ray costs each side about a millisecond, which is a large share of a step.
"""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, answer_challenge, deliver_challenge
from threading import Thread
from typing import Any

_SECONDS_BETWEEN_CHECKS = 5.0
_SECONDS_BETWEEN_COUNTS = 0.2
_SECONDS_TO_ANSWER = 60.0


@dataclass(frozen=True)
class Door:
    """Where a server listens, and the secret that a caller must prove it knows."""

    address: Any
    secret: bytes


def serve(target: object, host: str, n_callers: int) -> Door:
    """Answer each caller on a thread of its own, and stop listening once all have come.

    The secret is asked for on that thread too, so a connection that stays silent holds up nobody.
    """
    listener, secret = socket.create_server((host, 0)), os.urandom(32)
    listener.settimeout(_SECONDS_BETWEEN_COUNTS)
    door, admitted = Door(listener.getsockname(), secret), list[Connection]()

    def receive(connection: Connection) -> None:
        with connection, suppress(AuthenticationError, EOFError, OSError):
            deliver_challenge(_Impatient(connection), secret)  # type: ignore[arg-type]
            answer_challenge(connection, secret)
            admitted.append(connection)
            _answer(target, connection)

    def listen() -> None:
        with listener:
            while len(admitted) < n_callers:
                with suppress(OSError):
                    accepted, _ = listener.accept()
                    accepted.setblocking(True)
                    connection = Connection(accepted.detach())
                    Thread(target=receive, args=(connection,), daemon=True).start()

    Thread(target=listen, daemon=True).start()
    return door


@dataclass(frozen=True)
class _Impatient:
    """A stranger's connection, which is not kept open for ever."""

    connection: Connection

    def send_bytes(self, message: bytes) -> None:
        self.connection.send_bytes(message)

    def recv_bytes(self, most: int) -> bytes:
        if not self.connection.poll(_SECONDS_TO_ANSWER):
            raise TimeoutError
        return self.connection.recv_bytes(most)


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
