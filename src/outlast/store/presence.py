"""Tells at once whether a worker on this machine has died, without waiting for its lease.

A worker holds a `lockf` lock on a file for as long as it lives. Forked children do not inherit
that kind of lock, but a process loses it by closing the file anywhere, so it never opens its own.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

_OURS: dict[str, int] = {}
os.register_at_fork(after_in_child=_OURS.clear)


class Presence:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def enter(self, worker: str) -> None:
        self._directory.mkdir(mode=0o700, exist_ok=True)
        _OURS[worker] = os.open(self._directory / worker, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.lockf(_OURS[worker], fcntl.LOCK_EX)

    def touch(self, worker: str) -> None:
        with suppress(OSError):
            os.utime(_OURS[worker])

    def leave(self, worker: str) -> None:
        (self._directory / worker).unlink(missing_ok=True)
        if worker in _OURS:
            os.close(_OURS.pop(worker))

    def died_at(self, worker: str) -> float | None:
        """Its last sign of life, if it is known to be dead."""
        if worker in _OURS:
            return None
        try:
            with open(self._directory / worker, "rb") as file:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return os.fstat(file.fileno()).st_mtime
        except OSError:
            return None
