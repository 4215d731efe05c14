"""Runs uvicorn on a thread and an event loop of its own, which no step can hold up."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager

import uvicorn
from starlette.types import ASGIApp

SHUTDOWN_GRACE_S = 0.5
"""How long a request may go on once the server is to stop."""


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(SHUTDOWN_GRACE_S, self._abort_connections)
        await super().shutdown(sockets)

    def _abort_connections(self) -> None:
        """Ends event streams, which uvicorn would otherwise cancel with a traceback."""
        for connection in [*self.server_state.connections]:
            connection.transport.abort()


@contextmanager
def serving(
    listener: socket.socket, open_app: AbstractAsyncContextManager[ASGIApp], closing_s: float = 0
) -> Iterator[None]:
    """Serves HTTP on the socket until the block ends.

    `open_app` is entered and left on the server's event loop. Leaving it may take `closing_s`.
    """
    made = Future[uvicorn.Server]()

    async def serve() -> None:
        async with open_app as app:
            config = uvicorn.Config(
                app,
                workers=1,  # Otherwise it reads WEB_CONCURRENCY, which is the application's.
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
            )
            config.load()  # Its imports must be over before the user's app changes `sys.path`.
            made.set_result(server := _Server(config))
            await server.serve([listener])

    def run() -> None:
        try:
            asyncio.run(serve())
        except Exception as error:
            if made.done():
                raise
            made.set_exception(error)

    thread = threading.Thread(target=run, name="outlast-http", daemon=True)
    thread.start()
    server = made.result()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(4 * SHUTDOWN_GRACE_S + closing_s)
