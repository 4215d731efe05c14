"""The two users that the SDKs name, and what an image needs for them.

A sandbox has only one owner of files. `user` is that owner under another number, so it may write
wherever root may.
"""

import base64
import posixpath
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from outlast.e2b.errors import Refusal
from outlast.sandbox.interpreter import TOP
from outlast.sandbox.sandbox import Sandbox

INSIDE = f"{TOP}/code/outlast/e2b/inside"
"""Where a sandbox sees the programs that are in this package's folder of that name."""


class User(NamedTuple):
    name: str
    uid: int
    home: str

    def resolve(self, path: str) -> str:
        if "\0" in path:
            raise Refusal(400, "A path cannot hold a NUL character.")
        if path == "~" or path.startswith("~/"):
            path = path[2:]
        return posixpath.normpath(posixpath.join(self.home, path))


USER, ROOT = User("user", 1000, "/home/user"), User("root", 0, "/root")
_FIRST_LINES = {
    "/etc/passwd": f"user:x:{USER.uid}:{USER.uid}::{USER.home}:/bin/bash\n",
    "/etc/group": f"user:x:{USER.uid}:\n",
    # A login shell would put the distribution's PATH in place of the image's.
    "/etc/profile.d/outlast.sh": 'export PATH="${OUTLAST_PATH:-$PATH}"\n',
}
"""The line that is put at the top of each of these files in an image."""
_IF_MISSING = {"/etc/passwd": b"root:x:0:0::/root:/bin/sh\n", "/etc/group": b"root:x:0:\n"}


def named(name: str | None) -> User:
    for user in USER, ROOT:
        if user.name == (name or USER.name):
            return user
    raise Refusal(400, f"A sandbox has the users 'user' and 'root', and not {name!r}.")


def from_authorization(header: str | None) -> User:
    with suppress(ValueError):
        return named(
            base64.b64decode((header or "").removeprefix("Basic ")).decode().partition(":")[0]
        )
    raise Refusal(400, "The header Authorization must be Basic, with the name of a user.")


def add_to_image(sandbox: Sandbox) -> None:
    """Adds `user`, root's home and `sudo`, unless they are there."""
    for path, line in _FIRST_LINES.items():
        text = _IF_MISSING.get(path, b"")
        with suppress(FileNotFoundError):
            text = b"".join(sandbox.read_file(path))
        if line.encode() not in text:
            sandbox.write_file(path, [line.encode(), text])
    with suppress(FileExistsError):
        sandbox.request("file", action="make_directory", path=ROOT.home)
    sandbox.write_file(
        sudo := "/usr/local/bin/sudo", [(Path(__file__).parent / "inside/sudo").read_bytes()]
    )
    sandbox.request("file", action="make_executable", path=sudo)
