"""Starts a supervisor and collects its output until it is gone.

A supervisor is the one process that outlives everything that a command starts. Its stdin is a
control socket. The supervisor sends a line there once it is sure to notice the worker's death, and
starts the command only when it gets a line back. So a worker killed at any moment leaves nothing
running, and a failure to start is never taken for the command's own.
"""

import os
import selectors
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Literal, NamedTuple

from outlast.sandbox.memory import exceeds_limit, out_of_memory_notice
from outlast.sandbox.output import Output
from outlast.state.shell import ShellResult

POLL_S = 0.02
START_S = 60
MEMORY_POLL_S = 0.05

Ending = Literal["exited", "stopped", "timed_out", "out_of_memory"]

Stop = threading.Event
"""An event that another thread sets to kill a command, even one that has yet to start."""


class NotStarted(Exception):
    """The supervisor never became ready. The message is its error output."""


class Supervisor(NamedTuple):
    """How to start a supervisor. `fds` are the descriptors that it inherits."""

    argv: Sequence[str | bytes]
    env: Mapping[str, str]
    fds: Sequence[int]
    kill: Callable[[], None] | None = None
    """Kills the command, for a supervisor that does not when its control socket closes."""
    scratch: Sequence[str] = ()
    """The command's directories that are held in memory."""


def unnamed_file() -> IO[bytes]:
    """Open a temporary file. On Linux it is in memory, so a full disk stops no command's start."""
    if sys.platform == "linux":
        return open(os.memfd_create("outlast"), "w+b")
    return tempfile.TemporaryFile()


@contextmanager
def hidden_arguments(arguments: Iterable[str]) -> Iterator[int]:
    """Yield a descriptor from which to read the strings, each ended by NUL.

    This keeps secrets off the command line, which other users can read.
    """
    with unnamed_file() as file:
        file.writelines(os.fsencode(argument) + b"\0" for argument in arguments)
        file.seek(0)
        yield file.fileno()


def supervise(
    supervisor: Supervisor, timeout: float | None, stop: Stop, memory: int = 0
) -> ShellResult:
    """Run the supervisor's command until it exits, is stopped, or passes a limit."""
    # The parent-death signal follows the thread that spawned, so this thread stays to the end.
    control, supervisors_end = socket.socketpair()
    with control, supervisors_end, _spawn(supervisor, supervisors_end) as process:
        supervisors_end.close()
        with Streams(process, control) as streams:
            if not _is_ready(control):
                process.kill()
                raise NotStarted(streams.finish()[1].strip() or "it did not answer")
            try:
                uses_too_much_memory = partial(
                    exceeds_limit, memory, process.pid, supervisor.scratch
                )
                end = (
                    "stopped"
                    if stop.is_set()
                    else _run_until_ended(control, streams, timeout, stop, uses_too_much_memory)
                )
            finally:
                if not streams.ended and supervisor.kill:
                    supervisor.kill()
                with suppress(OSError):
                    control.shutdown(socket.SHUT_WR)
            stdout, stderr = streams.finish()
    code = process.returncode if end == "exited" else -9
    return ShellResult(
        exit_code=code if code >= 0 else 128 - code,
        stdout=stdout,
        stderr=stderr + (out_of_memory_notice(memory) if end == "out_of_memory" else ""),
        timed_out=end == "timed_out",
        interrupted=end == "stopped",
    )


class Streams(selectors.DefaultSelector):
    """Reads a supervisor's stdout and stderr, and notices when its control socket closes."""

    def __init__(self, process: subprocess.Popen[bytes], control: socket.socket) -> None:
        super().__init__()
        self._process = process
        self._control_closed = False
        self._outputs = (Output(), Output())
        self.register(control, selectors.EVENT_READ)
        for pipe, output in zip((process.stdout, process.stderr), self._outputs, strict=True):
            assert pipe
            self.register(pipe, selectors.EVENT_READ, output)

    @property
    def ended(self) -> bool:
        return self._control_closed or self._process.poll() is not None

    def read_available(self, wait: float) -> bool:
        """Wait up to `wait` seconds for output, and read it. Return whether anything happened."""
        events = self.select(wait)
        for key, _ in events:
            if key.data is None:
                self._control_closed = True
                self.unregister(key.fileobj)
            elif data := os.read(key.fd, 1 << 20):
                key.data.add(data)
            else:
                self.unregister(key.fileobj)
        return bool(events)

    def finish(self) -> tuple[str, str]:
        """Wait for the supervisor to exit, and return its stdout and stderr."""
        self._process.wait()
        # One read empties a pipe. Waiting for its end would hang on a process that escaped.
        self.read_available(0)
        return self._outputs[0].text(), self._outputs[1].text()


def _spawn(supervisor: Supervisor, control: socket.socket) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        supervisor.argv,
        env=supervisor.env,
        pass_fds=supervisor.fds,
        stdin=control.fileno(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for the worker, which decides what becomes of this.
    )


def _is_ready(control: socket.socket) -> bool:
    control.settimeout(START_S)
    try:
        return control.recv(1) == b"\n"
    except OSError:
        return False


def _run_until_ended(
    control: socket.socket,
    streams: Streams,
    timeout: float | None,
    stop: Stop,
    uses_too_much_memory: Callable[[], bool],
) -> Ending:
    """Let the command start, and wait until it has exited or must be killed."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    measure_at = time.monotonic() + MEMORY_POLL_S
    control.sendall(b"\n")
    while not streams.ended:
        if stop.is_set():
            return "stopped"
        if time.monotonic() >= deadline:
            return "timed_out"
        if time.monotonic() >= measure_at:
            if uses_too_much_memory():
                return "out_of_memory"
            measure_at = time.monotonic() + MEMORY_POLL_S
        streams.read_available(POLL_S)
    return "exited"
