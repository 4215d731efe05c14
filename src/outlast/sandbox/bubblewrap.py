"""Starts a command under bubblewrap, and decides what it can see there."""

import json
import os
import shutil
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from outlast.sandbox.process import (
    NotStarted,
    Stop,
    Supervisor,
    hidden_arguments,
    supervise,
    unnamed_file,
)
from outlast.workspace import WorkingCopy

WORKSPACE, HOME = "/workspace", "/home/outlast"
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store")
PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
# Under a worker that is root, file permissions would not keep a command out of these.
SECRETS = ("shadow", "shadow-", "gshadow", "gshadow-", "ssh", "ssl/private", "sudoers.d")
ISOLATION = "--unshare-all --as-pid-1 --die-with-parent --new-session --cap-drop ALL"
SCRATCH = "--proc /proc --dev /dev --tmpfs /tmp --tmpfs /var/tmp"
IN_MEMORY = ("/dev", "/tmp", "/var/tmp")
# The supervisor is process 1, so the kernel reports its exit only once all the others are gone.
SUPERVISOR = 'echo >&0 && read -r go && "$@" </dev/null; exit $?'
RESOLVER_FILES = ("/etc/resolv.conf", "/etc/hosts")
APPARMOR_PROFILE = "bwrap-userns-restrict"
APPARMOR_ERRORS = ("setting up uid map: Permission denied", "loopback: Failed RTM_NEW")
"""What bubblewrap prints when it may make a user namespace, but has no capabilities in it."""


def sandbox_problem() -> str | None:
    """Try the sandbox. Return None if it works here, or else the reason and the cure."""
    try:
        with _supervisor(_system_options(), ["true"], []) as supervisor:
            supervise(supervisor, None, Stop())
    except (NotStarted, OSError) as error:
        return explain_start_failure(error)
    return None


def explain_start_failure(error: Exception) -> str:
    reason = str(error).rstrip(".")
    if any(words in reason for words in APPARMOR_ERRORS):
        cure = (
            "On Ubuntu 24.04, AppArmor stops bubblewrap until its profile is loaded:\n"
            "  sudo apt install apparmor-profiles\n"
            f"  sudo cp /usr/share/apparmor/extra-profiles/{APPARMOR_PROFILE} /etc/apparmor.d/\n"
            f"  sudo apparmor_parser -r /etc/apparmor.d/{APPARMOR_PROFILE}\n"
            "Elsewhere, allow user namespaces."
        )
    elif shutil.which("bwrap"):
        cure = "It needs a Linux, and a container if it is in one, that allows user namespaces."
    else:
        cure = "Install it: sudo apt install bubblewrap, or sudo dnf install bubblewrap."
    return (
        f"The sandbox cannot start: {reason}. {cure} "
        "To run commands without any isolation, add: --sandbox none"
    )


@contextmanager
def sandboxed(
    argv: Sequence[bytes],
    copy: WorkingCopy,
    env: Mapping[str, str],
    *,
    network: bool,
    hide: Sequence[Path],
) -> Iterator[Supervisor]:
    """Prepare the supervisor of a command that can write only to the copy and to scratch space."""
    options = [
        *_system_options(),
        *_hiding_options([*hide, copy.workdir]),
        *(_network_options() if network else []),
    ]
    options += ["--bind", str(copy.path), WORKSPACE, "--bind", str(copy.home), HOME]
    options += ["--remount-ro", "/", "--chdir", WORKSPACE]
    for name, value in {"HOME": HOME, "PATH": _search_path(), **env}.items():
        options += ["--setenv", name, value]
    with _supervisor(options, argv, [copy.lock_fd]) as supervisor:
        yield supervisor


@contextmanager
def _supervisor(
    options: list[str], argv: Sequence[str | bytes], fds: list[int]
) -> Iterator[Supervisor]:
    program = shutil.which("bwrap")
    if program is None:
        raise NotStarted("bwrap is not installed")
    with unnamed_file() as info, hidden_arguments(options) as options_fd:

        def kill() -> None:
            with suppress(ProcessLookupError):
                os.kill(json.loads(os.pread(info.fileno(), 4096, 0))["child-pid"], signal.SIGKILL)

        start = [program, "--args", str(options_fd), "--info-fd", str(info.fileno())]
        inside = ["/bin/sh", "-c", SUPERVISOR, "sh", *argv]
        yield Supervisor([*start, *inside], {}, [options_fd, info.fileno(), *fds], kill, IN_MEMORY)


def _system_options() -> list[str]:
    options = [*ISOLATION.split(), *SCRATCH.split()]
    for directory in SYSTEM:
        if os.path.islink(directory):
            options += ["--symlink", os.readlink(directory), directory]
        else:
            options += ["--ro-bind-try", directory, directory]
    return options


def _hiding_options(hide: Sequence[Path]) -> Iterator[str]:
    """Yield the options that cover private paths inside the system directories.

    A path outside those directories needs no cover, since it is never mounted.
    """
    secrets = [Path("/etc", name) for name in SECRETS]
    paths = {Path(os.path.realpath(path)) for path in (*hide, *secrets)}
    # Some service accounts have a directory of programs for a home.
    if (home := os.path.realpath(os.path.expanduser("~"))) not in PATH:
        paths.add(Path(home))
    paths = {path for path in paths if _is_in_system(path) and os.path.exists(path)}
    for path in sorted(paths):
        if paths.isdisjoint(path.parents):
            if path.is_dir():
                yield from ("--tmpfs", str(path), "--remount-ro", str(path))
            else:
                yield from ("--ro-bind", os.devnull, str(path))


def _network_options() -> list[str]:
    """Share the host's network, and show the resolver's files wherever their symlinks lead."""
    mounts: dict[Path, tuple[str, str]] = {}
    for file in filter(os.path.exists, RESOLVER_FILES):
        for link in _symlinks_on_the_way(Path(file)):
            mounts[link] = "--symlink", os.readlink(link)
        target = os.path.realpath(file)
        mounts[Path(target)] = "--ro-bind-try", target
    options = ["--share-net"]
    for place, mount in mounts.items():
        if not (_is_in_system(place) or str(place) in SYSTEM):
            options += [*mount, str(place)]
    return options


def _symlinks_on_the_way(path: Path) -> Iterator[Path]:
    """Yield each symlink that is followed to open `path`, which must exist."""
    for place in [*reversed(path.parents), path]:
        if place.is_symlink():
            link = place.parent.resolve() / place.name
            yield link
            yield from _symlinks_on_the_way(link.parent / link.readlink())


def _search_path() -> str:
    """Return the command's `PATH`: the worker's directories that it can see, and the usual ones."""
    visible = [entry for entry in os.get_exec_path() if _is_in_system(Path(entry))]
    return ":".join(dict.fromkeys([f"{HOME}/.local/bin", *visible, *PATH]))


def _is_in_system(path: Path) -> bool:
    return any(str(parent) in SYSTEM for parent in path.parents)
