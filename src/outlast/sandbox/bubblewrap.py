"""Isolates a sandbox with Linux's namespaces, through bubblewrap."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from outlast.sandbox.backend import Backend, Launch, Mount
from outlast.sandbox.interpreter import TOP, in_a_sandbox
from outlast.sandbox.mounts import ROOT_CAPABILITIES

# The supervisor is process 1, so the kernel reports its exit only once all the others are gone.
ISOLATION = "--unshare-all --as-pid-1 --die-with-parent --new-session --cap-drop ALL"
OWN_MOUNTS = f"--proc /proc --dev /dev --tmpfs /tmp --tmpfs /var/tmp --tmpfs {TOP}"
APPARMOR_PROFILE = "bwrap-userns-restrict"
APPARMOR_ERRORS = ("setting up uid map: Permission denied", "loopback: Failed RTM_NEW")
"""What bubblewrap prints when it may make a user namespace, but has no capabilities in it."""


class Bubblewrap(Backend):
    name = "bubblewrap"

    @contextmanager
    def launch(self) -> Iterator[Launch]:
        if (program := shutil.which("bwrap")) is None:
            raise FileNotFoundError("bwrap is not installed")
        # The options go in a file, because they name the host's paths and commands can read process
        # 1's arguments. `os.memfd_create` would do, but conda's builds of Python lack it.
        with tempfile.TemporaryFile() as info, tempfile.TemporaryFile() as args:
            args.writelines(os.fsencode(option) + b"\0" for option in self._options())
            args.seek(0)
            self._info = info.fileno()
            argv = [program, "--args", str(args.fileno()), "--info-fd", str(self._info)]
            fds = [args.fileno(), self._info, *self.inherited_fds()]
            yield Launch([*argv, *in_a_sandbox().argv], {}, fds)

    def kill(self, process: subprocess.Popen[bytes]) -> None:
        with suppress(ProcessLookupError, ValueError):
            os.kill(json.loads(os.pread(self._info, 4096, 0))["child-pid"], signal.SIGKILL)
            return
        process.kill()

    @staticmethod
    def explain(reason: str) -> str:
        if any(words in reason for words in APPARMOR_ERRORS):
            cure = (
                "On Ubuntu 24.04, AppArmor stops bubblewrap until its profile is loaded:\n"
                "  sudo apt install apparmor-profiles\n"
                "  sudo cp /usr/share/apparmor/extra-profiles/"
                f"{APPARMOR_PROFILE} /etc/apparmor.d/\n"
                f"  sudo apparmor_parser -r /etc/apparmor.d/{APPARMOR_PROFILE}\n"
                "Elsewhere, allow user namespaces."
            )
        elif shutil.which("bwrap"):
            cure = "It needs a Linux, and a container if it is in one, that allows user namespaces."
        else:
            cure = "Install it: sudo apt install bubblewrap, or sudo dnf install bubblewrap."
        return (
            f"The sandbox cannot start: {reason}. {cure} "
            "To run commands without any isolation, add --sandbox none, or set OUTLAST_SANDBOX=none"
        )

    def _options(self) -> Iterator[str]:
        plan, interpreter = self.plan, in_a_sandbox()
        yield from ISOLATION.split()
        if plan.host_network:
            yield "--share-net"
        if plan.root:
            yield from ("--unshare-user", "--uid", "0", "--gid", "0", "--bind", str(plan.root), "/")
            for capability in ROOT_CAPABILITIES:
                yield from ("--cap-add", capability)
        yield from OWN_MOUNTS.split()
        for mount in (*interpreter.mounts, *plan.mounts):
            yield from _mount_options(mount)
        yield from ("--remount-ro", TOP, "--chdir", "/")
        if not plan.root:
            yield from ("--remount-ro", "/")
        for name, value in interpreter.env.items():
            yield from ("--setenv", name, value)


def _mount_options(mount: Mount) -> tuple[str, ...]:
    if mount.kind == "empty":
        return "--tmpfs", mount.target, "--remount-ro", mount.target
    flag = {"writable": "--bind", "read-only": "--ro-bind-try", "symlink": "--symlink"}[mount.kind]
    return flag, mount.source, mount.target
