"""Answers the worker's requests, and ends the sandbox when the worker has gone.

A request is `{"op": NAME, "reply": N, "arguments": {…}}`, and calls the method `do_NAME`. Its reply
has the same `reply`, and a `value` or an `error`. The supervisor also sends two events without
being asked: `exited` for a job, and `accepted` for a connection.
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
    """The state of one sandbox. It has one thread, and answers requests in order."""

    def __init__(self) -> None:
        self._channel = Channel(0, 1, self._answer)
        self._jobs: dict[int, Job] = {}
        self._listeners: dict[int, socket.socket] = {}
        self._watches: dict[str, Watch] = {}
        self._stopped: list[int] = []
        self._is_frozen = False
        self._traces_at_start: list[Any] = []

    def run(self, worker: int) -> None:
        """Serves the channel until the worker has gone.

        `worker` is the parent's process ID, which is polled. It is 0 in an isolated sandbox, which
        the kernel kills when the worker dies.
        """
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
        """The first request to a new sandbox. `as_root` is true if the sandbox has an image."""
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
            if not descendants.send(-job.pid, number):
                descendants.send(job.pid, number)  # It has just forked, and has no group yet.
        elif number == signal.SIGKILL:
            descendants.kill_all(job.pid)
            descendants.send(job.pid, number)
        else:
            descendants.signal_all(job.pid, number)

    def do_resize(self, id: int, rows: int, columns: int) -> None:
        if (job := self._jobs.get(id)) and not job.files[STDOUT].closed:
            jobs.resize(job.files[STDOUT], rows, columns)

    def do_drain(self, id: int) -> None:
        """Ends a job's output after what is already there. Its children's later output is lost."""
        for offset in STDOUT, STDERR:
            if (stream := self._channel.streams.get(id + offset)) and stream.reads:
                stream.draining, stream.writes = True, False
                stream.on_close = partial(self._discard_output, os.dup(stream.file.fileno()))

    def _discard_output(self, descriptor: int) -> None:
        """Keeps reading a drained stream, so that its writers neither block nor get SIGPIPE."""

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
        """Kills every process, and closes every port. Returns whether the sandbox is unchanged."""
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
        """Calls the function of `files.py` that `action` names."""
        return getattr(files, action)(**arguments)

    def do_open(self, id: int, path: str, to_write: bool, size: int = 0) -> None:
        """Streams a file as if it were a job, whose exit code is the `errno` of any failure."""
        number = id + (STDIN if to_write else STDOUT)
        file = files.open_regular(path, to_write, size)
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
        """Says whether anything could be writing to files.

        The answer is "none" if no process runs, "maps" if a process could write to a file through a
        memory map, and otherwise "processes". A file that is open to read and write counts as
        mapped, since a process can map and unmap it unseen.
        """
        pids = descendants.below(os.getpid())
        paths = (
            os.fsdecode(file.path)
            for pid in pids
            for file in (*processes.mappable_files(pid, b"/"), *processes.writable_maps(pid))
        )
        in_memory = tuple(f"{place}/" for place in (*SCRATCH, "/dev"))
        has_maps = any(os.path.isfile(path) and not path.startswith(in_memory) for path in paths)
        return "maps" if has_maps else "processes" if pids else "none"

    def do_freeze(self, stop_processes: bool) -> list[list[tuple[str, int]]]:
        """Makes the supervisor idle until `thaw` or `restored`, with no frame half sent.

        With `stop_processes`, also stops every other process. It then returns two lists of files:
        those that the processes have mapped, and those that they could map.
        """
        self._is_frozen = True
        if not stop_processes:
            return [[], []]
        descendants.freeze(self._stopped)
        pids = descendants.below(os.getpid())
        mapped = {file for pid in pids for file in processes.shared_maps(pid)}
        mappable = {file for pid in pids for file in processes.mappable_files(pid, b"/")}
        return [[(os.fsdecode(path), inode) for path, inode in kind] for kind in (mapped, mappable)]

    def do_thaw(self) -> None:
        self._is_frozen = False
        descendants.thaw(self._stopped)

    def do_restored(self) -> list[Message]:
        """The first request after a restore. Closes the old connections, and describes the jobs."""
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
        """Lets the new worker write to a restored job. Unwritten input from before is dropped."""
        for offset in STDOUT, STDIN:
            if stream := self._channel.streams.get(id + offset):
                stream.unwritten.clear()
                self._channel.give_credit(stream.id)

    def _open_streams(self, job: Job) -> list[tuple[int, bool, bool]]:
        """Each open stream's offset, whether the job sends on it, and whether it receives."""
        found = filter(None, (self._channel.streams.get(job.id + offset) for offset in job.files))
        return [(stream.id - job.id, stream.reads, stream.writes) for stream in found]


def _traces() -> list[Any]:
    """Reads the state that a job could leave behind: scratch files, traffic and System V IPC."""
    if os.getpid() != 1:  # Without isolation, a new sandbox would be no cleaner.
        return []
    traces: list[Any] = [processes.read("net", "dev")]
    traces += [processes.read("sysvipc", kind) for kind in ("shm", "sem", "msg")]
    for directory in (*SCRATCH, "/dev"):
        with suppress(OSError):
            traces += [os.stat(directory).st_mode, os.listdir(directory)]
    return traces


def main() -> NoReturn:
    """The supervisor's entry point. Its first argument is `worker`, for `Supervisor.run`."""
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
