"""Walks and removes real directories, whatever their permissions and depth."""

import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from outlast.state.errors import WorkspaceError
from outlast.workspace.tree import KINDS, MAX_DEPTH

MAX_PATH = 3072
"""Leaves room, in the 4,096 bytes that Linux allows, for the directory that a tree is in."""

Version = tuple[int, int, int, int, int]
Known = dict[Version, bytes]
"""The content digests of files on disk, for as long as their status stays the same."""


class Found(NamedTuple):
    path: bytes
    status: os.stat_result
    children: dict[bytes, "Found"]
    unkept: str = ""
    """Why a snapshot cannot hold this."""


Names = Callable[[bytes, os.stat_result], list[bytes]]
"""Lists a directory, given its path and status."""


def walk(top: bytes, names: Names) -> Found:
    def visit(path: bytes, depth: int) -> Found:
        status = os.lstat(path)
        if depth > MAX_DEPTH or len(path) - len(top) > MAX_PATH:
            return Found(path, status, {}, "nested too deeply")
        if stat.S_IFMT(status.st_mode) not in KINDS:
            return Found(path, status, {}, "socket" if stat.S_ISSOCK(status.st_mode) else "device")
        found = Found(path, status, {})
        if stat.S_ISDIR(status.st_mode):
            for name in sorted(names(path, status)):
                found.children[name] = visit(path + b"/" + name, depth + 1)
        return found

    return visit(top, 0)


def inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def version(status: os.stat_result) -> Version:
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_dev, status.st_ino


def settled(known: Known, now: int) -> Known:
    """Drops files changed in this tick of the clock: another change could leave no trace."""
    return {key: content for key, content in known.items() if key[0] < now}


def unlock(path: bytes, status: os.stat_result, needed: int) -> bool:
    """Gives the owner the `S_I?USR` permissions that we lack. True if the mode had to change."""
    if status.st_mode & needed == needed or os.access(path, needed >> 6):
        return False
    os.chmod(path, stat.S_IMODE(status.st_mode) | needed)
    return True


def remove(top: bytes) -> None:
    if not stat.S_ISDIR((status := os.lstat(top)).st_mode):
        os.unlink(top)
        return
    unlock(top, status, stat.S_IRWXU)
    # Directories are moved up to the top before they are emptied, so no path grows too long.
    while names := os.listdir(top):
        for name in names:
            _remove_one_level(top, top + b"/" + name)
    os.rmdir(top)


def _remove_one_level(top: bytes, path: bytes) -> None:
    if not stat.S_ISDIR((status := os.lstat(path)).st_mode):
        os.unlink(path)
        return
    unlock(path, status, stat.S_IRWXU)
    for name in os.listdir(path):
        child = path + b"/" + name
        if stat.S_ISDIR((status := os.lstat(child)).st_mode):
            unlock(child, status, stat.S_IRWXU)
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
