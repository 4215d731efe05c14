"""The token that a server makes for itself, kept so that an open console survives a restart."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

FILE = "console-token"


def kept_token(workdir: Path, token: str) -> str:
    """Returns the token that is saved in `workdir`, first saving `token` there if there is none.

    Only its owner may read the file. Where no such file can be kept, this returns `token`.
    """
    path = workdir / FILE
    with suppress(OSError, UnicodeError):
        workdir.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Linked once it is whole, so that two servers that start together agree.
        with tempfile.NamedTemporaryFile("w", dir=workdir) as new, suppress(FileExistsError):
            new.write(token)
            new.flush()
            os.link(new.name, path)
        status = path.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return path.read_text("ascii").strip() or token
    return token
