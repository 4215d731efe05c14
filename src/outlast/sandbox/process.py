"""Starts a supervisor and collects its output until it is gone.

A supervisor is the one process that outlives everything that a command starts. Its stdin is a
socket, the lifeline. It sends a line once it is sure to notice the worker's death, and starts
the command only when it gets one back. So a worker killed at any moment leaves nothing running,
and a failure to start is never taken for the command's own.
"""

import os
import selectors
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal, NamedTuple

from outlast.sandbox.memory import exceeds, notice
from outlast.sandbox.output import Output
from outlast.state.shell import ShellResult

POLL_S = 0.02
START_S = 60
MEMORY_POLL_S = 0.05

End = Literal["exited", "stopped", "timed_out", "out_of_memory"]

Stop = threading.Event
"""Set from another thread, it kills a command, also one that has yet to start."""


class NotStarted(Exception):
    """The supervisor never became ready. The message is what it said."""


class Supervisor(NamedTuple):
    argv: Sequence[str | bytes]
    env: Mapping[str, str]
    fds: Sequence[int]
    kill: Callable[[], None] | None = None
    """Needed if hanging up the lifeline is not enough to end the command."""
    scratch: Sequence[str] = ()
    """The command's directories that are held in memory."""


@contextmanager
def hidden_arguments(arguments: Iterable[str]) -> Iterator[int]:
    """A file of NUL-terminated strings, since other users can read a command line."""
    with tempfile.TemporaryFile() as file:
        file.writelines(os.fsencode(argument) + b"\0" for argument in arguments)
        file.seek(0)
        yield file.fileno()


def supervise(
    supervisor: Supervisor, timeout: float | None, stop: Stop, memory: int = 0
) -> ShellResult:
    # The parent-death signal follows the thread that spawned, so this thread stays to the end.
    lifeline, far_end = socket.socketpair()
    with lifeline, far_end, _spawn(supervisor, far_end) as process:
        far_end.close()
        with Streams(process, lifeline) as streams:
            if not _is_ready(lifeline):
                process.kill()
                raise NotStarted(streams.finish()[1].strip() or "it did not answer")
            try:
                too_big = partial(exceeds, memory, process.pid, supervisor.scratch)
                end = (
                    "stopped" if stop.is_set() else _run(lifeline, streams, timeout, stop, too_big)
                )
            finally:
                if not streams.ended and supervisor.kill:
                    supervisor.kill()
                with suppress(OSError):
                    lifeline.shutdown(socket.SHUT_WR)
            stdout, stderr = streams.finish()
    code = process.returncode if end == "exited" else -9
    return ShellResult(
        exit_code=code if code >= 0 else 128 - code,
        stdout=stdout,
        stderr=stderr + (notice(memory) if end == "out_of_memory" else ""),
        timed_out=end == "timed_out",
        interrupted=end == "stopped",
    )


class Streams(selectors.DefaultSelector):
    def __init__(self, process: subprocess.Popen[bytes], lifeline: socket.socket) -> None:
        super().__init__()
        self._process = process
        self._hung_up = False
        self._outputs = (Output(), Output())
        self.register(lifeline, selectors.EVENT_READ)
        for pipe, output in zip((process.stdout, process.stderr), self._outputs, strict=True):
            assert pipe
            self.register(pipe, selectors.EVENT_READ, output)

    @property
    def ended(self) -> bool:
        return self._hung_up or self._process.poll() is not None

    def pump(self, wait: float) -> bool:
        """Reads what has arrived. False if nothing had."""
        events = self.select(wait)
        for key, _ in events:
            if key.data is None:
                self._hung_up = True
                self.unregister(key.fileobj)
            elif data := os.read(key.fd, 1 << 20):
                key.data.add(data)
            else:
                self.unregister(key.fileobj)
        return bool(events)

    def finish(self) -> tuple[str, str]:
        self._process.wait()
        # One read empties a pipe. Waiting for its end would hang on a process that got away.
        self.pump(0)
        return self._outputs[0].text(), self._outputs[1].text()


def _spawn(supervisor: Supervisor, lifeline: socket.socket) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        supervisor.argv,
        env=supervisor.env,
        pass_fds=supervisor.fds,
        stdin=lifeline.fileno(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for the worker, which decides what becomes of this.
    )


def _is_ready(lifeline: socket.socket) -> bool:
    lifeline.settimeout(START_S)
    try:
        return lifeline.recv(1) == b"\n"
    except OSError:
        return False


def _run(
    lifeline: socket.socket,
    streams: Streams,
    timeout: float | None,
    stop: Stop,
    too_big: Callable[[], bool],
) -> End:
    """Lets the command start, and waits until it has ended or must."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    measure_at = time.monotonic() + MEMORY_POLL_S
    lifeline.sendall(b"\n")
    while not streams.ended:
        if stop.is_set():
            return "stopped"
        if time.monotonic() >= deadline:
            return "timed_out"
        if time.monotonic() >= measure_at:
            if too_big():
                return "out_of_memory"
            measure_at = time.monotonic() + MEMORY_POLL_S
        streams.pump(POLL_S)
    return "exited"
