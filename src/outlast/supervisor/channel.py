"""Carries messages and any number of byte streams over one pair of pipes.

The worker and the supervisor each have a `Channel`. A frame is a kind, a stream's ID, a length and
that many bytes. Each end attaches a file to a stream, and what one end reads from its file is
written to the other end's file.

An end may send only as many bytes as the receiver has given it credit for. So a slow stream holds
up no other, and no buffer grows without bound.
"""

import errno
import json
import os
import select
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from typing import Any

HEADER = struct.Struct("!BQI")
MESSAGE, DATA, CREDIT, END, STOP = range(5)
"""The kinds of frame. END says that no more data will come, and STOP that no more is wanted."""

CHUNK, WINDOW, MAX_FRAME = 256 << 10, 1 << 20, 16 << 20
"""In bytes: the most to read at once, the most credit that a stream has, and the largest frame."""

Message = dict[str, Any]
File = FileIO | socket.socket


class ChannelClosed(Exception):
    """The other end has gone, or has broken the protocol."""


def new_id() -> int:
    """Returns an ID for a stream. The next three numbers are free for the same job's streams.

    IDs are random because a restored sandbox has streams that another worker numbered.
    """
    return int.from_bytes(os.urandom(6)) << 2


class Stream:
    """One end of a stream. `reads` and `writes` say whether its file is still read and written."""

    def __init__(self, id: int, file: File, reads: bool, writes: bool) -> None:
        self.id, self.file, self.reads, self.writes = id, file, reads, writes
        self.credit = 0
        """How many more bytes this end may send."""
        self.unwritten = bytearray()
        self.has_ended = False
        """The other end has sent all of its data."""
        self.draining = False
        """If set, the stream ends as soon as its file has nothing to read."""
        self.errno = 0
        self.on_close: Callable[[], None] | None = None


class Channel:
    """One end of a channel. Only one thread may use it, and that thread calls `step` in a loop."""

    def __init__(self, incoming: int, outgoing: int, on_message: Callable[[Message], None]) -> None:
        self._incoming, self._outgoing, self._on_message = incoming, outgoing, on_message
        os.set_blocking(incoming, False)
        os.set_blocking(outgoing, False)
        self._received, self._unsent = bytearray(), bytearray()
        self._held: bytearray | None = None
        self.streams: dict[int, Stream] = {}
        self.watched: dict[int, Callable[[], None]] = {}
        """Other descriptors for `step` to wait on, each with what to call when it is readable."""

    def send(self, message: Message) -> None:
        """Queues a message. Raises `OSError` if the message is larger than the other end takes."""
        if len(data := json.dumps(message).encode()) > MAX_FRAME:
            limit = f"A sandbox's request or answer is limited to {MAX_FRAME >> 20} MiB"
            raise OSError(errno.E2BIG, f"{limit}. Ask for less at a time")
        self._send_frame(MESSAGE, 0, data)

    def attach(self, id: int, file: File, *, reads: bool = True, writes: bool = True) -> None:
        """Joins a file to a stream. First send the message that makes the other end attach."""
        os.set_blocking(file.fileno(), False)
        self.streams[id] = Stream(id, file, reads, writes)
        self.give_credit(id)

    def give_credit(self, id: int) -> None:
        if (stream := self.streams.get(id)) and stream.writes:
            self._send_frame(CREDIT, id, WINDOW.to_bytes(4))

    def detach(self, id: int) -> None:
        """Closes a stream's file, without telling the other end."""
        if stream := self.streams.pop(id, None):
            _shut_down(stream.file, socket.SHUT_RDWR)
            stream.file.close()
            if stream.on_close:
                stream.on_close()

    def hold(self) -> None:
        """Holds back everything sent from now on, so that the pipe ends with a whole frame."""
        self._held = bytearray()

    def release(self, first: Message) -> None:
        """Ends any `hold`: sends `first`, and then what was held back."""
        held, self._held = self._held, None
        self.send(first)
        self._unsent += held or b""

    def flush(self) -> None:
        """Blocks until all that was sent is in the pipe."""
        while self._unsent:
            _wait_for(self._outgoing, select.POLLOUT)
            self._write_pipe()

    def receive(self) -> None:
        """Blocks until the other end sends something, and handles that."""
        _wait_for(self._incoming, select.POLLIN)
        self._read_pipe()

    def step(self, timeout: float | None) -> None:
        """Moves whatever data can be moved, after waiting at most `timeout` seconds for some."""
        self._write_pipe()
        poll, streams = select.poll(), [*self.streams.values()]
        for descriptor in (self._incoming, *self.watched):
            poll.register(descriptor, select.POLLIN)
        if self._unsent:
            poll.register(self._outgoing, select.POLLOUT)
        for stream in streams:
            wants_data = stream.reads and stream.credit > 0
            if events := select.POLLIN * wants_data | select.POLLOUT * bool(stream.unwritten):
                poll.register(stream.file, events)
            if wants_data and stream.draining:
                timeout = 0
        ready = dict(poll.poll(None if timeout is None else max(0, timeout) * 1000))
        for stream in streams:
            if stream.draining or stream.file.fileno() in ready:
                self._write_file(stream)
                self._read_file(stream)
        if self._incoming in ready:
            self._read_pipe()
        for descriptor in ready:
            if callback := self.watched.get(descriptor):
                callback()

    def _send_frame(self, kind: int, id: int, data: bytes = b"") -> None:
        buffer = self._unsent if self._held is None else self._held
        buffer += HEADER.pack(kind, id, len(data))
        buffer += data

    def _write_pipe(self) -> None:
        try:
            while self._unsent:
                del self._unsent[: os.write(self._outgoing, self._unsent)]
        except BlockingIOError:
            pass
        except OSError as error:
            raise ChannelClosed from error

    def _read_pipe(self) -> None:
        try:
            data = os.read(self._incoming, CHUNK)
        except BlockingIOError:
            return
        if not data:
            raise ChannelClosed
        received = self._received
        received += data
        while len(received) >= HEADER.size:
            kind, id, length = HEADER.unpack_from(received)
            if length > MAX_FRAME:
                raise ChannelClosed
            if len(received) < (end := HEADER.size + length):
                return
            payload = received[HEADER.size : end]
            del received[:end]
            if kind == MESSAGE:
                self._on_message(json.loads(payload))
            elif stream := self.streams.get(id):
                self._on_frame(stream, kind, payload)

    def _on_frame(self, stream: Stream, kind: int, payload: bytearray) -> None:
        if kind == CREDIT:
            stream.credit = min(WINDOW, stream.credit + int.from_bytes(payload))
        elif kind == STOP:
            stream.reads = False
            _shut_down(stream.file, socket.SHUT_RD)
        elif kind == END:
            stream.has_ended = True
        elif stream.writes:
            stream.unwritten += payload
            if len(stream.unwritten) > WINDOW:
                raise ChannelClosed
        self._write_file(stream)

    def _write_file(self, stream: Stream) -> None:
        try:
            if stream.unwritten:
                count = os.write(stream.file.fileno(), stream.unwritten)
                del stream.unwritten[:count]
                self._send_frame(CREDIT, stream.id, count.to_bytes(4))
        except BlockingIOError:
            pass
        except OSError as error:
            stream.writes, stream.unwritten, stream.errno = False, bytearray(), error.errno or 0
            self._send_frame(STOP, stream.id)
        if stream.writes and stream.has_ended and not stream.unwritten:
            stream.writes = False
            _shut_down(stream.file, socket.SHUT_WR)
        self._close_if_done(stream)

    def _read_file(self, stream: Stream) -> None:
        if not (stream.reads and stream.credit > 0):
            return
        try:
            data = os.read(stream.file.fileno(), min(CHUNK, stream.credit))
        except BlockingIOError:
            if not stream.draining:
                return
            data = b""
        except OSError as error:  # As from a reset connection, or a terminal that was closed.
            data, stream.errno = b"", error.errno or 0
        stream.reads, stream.credit = bool(data), stream.credit - len(data)
        self._send_frame(DATA if data else END, stream.id, data)
        self._close_if_done(stream)

    def _close_if_done(self, stream: Stream) -> None:
        if not (stream.reads or stream.writes):
            self.detach(stream.id)


def _shut_down(file: File, direction: int) -> None:
    """Ends one direction of a socket. Unlike closing, this works while a fork holds it too."""
    if isinstance(file, socket.socket):
        with suppress(OSError):
            file.shutdown(direction)


def _wait_for(descriptor: int, event: int) -> None:
    poll = select.poll()
    poll.register(descriptor, event)
    poll.poll()
