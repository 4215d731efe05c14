"""A command or a terminal in a sandbox, and those who are following its output."""

import asyncio
import base64
import socket
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress

from outlast.e2b.backlog import Backlog, Event
from outlast.e2b.errors import EXPECTED, Refusal, as_refusal, not_running
from outlast.e2b.streams import chunks, send_all
from outlast.runtime.service import to_thread
from outlast.sandbox.sandbox import Process
from outlast.supervisor.jobs import STDERR, STDIN, STDOUT

Events = AsyncGenerator[Event, None]


class Command:
    """A running process, whose events go to each client that follows it.

    `save` makes the command's end durable. No follower hears of the end before that.
    """

    def __init__(self, process: Process, save: Callable[["Command"], Awaitable[None]]) -> None:
        self.process, self.pid, self._save = process, process.pid, save
        self.config, self.tag = process.note["config"], process.note["tag"]
        self._is_terminal = process.note["is_terminal"]
        self._followers: set[Backlog] = set()
        self._input_lock = asyncio.Lock()

    def follow(self, keep_alive_s: float) -> Events:
        """Returns the command's `start` event, and then each event from now on."""
        self._followers.add(backlog := Backlog())
        return self._events(backlog, keep_alive_s)

    async def _events(self, backlog: Backlog, keep_alive_s: float) -> Events:
        try:
            yield (event := {"start": {"pid": self.pid}})
            while "end" not in event:
                try:
                    async with asyncio.timeout(keep_alive_s):
                        event = await backlog.take()
                except TimeoutError:
                    event = {"keepalive": {}}
                yield event
        finally:
            self._followers.discard(backlog)
            backlog.close()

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
        """Sends the followers the output and then the end, or a refusal if this is cancelled."""
        try:
            async with asyncio.TaskGroup() as readers:
                for number in {STDOUT, STDERR} & self.process.streams.keys():
                    readers.create_task(self._read(number))
                code = await asyncio.shield(asyncio.wrap_future(self.process.exit))
                await to_thread(self.process.drain)
            self._tell(await self._ending(code))
        except asyncio.CancelledError:
            self._tell(not_running())
            # The process's memory may yet be saved, and must not record that its streams ended.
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
                self._tell({"data": {name: base64.b64encode(data).decode()}})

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

    def _tell(self, event: Event | Refusal) -> None:
        for backlog in self._followers:
            if isinstance(event, Refusal):
                backlog.fail(event)
            else:
                backlog.add(event)
