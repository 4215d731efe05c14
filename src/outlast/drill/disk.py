"""A filesystem whose power can be cut: ext4 on a loop device, shut down with no log flush."""

import fcntl
import os
import shutil
import struct
import subprocess
from pathlib import Path

from outlast.state.errors import UsageError

SIZE = 16 << 30
"""The size of the disk's image, which is a sparse file."""
SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2


def power_problem() -> str | None:
    """Return why the power scenario cannot run on this machine, or None if it can."""
    if os.geteuid() != 0:
        return "it mounts a filesystem, which needs root"
    missing = [program for program in ("mkfs.ext4", "mount", "umount") if not shutil.which(program)]
    if missing or not os.path.exists("/dev/loop-control"):
        return f"this machine has no {missing[0] if missing else 'loop devices'}"
    return None


class Disk:
    """A new filesystem, mounted at `path`."""

    def __init__(self, directory: Path) -> None:
        self._image, self.path = directory / "disk.img", directory / "disk"
        self.path.mkdir()
        with self._image.open("wb") as image:
            image.truncate(SIZE)
        lazy = "lazy_itable_init=1,lazy_journal_init=1,nodiscard"
        _run("mkfs.ext4", "-q", "-E", lazy, "-J", "size=16", "-O", "^resize_inode", self._image)
        self._mount()

    def _mount(self) -> None:
        _run("mount", "-o", "loop,noinit_itable", self._image, self.path)

    def sync(self) -> None:
        _run("sync", "-f", self.path)

    def cut(self) -> None:
        """Cut the power: whatever has not been synced never reaches the image."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        finally:
            os.close(descriptor)

    def restart(self) -> None:
        """Mount the filesystem again after `cut`."""
        # From a copy, since any sandbox on the machine may still hold the old mount, and mounting
        # the same image would bring back the filesystem that was shut down.
        _unmount(self.path)
        _run("cp", "--sparse=always", self._image, copy := self._image.with_suffix(".copy"))
        copy.replace(self._image)
        self._mount()

    def close(self) -> None:
        _unmount(self.path)


def unmount_all(top: Path) -> None:
    """Unmount the disks of trials that were ended before they could do so themselves."""
    for image in top.glob("*/disk.img"):
        _unmount(image.with_name("disk"))


def _unmount(path: Path) -> None:
    subprocess.run(["umount", "--lazy", path], capture_output=True)


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise UsageError(f"The power scenario cannot run {command[0]}: {done.stderr.strip()}")
