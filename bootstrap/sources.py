"""The two sources of programs. Each installs a package into a folder, with its programs in `bin`.

Both raise `OSError` or `CalledProcessError` on a machine where they cannot work.
"""

import subprocess
import tempfile
from pathlib import Path

from bootstrap.packages import Package

# These are tied to the system's own loader, so a newer copy would not load.
_NEVER_UNPACKED = ("libc6_", "libc-bin_")

# The launcher names no absolute path, so that its folder can be copied.
_LAUNCHER = """\
#!/bin/sh
top=$(dirname "$(dirname "$(readlink -f "$0")")")
export LD_LIBRARY_PATH="{libraries}" FONTCONFIG_FILE="$top/fonts.conf"
exec "$top/{program}" "$@"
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
    channel = "--override-channels", "--channel", "conda-forge"
    run("micromamba", "create", "--yes", "--quiet", "--prefix", folder, *channel, package.conda)


def from_debian(package: Package, folder: Path) -> None:
    unpack_debian(package.debian.split(), folder)
    libraries = sorted({path.parent for path in folder.glob("**/*-linux-*/**/lib*.so*")})
    (folder / "fonts.conf").write_text(_FONTS)
    (folder / "bin").mkdir(exist_ok=True)
    for name in package.programs:
        program, entry = _executable(folder, name), folder / "bin" / name
        if libraries:
            places = ":".join(f"$top/{path.relative_to(folder)}" for path in libraries)
            entry.write_text(_LAUNCHER.format(libraries=places, program=program))
            entry.chmod(0o755)
        else:
            entry.symlink_to(".." / program)


def unpack_debian(names: list[str], folder: Path) -> None:
    """Unpacks Debian packages, with those of their dependencies that the system lacks."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for directory in "lists", "archives":
            Path(scratch, directory, "partial").mkdir(parents=True)
        # With lists and a cache of its own, apt changes nothing in the system.
        apt = ["apt-get", "--quiet", "--yes", "-o", "Debug::NoLocking=1"]
        apt += ["-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
        apt += ["-o", f"Dir::Cache::Archives={scratch}/archives"]
        run(*apt, "update")
        run(*apt, "install", "--download-only", "--no-install-recommends", "--reinstall", *names)
        for archive in Path(scratch, "archives").glob("*.deb"):
            if not archive.name.startswith(_NEVER_UNPACKED):
                run("dpkg-deb", "--extract", archive, folder)


def _executable(folder: Path, name: str) -> Path:
    """Looks in usr/lib first, since usr/bin may hold only a script with the system's paths."""
    for place in "usr/lib/postgresql/*/bin", "usr/lib/*", "usr/sbin", "usr/bin":
        for path in folder.glob(f"{place}/{name}"):
            if path.is_file():
                return path.relative_to(folder)
    raise FileNotFoundError(f"The package has no program named {name}.")
