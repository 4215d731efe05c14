"""Opens and removes directories on disk, whatever their permissions and depth."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from outlast.state.errors import WorkspaceError


class DiskFull(WorkspaceError):
    """The disk or the quota is full. The operation may succeed once space is freed."""


def inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def grant_access(path: bytes, mode: int, needed: int) -> bool:
    """Add the owner's `S_I?USR` permissions if they are lacking. Return whether they were."""
    if mode & needed == needed or os.access(path, needed >> 6):
        return False
    os.chmod(path, stat.S_IMODE(mode) | needed)
    return True


@contextmanager
def temporary_access(path: bytes, mode: int, needed: int) -> Iterator[None]:
    """Like `grant_access`, but put the mode back after the block."""
    changed = grant_access(path, mode, needed)
    try:
        yield
    finally:
        if changed:
            os.chmod(path, stat.S_IMODE(mode))


def remove(top: bytes) -> None:
    """Delete a file or a whole directory, without following symlinks."""
    if not stat.S_ISDIR((status := os.lstat(top)).st_mode):
        os.unlink(top)
        return
    grant_access(top, status.st_mode, stat.S_IRWXU)
    # Directories are moved up to the top before they are emptied, so no path grows too long.
    while names := os.listdir(top):
        for name in names:
            _remove_one_level(top, top + b"/" + name)
    os.rmdir(top)


def _remove_one_level(top: bytes, path: bytes) -> None:
    if not stat.S_ISDIR((status := os.lstat(path)).st_mode):
        os.unlink(path)
        return
    grant_access(path, status.st_mode, stat.S_IRWXU)
    for name in os.listdir(path):
        child = path + b"/" + name
        if stat.S_ISDIR((status := os.lstat(child)).st_mode):
            grant_access(child, status.st_mode, stat.S_IRWXU)
            os.rename(child, top + b"/" + secrets.token_hex(8).encode())
        else:
            os.unlink(child)
    os.rmdir(path)


def display_path(path: bytes) -> str:
    """Decode a path for people to read, with an escape for each byte that is not UTF-8."""
    return path.decode(errors="backslashreplace")


@contextmanager
def as_workspace_error(doing: str) -> Iterator[None]:
    """Turn an `OSError` into a `WorkspaceError` that begins "Cannot {doing}"."""
    try:
        yield
    except OSError as error:
        path = error.filename
        where = f" at {display_path(os.fsencode(path))}" if isinstance(path, str | bytes) else ""
        kind = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else WorkspaceError
        raise kind(
            f"Cannot {doing}: {error.strerror}{where}. Every checkpoint is intact. "
            "Put that right, then repeat the command."
        ) from error
