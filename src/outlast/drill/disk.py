"""A filesystem whose power can be cut: ext4 on a loop device, shut down with no log flush."""

import fcntl
import os
import shutil
import struct
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from outlast.state.errors import UsageError

SIZE = 16 << 30
"""The image is sparse."""
SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2


def power_problem() -> str | None:
    if os.geteuid() != 0:
        return "it mounts a filesystem, which needs root"
    missing = [program for program in ("mkfs.ext4", "mount", "umount") if not shutil.which(program)]
    if missing or not os.path.exists("/dev/loop-control"):
        return f"this machine has no {missing[0] if missing else 'loop devices'}"
    return None


class Disk:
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
        """Nothing that has not been synced reaches the image after this."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        finally:
            os.close(descriptor)

    def restart(self) -> None:
        # A killed worker's sandbox takes a moment to follow it.
        for _ in range(500):
            if subprocess.run(["umount", self.path], capture_output=True).returncode == 0:
                break
            time.sleep(0.01)
        # Any sandbox that is starting or ending has a copy of the mount. Until the last copy has
        # gone, mounting would bring back the filesystem that was shut down.
        for _ in range(3000):
            if not self._is_attached():
                return self._mount()
            time.sleep(0.01)
        raise UsageError(f"The power scenario cannot restart its disk: {self.path} is in use.")

    def _is_attached(self) -> bool:
        for backing in Path("/sys/block").glob("loop*/loop/backing_file"):
            with suppress(OSError):  # It has just been detached.
                if backing.read_text().rstrip("\n") == str(self._image.resolve()):
                    return True
        return False

    def close(self) -> None:
        _unmount(self.path)


def unmount_all(top: Path) -> None:
    """For the disks of trials that were ended before they could do it themselves."""
    for image in top.glob("*/disk.img"):
        _unmount(image.with_name("disk"))


def _unmount(path: Path) -> None:
    subprocess.run(["umount", "--lazy", path], capture_output=True)


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise UsageError(f"The power scenario cannot run {command[0]}: {done.stderr.strip()}")
