"""Runs the chaos test in namespaces of its own, which the kernel takes down however it ends.

So it has no way to the host's network, leaves no process or interface behind, and can run beside
a copy of itself.
"""

import os
import select
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

_TOP = "SOAK_CHAOS_TOP"
_UNSHARE = ["unshare", "--net", "--ipc", "--pid", "--mount-proc", "--kill-child"]
_PROGRAMS = ("unshare", "setpriv", "mount", "ip", "nft")


def problem() -> str | None:
    if os.geteuid() != 0:
        return "network namespaces need root"
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        return f"it needs {', '.join(missing)}"
    tried = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
    return tried.stderr.strip() if tried.returncode else None


def directory() -> Path | None:
    """Inside the namespaces, where to keep everything. Outside them, None."""
    return Path(os.environ[_TOP]) if _TOP in os.environ and os.getpid() == 1 else None


def run(command: list[str], keep: Path | None) -> int:
    with TemporaryDirectory(prefix="outlast-chaos-") as top:
        os.chmod(top, 0o711)  # PostgreSQL runs as another user.
        (records := Path(top, "records")).mkdir()
        unshare = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *_UNSHARE, *command],
            env={**os.environ, _TOP: top, "TMPDIR": top},
            start_new_session=True,
        )
        try:
            return unshare.wait()
        finally:
            _end(unshare)
            if keep:
                shutil.copytree(records, keep)


def _end(unshare: subprocess.Popen[bytes]) -> None:
    """The first process inside dies with it, and has exited only once all the others have."""
    first = []
    if unshare.poll() is None:
        with suppress(OSError):
            children = Path(f"/proc/{unshare.pid}/task/{unshare.pid}/children").read_text()
            first = [os.pidfd_open(int(pid)) for pid in children.split()]
    unshare.kill()
    unshare.wait()
    for descriptor in first:
        select.select([descriptor], [], [])
        os.close(descriptor)
