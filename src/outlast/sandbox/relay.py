"""Relays connections on the worker, such as from a local port to a port in a sandbox."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from outlast.supervisor.channel import CHUNK

Connect = Callable[[], socket.socket]


def relay(one: socket.socket, other: socket.socket) -> None:
    """Copies in both directions, until both have ended."""
    back = threading.Thread(target=_copy, args=(other, one), name="outlast-relay", daemon=True)
    back.start()
    _copy(one, other)
    back.join()


def forward(connect: Connect, connection: socket.socket) -> None:
    """Relays a connection to a new one, and closes both."""
    with connection, suppress(OSError), connect() as onward:
        relay(connection, onward)


class Forwarder:
    """A port on the worker's loopback, whose connections are forwarded."""

    def __init__(self, connect: Connect) -> None:
        self._connect, self._listener = connect, socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, name="outlast-forwarder", daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self._listener, suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                threading.Thread(
                    target=forward, args=(self._connect, connection), daemon=True
                ).start()


def _copy(source: socket.socket, target: socket.socket) -> None:
    buffer = memoryview(bytearray(CHUNK))
    try:
        while count := source.recv_into(buffer):
            target.sendall(buffer[:count])
        target.shutdown(socket.SHUT_WR)
    except OSError:
        for end in source, target:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
