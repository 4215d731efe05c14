"""Isolates a sandbox on gVisor's kernel, which can also save the memory of its processes."""

import itertools
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from outlast._processes import OpenFile, mappable_files, process_tree, shared_maps
from outlast.sandbox.backend import Backend, Launch, Mount, error_tail
from outlast.sandbox.interpreter import TOP, in_a_sandbox
from outlast.sandbox.memory import private_memory
from outlast.sandbox.mounts import ROOT_CAPABILITIES
from outlast.supervisor.descendants import kill_all
from outlast.supervisor.main import SCRATCH
from outlast.workspace.mapped_writes import HeldFiles

OLDEST_RELEASE = "20240729"
ID = "outlast"
"""runsc's name for a sandbox. Each has its own state directory, so all can share one name."""
FLAGS = (
    "--ignore-cgroups",
    "--network=none",  # No other kind of network can be saved. The supervisor relays instead.
    # With these three, every write reaches the host's file at once, where a capture finds it.
    "--overlay2=none",
    "--file-access=shared",
    "--dcache=0",
)
USER_NAMESPACE = ("unshare", "--user", "--map-root-user", "--mount")
"""Lets runsc work without root. Its own `--rootless` mode cannot restore saved memory."""

OWN_PROCESSES = 4
"""How many processes at the top of runsc's tree are gVisor's own, such as its file server and its
kernel. Those below them are stubs for the sandbox's processes.
"""
FILE_SERVER_ROOT = b"/root"
"""The path at which gVisor's file server sees the sandbox's root."""

_first_cpus = itertools.count(os.getpid())


class GVisor(Backend):
    name, has_host_network = "gvisor", False
    can_pause = True  # Under gVisor, SIGSTOP would get some process groups a SIGHUP.

    @contextmanager
    def launch(self) -> Iterator[Launch]:
        program = find_runsc()
        _confine_to_cpus(self.plan.limits.cpus)
        # Not in the workdir, since the path of runsc's socket must be short.
        with tempfile.TemporaryDirectory(prefix="outlast-gvisor-") as bundle:
            self._runsc = [program, f"--root={bundle}/state", *FLAGS]
            Path(bundle, "config.json").write_text(json.dumps(self._config(Path(bundle))))
            image = self.plan.memory_image
            verb = ["restore", f"--image-path={image}"] if image else ["run"]
            argv = ["setpriv", "--pdeathsig=KILL", *USER_NAMESPACE, *self._runsc, *verb]
            env = {"PATH": os.defpath}
            yield Launch([*argv, f"--bundle={bundle}", ID], env, self.inherited_fds())

    @staticmethod
    def explain(reason: str) -> str:
        return (
            f"gVisor cannot start: {reason}. It needs runsc {OLDEST_RELEASE} or later on the PATH "
            "(https://gvisor.dev/docs/user_guide/install/), and a Linux that allows user "
            "namespaces. Put that right, then repeat the command."
        )

    def memory_left(self, process: subprocess.Popen[bytes]) -> int:
        """gVisor's kernel is a child of runsc, and keeps its processes' memory in one file."""
        used = 0
        for pid in itertools.islice(process_tree(process.pid), OWN_PROCESSES):
            if held := _memory_file_size(pid):
                used = held + private_memory(pid)
        return self.plan.limits.memory - used

    def max_processes(self) -> int:
        return self.plan.limits.processes

    def kill(self, process: subprocess.Popen[bytes]) -> None:
        kill_all(process.pid)
        process.kill()

    def pause(self, process: subprocess.Popen[bytes]) -> HeldFiles:
        self._control("pause")
        pids = [*process_tree(process.pid)]
        writable = {file for pid in pids[:OWN_PROCESSES] for file in mappable_files(pid, b"/")}
        # gVisor also maps every running program as shared, but opens those files read-only.
        mapped = writable.intersection(file for pid in pids for file in shared_maps(pid))
        return HeldFiles(*([*map(_in_the_sandbox, files)] for files in (mapped, writable)))

    def resume(self) -> None:
        self._control("resume")

    def save_memory(self, directory: Path) -> None:
        self._control(
            "checkpoint", "--leave-running", "--compression=none", f"--image-path={directory}"
        )

    def _control(self, *words: str) -> None:
        done = subprocess.run(
            [*self._runsc, *words, ID], capture_output=True, start_new_session=True
        )
        if done.returncode:
            raise OSError(error_tail(done.stderr))

    def _config(self, bundle: Path) -> dict[str, Any]:
        """The sandbox, as the OCI runtime specification describes one."""
        plan, interpreter = self.plan, in_a_sandbox()
        root = plan.root or _empty_root(bundle / "root", plan.mounts)
        (empty := bundle / "nothing").mkdir()
        capabilities = ROOT_CAPABILITIES if plan.root else ()
        process = {
            "args": interpreter.argv,
            "env": [f"{name}={value}" for name, value in interpreter.env.items()],
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
            "noNewPrivileges": True,
        }
        mounts = [
            {"destination": "/proc", "type": "proc"},
            *({"destination": path, "type": "tmpfs", "options": ["mode=1777"]} for path in SCRATCH),
            _bind(Mount("read-only", TOP, str(_make_top(bundle / "top", interpreter.mounts)))),
            *(_bind(m, empty) for m in (*interpreter.mounts, *plan.mounts) if m.kind != "symlink"),
        ]
        namespaces = [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]
        return {
            "ociVersion": "1.0.2",
            "hostname": "outlast",
            "root": {"path": str(root), "readonly": not plan.root},
            "process": process,
            "mounts": mounts,
            "linux": {"namespaces": namespaces},
        }


def find_runsc() -> str:
    """Returns the path of runsc. Raises `OSError` if runsc is missing or too old."""
    if (program := shutil.which("runsc")) is None:
        raise FileNotFoundError("runsc is not installed")
    program = os.path.realpath(program)
    if (release := _release_of(program)) < OLDEST_RELEASE:
        raise OSError(f"{program} is release {release or 'unknown'}, which is too old")
    return program


@cache
def _release_of(program: str) -> str:
    found = re.search(
        rb"20\d{6}", subprocess.run([program, "--version"], capture_output=True).stdout
    )
    return found[0].decode() if found else ""


def _in_the_sandbox(file: OpenFile) -> OpenFile:
    return file._replace(path=file.path.removeprefix(FILE_SERVER_ROOT))


def _confine_to_cpus(count: int) -> None:
    """Limits this thread to `count` processors. The sandbox that it starts inherits the limit.

    Sandboxes take the processors in turn. A CPU quota would need privileges.
    """
    cpus = sorted(os.sched_getaffinity(0))
    if 0 < count < len(cpus):
        first = next(_first_cpus) * count
        os.sched_setaffinity(0, {cpus[(first + more) % len(cpus)] for more in range(count)})


def _empty_root(root: Path, mounts: Sequence[Mount]) -> Path:
    """Makes the root of a sandbox that has no image. It holds only the plan's symlinks."""
    root.mkdir()
    for mount in mounts:
        if mount.kind == "symlink":
            (link := root / mount.target.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(mount.source)
    return root


def _make_top(top: Path, mounts: list[Mount]) -> Path:
    """Makes the directory that is mounted at `TOP`, with a mount point for each mount in it.

    Otherwise runsc would create those mount points in the run's own root, which is checkpointed.
    """
    for mount in mounts:
        place = top / Path(mount.target).relative_to(TOP)
        place.parent.mkdir(parents=True, exist_ok=True)
        if os.path.isfile(mount.source):
            place.touch()
        else:
            place.mkdir()
    return top


def _bind(mount: Mount, empty: Path | None = None) -> dict[str, Any]:
    """Returns a mount in the OCI format. An "empty" mount shows the directory `empty`."""
    source = str(empty) if mount.kind == "empty" else mount.source
    options = ["rbind", "rw" if mount.kind == "writable" else "ro"]
    return {"destination": mount.target, "type": "bind", "source": source, "options": options}


def _memory_file_size(pid: int) -> int:
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if os.readlink(link).startswith("/memfd:runsc-memory"):
                    return link.stat().st_blocks * 512
    return 0
