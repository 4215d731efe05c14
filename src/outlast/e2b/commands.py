"""A command or a terminal in a sandbox, and those who are following its output."""

import asyncio
import base64
import socket
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Any

from outlast.e2b.errors import EXPECTED, Refusal, as_refusal, not_running
from outlast.e2b.streams import chunks, send_all
from outlast.runtime.service import to_thread
from outlast.sandbox.sandbox import Process
from outlast.supervisor.jobs import STDERR, STDIN, STDOUT

BACKLOG = 16
"""How many events a follower may be behind before the command must wait for it."""

Event = dict[str, Any]
Events = AsyncGenerator[Event, None]


class Command:
    """`save` makes the command's end durable. No follower hears of the end before that."""

    def __init__(self, process: Process, save: Callable[["Command"], Awaitable[None]]) -> None:
        self.process, self.pid, self._save = process, process.pid, save
        self.config, self.tag = process.note["config"], process.note["tag"]
        self._is_terminal = process.note["is_terminal"]
        self._followers: set[asyncio.Queue[Event | Refusal]] = set()
        self._input_lock = asyncio.Lock()

    def follow(self, keep_alive_s: float) -> Events:
        """Its start, and all that happens from now on."""
        self._followers.add(queue := asyncio.Queue[Event | Refusal](BACKLOG))
        return self._events(queue, keep_alive_s)

    async def _events(self, queue: "asyncio.Queue[Event | Refusal]", keep_alive_s: float) -> Events:
        event: Event | Refusal = {"start": {"pid": self.pid}}
        try:
            while not isinstance(event, Refusal):
                yield event
                if "end" in event:
                    return
                try:
                    async with asyncio.timeout(keep_alive_s):
                        event = await queue.get()
                except TimeoutError:
                    event = {"keepalive": {}}
            raise event
        finally:
            self._followers.discard(queue)
            _empty(queue)  # The command may be waiting for room in it.

    async def write(self, data: bytes) -> None:
        async with self._input_lock:
            try:
                await send_all(self._input(), data)
            except OSError:
                raise Refusal(400, f"The input of process {self.pid} is closed.") from None

    async def close_input(self) -> None:
        if self._is_terminal:
            raise Refusal(400, "A terminal's input cannot be closed. Send it Ctrl-D.")
        async with self._input_lock:
            with suppress(OSError):
                self._input().shutdown(socket.SHUT_WR)

    def _input(self) -> socket.socket:
        if stream := self.process.streams.get(STDOUT if self._is_terminal else STDIN):
            return stream
        raise Refusal(400, f"Process {self.pid} has no input. Start it with stdin=True.")

    async def run(self) -> None:
        """Passes on its output and then its end. Cancelling this tells the followers to give up."""
        try:
            async with asyncio.TaskGroup() as readers:
                for number in {STDOUT, STDERR} & self.process.streams.keys():
                    readers.create_task(self._read(number))
                code = await asyncio.shield(asyncio.wrap_future(self.process.exit))
                await to_thread(self.process.drain)
            await self._tell(await self._ending(code))
        except asyncio.CancelledError:
            for queue in self._followers:
                _empty(queue)
                queue.put_nowait(not_running())
            # Its memory may be about to be saved, and it must not see its streams end before that.
            self.process.sandbox.ended.add_done_callback(lambda _: self._close_streams())
            raise
        async with self._input_lock:
            self._close_streams()

    def _close_streams(self) -> None:
        for stream in self.process.streams.values():
            stream.close()

    async def _read(self, number: int) -> None:
        name = "pty" if self._is_terminal else "stdout" if number == STDOUT else "stderr"
        with suppress(OSError):
            async for data in chunks(self.process.streams[number]):
                await self._tell({"data": {name: base64.b64encode(data).decode()}})

    async def _ending(self, code: int) -> Event | Refusal:
        try:
            await self._save(self)
        except EXPECTED as error:
            return as_refusal(error)
        end = {"exitCode": code, "exited": True, "status": f"exit status {code}"}
        if self.process.sandbox.ran_out_of_memory:
            return {
                "end": end | {"error": "The sandbox used more memory than OUTLAST_MEMORY allows."}
            }
        return {"end": end | ({"error": end["status"]} if code else {})}

    async def _tell(self, event: Event | Refusal) -> None:
        for queue in [*self._followers]:
            if queue in self._followers:
                await queue.put(event)


def _empty(queue: "asyncio.Queue[Any]") -> None:
    while not queue.empty():
        queue.get_nowait()
