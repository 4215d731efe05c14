"""Finds files that may have been written through `mmap`, which `lstat` and inotify can miss.

Such a write raises no event until the file's last descriptor and map are closed. A disk filesystem
changes the file's times at a map's first write, but not at later ones. tmpfs may never change them.
"""

import mmap
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from outlast import _processes as processes
from outlast._processes import OpenFile


def mapped_writes_change_times(directory: Path) -> bool:
    """Try whether this filesystem changes a file's times at the first write through a map."""
    try:
        with tempfile.TemporaryFile(buffering=0, dir=directory) as file:
            file.write(b"ab")
            os.utime(file.fileno(), ns=(0, 0))
            with mmap.mmap(file.fileno(), 1) as memory:
                memory.read_byte()  # On tmpfs it is this read that hides the write.
                # The kernel does the write, so that a full disk is an error and not SIGBUS.
                os.preadv(file.fileno(), [memory], 1)
                return os.fstat(file.fileno()).st_mtime_ns != 0
    except OSError:
        return False


class HeldFiles(NamedTuple):
    """The files that can be written through a map with no event, since they are still open."""

    mapped: list[OpenFile]
    mappable: list[OpenFile]
    """Open to read and write, so a map may have come and gone."""


class Writers:
    """Finds the processes outside sandboxes that may write below a directory between two scans.

    These are the worker, its descendants in its session, and any later process that was using the
    directory when a scan first saw it, such as a daemon. Reading every process at every scan would
    be too slow. Commands have ended before any scan, and a service's sandbox reports its own files.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = os.fsencode(directory) + b"/"
        self._seen = processes.all_processes()
        self._followed: set[int] = set()

    def held_files(self, *, mappable: bool) -> HeldFiles:
        """List the files that these processes hold. `mappable` ones are listed only on request."""
        alive = processes.all_processes()
        self._followed = (self._followed & alive) | set(
            filter(self._uses_directory, alive - self._seen)
        )
        self._seen = alive
        held = HeldFiles([], [])
        for pid in self._followed.union(processes.process_tree(os.getpid(), session=os.getsid(0))):
            # In this order, since a process maps a file before it closes the descriptor.
            if mappable:
                held.mappable.extend(processes.mappable_files(pid, self._directory))
            held.mapped.extend(processes.shared_maps(pid))
        return held

    def _uses_directory(self, pid: int) -> bool:
        return processes.sees_our_paths(pid) and (
            processes.current_directory(pid).startswith(self._directory)
            or any(processes.mappable_files(pid, self._directory))
            or any(file.path.startswith(self._directory) for file in processes.shared_maps(pid))
        )
