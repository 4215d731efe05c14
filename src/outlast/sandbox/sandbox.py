"""The worker's end of one live sandbox: its processes, files and ports, and freezing it.

Each sandbox has a thread, which starts the supervisor and serves the channel until the sandbox
ends. The kernel kills the sandbox if that thread dies. Only that thread touches the channel. Other
threads queue work for it with `_post`, and wait on a future for the reply.

Nothing that comes over the channel is trusted, since root in the sandbox may have changed the
supervisor.
"""

import fcntl
import itertools
import os
import socket
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from outlast._processes import OpenFile
from outlast.sandbox.backend import Backend, Launch, error_tail
from outlast.state.errors import SandboxError
from outlast.supervisor.channel import CHUNK, WINDOW, Channel, ChannelClosed, Message, new_id
from outlast.supervisor.jobs import STDERR, STDIN, STDOUT
from outlast.workspace.mapped_writes import HeldFiles

ANSWER_S, EXIT_S = 120.0, 5.0
"""How long the supervisor has to answer a request, and to exit, before it is killed."""
MEMORY_POLL_S = 0.05, 1.0
"""The shortest and the longest time between two measurements of memory."""
FASTEST_GROWTH = 8 << 30
"""How fast memory is assumed to grow at most, in bytes a second. A sandbox that is far below its
limit is therefore measured less often.
"""
MAX_STREAMS = 512
"""With more streams open than this, a sandbox's new outgoing connections are closed at once."""
KILLED = 137
"""The exit code that a shell reports after SIGKILL."""


class _StreamSpec(NamedTuple):
    """One stream of a process, and the directions in which the process uses it."""

    offset: int
    sends: bool
    receives: bool


_OUTPUT = _StreamSpec(STDOUT, sends=True, receives=False)
_ERRORS = _StreamSpec(STDERR, sends=True, receives=False)
_INPUT = _StreamSpec(STDIN, sends=False, receives=True)
_TERMINAL = _StreamSpec(STDOUT, sends=True, receives=True)


class SandboxEnded(OSError):
    """The sandbox is gone, with all of its processes."""


@dataclass(eq=False)
class Process:
    """A job in a sandbox (see `supervisor.jobs`). The caller must close its streams."""

    sandbox: "Sandbox"
    id: int
    note: Any = None
    """JSON data of the caller's, which comes back with the process after a restore."""
    pid: int = 0
    """The process's ID inside the sandbox."""
    streams: dict[int, socket.socket] = field(default_factory=dict)
    """Keyed by `STDOUT`, `STDERR` and `STDIN`. A terminal has only `STDOUT`, in both directions."""
    exit: Future[int] = field(default_factory=Future)

    def signal(self, number: int) -> None:
        with suppress(SandboxEnded):
            self.sandbox.request("signal", id=self.id, number=number)

    def drain(self) -> None:
        """Ends the output of a process that has exited. Its children keep running."""
        with suppress(SandboxEnded):
            self.sandbox.request("drain", id=self.id)

    def resize(self, rows: int, columns: int) -> None:
        self.sandbox.request("resize", id=self.id, rows=rows, columns=columns)


class Sandbox:
    """A live sandbox. Any thread may use it, and each method blocks.

    The constructor starts the sandbox, or raises `SandboxError`.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend, self.plan = backend, backend.plan
        self.ended = Future[None]()
        """Set once no process of the sandbox is left."""
        self.ran_out_of_memory = False
        self.restored: list[Process] = []
        """The processes that were restored from the plan's memory image."""
        self._held: HeldFiles | None = None
        """The files that the sandbox's processes hold open. None unless the sandbox is frozen."""
        self._replies: dict[int, Future[Any]] = {}
        self._numbers = itertools.count()
        self._processes: dict[int, Process] = {}
        self._handlers: dict[int, Callable[[socket.socket], None]] = {}
        self._posted: deque[Callable[[], object]] = deque()
        self._wakeup, self._waker = socket.socketpair()
        self._lock, self._is_open = threading.Lock(), True
        self._kill_at = self._measure_at = float("inf")
        self._why_it_ended = ""
        threading.Thread(target=self._thread_main, name="outlast-sandbox", daemon=True).start()
        try:
            if self.plan.memory_image:
                self._reattach_processes()
            else:
                self._configure()
        except OSError as error:
            self.close()
            reason = self._why_it_ended or str(error)
            raise SandboxError(backend.explain(reason.rstrip("."))) from error

    # Processes.

    def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        *,
        stdin: bool = False,
        terminal: tuple[int, int] | None = None,
        lasting: bool = False,
        note: Any = None,
        uid: int = 0,
        taken_pids: Sequence[int] = (),
    ) -> Process:
        """Starts a job, as `supervisor.jobs.start` describes. `terminal` is (rows, columns)."""
        process = Process(self, new_id(), note)
        pipes = [_OUTPUT, _ERRORS, _INPUT] if stdin else [_OUTPUT, _ERRORS]
        streams = [_TERMINAL] if terminal else pipes
        job = {"argv": argv, "env": env, "cwd": cwd, "stdin": stdin, "terminal": terminal}
        more = {"lasting": lasting, "note": note, "uid": uid, "taken_pids": taken_pids}
        process.pid = self._request_with_streams("start", process, streams, **job, **more)
        return process

    def _request_with_streams(
        self, op: str, process: Process, streams: Iterable[_StreamSpec], **arguments: Any
    ) -> Any:
        """Sends a request that opens a process's streams, and closes them again if it fails."""
        try:
            return self.request(
                op, self._make_streams(process, streams), id=process.id, **arguments
            )
        except OSError:
            self._detach_streams(process.id + offset for offset in process.streams)
            self._post(lambda: self._processes.pop(process.id, None))
            for stream in process.streams.values():
                stream.close()
            raise

    def finish(self, process: Process) -> bool:
        """Kills every process in the sandbox, and ends the output of `process`.

        Returns whether the sandbox is unchanged, and so can be reused.
        """
        with suppress(SandboxEnded):
            return bool(self.request("finish", self._handlers.clear, EXIT_S, id=process.id))
        return False

    def _make_streams(self, process: Process, streams: Iterable[_StreamSpec]) -> Callable[[], None]:
        """Makes a process's sockets. Returns a function that attaches them to the channel."""
        ends = []
        for offset, sends, receives in streams:
            process.streams[offset], ours = socket.socketpair()
            ends.append((process.id + offset, ours, receives, sends))

        def attach() -> None:
            self._processes[process.id] = process
            self._measure_at = min(self._measure_at, time.monotonic() + MEMORY_POLL_S[0])
            for id, ours, reads, writes in ends:
                self._channel.attach(id, ours, reads=reads, writes=writes)

        return attach

    # Files.

    def read_file(self, path: str) -> Iterator[bytes]:
        """Opens a file now, and returns an iterator of its bytes. Both may raise `OSError`."""
        transfer = Process(self, new_id())
        self._request_with_streams("open", transfer, [_OUTPUT], path=path, to_write=False)

        def chunks() -> Iterator[bytes]:
            with transfer.streams[STDOUT] as stream:
                yield from iter(partial(stream.recv, CHUNK), b"")
            self._check_transfer(transfer, path)

        return chunks()

    def write_file(self, path: str, chunks: Iterable[bytes], size: int = 0) -> None:
        """Writes a file. If the disk has no room for `size` bytes, the file is left unchanged."""
        transfer = Process(self, new_id())
        self._request_with_streams("open", transfer, [_INPUT], path=path, to_write=True, size=size)
        with transfer.streams[STDIN] as stream, suppress(BrokenPipeError, ConnectionResetError):
            for data in chunks:
                stream.sendall(data)
            stream.shutdown(socket.SHUT_WR)
        self._check_transfer(transfer, path)

    def _check_transfer(self, transfer: Process, path: str) -> None:
        if code := transfer.exit.result():
            raise SandboxEnded if self.ended.done() else OSError(code, os.strerror(code), path)

    # Ports.

    def connect(self, port: int) -> socket.socket:
        """Opens a connection to a port on the sandbox's loopback, or raises `OSError`."""
        id, (theirs, ours) = new_id(), socket.socketpair()
        try:
            self.request("connect", lambda: self._channel.attach(id, ours), id=id, port=port)
        except OSError:
            self._detach_streams([id])
            theirs.close()
            raise
        return theirs

    def listen(self, port: int, handler: Callable[[socket.socket], None]) -> int:
        """Listens on a port of the sandbox's loopback, and returns the port. 0 picks a free one.

        Each connection is passed to `handler` on a new thread, and is closed when `handler`
        returns.
        """
        if port not in self._handlers:
            port = int(self.request("listen", port=port))
        self.handle(port, handler)
        return port

    def handle(self, port: int, handler: Callable[[socket.socket], None]) -> None:
        """Like `listen`, for a port on which a restored sandbox is already listening."""
        self._handlers[port] = handler

    def stop_listening(self, port: int) -> None:
        if self._handlers.pop(port, None):
            with suppress(SandboxEnded):
                self.request("stop_listening", port=port)

    # Freezing, and saving memory.

    def freeze(self) -> HeldFiles:
        """Stops every process between two system calls, and holds all requests until `thaw`.

        Returns the files that the processes hold open, by their paths in the sandbox. The channel
        is idle while frozen, so saved memory never contains half of a frame.
        """
        if self._held is None:
            can_pause, self._held = self.backend.can_pause, HeldFiles([], [])
            try:
                kinds = self.request(
                    "freeze", lambda: self._channel.hold(), stop_processes=not can_pause
                )
            except SandboxEnded:
                return self._held
            except OSError:
                self._release()
                raise
            files = ([OpenFile(os.fsencode(path), inode) for path, inode in kind] for kind in kinds)
            self._held = self._pause() if can_pause else HeldFiles(*files)
        return self._held

    @property
    def is_frozen(self) -> bool:
        return self._held is not None

    def thaw(self) -> None:
        if self.is_frozen and self.backend.can_pause:
            try:
                self.backend.resume()
            except OSError:
                self.close()
        self._release()

    def _pause(self) -> HeldFiles:
        try:
            return self.backend.pause(self._supervisor)
        except OSError:
            self.close()  # A sandbox that cannot be paused must not go on writing.
            return HeldFiles([], [])

    def _release(self) -> None:
        """Ends a freeze of the channel, so that the held requests are sent."""
        if self.is_frozen:
            self._held = None
            self._send_ahead("thaw")

    def _configure(self) -> None:
        limit = self.backend.max_processes()
        self.request("configure", as_root=bool(self.plan.root), max_processes=limit)

    def _reattach_processes(self) -> None:
        for job in self.request("restored"):
            self.restored.append(process := Process(self, job["id"], job["note"], job["pid"]))
            streams = map(_StreamSpec._make, job["streams"])
            self.request("reattach", self._make_streams(process, streams), id=process.id)

    def close(self) -> None:
        """Kills every process, and waits until they are gone."""
        self._send_ahead("exit")  # A frozen supervisor must exit without thawing anything.
        self._post(partial(self._kill_in, 0 if self.backend.can_pause else EXIT_S))
        self.ended.result()

    # Requests, from any thread.

    def request(
        self,
        op: str,
        then: Callable[[], None] | None = None,
        timeout: float = ANSWER_S,
        /,
        **arguments: Any,
    ) -> Any:
        """Calls the supervisor's method `do_{op}`, and returns its result or raises its error.

        `then` runs on the sandbox's thread, right after the request is sent. If no reply comes
        within `timeout`, the sandbox is killed.
        """
        reply = self._send(op, arguments, then)
        while not futures.wait([reply], timeout).done:
            if op == "freeze" or not self.is_frozen:  # A frozen supervisor is meant to be silent.
                self._why_it_ended = "its supervisor did not answer"
                self._post(partial(self._kill_in, 0))
        return reply.result()

    def _send(
        self, op: str, arguments: Message, then: Callable[[], None] | None = None
    ) -> Future[Any]:
        number, reply = next(self._numbers), Future[Any]()

        def send() -> None:
            try:
                self._channel.send({"op": op, "reply": number, "arguments": arguments})
            except OSError as error:
                self._replies.pop(number).set_exception(error)
                return
            if then:
                then()

        self._replies[number] = reply
        if not self._post(send):
            self.ended.result()
            self._fail_replies()
        return reply

    def _send_ahead(self, op: str) -> None:
        """Sends a request before those that a freeze has held back, and expects no reply."""
        self._post(lambda: self._channel.release({"op": op, "reply": None, "arguments": {}}))

    def _detach_streams(self, streams: Iterable[int]) -> None:
        for id in streams:
            self._post(partial(lambda id: self._channel.detach(id), id))

    def _post(self, work: Callable[[], object]) -> bool:
        """Queues work for the sandbox's thread. Returns False if that thread has ended."""
        with self._lock:
            if self._is_open:
                self._posted.append(work)
                self._waker.send(b"!")
            return self._is_open

    # The sandbox's thread.

    def _thread_main(self) -> None:
        """Runs the sandbox until it ends, and then wakes everything that waits for it."""
        try:
            with ExitStack() as cleanup:
                launch = cleanup.enter_context(self.backend.launch())
                self._serve(launch, cleanup)
        except Exception as error:
            self._why_it_ended = self._why_it_ended or str(error)
        finally:
            with self._lock:
                self._is_open = False
                self._wakeup.close()
                self._waker.close()
            self.ended.set_result(None)
            self._fail_replies()
            for process in self._processes.values():
                process.exit.set_result(KILLED)

    def _serve(self, launch: Launch, cleanup: ExitStack) -> None:
        self._supervisor = process = cleanup.enter_context(_spawn(launch))
        assert process.stdin
        assert process.stdout
        self._channel = Channel(process.stdout.fileno(), process.stdin.fileno(), self._on_message)
        self._channel.watched[self._wakeup.fileno()] = self._run_posted
        try:
            while process.poll() is None and (now := time.monotonic()) < self._kill_at:
                if now >= self._measure_at:
                    self._measure_memory(now)
                self._channel.step(
                    min(MEMORY_POLL_S[1], self._measure_at - now, self._kill_at - now)
                )
        except ChannelClosed:
            with suppress(subprocess.TimeoutExpired):
                process.wait(EXIT_S)
        finally:
            self._end(process)

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        """Kills the supervisor if it is still there, and keeps its stderr as the reason."""
        if process.poll() is None:
            self.backend.kill(process)
            process.wait()
        assert process.stderr
        os.set_blocking(process.stderr.fileno(), False)
        self._why_it_ended = self._why_it_ended or error_tail(process.stderr.read() or b"")
        for id in [*self._channel.streams]:
            self._channel.detach(id)

    def _run_posted(self) -> None:
        self._wakeup.recv(4096)
        while self._posted:
            self._posted.popleft()()

    def _kill_in(self, seconds: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + seconds)

    def _measure_memory(self, now: float) -> None:
        self._measure_at = float("inf")
        if not self.plan.limits.memory:
            return
        if (left := self.backend.memory_left(self._supervisor)) < 0:
            self.ran_out_of_memory = True
            # Let the last output arrive, then end the sandbox to free its scratch directories.
            self._send("kill_all", {})
            self._kill_in(0.25)
        else:
            shortest, longest = MEMORY_POLL_S
            self._measure_at = now + min(max(shortest, left / FASTEST_GROWTH), longest)

    def _on_message(self, message: Message) -> None:
        match message:
            case {"reply": number} if reply := self._replies.pop(number, None):
                if "error" in message:
                    reply.set_exception(OSError(*message["error"]))
                else:
                    reply.set_result(message.get("value"))
            case {"event": "exited", "id": id, "code": int(code)} if id in self._processes:
                self._channel.detach(id + STDIN)
                self._processes.pop(id).exit.set_result(code)
            case {"event": "accepted", "id": id, "port": port}:
                self._accept(id, self._handlers.get(port))

    def _accept(self, id: int, handler: Callable[[socket.socket], None] | None) -> None:
        theirs, ours = socket.socketpair()
        self._channel.attach(id, ours)
        if handler and len(self._channel.streams) <= MAX_STREAMS:
            threading.Thread(target=_handle_connection, args=(handler, theirs), daemon=True).start()
        else:
            theirs.close()

    def _fail_replies(self) -> None:
        with suppress(KeyError):
            while True:
                why = self._why_it_ended or "its supervisor has exited"
                self._replies.popitem()[1].set_exception(SandboxEnded(why))


def _spawn(launch: Launch) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        launch.argv,
        env=launch.env,
        pass_fds=launch.fds,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,  # Ctrl-C must reach only the worker, which then drains.
    )
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError, AttributeError):  # A larger pipe is only faster.
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, WINDOW // 4)
    return process


def _handle_connection(handler: Callable[[socket.socket], None], connection: socket.socket) -> None:
    with connection, suppress(OSError):
        handler(connection)
