"""Keeps the working copies that no run is using within a limit, least recently used out first."""

import os
from contextlib import suppress
from pathlib import Path

from outlast.workspace.slots import LOCK, delete_slot, lock_slot

SIZE = "outlast.size"
LEAST_SIZE = 1 << 20
"""What a small copy counts as, so that their number has a bound too."""
SLACK = 0.05
"""The share of the limit that copies may add between two searches, since a search reads all."""

_added: dict[Path, float] = {}


def note_idle(directory: Path, size: int) -> None:
    with suppress(OSError):
        (directory / SIZE).write_text(str(size))


def evict_idle(workdir: Path, limit: int, added: int) -> None:
    """Called when a copy of `added` bytes has become idle."""
    _added[workdir] = _added.get(workdir, limit) + max(added, LEAST_SIZE)
    if _added[workdir] < SLACK * limit:
        return
    _added[workdir], room = 0, limit
    for directory in _most_recent_first(workdir):
        if (slot := lock_slot(directory)) is None:
            continue
        # One that could never fit must not push the others out.
        if (size := max(_size_of(directory), LEAST_SIZE)) <= limit:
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
    size = 0  # Its worker was killed.
    for parent, _, names in os.walk(directory):
        with suppress(OSError):
            size += sum(os.lstat(os.path.join(parent, name)).st_size for name in names)
    note_idle(directory, size)
    return size
