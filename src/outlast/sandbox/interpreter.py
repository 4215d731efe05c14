"""Lets the supervisor run on the worker's own Python, in a root that has none."""

import importlib
import os
import re
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3

from outlast.sandbox.backend import Mount

TOP = "/.outlast"
"""The read-only directory that holds everything that outlast adds to a sandbox."""
PACKAGE = Path(__file__).parents[1]
EXTENSIONS = "_ctypes _json _socket _struct array fcntl math resource select termios"
"""The compiled modules that the supervisor imports. Their libraries must be mounted too."""
LIBRARY = re.compile(r"^\s+(?:(\S+) => )?(/.+) \(0x", re.MULTILINE)
"""Matches a line of `ldd`'s output: a library's name, if it has one, and its path."""
START = "import sys; sys.path.append(sys.argv[2]); from outlast.supervisor.main import main; main()"


class Interpreter(NamedTuple):
    """How to start the supervisor, and the mounts that this needs."""

    argv: list[str]
    env: dict[str, str]
    mounts: list[Mount]


def on_the_host() -> Interpreter:
    """For a supervisor that is not isolated, and so sees the worker's files."""
    argv = [sys.executable, "-I", "-S", "-X", "utf8", "-c", START]
    return Interpreter([*argv, str(os.getpid()), str(PACKAGE.parent)], dict(os.environ), [])


@cache
def in_a_sandbox() -> Interpreter:
    """For an isolated supervisor, which finds Python and its libraries mounted under `TOP`.

    The command line avoids the word `python`, because commands often run `pkill -f python`.
    """
    program, library = os.path.realpath(sys.executable), Path(sysconfig.get_path("stdlib"))
    inner_library = f"{TOP}/home/{sys.platlibdir}/{library.name}"
    mounts = [
        Mount("read-only", f"{TOP}/supervisor", program),
        Mount("read-only", f"{TOP}/code/outlast", str(PACKAGE)),
        Mount("read-only", inner_library, str(library)),
    ]
    if (library / "site-packages").is_dir():
        mounts.append(Mount("empty", f"{inner_library}/site-packages"))
    loader = []
    for name, path in _shared_libraries(program).items():
        mounts.append(Mount("read-only", f"{TOP}/lib/{name}", path))
        if name.startswith("ld-"):
            loader = [f"{TOP}/lib/{name}", "--library-path", f"{TOP}/lib"]
    argv = [*loader, f"{TOP}/supervisor", "-S", "-P", "-B", "-X", "utf8", "-c", START]
    return Interpreter([*argv, "0", f"{TOP}/code"], {"PYTHONHOME": f"{TOP}/home"}, mounts)


@cache
def fingerprint() -> bytes:
    """A digest of the code that a supervisor runs. Saved memory needs the same code to restore."""
    digest = blake3()
    sources = [*sorted(PACKAGE.glob("supervisor/*.py")), PACKAGE / "_processes.py"]
    mounted = (Path(mount.source) for mount in in_a_sandbox().mounts)
    for path in [*sources, *map(Path, _extension_files()), *filter(Path.is_file, mounted)]:
        digest.update_mmap(path)
    return digest.digest()


def _extension_files() -> list[str]:
    files = (
        getattr(importlib.import_module(name), "__file__", None) for name in EXTENSIONS.split()
    )
    return [*filter(None, files)]


def _shared_libraries(program: str) -> dict[str, str]:
    """The paths of the loader and the libraries that the supervisor needs, by their names."""
    listing = subprocess.run(
        ["/usr/bin/ldd", program, *_extension_files()], capture_output=True, text=True
    )
    return {os.path.basename(name or path): path for name, path in LIBRARY.findall(listing.stdout)}
