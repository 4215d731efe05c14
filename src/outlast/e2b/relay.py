"""Passes an HTTP request on over a connection: to another server, or to a port in a sandbox."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import h11
from starlette.types import Receive, Scope, Send

from outlast.e2b.errors import Refusal
from outlast.e2b.streams import chunks, send_all

Headers = Sequence[tuple[bytes, bytes]]
PER_CONNECTION = (b"connection", b"keep-alive", b"upgrade", b"expect")


async def _nothing() -> None:
    pass


async def relay(
    scope: Scope,
    receive: Receive,
    send: Send,
    connection: socket.socket,
    headers: Headers,
    before_the_end: Callable[[], Awaitable[None]] = _nothing,
) -> None:
    """Streams the request with these headers, and then the response. Closes the connection."""
    parser = h11.Connection(h11.CLIENT)
    with connection:
        request = asyncio.create_task(_send_request(parser, connection, scope, headers, receive))
        response = asyncio.create_task(
            _pass_response_back(parser, connection, send, before_the_end)
        )
        try:
            await asyncio.wait([request, response], return_when=asyncio.FIRST_COMPLETED)
            if response.done():
                response.result()
        finally:
            request.cancel()
            response.cancel()
            await asyncio.gather(request, response, return_exceptions=True)


async def _send_request(
    parser: h11.Connection,
    connection: socket.socket,
    scope: Scope,
    headers: Headers,
    receive: Receive,
) -> None:
    """Sends the request on as it arrives. Returns only once the client has gone."""

    async def write(event: h11.Event) -> None:
        with suppress(OSError):  # The other end may have answered without reading it all.
            await send_all(connection, parser.send(event) or b"")

    target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
    kept = [pair for pair in headers if pair[0] not in PER_CONNECTION]
    await write(
        h11.Request(
            method=scope["method"], target=target, headers=[*kept, (b"connection", b"close")]
        )
    )
    while (message := await receive())["type"] == "http.request":
        await write(h11.Data(data=message.get("body", b"")))
        if not message.get("more_body"):
            await write(h11.EndOfMessage())


async def _pass_response_back(
    parser: h11.Connection,
    connection: socket.socket,
    send: Send,
    before_the_end: Callable[[], Awaitable[None]],
) -> None:
    incoming = chunks(connection)
    while True:
        try:
            if (event := parser.next_event()) is h11.NEED_DATA:
                parser.receive_data(await anext(incoming, b""))
        except (h11.ProtocolError, OSError) as error:
            raise Refusal(
                502, f"The connection ended before the whole answer had come: {error}"
            ) from None
        if isinstance(event, h11.Response):
            dropped = (*PER_CONNECTION, b"transfer-encoding", b"date")
            headers = [pair for pair in event.headers if pair[0] not in dropped]
            await send(
                {"type": "http.response.start", "status": event.status_code, "headers": headers}
            )
        elif isinstance(event, h11.Data):
            await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
        elif isinstance(event, h11.EndOfMessage):
            await before_the_end()
            return await send({"type": "http.response.body"})
