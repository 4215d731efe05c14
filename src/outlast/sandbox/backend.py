"""What a sandbox is to show, and what each way of isolating one must provide."""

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
    kind: Literal["writable", "read-only", "symlink", "empty"]
    target: str
    source: str = ""


class Plan(NamedTuple):
    """A sandbox to start."""

    mounts: Sequence[Mount] = ()
    root: Path | None = None
    """A writable root. Without one, the sandbox has only its mounts."""
    host_network: bool = False
    limits: ResourceLimits = ResourceLimits()
    lock_fd: int | None = None
    """The working copy's lock, which is to stay held while any of the sandbox is left."""
    memory_image: Path | None = None
    """A directory from `Backend.save_memory`, to go on from."""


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
    """Whether it can stop a whole sandbox. Otherwise the supervisor stops the other processes."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def launch(self) -> AbstractContextManager[Launch]:
        """Prepares the sandbox for the length of a block, on the thread that will start it."""
        raise NotImplementedError

    @staticmethod
    def explain(reason: str) -> str:
        """The message for a sandbox that could not start, with its cure."""
        raise NotImplementedError

    def kill(self, process: subprocess.Popen[bytes]) -> None:
        """Ends a sandbox whose supervisor does not answer."""
        process.kill()

    def memory_left(self, process: subprocess.Popen[bytes]) -> int:
        """How many bytes the sandbox is below its limit, or less than 0 if it is above."""
        return memory_left(self.plan.limits.memory, process.pid, SCRATCH if self.isolates else ())

    def max_processes(self) -> int:
        """The limit for the supervisor to set, if the sandbox's processes are counted apart."""
        return 0

    def pause(self, process: subprocess.Popen[bytes]) -> HeldFiles:
        """Returns the files that the sandbox holds, by their paths in it."""
        raise NotImplementedError

    def resume(self) -> None:
        raise NotImplementedError

    def save_memory(self, directory: Path) -> None:
        """Writes the memory of a paused sandbox, and leaves that as it is."""
        raise NotImplementedError

    def inherited_fds(self) -> list[int]:
        return [] if self.plan.lock_fd is None else [self.plan.lock_fd]


def last_words(text: bytes) -> str:
    """The end of a program's error output, for a message."""
    return os.fsdecode(text[-1000:]).strip()
