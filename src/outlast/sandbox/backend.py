"""The interface of a back end, and the plan from which a back end starts a sandbox."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from outlast.sandbox.memory import memory_left
from outlast.state.sandbox import ResourceLimits
from outlast.supervisor.main import SCRATCH
from outlast.workspace.mapped_writes import HeldFiles

WORKSPACE, HOME = "/workspace", "/home/outlast"


class Mount(NamedTuple):
    """Shows the host's path `source` at `target` in a sandbox. A symlink points to `source`."""

    kind: Literal["writable", "read-only", "symlink", "empty"]
    target: str
    source: str = ""


class Plan(NamedTuple):
    """The files, the network and the limits of a sandbox that is about to start."""

    mounts: Sequence[Mount] = ()
    root: Path | None = None
    """A writable root. Without one, the sandbox has only its mounts."""
    host_network: bool = False
    limits: ResourceLimits = ResourceLimits()
    lock_fd: int | None = None
    """The working copy's lock. The sandbox inherits it, and so holds it until the sandbox ends."""
    memory_image: Path | None = None
    """A directory that `Backend.save_memory` wrote, from which the processes are restored."""


class Launch(NamedTuple):
    """The command that starts a supervisor, with the channel on its stdin and stdout."""

    argv: Sequence[str]
    env: Mapping[str, str] = {}
    fds: Sequence[int] = ()


class Backend:
    """A way to isolate processes. An instance serves one sandbox."""

    name: ClassVar[str]
    isolates: ClassVar[bool] = True
    has_host_network: ClassVar[bool] = True
    """Whether a sandbox can share the worker's network."""
    can_pause: ClassVar[bool] = False
    """Whether the back end has `pause`. If not, the supervisor freezes processes with SIGSTOP."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def launch(self) -> AbstractContextManager[Launch]:
        """Returns a context manager that gives the command to run, and cleans up afterwards.

        Enter it on the thread that will run the command.
        """
        raise NotImplementedError

    @staticmethod
    def explain(reason: str) -> str:
        """Returns the message for a sandbox that could not start, including how to fix that."""
        raise NotImplementedError

    def kill(self, process: subprocess.Popen[bytes]) -> None:
        """Ends a sandbox whose supervisor does not answer."""
        process.kill()

    def memory_left(self, process: subprocess.Popen[bytes]) -> int:
        """How many bytes the sandbox is below its limit, or less than 0 if it is above."""
        return memory_left(self.plan.limits.memory, process.pid, SCRATCH if self.isolates else ())

    def max_processes(self) -> int:
        """The `RLIMIT_NPROC` for the supervisor to set, or 0 for none.

        Only a sandbox with its own kernel counts its processes separately from the user's others.
        """
        return 0

    def pause(self, process: subprocess.Popen[bytes]) -> HeldFiles:
        """Stops the whole sandbox. Returns the files that it holds open, by their paths inside."""
        raise NotImplementedError

    def resume(self) -> None:
        raise NotImplementedError

    def save_memory(self, directory: Path) -> None:
        """Writes a paused sandbox's memory into a directory. The sandbox stays paused."""
        raise NotImplementedError

    def inherited_fds(self) -> list[int]:
        return [] if self.plan.lock_fd is None else [self.plan.lock_fd]


def error_tail(text: bytes) -> str:
    """The end of a program's error output, for a message."""
    return os.fsdecode(text[-1000:]).strip()
