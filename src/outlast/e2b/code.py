"""Starts the server for `run_code` in a sandbox, at its first request."""

import asyncio
import base64
import socket
from collections.abc import AsyncIterator
from contextlib import suppress

from outlast.e2b.backlog import Event
from outlast.e2b.errors import Refusal
from outlast.e2b.session import Session
from outlast.e2b.users import INSIDE, USER
from outlast.runtime.service import to_thread

PORT = 49999
SERVER = {
    "cmd": "/bin/sh",
    "args": ["-c", f"exec python3 {INSIDE}/code_server.py {PORT}"],
    "envs": {},
}
POLL_S = 0.05


async def connect(session: Session) -> socket.socket:
    """Connects to the sandbox's code server, starting it if it is not running."""
    async with session.code_server_lock:
        with suppress(OSError):
            return await to_thread(session.sandbox.connect, PORT)
        events = await session.start(SERVER, USER, tag="run_code")
        ending = asyncio.create_task(_stderr_at_exit(events))
        try:
            while not (await asyncio.wait([ending], timeout=POLL_S))[0]:
                with suppress(OSError):
                    return await to_thread(session.sandbox.connect, PORT)
        finally:
            ending.cancel()
    raise Refusal(400, f"run_code cannot start in this sandbox: {ending.result()}")


async def _stderr_at_exit(events: AsyncIterator[Event]) -> str:
    errors = [base64.b64decode(event.get("data", {}).get("stderr", "")) async for event in events]
    return b"".join(errors).decode(errors="replace").strip()[-1000:]
