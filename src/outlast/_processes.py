"""Reads facts about processes from Linux's /proc. On other systems the results are empty."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
SHARED_MAP = re.compile(rb"s \w+ \w+:\w+ (\d+) +(/.*)")
WRITABLE_MAP = re.compile(b"w." + SHARED_MAP.pattern)
READ_WRITE = stat.S_IRUSR | stat.S_IWUSR
DELETED = b" (deleted)"


class OpenFile(NamedTuple):
    """A file that a process holds. Its path ends in `DELETED` if it has lost that name."""

    path: bytes
    inode: int


def process_tree(pid: int, *, session: int | None = None) -> Iterator[int]:
    """Yield a process and its descendants. With `session`, yield only those in that session."""
    waiting = [pid]
    while waiting:
        pid = waiting.pop()
        with suppress(OSError):
            if session is None or os.getsid(pid) == session:
                with suppress(OSError):  # Yield it even if it has just ended.
                    waiting += _children(pid)
                yield pid


def all_processes() -> set[int]:
    with suppress(OSError):
        return {int(name) for name in os.listdir("/proc") if name.isdigit()}
    return set()


def shared_maps(pid: int) -> list[OpenFile]:
    """Return the files that a process has mapped as shared memory."""
    return _mapped(SHARED_MAP, pid)


def writable_maps(pid: int) -> list[OpenFile]:
    """Like `shared_maps`, for those that the process may write through."""
    return _mapped(WRITABLE_MAP, pid)


def _mapped(pattern: re.Pattern[bytes], pid: int) -> list[OpenFile]:
    found = pattern.findall(read(pid, "maps"))
    return [OpenFile(path.replace(b"\\012", b"\n"), int(inode)) for inode, path in found]


def mappable_files(pid: int, directory: bytes) -> Iterator[OpenFile]:
    """Yield the files below `directory` that a process has open to both read and write."""
    try:
        descriptors = os.listdir(b"/proc/%d/fd" % pid)
    except OSError:
        return
    for descriptor in descriptors:
        link = b"/proc/%d/fd/%s" % (pid, descriptor)
        try:
            path = os.readlink(link)
            # The link's own permissions tell how the file was opened.
            if path.startswith(directory) and os.lstat(link).st_mode & READ_WRITE == READ_WRITE:
                yield OpenFile(path, os.stat(link).st_ino)
        except OSError:
            continue


def sees_our_paths(pid: int) -> bool:
    """Whether a process shares this one's mounts. A sandboxed command does not."""
    with suppress(OSError):
        return os.path.samefile(f"/proc/{pid}/ns/mnt", "/proc/self/ns/mnt")
    return False


def current_directory(pid: int) -> bytes:
    with suppress(OSError):
        return os.readlink(b"/proc/%d/cwd" % pid)
    return b""


def read(pid: int | str, name: str) -> bytes:
    """Return the contents of `/proc/PID/NAME`, or nothing if that cannot be read."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _children(pid: int) -> list[int]:
    if LISTS_CHILDREN:
        threads = os.listdir(f"/proc/{pid}/task")
        return [int(child) for t in threads for child in read(pid, f"task/{t}/children").split()]
    fields = {other: read(other, "stat").rpartition(b")")[2].split() for other in all_processes()}
    return [other for other, found in fields.items() if found[1:2] == [b"%d" % pid]]
