"""Keeps the total size of idle working copies within a limit, by deleting the oldest."""

import os
from contextlib import suppress
from pathlib import Path

from outlast.workspace.slots import LOCK, delete_slot, lock_slot

SIZE = "outlast.size"
"""The name of the file in which an idle copy's size is noted."""
MIN_SIZE = 1 << 20
"""A smaller copy counts as this size, so that the number of copies is bounded too."""
SLACK = 0.05
"""The share of the limit that may be added between evictions. Each eviction visits every copy."""

_added: dict[Path, float] = {}
"""For each workdir, the bytes that have become idle since its last eviction."""


def note_idle(directory: Path, size: int) -> None:
    with suppress(OSError):
        (directory / SIZE).write_text(str(size))


def evict_idle(workdir: Path, limit: int, added: int) -> None:
    """Note that a copy of `added` bytes has become idle, and delete old copies if that is due."""
    _added[workdir] = _added.get(workdir, limit) + max(added, MIN_SIZE)
    if _added[workdir] < SLACK * limit:
        return
    _added[workdir], room = 0, limit
    for directory in _most_recent_first(workdir):
        if (slot := lock_slot(directory)) is None:
            continue
        # A copy that is larger than the whole limit must not push the others out.
        if (size := max(_size_of(directory), MIN_SIZE)) <= limit:
            room -= size
        if size > limit or room < 0:
            delete_slot(slot)
            with suppress(OSError):
                directory.parent.rmdir()
        else:
            os.close(slot.lock_fd)


def _most_recent_first(workdir: Path) -> list[Path]:
    used = {}
    for lock in workdir.glob(f"*/*/{LOCK}"):
        with suppress(OSError):
            used[lock.parent] = lock.stat().st_mtime_ns  # Each scan of a copy touches it.
    return sorted(used, key=used.__getitem__, reverse=True)


def _size_of(directory: Path) -> int:
    with suppress(OSError, ValueError):
        if (directory / SIZE).stat().st_mtime_ns >= (directory / LOCK).stat().st_mtime_ns:
            return int((directory / SIZE).read_text())
    size = 0  # The note is missing or stale, as when the copy's worker was killed.
    for parent, _, names in os.walk(directory):
        with suppress(OSError):
            size += sum(os.lstat(os.path.join(parent, name)).st_size for name in names)
    note_idle(directory, size)
    return size
