"""Freezes, thaws and kills all the descendants of a process."""

import errno
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from outlast._processes import process_tree, read

DEAD, STOPPED = b"ZX", b"TtZX"
"""The letters in /proc for a thread that has ended, and for one that has ended or is stopped."""
FREEZE_S = 60.0
POLL_S = 0.0001


def freeze(stopped: list[int]) -> None:
    """Stops every descendant between two of its system calls, and adds each to `stopped`.

    Parents are stopped first and continued last, so that no shell sees its job stop. A process that
    was already stopped is not added, and so stays stopped after `thaw`.
    """
    deadline = time.monotonic() + FREEZE_S
    # A process that was still running may have forked, or have sent SIGCONT to another.
    while running := _find_unsettled(_is_stopped, os.getpid()):
        for pid in running:
            if not send(pid, signal.SIGSTOP) and not _is_stopped(pid):
                raise OSError(errno.EPERM, f"Process {pid} belongs to another user")
            stopped.append(pid)
            pause = POLL_S
            while not _is_stopped(pid):
                if time.monotonic() > deadline:
                    raise OSError(errno.EBUSY, f"Process {pid} did not stop in {FREEZE_S:g} s")
                time.sleep(pause)
                pause = min(2 * pause, 0.05)


def thaw(stopped: list[int]) -> None:
    while stopped:
        send(stopped.pop(), signal.SIGCONT)


def signal_all(root: int, number: int) -> None:
    for pid in below(root):
        send(pid, number)


def kill_all(root: int) -> None:
    """Kills every descendant of `root` that this process may signal, and waits until they die."""

    def is_dead_or_protected(pid: int) -> bool:
        return not _states(pid).strip(DEAD) or not send(pid, 0)

    while living := _find_unsettled(is_dead_or_protected, root):
        for pid in living:
            send(pid, signal.SIGKILL)
        time.sleep(POLL_S)


def send(pid: int, number: int) -> bool:
    """Sends a signal. Returns False if the process is gone, or belongs to another user."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _find_unsettled(is_settled: Callable[[int], bool], root: int) -> list[int]:
    """Returns some descendants for which `is_settled` is false, or [] only if there are none.

    A process that ends during a walk hands its children to an ancestor that the walk has already
    passed. So the tree is walked until a walk finds no new process.
    """
    settled: set[int] = set()
    while new := [pid for pid in below(root) if pid not in settled]:
        if unsettled := [pid for pid in new if not is_settled(pid)]:
            return unsettled
        settled.update(new)
    return []


def below(root: int) -> list[int]:
    """The descendants of `root`, with each parent before its children."""
    return [*process_tree(root)][1:]


def _is_stopped(pid: int) -> bool:
    states = _states(pid).strip(STOPPED)
    # The parent of a `vfork` waits in the kernel until its child has gone on.
    return not states or (states == b"D" and b"clone" in read(pid, "wchan"))


def _states(pid: int) -> bytes:
    """A letter for each of a process's threads."""
    with suppress(OSError):
        threads = (read(pid, f"task/{id}/stat") for id in os.listdir(f"/proc/{pid}/task"))
        return b"".join(stat.rpartition(b")")[2][1:2] for stat in threads)
    return b""
