"""RPC from a worker to a parameter server, over a TCP connection of its own.

Ray's actor calls would do, but each goes through Ray's task machinery, and large arrays through
its object store. Every step calls every server, so that slows the whole fit: see "RPC" in
docs/benchmarks.md.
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
_ACCEPT_TIMEOUT = 0.2
_HANDSHAKE_TIMEOUT = 60.0


@dataclass(frozen=True)
class Endpoint:
    """The address of a server, and the secret that a client must prove it knows."""

    address: Any
    secret: bytes


def serve(target: object, host: str, n_clients: int) -> Endpoint:
    """Run `target`'s methods for each client on a thread. Stop listening once all have connected.

    The secret is checked on that thread too, so a connection that stays silent holds up nobody.
    """
    listener, secret = socket.create_server((host, 0)), os.urandom(32)
    listener.settimeout(_ACCEPT_TIMEOUT)
    endpoint, admitted = Endpoint(listener.getsockname(), secret), list[Connection]()

    def receive(connection: Connection) -> None:
        with connection, suppress(AuthenticationError, EOFError, OSError):
            deliver_challenge(_TimedConnection(connection), secret)  # type: ignore[arg-type]
            answer_challenge(connection, secret)
            admitted.append(connection)
            _handle_requests(target, connection)

    def listen() -> None:
        with listener:
            while len(admitted) < n_clients:
                with suppress(OSError):
                    accepted, _ = listener.accept()
                    accepted.setblocking(True)
                    connection = Connection(accepted.detach())
                    Thread(target=receive, args=(connection,), daemon=True).start()

    Thread(target=listen, daemon=True).start()
    return endpoint


@dataclass(frozen=True)
class _TimedConnection:
    """A connection whose reads time out, for a peer that has not proved the secret yet."""

    connection: Connection

    def send_bytes(self, message: bytes) -> None:
        self.connection.send_bytes(message)

    def recv_bytes(self, most: int) -> bytes:
        if not self.connection.poll(_HANDSHAKE_TIMEOUT):
            raise TimeoutError
        return self.connection.recv_bytes(most)


class RpcClient:
    """A connection to one server. Calling it sends a request, and `get` reads the reply.

    While a reply is slow, `check` is called, and should raise if the server is gone.
    """

    def __init__(self, endpoint: Endpoint, check: Callable[[], object] = lambda: None) -> None:
        self._connection, self._check = Client(endpoint.address, authkey=endpoint.secret), check
        _disable_nagle(self._connection)

    def __call__(self, method: str, *arguments: Any) -> "RpcClient":
        self._connection.send((method, arguments))
        return self

    def get(self) -> Any:
        """Return the reply to the last request, or raise the server's error."""
        while not self._connection.poll(_SECONDS_BETWEEN_CHECKS):
            self._check()
        if isinstance(reply := self._connection.recv(), Exception):
            raise reply
        return reply


def _handle_requests(target: object, connection: Connection) -> None:
    _disable_nagle(connection)
    while True:
        method, arguments = connection.recv()
        try:
            reply = getattr(target, method)(*arguments)
        except Exception as error:
            reply = error
        connection.send(reply)


def _disable_nagle(connection: Connection) -> None:
    with socket.socket(fileno=os.dup(connection.fileno())) as same:
        same.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
