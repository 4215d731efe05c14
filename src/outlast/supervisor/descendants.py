"""Freezes, thaws and kills all the processes below one."""

import errno
import os
import signal
import time
from contextlib import suppress

from outlast._processes import process_tree, read

STILL = b"TtZX"
"""The states of a thread that is stopped or gone."""
FREEZE_S = 60.0
POLL_S = 0.0001


def freeze(stopped: list[int]) -> None:
    """Stops every descendant between two of its system calls. Adds them to `stopped`.

    Parents stop first and go on last, so that no shell sees its job stop. A process that was
    stopped already is left out, and so stays that way.
    """
    deadline = time.monotonic() + FREEZE_S
    # A process that was still running may have forked, or have sent SIGCONT to another.
    while running := [pid for pid in _below(os.getpid()) if not _is_still(pid)]:
        for pid in running:
            if not send(pid, signal.SIGSTOP) and not _is_still(pid):
                raise OSError(errno.EPERM, f"Process {pid} belongs to another user")
            stopped.append(pid)
            pause = POLL_S
            while not _is_still(pid):
                if time.monotonic() > deadline:
                    raise OSError(errno.EBUSY, f"Process {pid} did not stop in {FREEZE_S:g} s")
                time.sleep(pause)
                pause = min(2 * pause, 0.05)


def thaw(stopped: list[int]) -> None:
    while stopped:
        send(stopped.pop(), signal.SIGCONT)


def signal_all(root: int, number: int) -> bool:
    """Signals the living descendants of `root`. Returns whether there were any that it could."""
    sent = [send(pid, number) for pid in _below(root) if _states(pid).strip(b"ZX")]
    return any(sent)


def kill_all(root: int) -> None:
    while signal_all(root, signal.SIGKILL):
        time.sleep(POLL_S)


def send(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _below(root: int) -> list[int]:
    return [*process_tree(root)][1:]


def _is_still(pid: int) -> bool:
    states = _states(pid).strip(STILL)
    # The parent of a `vfork` waits in the kernel until its child has gone on.
    return not states or (states == b"D" and b"clone" in read(pid, "wchan"))


def _states(pid: int) -> bytes:
    """A letter for each of a process's threads."""
    with suppress(OSError):
        threads = (read(pid, f"task/{id}/stat") for id in os.listdir(f"/proc/{pid}/task"))
        return b"".join(stat.rpartition(b")")[2][1:2] for stat in threads)
    return b""
