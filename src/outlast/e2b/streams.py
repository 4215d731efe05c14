"""Uses a sandbox's sockets from the server's event loop."""

import asyncio
import socket
from collections.abc import AsyncIterator

from outlast.supervisor.channel import CHUNK


async def chunks(stream: socket.socket) -> AsyncIterator[bytes]:
    stream.setblocking(False)
    while data := await asyncio.get_running_loop().sock_recv(stream, CHUNK):
        yield data
        await asyncio.sleep(0)  # A stream that always has data must not hold the loop.


async def send_all(stream: socket.socket, data: bytes) -> None:
    stream.setblocking(False)
    await asyncio.get_running_loop().sock_sendall(stream, data)
