"""Binds listening sockets, and serves a worker's health and metrics routes."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from outlast.cli.output import tell
from outlast.runtime.service.endpoints import Endpoints, Reply
from outlast.state.errors import UsageError

POLL_S = 0.2
"""How long the server may take to notice that it is to stop."""


@contextmanager
def serving_endpoints(host: str, port: int) -> Iterator[Endpoints]:
    """Serves the routes until the block ends, on threads that no step or drain can block."""
    with _Server(bind(host, port)) as server:
        threading.Thread(
            target=server.serve_forever, args=(POLL_S,), name="outlast-http", daemon=True
        ).start()
        try:
            paths = ", ".join(server.endpoints.routes)
            tell(f"Serving {paths} at http://{address(host, server.server_address[1])}")
            yield server.endpoints
        finally:
            server.shutdown()


def bind(host: str, port: int) -> socket.socket:
    """A listening socket. Raises `UsageError` if the address cannot be used."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
        # Its connections inherit this. asyncio would set it only on a socket of its own making.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (OSError, TypeError) as error:
        why = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UsageError(
            f"Cannot listen on {address(host, port)}: {why}. "
            "Choose another --port or --host, then repeat the command."
        ) from None


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class _Server(ThreadingTCPServer):
    """A plain HTTP server. The standard `HTTPServer` would ask DNS for its own name."""

    daemon_threads = True

    def __init__(self, listener: socket.socket) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.endpoints = listener, Endpoints()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        with suppress(ConnectionError):  # A probe that has given up is not worth a traceback.
            super().handle()

    def do_GET(self) -> None:
        routes = self.server.endpoints.routes
        route = routes.get(self.path.partition("?")[0])
        reply = route() if route else Reply(404, f"There are {', '.join(routes)}.\n".encode())
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        self.wfile.write(reply.body)

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing: probes come every few seconds."""
