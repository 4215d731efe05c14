"""Starts a job, in a shell's sense of the word: a command, with the processes that it starts."""

import fcntl
import os
import signal
import struct
import termios
from contextlib import ExitStack, suppress
from io import FileIO
from typing import Any, NamedTuple, NoReturn

from outlast.supervisor import linux

STDOUT, STDERR, STDIN = range(3)
"""Add one of these to a job's ID to get a stream's ID. A terminal has only `STDOUT`, both ways."""


class Job(NamedTuple):
    id: int
    pid: int
    files: dict[int, FileIO]
    """The supervisor's ends of the job's streams."""
    is_lasting: bool
    note: Any
    """Data of the worker's, which the supervisor gives back after a restore."""


def start(
    id: int,
    argv: list[str],
    env: dict[str, str],
    cwd: str,
    stdin: bool,
    terminal: list[int] | None,
    lasting: bool,
    note: Any,
    uid: int,
    taken_pids: list[int],
) -> Job:
    """Forks a job. `argv[0]` lists the paths to try, with colons between them.

    A `lasting` job ends when its last process ends, and any other job when its first process does.
    A lasting job's stderr is merged into its stdout, so that the two stay in order.

    The job appears to run as the user `uid`, and its process ID is not one of `taken_pids`.
    """
    paths = argv[0].split(":")
    argv = [next(filter(os.path.exists, paths), paths[-1]), *argv[1:]]
    os.chdir(cwd)  # Here and not in the child, so that a failure is the request's.
    with ExitStack() as theirs:
        theirs.callback(os.chdir, "/")
        files, descriptors = _open_terminal(terminal) if terminal else _open_pipes(stdin)
        for descriptor in set(descriptors):
            theirs.callback(os.close, descriptor)
        if (pid := _fork_avoiding(taken_pids)) == 0:
            _exec_in_child(argv, env, descriptors, bool(terminal), lasting, uid)
    return Job(id, pid, files, lasting, note)


def resize(terminal: FileIO, rows: int, columns: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


def exit_code(status: int) -> int:
    """As a shell reports it: 128 plus the signal for a process that was killed."""
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _fork_avoiding(taken: list[int]) -> int:
    """Forks until the child's ID is not in `taken`. The unwanted children exit at once."""
    while (pid := os.fork()) in taken:
        pass
    if pid == 0 and os.getpid() in taken:
        os._exit(0)
    return pid


def _open_terminal(size: list[int]) -> tuple[dict[int, FileIO], list[int]]:
    ours, theirs = os.openpty()
    resize(terminal := FileIO(ours, "r+"), *size)
    return {STDOUT: terminal}, [theirs] * 3


def _open_pipes(stdin: bool) -> tuple[dict[int, FileIO], list[int]]:
    out, err = os.pipe(), os.pipe()
    files = {STDOUT: FileIO(out[0]), STDERR: FileIO(err[0])}
    if not stdin:
        return files, [os.open(os.devnull, os.O_RDONLY), out[1], err[1]]
    theirs, ours = os.pipe()
    return files | {STDIN: FileIO(ours, "w")}, [theirs, out[1], err[1]]


def _exec_in_child(
    argv: list[str],
    env: dict[str, str],
    descriptors: list[int],
    has_terminal: bool,
    lasting: bool,
    uid: int,
) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        for number in signal.SIGCHLD, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, signal.SIG_DFL)
        for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these.
            signal.signal(number, signal.SIG_DFL)
        os.setsid()
        for place, descriptor in enumerate(descriptors):
            os.dup2(descriptor, place)
        if has_terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if lasting:
            os.dup2(1, 2)
            _fork_under_a_reaper()
        if uid:
            linux.appear_as(uid)
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        os.write(2, os.fsencode(f"{argv[0]}: {error.strerror}\n"))
    finally:
        os._exit(127)


def _fork_under_a_reaper() -> None:
    """Forks, and returns only in the child.

    The parent adopts the child's orphans, including daemons. It exits with the child's exit code
    once all of them have ended.
    """
    linux.adopt_orphans()
    if (first := os.fork()) == 0:
        os.setpgid(0, 0)
        return
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            os.close(descriptor)
    code = 0
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            code = exit_code(status) if pid == first else code
    os._exit(code)
