"""Tells at once whether a worker on this machine has died, without waiting for its lease.

A worker holds a `lockf` lock on a file for as long as it lives. Forked children do not inherit
that kind of lock, but a process loses it by closing the file anywhere, so it never opens its own.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from outlast.state.errors import StoreError

_OURS: dict[str, int] = {}
os.register_at_fork(after_in_child=_OURS.clear)


BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def on_this_boot(workdir: Path) -> Path:
    """The directory for the lock files of this boot of this machine.

    A lock means something only to its own kernel, and a volume may come from a live machine.
    """
    boot = BOOT_ID.read_text().strip() if BOOT_ID.exists() else os.uname().nodename
    return workdir / "workers" / boot


class Presence:
    """The lock files of the workers on this machine."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def enter(self, worker: str) -> None:
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            _OURS[worker] = os.open(self._directory / worker, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.lockf(_OURS[worker], fcntl.LOCK_EX)
        except OSError as error:
            raise StoreError(
                f"Cannot write in {self._directory}: {error.strerror}. Check that you may, and "
                "that the disk is not full, or name another place with --store or --workdir."
            ) from error

    def known(self) -> list[str]:
        """The workers that have a file, dead or alive."""
        return [file.name for file in self._directory.glob("*")]

    def touch(self, worker: str) -> None:
        """Records a sign of life in the file's modification time."""
        with suppress(OSError):
            os.utime(_OURS[worker])

    def leave(self, worker: str) -> None:
        (self._directory / worker).unlink(missing_ok=True)
        if worker in _OURS:
            os.close(_OURS.pop(worker))

    def died_at(self, worker: str) -> float | None:
        """The time of the worker's last sign of life, if it is known to be dead."""
        if worker in _OURS:
            return None
        try:
            with open(self._directory / worker, "rb") as file:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return os.fstat(file.fileno()).st_mtime
        except OSError:
            return None
