"""Reads a process's output, masks its secrets, and holds it in bounded memory."""

import codecs
import select
from collections.abc import Callable

from outlast.sandbox.sandbox import Process
from outlast.sandbox.secrets import Masker, Secrets
from outlast.supervisor.channel import CHUNK
from outlast.supervisor.jobs import STDERR, STDOUT

MAX_OUTPUT = 8 << 20
"""The bytes kept of each stream. Of a longer stream, the start and the end are kept."""
HALF = MAX_OUTPUT // 2
MAX_LOGGED = 1 << 20
"""How many bytes of each stream go to the log while a command runs."""


class Reader:
    """Reads a process's output, and passes it to `receive` with the secrets masked.

    The first argument of `receive` is `STDOUT` or `STDERR`.
    """

    def __init__(
        self, process: Process, secrets: Secrets, receive: Callable[[int, bytes], None]
    ) -> None:
        self._receive, self._poll = receive, select.poll()
        streams = {n: stream for n, stream in process.streams.items() if n in (STDOUT, STDERR)}
        self._open = {s.fileno(): (n, s, Masker(secrets)) for n, s in streams.items()}
        for descriptor in self._open:
            self._poll.register(descriptor, select.POLLIN)

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def read(self, timeout: float | None) -> None:
        """Waits at most `timeout` seconds for output, and reads what there is."""
        for descriptor, _ in self._poll.poll(timeout and timeout * 1000):
            number, stream, masker = self._open[descriptor]
            if masked := masker.feed(data := stream.recv(CHUNK)):
                self._receive(number, masked)
            if not data:
                self._poll.unregister(descriptor)
                self._open.pop(descriptor)[1].close()

    def read_to_end(self) -> None:
        while self._open:
            self.read(None)


class Output:
    """Collects one output stream of a command."""

    def __init__(self) -> None:
        self._start = bytearray()
        self._end = bytearray()
        self._size = self._logged = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes) -> None:
        room = HALF - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        del self._end[:-HALF]
        self._size += len(data)

    def take_for_log(self) -> str:
        """Returns the text that has arrived since the last call, up to `MAX_LOGGED` in all."""
        start, self._logged = self._logged, min(self._size, MAX_LOGGED)
        text = self._decoder.decode(self._start[start : self._logged])
        if start < self._logged == MAX_LOGGED:
            text += f"\n[outlast logs only {MAX_LOGGED >> 20} MiB. The call's result has more.]\n"
        return text

    def text(self) -> str:
        note = ""
        if self._size > MAX_OUTPUT:
            note = (
                f"\n[outlast left out {self._size - MAX_OUTPUT:,} bytes here: output is limited "
                f"to {MAX_OUTPUT >> 20} MiB. Redirect it to a file to keep it all.]\n"
            )
        return (self._start + note.encode() + self._end).decode(errors="replace")


def was_cut(*texts: str) -> bool:
    """Whether any of these results of `Output.text` has had its middle left out."""
    return any(len(text.encode()) > MAX_OUTPUT for text in texts)
