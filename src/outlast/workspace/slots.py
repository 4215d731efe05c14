"""Locked directories for a run's working copies: `WORKDIR/UID/0`, `WORKDIR/UID/1` and so on.

The lock is `flock`, which children inherit. So a slot stays taken for as long as anything that
could still write to it is alive, and a killed worker leaves nothing to clean up.
"""

import errno
import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from outlast.workspace.disk import inode, remove

LOCK = "outlast.lock"
"""The lock file's name. Its presence also shows that outlast made the directory."""
MAX_SLOTS = 1000


class Slot(NamedTuple):
    """A directory for one working copy, and the descriptor that holds its lock."""

    directory: Path
    lock_fd: int


def take_slot(parent: Path) -> Slot:
    """Lock the first free slot in `parent`, and create it if it is new."""
    for number in range(MAX_SLOTS):
        directory = parent / str(number)
        with suppress(FileExistsError, FileNotFoundError):  # Another process may delete `parent`.
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            directory.mkdir(mode=0o700)
        if slot := lock_slot(directory):
            return slot
    raise OSError(errno.EBUSY, "No directory can be locked", str(parent))


def delete_free_slots(parent: Path) -> None:
    """Delete the slots in `parent` that nobody has locked, and then `parent` if it is empty."""
    with suppress(FileNotFoundError):
        for directory in parent.iterdir():
            if directory.name.isdigit() and (slot := lock_slot(directory)):
                delete_slot(slot)
    with suppress(OSError):
        parent.rmdir()


def lock_slot(directory: Path) -> Slot | None:
    """Lock a slot. Return None if it is in use, is gone, or is not outlast's."""
    try:
        if not _is_slot(directory):
            return None
        lock_fd = os.open(directory / LOCK, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except (FileNotFoundError, PermissionError):
        return None
    try:
        fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Whoever held the lock before may have deleted the slot.
        if inode(os.fstat(lock_fd)) == inode(os.lstat(directory / LOCK)):
            return Slot(directory, os.dup(lock_fd))
    except (BlockingIOError, FileNotFoundError):
        pass
    finally:
        os.close(lock_fd)
    return None


def _is_slot(directory: Path) -> bool:
    """Whether this is an empty directory, or one that outlast made as the current user."""
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode):
        return False
    names = os.listdir(directory)
    return not names or (LOCK in names and (directory / LOCK).lstat().st_uid == os.geteuid())


def delete_slot(slot: Slot) -> None:
    """Delete a locked slot, and release its lock."""
    try:
        # The lock file goes last, so a deletion that is cut short can be finished later.
        for path in sorted(slot.directory.iterdir(), key=lambda path: path.name == LOCK):
            remove(os.fsencode(path))
        with suppress(OSError):
            slot.directory.rmdir()
    finally:
        os.close(slot.lock_fd)
