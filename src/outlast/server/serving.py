"""Runs the server on a thread and an event loop of its own, which no step can hold up."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager

import uvicorn
from starlette.types import ASGIApp

from outlast.runtime.service import Service, open_service
from outlast.runtime.settings import Settings

SHUTDOWN_GRACE_S = 0.5
"""How long a request may go on once the server is to stop."""

Extension = Callable[[Service, ASGIApp], AbstractAsyncContextManager[ASGIApp]]
"""Wraps the app in another, which has runs of its own to hand on at the end."""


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
    settings: Settings,
    listener: socket.socket,
    make_app: Callable[[Service], ASGIApp],
    extend: Extension | None = None,
) -> Iterator[None]:
    """Serves HTTP on the socket until the block ends, with its own connection to the store."""
    made = Future[uvicorn.Server]()

    async def serve() -> None:
        async with open_service(settings) as service, AsyncExitStack() as extension:
            app = make_app(service)
            if extend:
                app = await extension.enter_async_context(extend(service, app))
            config = uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
            )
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
        thread.join(4 * SHUTDOWN_GRACE_S + (settings.grace if extend else 0))
