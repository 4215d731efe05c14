"""Supervises a command that has no sandbox. This script imports little, so that it starts quickly.

Usage: reaper.py WORKER_PID ENVIRONMENT_FD DIRECTORY PROGRAM [ARGUMENT ...]
"""

import ctypes
import os
import select
import signal
import sys
import threading
from contextlib import suppress

CONTROL_SOCKET = 0
PR_SET_CHILD_SUBREAPER = 36


def main(worker: str, environment_fd: str, directory: str, *argv: str) -> int:
    with open(int(environment_fd), "rb") as file:
        env = dict(pair.split(b"=", 1) for pair in file.read().split(b"\0")[:-1])
    os.chdir(directory)
    if sys.platform == "linux":
        # Daemons leave their process group, but orphans now become our children.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.write(CONTROL_SOCKET, b"\n")
    if not os.read(CONTROL_SOCKET, 1):
        return 1
    shell = os.posix_spawn(
        argv[0],
        argv,
        env,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setpgroup=0,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
    )
    signal.signal(signal.SIGTERM, lambda *_: _kill(shell))
    threading.Thread(target=_watch, args=(int(worker), shell), daemon=True).start()
    while (exited := os.wait())[0] != shell:
        pass
    _kill(-shell)
    _kill_orphans()
    code = os.waitstatus_to_exitcode(exited[1])
    return code if code >= 0 else 128 - code


def _watch(worker: int, shell: int) -> None:
    """Kill the shell once the worker has died or closed the control socket."""
    # A fork of the worker can hold the socket open after the worker itself has died.
    while os.getppid() == worker and not select.select([CONTROL_SOCKET], [], [], 0.1)[0]:
        pass
    _kill(shell)


def _kill_orphans() -> None:
    """Kill and reap what the command left running, including processes that those leave."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                if not [child for child in _children() if _kill(child)]:
                    return
                os.wait()


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else []):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return False
    return True


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
