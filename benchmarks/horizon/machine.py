"""A directory of files with outlast's sandbox around it, and nothing that saves them."""

import os
from pathlib import Path

from outlast.sandbox import Commands, Host, Services


class Machine:
    """To the sandbox it stands in for a working copy. The caller makes `path`."""

    root = None

    def __init__(self, disk: Path) -> None:
        self.workdir, self.path, self.home = disk, disk / "workspace", disk / "home"
        self.lock_fd = os.open(disk, os.O_RDONLY)
        self._host = Host("bubblewrap", self)
        self.services = Services(self._host)
        self.commands = Commands(self._host, self.services)

    def close(self) -> None:
        self.services.kill_all()
        self._host.close()
        os.close(self.lock_fd)
