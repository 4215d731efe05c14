"""Reads and changes files for the worker, which names these functions in `file` requests.

Paths are resolved inside the sandbox, so no path or symlink can lead out of it.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from itertools import islice
from typing import Any

MAX_ENTRIES = 50_000


def describe(path: str) -> dict[str, Any]:
    """Returns a file's status. For a symlink, `mode` is the target's, if the target exists."""
    status, target = os.lstat(path), None
    mode = status.st_mode
    if stat.S_ISLNK(mode):
        target = os.path.realpath(path)
        with suppress(OSError):
            mode = os.stat(path).st_mode
    return {
        "path": path,
        "mode": mode,
        "size": status.st_size,
        "time": status.st_mtime,
        "target": target,
    }


def list_directory(path: str, depth: int) -> list[dict[str, Any]]:
    entries = [*islice(_walk(path, depth), MAX_ENTRIES + 1)]
    if len(entries) > MAX_ENTRIES:
        raise OSError(errno.E2BIG, f"It has over {MAX_ENTRIES:,} entries. List less of it", path)
    return entries


def make_directory(path: str) -> dict[str, Any]:
    if os.path.lexists(path) and not os.path.isdir(path):
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
    os.makedirs(path, 0o755)
    return describe(path)


def move(source: str, target: str) -> dict[str, Any]:
    os.lstat(source)
    os.makedirs(os.path.dirname(target), 0o755, exist_ok=True)
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        import shutil  # It is slow to load, and most sandboxes never need it.

        shutil.move(source, target)
    return describe(target)


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil

        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def make_executable(path: str) -> None:
    os.chmod(path, 0o755)


def open_regular(path: str, to_write: bool, size: int = 0) -> FileIO:
    """Opens a regular file. Any other kind might never end, or be the supervisor's own pipe.

    `size` is how much will be written. If the disk has no room for that, the file is unchanged.
    """
    is_new = to_write and not os.path.exists(path)
    if is_new:
        os.makedirs(os.path.dirname(path), 0o755, exist_ok=True)
    elif not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "It is not a regular file", path)
    flags = os.O_WRONLY | os.O_CREAT if to_write else os.O_RDONLY
    file = FileIO(os.open(path, flags | os.O_NONBLOCK, 0o644), "w" if to_write else "r")
    if is_new:
        os.fchmod(file.fileno(), 0o644)  # Whatever the worker's umask.
    elif to_write:
        _make_room(file, size)
    return file


def _make_room(file: FileIO, size: int) -> None:
    """Reserves `size` bytes and cuts the file to that size. On failure, closes it unchanged."""
    before = os.fstat(file.fileno()).st_size
    try:
        if size:
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
    except OSError:
        with file:
            file.truncate(before)
        raise


def _walk(directory: str, depth: int) -> Iterator[dict[str, Any]]:
    for name in sorted(os.listdir(directory)):
        with suppress(FileNotFoundError):
            yield (entry := describe(os.path.join(directory, name)))
            if depth > 1 and stat.S_ISDIR(entry["mode"]) and not entry["target"]:
                yield from _walk(entry["path"], depth - 1)
