"""Decides which files a sandbox can see."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from outlast.sandbox.backend import Mount
from outlast.sandbox.interpreter import TOP
from outlast.workspace.disk import grant_access, remove

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store")
PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
# Under a worker that is root, file permissions would not keep a command out of these.
SECRETS = ("shadow", "shadow-", "gshadow", "gshadow-", "ssh", "ssl/private", "sudoers.d")
RESOLVER_FILES = ("/etc/resolv.conf", "/etc/hosts")
ROOT_CAPABILITIES = (
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_NET_BIND_SERVICE",
    "CAP_SETFCAP",
)
"""What root may do in an image. None of these can change a mount, or trace the supervisor."""
KERNEL_PLACES = ("/proc", "/sys", "/dev", "/tmp", "/var/tmp", TOP)
"""Where a back end mounts its own filesystems, whatever the plan says."""


def host_system(hide: Sequence[Path], *, host_network: bool) -> list[Mount]:
    """The host's programs, read-only, for a run that has no image."""
    mounts = [
        Mount("symlink", path, os.readlink(path))
        if os.path.islink(path)
        else Mount("read-only", path, path)
        for path in filter(os.path.lexists, SYSTEM)
    ]
    return [*mounts, *_mounts_that_hide(hide), *(_resolver_links() if host_network else ())]


def host_resolver() -> list[Mount]:
    """Mounts the host's resolver files in an image, for a sandbox on the host's network."""
    files = filter(os.path.exists, RESOLVER_FILES)
    return [Mount("read-only", file, os.path.realpath(file)) for file in files]


def visible_path() -> str:
    """`PATH` for a run with no image: the visible parts of the worker's, then the usual ones."""
    visible = [entry for entry in os.get_exec_path() if _is_in_system(Path(entry))]
    return ":".join(dict.fromkeys([*visible, *PATH]))


def make_mount_points(root: Path, mounts: Iterable[Mount]) -> None:
    """Gives a writable root a plain directory or file for each mount.

    A command may have put a symlink there, which the back end would follow on the host.
    """
    places = {mount.target: os.path.isfile(mount.source) for mount in mounts}
    for target, is_file in (dict.fromkeys(KERNEL_PLACES, False) | places).items():
        path, names = root, Path(target).parts[1:]
        for depth, name in enumerate(names, 1):
            path = _make_plain(path / name, is_file=is_file and depth == len(names))


def adopt_directory(root: Path, place: str, directory: Path) -> None:
    """Moves what an image has at `place` into the empty directory that will be mounted there."""
    make_mount_points(root, [Mount("writable", place)])
    if not os.listdir(directory):
        for path in [*(root / place.lstrip("/")).iterdir()]:
            path.rename(directory / path.name)


def ensure_hosts_file(root: Path) -> None:
    """Writes `/etc/hosts` if it is empty or missing. Images expect Docker to fill it in."""
    hosts = _make_plain(_make_plain(root / "etc", is_file=False) / "hosts", is_file=True)
    if not hosts.stat().st_size:
        hosts.write_text("127.0.0.1 localhost\n::1 localhost\n")


def _make_plain(path: Path, *, is_file: bool) -> Path:
    """Makes `path` a regular file or a directory, and replaces anything else that is there."""
    if os.path.lexists(path):
        mode = path.lstat().st_mode
        if stat.S_ISREG(mode) if is_file else stat.S_ISDIR(mode):
            grant_access(os.fsencode(path), mode, 0 if is_file else stat.S_IRWXU)
            return path
        remove(os.fsencode(path))
    if is_file:
        path.touch()
    else:
        path.mkdir()
    return path


def _mounts_that_hide(hide: Sequence[Path]) -> Iterator[Mount]:
    """Hides the private paths that lie in system directories. No others are visible anyway."""
    secrets = [Path("/etc", name) for name in SECRETS]
    paths = {Path(os.path.realpath(path)) for path in (*hide, *secrets)}
    # Some service accounts have a directory of programs for a home.
    if (home := os.path.realpath(os.path.expanduser("~"))) not in PATH:
        paths.add(Path(home))
    paths = {path for path in paths if _is_in_system(path) and _worker_can_open(path)}
    for path in sorted(paths):
        if paths.isdisjoint(path.parents):
            place = str(path)
            yield Mount("empty", place) if path.is_dir() else Mount("read-only", place, os.devnull)


def _worker_can_open(path: Path) -> bool:
    """A path that the worker cannot open needs no hiding, and gVisor could not mount over it."""
    return os.access(path, os.R_OK) or (os.path.isdir(path) and os.access(path, os.X_OK))


def _resolver_links() -> list[Mount]:
    """Shows the resolver's files wherever their symlinks lead."""
    mounts: dict[Path, Mount] = {}
    for file in filter(os.path.exists, RESOLVER_FILES):
        for link in _symlinks_on_the_way(Path(file)):
            mounts[link] = Mount("symlink", str(link), os.readlink(link))
        target = os.path.realpath(file)
        mounts[Path(target)] = Mount("read-only", target, target)
    return [m for place, m in mounts.items() if not (_is_in_system(place) or str(place) in SYSTEM)]


def _symlinks_on_the_way(path: Path) -> Iterator[Path]:
    """Yields each symlink that is followed to open `path`, which must exist."""
    for place in [*reversed(path.parents), path]:
        if place.is_symlink():
            link = place.parent.resolve() / place.name
            yield link
            yield from _symlinks_on_the_way(link.parent / link.readlink())


def _is_in_system(path: Path) -> bool:
    return any(str(parent) in SYSTEM for parent in path.parents)
