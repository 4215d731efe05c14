"""Holds a command's events until one client has read them, so the command need never wait."""

import asyncio
import json
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from outlast.e2b.errors import Refusal

IN_MEMORY = 1 << 20
"""The bytes of unread events that stay in memory. More go to a temporary file."""
MAX_UNREAD_MIB = 256

Event = dict[str, Any]


class Backlog:
    """A queue of events that has no `put` to wait in. A reader that is too far behind is cut off.

    Events are added to one file and read from another. When the second has been read to its end,
    the first takes its place, so the space of what has been read is given back.
    """

    def __init__(self) -> None:
        self._writing, self._reading = _new_file(), _new_file()
        self._has_news = asyncio.Event()
        self._refusal: Refusal | None = None
        self._is_cut_off = False

    def add(self, event: Event) -> None:
        if self._is_cut_off:
            return
        try:
            self._writing.write(json.dumps(event).encode() + b"\n")
            self._writing.flush()
            if self._writing.tell() > MAX_UNREAD_MIB << 20:
                self._cut_off(f"more than {MAX_UNREAD_MIB} MiB of it were waiting to be read")
        except OSError as error:
            self._cut_off(f"the server could not keep it ({error.strerror})")
        self._has_news.set()

    def fail(self, refusal: Refusal) -> None:
        """Has `take` raise the refusal, after the events that were added before."""
        self._refusal = self._refusal or refusal
        self._has_news.set()

    async def take(self) -> Event:
        """Returns the oldest event, waiting for one if need be. Cancelling this loses none."""
        await asyncio.sleep(0)  # A long backlog must not hold the event loop.
        while not (line := self._next_line()):
            if self._refusal:
                raise self._refusal
            self._has_news.clear()
            await self._has_news.wait()
        event: Event = json.loads(line)
        return event

    def close(self) -> None:
        for file in self._writing, self._reading:
            with suppress(OSError):  # Closing repeats a write that failed.
                file.close()

    def _next_line(self) -> bytes:
        if self._is_cut_off:
            return b""
        if line := self._reading.readline():
            return line
        self._reading.close()
        self._reading, self._writing = self._writing, _new_file()
        self._reading.seek(0)
        return self._reading.readline()

    def _cut_off(self, why: str) -> None:
        self._is_cut_off = True
        self.close()
        advice = "The command was not stopped. Read its output sooner, or send it to a file."
        self.fail(Refusal(507, f"The command's output was dropped, since {why}. {advice}"))


def _new_file() -> IO[bytes]:
    return SpooledTemporaryFile(IN_MEMORY)
