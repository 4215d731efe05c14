"""Freezes, thaws and kills all the processes below one."""

import errno
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from outlast._processes import process_tree, read

DEAD, STILL = b"ZX", b"TtZX"
"""The states of a thread that has ended, and of one that has ended or is stopped."""
FREEZE_S = 60.0
POLL_S = 0.0001


def freeze(stopped: list[int]) -> None:
    """Stops every descendant between two of its system calls. Adds them to `stopped`.

    Parents stop first and go on last, so that no shell sees its job stop. A process that was
    stopped already is left out, and so stays that way.
    """
    deadline = time.monotonic() + FREEZE_S
    # A process that was still running may have forked, or have sent SIGCONT to another.
    while running := _find_unless(_is_still, os.getpid()):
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


def signal_all(root: int, number: int) -> None:
    for pid in _below(root):
        send(pid, number)


def kill_all(root: int) -> None:
    """Returns when no descendant of `root` is alive, but for those that it may not signal."""

    def is_beyond_killing(pid: int) -> bool:
        return not _states(pid).strip(DEAD) or not send(pid, 0)

    while living := _find_unless(is_beyond_killing, root):
        for pid in living:
            send(pid, signal.SIGKILL)
        time.sleep(POLL_S)


def send(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _find_unless(is_settled: Callable[[int], bool], root: int) -> list[int]:
    """Some descendants that are not settled. The list is empty only if there are none.

    A process that ends during a walk hands its children to an ancestor that the walk has passed.
    So only a further walk that finds nobody new shows that none was missed.
    """
    settled: set[int] = set()
    while new := [pid for pid in _below(root) if pid not in settled]:
        if unsettled := [pid for pid in new if not is_settled(pid)]:
            return unsettled
        settled.update(new)
    return []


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
