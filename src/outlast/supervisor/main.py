"""Answers the worker's requests, and ends the sandbox when the worker has gone.

A request is `{"op": NAME, "reply": N, "arguments": {…}}`, and calls the method `do_NAME`. Its reply
has the same `reply`, and a `value` or an `error`. The events are `exited` and `accepted`.
"""

import errno
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from outlast import _processes as processes
from outlast.supervisor import descendants, files, jobs, linux
from outlast.supervisor.channel import CHUNK, Channel, ChannelClosed, Message, new_id
from outlast.supervisor.jobs import STDERR, STDIN, STDOUT, Job
from outlast.supervisor.watches import Watch

SCRATCH = ("/tmp", "/var/tmp", "/dev/shm")
"""The directories that a sandbox holds in memory."""
LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
CONNECT_S = 1.0
PARENT_POLL_S = 0.1


class Supervisor:
    def __init__(self) -> None:
        self._channel = Channel(0, 1, self._answer)
        self._jobs: dict[int, Job] = {}
        self._listeners: dict[int, socket.socket] = {}
        self._watches: dict[str, Watch] = {}
        self._stopped: list[int] = []
        self._is_frozen = False
        self._traces_at_start: list[Any] = []

    def run(self, worker: int) -> None:
        """`worker` is this process's parent if the kernel will not end both together, or else 0."""
        self._reap_on_signal()
        # A fork of the worker can keep the channel open after the worker has died.
        while not worker or os.getppid() == worker:
            self._channel.step(PARENT_POLL_S if worker else None)

    def _answer(self, request: Message) -> None:
        try:
            value = getattr(self, f"do_{request['op']}")(**request["arguments"])
            self._channel.send({"reply": request["reply"], "value": value})
        except OSError as error:
            details = error.errno, error.strerror or str(error), error.filename
            self._channel.send({"reply": request["reply"], "error": details})
        except (ValueError, RecursionError) as error:  # As for a NUL in a path.
            self._channel.send({"reply": request["reply"], "error": (errno.EINVAL, str(error))})
        while self._is_frozen and request["op"] == "freeze":
            self._channel.flush()
            self._channel.receive()

    def do_configure(self, as_root: bool, max_processes: int) -> None:
        if as_root:
            linux.ignore_changes_of_owner()
        if max_processes:
            resource.setrlimit(resource.RLIMIT_NPROC, (max_processes, max_processes))
        self._traces_at_start = _traces()

    def do_exit(self) -> NoReturn:
        raise ChannelClosed

    # Jobs.

    def do_start(self, **request: Any) -> int:
        job = self._jobs[request["id"]] = jobs.start(**request)
        for offset, file in job.files.items():
            self._channel.attach(
                job.id + offset, file, reads=offset != STDIN, writes=file.writable()
            )
        return job.pid

    def do_signal(self, id: int, number: int) -> None:
        """Signals a job's process group, or every process of a lasting job."""
        if (job := self._jobs.get(id)) is None:
            return
        if not job.is_lasting:
            # It has no group of its own until it has run for a moment.
            _ = descendants.send(-job.pid, number) or descendants.send(job.pid, number)
        elif number == signal.SIGKILL:
            descendants.kill_all(job.pid)
            descendants.send(job.pid, number)
        else:
            descendants.signal_all(job.pid, number)

    def do_resize(self, id: int, rows: int, columns: int) -> None:
        if (job := self._jobs.get(id)) and not job.files[STDOUT].closed:
            jobs.resize(job.files[STDOUT], rows, columns)

    def do_drain(self, id: int) -> None:
        """Ends a job's output once it is read. What its children write later goes nowhere."""
        for offset in STDOUT, STDERR:
            if (stream := self._channel.streams.get(id + offset)) and stream.reads:
                stream.draining, stream.writes = True, False
                stream.on_close = partial(self._discard_output, os.dup(stream.file.fileno()))

    def _discard_output(self, descriptor: int) -> None:
        def read() -> None:
            with suppress(OSError):  # A terminal ends with an error.
                if os.read(descriptor, CHUNK):
                    return
            del self._channel.watched[descriptor]
            os.close(descriptor)

        self._channel.watched[descriptor] = read

    def do_kill_all(self) -> None:
        self._stopped.clear()
        for job in self._jobs.values():
            descendants.send(-job.pid, signal.SIGKILL)
        descendants.kill_all(os.getpid())

    def do_finish(self, id: int) -> bool:
        """Ends all that a job has left. Returns whether the sandbox is still as good as new."""
        self.do_kill_all()
        for offset in STDOUT, STDERR:  # A process that escaped could hold these open for ever.
            if stream := self._channel.streams.get(id + offset):
                stream.draining = True
        for port in [*self._listeners]:
            self.do_stop_listening(port)
        return _traces() == self._traces_at_start

    def _reap_on_signal(self) -> None:
        wakeups, for_signals = os.pipe()
        os.set_blocking(for_signals, False)
        signal.set_wakeup_fd(for_signals, warn_on_full_buffer=False)
        for number in signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, lambda *_: None)
        self._channel.watched[wakeups] = partial(self._reap, wakeups)

    def _reap(self, wakeups: int) -> None:
        os.read(wakeups, 4096)
        with suppress(ChildProcessError):
            while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                for job in [job for job in self._jobs.values() if job.pid == exited[0]]:
                    del self._jobs[job.id]
                    self._channel.detach(job.id + STDIN)
                    code = jobs.exit_code(exited[1])
                    self._channel.send({"event": "exited", "id": job.id, "code": code})

    # Ports.

    def do_connect(self, id: int, port: int) -> None:
        for family, address in LOOPBACKS.items():
            with suppress(OSError), socket.socket(family) as connection:
                connection.settimeout(CONNECT_S)
                connection.connect((address, port))
                self._attach_socket(id, connection.dup())
                return
        raise ConnectionRefusedError(f"Nothing answers on port {port}")

    def do_listen(self, port: int) -> int:
        listener = socket.create_server((LOOPBACKS[socket.AF_INET], port))
        listener.setblocking(False)
        port = int(listener.getsockname()[1])
        self._listeners[port] = listener
        self._channel.watched[listener.fileno()] = partial(self._accept, port)
        return port

    def do_stop_listening(self, port: int) -> None:
        if listener := self._listeners.pop(port, None):
            del self._channel.watched[listener.fileno()]
            listener.close()

    def _accept(self, port: int) -> None:
        with suppress(OSError):
            connection, id = self._listeners[port].accept()[0], new_id()
            self._channel.send({"event": "accepted", "id": id, "port": port})
            self._attach_socket(id, connection)

    def _attach_socket(self, id: int, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._channel.attach(id, connection)

    # Files.

    def do_file(self, action: str, **arguments: Any) -> Any:
        return getattr(files, action)(**arguments)

    def do_open(self, id: int, path: str, to_write: bool, size: int = 0) -> None:
        """Streams a file as if it were a job, whose exit code is the `errno` of any failure."""
        number, file = (
            id + (STDIN if to_write else STDOUT),
            files.open_regular(path, to_write, size),
        )
        self._channel.attach(number, file, reads=not to_write, writes=to_write)
        stream = self._channel.streams[number]
        stream.on_close = lambda: self._channel.send(
            {"event": "exited", "id": id, "code": stream.errno}
        )

    def do_watch(self, id: str, path: str, recursive: bool) -> None:
        watch = self._watches[id] = Watch(path, recursive)
        self._channel.watched[watch.descriptor] = watch.read

    def do_take_changes(self, id: str) -> list[tuple[str, str]]:
        if id not in self._watches:
            raise OSError(errno.ENOENT, "There is no such watcher", id)
        return self._watches[id].take_events()

    def do_unwatch(self, id: str) -> None:
        if watch := self._watches.pop(id, None):
            del self._channel.watched[watch.descriptor]
            os.close(watch.descriptor)

    # Freezing, and saving memory.

    def do_activity(self) -> str:
        """Whether there are `none`, `processes`, or some with `maps` that may write to a file.

        A file that is open to read and write counts too, since a map of it may come and go unseen.
        """
        pids = [*processes.process_tree(os.getpid())][1:]
        paths = (
            os.fsdecode(file.path)
            for pid in pids
            for file in (*processes.mappable_files(pid, b"/"), *processes.writable_maps(pid))
        )
        in_memory = tuple(f"{place}/" for place in (*SCRATCH, "/dev"))
        has_maps = any(os.path.isfile(path) and not path.startswith(in_memory) for path in paths)
        return "maps" if has_maps else "processes" if pids else "none"

    def do_freeze(self, stop_processes: bool) -> list[list[tuple[str, int]]]:
        """Does nothing more until `thaw` or `restored`, so that no frame is half sent either.

        If it stops the other processes, it returns the files that they have mapped, and could map.
        """
        self._is_frozen = True
        if not stop_processes:
            return [[], []]
        descendants.freeze(self._stopped)
        pids = [*processes.process_tree(os.getpid())][1:]
        mapped = {file for pid in pids for file in processes.shared_maps(pid)}
        mappable = {file for pid in pids for file in processes.mappable_files(pid, b"/")}
        return [[(os.fsdecode(path), inode) for path, inode in kind] for kind in (mapped, mappable)]

    def do_thaw(self) -> None:
        self._is_frozen = False
        descendants.thaw(self._stopped)

    def do_restored(self) -> list[Message]:
        """Drops the connections that led to the last worker, and describes the jobs."""
        self._is_frozen = False
        kept = {job.id + offset for job in self._jobs.values() for offset in job.files}
        for stream in [*self._channel.streams.values()]:
            stream.credit = 0
            if stream.id not in kept:
                self._channel.detach(stream.id)
        return [
            {"id": job.id, "pid": job.pid, "note": job.note, "streams": self._open_streams(job)}
            for job in self._jobs.values()
        ]

    def do_reattach(self, id: int) -> None:
        for offset in STDOUT, STDIN:
            if stream := self._channel.streams.get(id + offset):
                stream.unwritten.clear()
                self._channel.give_credit(stream.id)

    def _open_streams(self, job: Job) -> list[tuple[int, bool, bool]]:
        found = filter(None, (self._channel.streams.get(job.id + offset) for offset in job.files))
        return [(stream.id - job.id, stream.reads, stream.writes) for stream in found]


def _traces() -> list[Any]:
    """What shows that a job has used the scratch directories, the loopback or System V IPC."""
    if os.getpid() != 1:  # Without isolation these are the host's, which no sandbox renews.
        return []
    traces: list[Any] = [processes.read("net", "dev")]
    traces += [processes.read("sysvipc", kind) for kind in ("shm", "sem", "msg")]
    for directory in (*SCRATCH, "/dev"):
        with suppress(OSError):
            traces += [os.stat(directory).st_mode, os.listdir(directory)]
    return traces


def main() -> NoReturn:
    """The argument is for `Supervisor.run`."""
    linux.adopt_orphans()
    linux.hide_from_commands()
    supervisor = Supervisor()
    try:
        supervisor.run(int(sys.argv[1]))
    except ChannelClosed:
        pass
    finally:
        supervisor.do_kill_all()
    os._exit(0)
