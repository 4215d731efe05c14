"""The two sources of programs. Each installs a package into a folder, with its programs in `bin`.

Both raise `OSError` or `CalledProcessError` on a machine where they cannot work.
"""

import platform
import subprocess
import tempfile
from pathlib import Path

from bootstrap.packages import Package

# These are tied to the system's own loader, so a newer copy would not load.
_NEVER_UNPACKED = ("libc6_", "libc-bin_")

_BACKPORTS = "bookworm-backports"

# The launcher names no absolute path, so that its folder can be copied.
_LAUNCHER = """\
#!/bin/sh
top=$(dirname "$(dirname "$(readlink -f "$0")")")
export LD_LIBRARY_PATH="{libraries}" FONTCONFIG_FILE="$top/fonts.conf"
exec "$top/{program}" {flags} "$@"
"""
_FONTS = """\
<fontconfig>
  <dir prefix="relative">usr/share/fonts</dir>
  <dir>/usr/share/fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
</fontconfig>
"""


def run(*command: str | Path) -> None:
    """Runs a command quietly. A failure's `output` has what it printed."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    subprocess.run(command, check=True, text=True, errors="replace", **streams)


def from_conda(package: Package, folder: Path) -> None:
    conda_create(folder, package.conda)


def conda_create(folder: Path, *names: str) -> None:
    channel = "--override-channels", "--channel", "conda-forge"
    run("micromamba", "create", "--yes", "--quiet", "--prefix", folder, *channel, *names)


def from_debian(package: Package, folder: Path) -> None:
    unpack_debian(package.debian.split(), folder, backport=package.backport)
    libraries = sorted({path.parent for path in folder.glob("**/*-linux-*/**/lib*.so*")})
    (folder / "fonts.conf").write_text(_FONTS)
    (folder / "bin").mkdir(exist_ok=True)
    for name in package.programs:
        program, entry = _executable(folder, name), folder / "bin" / name
        if libraries or package.flags:
            places = ":".join(f"$top/{path.relative_to(folder)}" for path in libraries)
            entry.write_text(
                _LAUNCHER.format(libraries=places, program=program, flags=package.flags)
            )
            entry.chmod(0o755)
        else:
            entry.symlink_to(".." / program)


def unpack_debian(names: list[str], folder: Path, *, backport: bool = False) -> None:
    """Unpacks Debian packages, with those of their dependencies that the system lacks."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        apt = _own_apt(scratch)
        if backport and platform.freedesktop_os_release().get("VERSION_CODENAME") == "bookworm":
            Path(scratch, "more.list").write_text(f"deb {debian_mirror()} {_BACKPORTS} main\n")
            apt += ["-o", f"Dir::Etc::SourceList={scratch}/more.list"]
            names = [f"{name}/{_BACKPORTS}" for name in names]
        run(*apt, "update")
        run(*apt, "install", "--download-only", "--no-install-recommends", "--reinstall", *names)
        for archive in Path(scratch, "archives").glob("*.deb"):
            if not archive.name.startswith(_NEVER_UNPACKED):
                run("dpkg-deb", "--extract", archive, folder)


def debian_mirror() -> str:
    """The address from which this system gets Debian's packages."""
    targets = "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"
    listed = subprocess.run(["apt-get", *targets], capture_output=True, text=True, check=True)
    for address, release in map(str.split, listed.stdout.splitlines()):
        if address.endswith("/debian/") and "-" not in release:
            return address
    raise FileNotFoundError("This system has no source of Debian's packages.")


def _own_apt(scratch: str) -> list[str]:
    """With lists and a cache of its own, apt changes nothing in the system."""
    for directory in "lists", "archives":
        Path(scratch, directory, "partial").mkdir(parents=True)
    apt = ["apt-get", "--quiet", "--yes", "-o", "Debug::NoLocking=1"]
    apt += ["-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
    return [*apt, "-o", f"Dir::Cache::Archives={scratch}/archives"]


def _executable(folder: Path, name: str) -> Path:
    """Looks in usr/lib first, since usr/bin may hold only a script with the system's paths."""
    for place in "usr/lib/postgresql/*/bin", "usr/lib/*", "usr/sbin", "usr/bin":
        for path in folder.glob(f"{place}/{name}"):
            if path.is_file():
                return path.relative_to(folder)
    raise FileNotFoundError(f"The package has no program named {name}.")
