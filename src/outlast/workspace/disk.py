"""Opens and removes real directories, whatever their permissions and depth."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from outlast.state.errors import WorkspaceError


def inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def unlock(path: bytes, mode: int, needed: int) -> bool:
    """Gives the owner the `S_I?USR` permissions that we lack. True if the mode had to change."""
    if mode & needed == needed or os.access(path, needed >> 6):
        return False
    os.chmod(path, stat.S_IMODE(mode) | needed)
    return True


@contextmanager
def borrowed(path: bytes, mode: int, needed: int) -> Iterator[None]:
    changed = unlock(path, mode, needed)
    try:
        yield
    finally:
        if changed:
            os.chmod(path, stat.S_IMODE(mode))


def remove(top: bytes) -> None:
    if not stat.S_ISDIR((status := os.lstat(top)).st_mode):
        os.unlink(top)
        return
    unlock(top, status.st_mode, stat.S_IRWXU)
    # Directories are moved up to the top before they are emptied, so no path grows too long.
    while names := os.listdir(top):
        for name in names:
            _remove_one_level(top, top + b"/" + name)
    os.rmdir(top)


def _remove_one_level(top: bytes, path: bytes) -> None:
    if not stat.S_ISDIR((status := os.lstat(path)).st_mode):
        os.unlink(path)
        return
    unlock(path, status.st_mode, stat.S_IRWXU)
    for name in os.listdir(path):
        child = path + b"/" + name
        if stat.S_ISDIR((status := os.lstat(child)).st_mode):
            unlock(child, status.st_mode, stat.S_IRWXU)
            os.rename(child, top + b"/" + secrets.token_hex(8).encode())
        else:
            os.unlink(child)
    os.rmdir(path)


def readable(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


@contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        path = error.filename
        where = f" at {readable(os.fsencode(path))}" if isinstance(path, str | bytes) else ""
        raise WorkspaceError(
            f"Cannot {doing}: {error.strerror}{where}. Every checkpoint is intact. "
            "Put that right, then repeat the command."
        ) from error
