"""Reads facts about processes from Linux's /proc. On other systems the results are empty."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
SHARED_MAP = re.compile(rb"s \w+ \w+:\w+ \d+ +(/.*)")


def process_tree(pid: int, *, session: int | None = None) -> Iterator[int]:
    """Yield a process and its descendants. With `session`, yield only those in that session."""
    waiting = [pid]
    while waiting:
        pid = waiting.pop()
        with suppress(OSError):
            if session is None or os.getsid(pid) == session:
                waiting += _children(pid)
                yield pid


def mapped_files() -> set[bytes]:
    """Return the files that this process or a child has mapped as shared memory.

    A write through such a map raises no event, and may leave the file's status unchanged. Shell
    commands are left out: they have sessions of their own, and are gone before any capture.
    """
    maps = (read(pid, "maps") for pid in process_tree(os.getpid(), session=os.getsid(0)))
    return {path.replace(b"\\012", b"\n") for text in maps for path in SHARED_MAP.findall(text)}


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
    others = filter(str.isdigit, os.listdir("/proc"))
    fields = {other: read(other, "stat").rpartition(b")")[2].split() for other in others}
    return [int(other) for other, found in fields.items() if found[1:2] == [b"%d" % pid]]
