"""Starts the sandboxes of one working copy, and decides what their processes can see."""

import os
import stat
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from outlast._processes import OpenFile
from outlast.sandbox import mounts, proxy
from outlast.sandbox.allow_list import AllowList
from outlast.sandbox.backend import HOME, WORKSPACE, Backend, Mount, Plan
from outlast.sandbox.bubblewrap import Bubblewrap
from outlast.sandbox.gvisor import GVisor
from outlast.sandbox.interpreter import TOP
from outlast.sandbox.sandbox import Sandbox
from outlast.sandbox.secrets import Secrets
from outlast.sandbox.unisolated import Unisolated
from outlast.state.errors import SandboxError, UsageError
from outlast.state.sandbox import ResourceLimits
from outlast.workspace import WorkingCopy
from outlast.workspace.disk import inode
from outlast.workspace.mapped_writes import HeldFiles

BACKENDS: dict[str, type[Backend]] = {kind.name: kind for kind in (Bubblewrap, GVisor, Unisolated)}
ENV = {"LANG": "C.UTF-8", "TERM": "dumb"}
APT_CONFIG = f"{TOP}/code/outlast/sandbox/apt.conf"

Network = bool | Sequence[str]


def sandbox_problem(name: str = "bubblewrap") -> str | None:
    """Tries a back end. Returns None if it works here, or else why not and how to fix that."""
    try:
        Sandbox(BACKENDS[name](Plan())).close()
    except SandboxError as error:
        return str(error)
    return None


class Host:
    """Starts and tracks the sandboxes of one working copy.

    `hide` lists the worker's paths that no sandbox may show. `image_env` has the image's variables.
    `workspace` and `home` are the paths at which a sandbox shows those two directories.
    """

    def __init__(
        self,
        backend: str,
        copy: WorkingCopy,
        *,
        hide: Sequence[Path] = (),
        limits: ResourceLimits = ResourceLimits(),  # noqa: B008 (it is immutable)
        image_env: Mapping[str, str] = {},
        secrets: Secrets | None = None,
        workspace: str = WORKSPACE,
        home: str = HOME,
    ) -> None:
        self.backend, self.limits, self.secrets = BACKENDS[backend], limits, secrets or Secrets()
        self._copy, self._hide, self._image_env = copy, [*hide, copy.workdir], image_env
        if copy.root and not self.backend.isolates:
            raise SandboxError("This run has an image, which needs a sandbox. Drop: --sandbox none")
        self.workspace = workspace if self.backend.isolates else str(copy.path)
        self._home = home if self.backend.isolates else str(copy.home)
        self._directories = {self._home: copy.home, self.workspace: copy.path}
        """The worker's path of each writable directory, by its path inside a sandbox."""
        self._live: dict[Sandbox, list[tuple[int, int]]] = {}
        """Each sandbox, with the inodes of the directories that it has mounted."""
        self._lock = threading.RLock()
        self._is_closed = False

    def open(self, *, host_network: bool = False, memory_image: Path | None = None) -> Sandbox:
        with self._lock, self._others_frozen():
            if self._is_closed:
                raise SandboxError("The run is leaving this worker, so no sandbox may start.")
            try:
                inodes = self._prepare_directories()
                plan = self._plan(host_network)._replace(memory_image=memory_image)
            except OSError as error:
                raise SandboxError(self.backend.explain(str(error))) from error
            self._live = {old: held for old, held in self._live.items() if not old.ended.done()}
            self._live[sandbox := Sandbox(self.backend(plan))] = inodes
        return sandbox

    def is_usable(self, sandbox: Sandbox) -> bool:
        """Whether a sandbox is alive, and no step has replaced a directory that it has mounted."""
        try:
            return not sandbox.ended.done() and self._live[sandbox] == self._prepare_directories()
        except OSError:
            return False

    def close(self) -> None:
        """Kills every sandbox, and refuses to start any more."""
        self._is_closed = True
        with self._lock:
            for sandbox in self._live:
                sandbox.close()

    def shares_network(self, network: Network) -> bool:
        """Whether a process with this `network=` runs on the worker's own network."""
        if self.backend.isolates:
            wants_all = bool(network) and not isinstance(network, Sequence)
            return wants_all and self.backend.has_host_network
        if isinstance(network, Sequence):
            raise UsageError(
                "A list of hosts cannot be enforced under --sandbox none. Use a sandbox, or "
                "allow the whole network."
            )
        return True

    def open_proxy(self, sandbox: Sandbox, network: Network, port: int = 0) -> int:
        """Serves the HTTP proxy on a sandbox's loopback. Returns its port, or 0 if none is needed.

        Pass `port` for a restored sandbox, whose supervisor is already listening there.
        """
        if not network or sandbox.plan.host_network:
            return 0
        allowed = AllowList(network if isinstance(network, Sequence) else ["*"])
        handler = partial(proxy.serve, allowed, sandbox.connect)
        if not port:
            return sandbox.listen(0, handler)
        sandbox.handle(port, handler)
        return port

    def environment(self, proxy_port: int = 0) -> dict[str, str]:
        """The variables that every process gets."""
        if self._copy.root:
            env = {"PATH": ":".join(mounts.PATH), "APT_CONFIG": APT_CONFIG, **self._image_env}
        elif self.backend.isolates:
            env = {"PATH": mounts.visible_path()}
        else:
            env = {"PATH": os.pathsep.join(os.get_exec_path())}
        env |= {"HOME": self._home, "PATH": f"{self._home}/.local/bin:{env['PATH']}"}
        return ENV | env | (proxy.variables(proxy_port) if proxy_port else {})

    def freeze(self, sandboxes: Sequence[Sandbox]) -> HeldFiles:
        """Freezes the sandboxes. Returns the files that they hold open, by the worker's paths."""
        held = HeldFiles([], [])
        for sandbox in sandboxes:
            for ours, theirs in zip(held, sandbox.freeze(), strict=True):
                ours.extend(map(self._with_workers_path, theirs))
        return held

    def _with_workers_path(self, file: OpenFile) -> OpenFile:
        for inside, outside in [*self._directories.items(), ("", self._copy.root or "")]:
            if file.path.startswith((prefix := os.fsencode(inside)) + b"/"):
                return file._replace(path=os.fsencode(outside) + file.path.removeprefix(prefix))
        return file

    def _plan(self, host_network: bool) -> Plan:
        root = self._copy.root
        shown = [
            Mount("writable", inside, str(outside)) for inside, outside in self._directories.items()
        ]
        if root:
            shown += mounts.host_resolver() if host_network else ()
            mounts.make_mount_points(root, shown)
            mounts.ensure_hosts_file(root)
        elif self.backend.isolates:
            shown = [*mounts.host_system(self._hide, host_network=host_network), *shown]
        return Plan(shown, root, host_network, self.limits, self._copy.lock_fd)

    @contextmanager
    def _others_frozen(self) -> Iterator[None]:
        """Freezes the other sandboxes that share the run's root, for the length of a block.

        Their processes could otherwise replace a mount point while a new sandbox is mounting on it.
        """
        others = [other for other in self._live if self._copy.root and not other.is_frozen]
        try:
            self.freeze(others)
            yield
        finally:
            for other in others:
                other.thaw()

    def _prepare_directories(self) -> list[tuple[int, int]]:
        """Makes sure that a sandbox can enter each writable directory. Returns their inodes."""
        return [
            _make_enterable(path) for path in (*self._directories.values(), self._copy.root) if path
        ]


def _make_enterable(directory: Path) -> tuple[int, int]:
    """Recreates a directory that a command removed, or restores its permission to enter.

    The mode matters even if the worker is root, since a sandbox has no capabilities.
    """
    if not os.path.lexists(directory):
        directory.mkdir()
    status = directory.lstat()
    if not status.st_mode & stat.S_IXUSR:
        directory.chmod(stat.S_IMODE(status.st_mode) | stat.S_IXUSR)
    return inode(status)
