"""What the journal records about a run's sandbox."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

Ram = Literal["pause", "call"]

OUTPUT = "shell.output"
"""The event that has a command's output while it runs."""

SNAPSHOT_TASK = "outlast.snapshot"
"""A run of this task only keeps files for the sandbox service, until someone deletes it."""

NO_ISOLATION, NAMESPACES, GVISOR = range(3)
"""How much isolation a run needs, and a worker can give. Each includes those before it."""


class SandboxOptions(NamedTuple):
    """What was chosen when the run was created."""

    gvisor: bool = False
    image: str | None = None
    """As it was named. Its files are in the run's snapshots."""
    env: Mapping[str, str] = {}
    """The image's own variables."""
    ram: Ram | None = None

    @property
    def isolation(self) -> int:
        return GVISOR if self.gvisor else NAMESPACES if self.image else NO_ISOLATION


class ResourceLimits(NamedTuple):
    """What one sandbox may use. 0 is no limit. Only gVisor limits the last two."""

    memory: int = 0
    cpus: int = 0
    processes: int = 0


class ServiceSpec(NamedTuple):
    """What it takes to start a service again."""

    name: str
    command: str
    port: int | None = None
    ready_timeout: float = 60
    network: bool | Sequence[str] = False
    env: Mapping[str, str | None] = {}
    """None stands for a value that is not recorded. Replay gives it, as it repeats the call."""
    from_worker: Sequence[str] = ()
    """The variables among those whose values are the worker's own."""
