"""Turns an image into the root of a run's first snapshot. Each image is unpacked only once."""

import hashlib
import json
import os
import re
import shutil
import stat
import subprocess
import sys
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from outlast.state.errors import UsageError
from outlast.store.blobs import Staged
from outlast.store.images import Images
from outlast.workspace.capture import stage_top
from outlast.workspace.disk import as_workspace_error
from outlast.workspace.mapped_writes import HeldFiles
from outlast.workspace.mirror import Mirror
from outlast.workspace.node import status_of
from outlast.workspace.scan import Scan
from outlast.workspace.slots import delete_free_slots, delete_slot, take_slot
from outlast.workspace.tree import ROOT, TreeEntry, read_root

TRANSPORT = re.compile(
    r"docker://|(oci|oci-archive|docker-archive|docker-daemon|containers-storage|dir):"
)
LOOKS_LIKE_A_PATH = re.compile(r"^[./~]|\.(tar(\.\w+)?|tgz)$")
EMPTIED = (b"dev", b"proc", b"sys")
"""The directories whose contents are not stored, since a sandbox mounts its own over them."""
ELF, ELF_MACHINE = b"\x7fELF", slice(18, 20)
MAX_LINKS = 40
SETTLED_NS = 2 * 10**9
"""A file that changed more recently than this could change again and keep the same status."""


class Image(NamedTuple):
    """An image whose files have been staged, with its environment variables."""

    key: bytes | None
    """Identifies this version of the image in the store. None if it cannot be identified."""
    root: TreeEntry
    env: dict[str, str]


class _Refused(Exception):
    """The image cannot be used. The message gives the cause, and what to do."""


def stage_image(name: str, staged: Staged, images: Images, workdir: Path) -> Image:
    """Stage an image's files, unless the store has them already.

    `name` is a directory, a tar file, or a reference in skopeo's syntax.
    """
    with _naming_the_image(name), as_workspace_error(f"read the image {name}"):
        key, unpack = _identify(name)
        if key and (stored := images.find(key)):
            staged.rely_on(stored.snapshot)
            if root := read_root(images.blobs, stored.snapshot).root:
                return Image(key, root, dict(stored.env))
        with _scratch_directory(workdir) as scratch:
            directory, env = unpack(scratch)
            _check_shell(directory)
            is_ours = directory.is_relative_to(scratch)
            return Image(key, _capture(directory, staged, is_ours), env)


def check_image_name(name: str) -> None:
    """Raise `UsageError` if an image cannot be used, as far as that shows without reading it."""
    with _naming_the_image(name):
        if not os.path.exists(os.path.expanduser(name)):
            _check_reference(name)


@contextmanager
def _naming_the_image(name: str) -> Iterator[None]:
    try:
        yield
    except _Refused as why:
        raise UsageError(f"Cannot use the image {name}: {why}") from None


Unpack = Callable[[Path], tuple[Path, dict[str, str]]]
"""Given a scratch directory, returns the image's root and its variables."""


def _identify(name: str) -> tuple[bytes | None, Unpack]:
    """Return an image's key, and the function that unpacks the image."""
    if os.path.isdir(path := Path(os.path.expanduser(name))):
        if (path / "oci-layout").exists():
            raise _Refused(f"it is an OCI layout, and not a root. Name it as oci:{name}:TAG")
        return _digest_of_statuses(path), lambda _: (path.resolve(), {})
    if os.path.isfile(path):
        return _digest_of_statuses(path), lambda scratch: (_unpack_tar(path, scratch / "root"), {})
    _check_reference(name)
    reference = name if TRANSPORT.match(name) else f"docker://{name}"
    manifest = _run_program("skopeo", "inspect", "--raw", "--", reference)
    key = hashlib.sha256(os.uname().machine.encode() + manifest).digest()
    return key, lambda scratch: _unpack_reference(reference, scratch)


def _check_reference(name: str) -> None:
    """Refuse a name that is not on the disk, unless skopeo and umoci can try it."""
    if LOOKS_LIKE_A_PATH.search(name) and not TRANSPORT.match(name):
        raise _Refused("there is no such file or directory. Correct the path.")
    if not (shutil.which("skopeo") and shutil.which("umoci")):
        raise _Refused("it needs skopeo and umoci. Install them: sudo apt install skopeo umoci")


def _digest_of_statuses(top: Path) -> bytes | None:
    """Hash the status of every file in a tree. Return None if any file has only just changed."""
    digest = hashlib.sha256(os.fsencode(f"{os.uname().nodename} {top.resolve()}"))
    too_recent = time.time_ns() - SETTLED_NS
    waiting = [(os.fsencode(top), os.stat(top))]
    while waiting:
        path, status = waiting.pop()
        if status.st_ctime_ns > too_recent:
            return None
        digest.update(repr(status_of(status)).encode())
        for name in sorted(_names(os.fsencode(top), path)) if stat.S_ISDIR(status.st_mode) else ():
            waiting.append((path + b"/" + name, os.lstat(path + b"/" + name)))
    return digest.digest()


def _names(top: bytes, directory: bytes) -> list[bytes]:
    return [] if directory.removeprefix(top + b"/") in EMPTIED else os.listdir(directory)


def _capture(directory: Path, staged: Staged, is_ours: bool) -> TreeEntry:
    top = os.fsencode(directory)
    mirror = Mirror({ROOT: top}, owned=is_ours, names=lambda path: _names(top, path))
    Scan(mirror, time.time_ns()).run(walk=True, held=HeldFiles([], []))
    return stage_top(staged, mirror, ROOT)


def _unpack_tar(archive: Path, root: Path) -> Path:
    names = _checked_names(archive)
    if "manifest.json" in names or "oci-layout" in names:
        kind = "docker-archive" if "manifest.json" in names else "oci-archive"
        raise _Refused(f"it holds an image's layers, and not a root. Name it as {kind}:{archive}")
    root.mkdir()
    devices = [f"--exclude={prefix}dev/*" for prefix in ("", "./", "/")]
    options = "--same-permissions", "--no-same-owner", "--force-local", "--anchored", *devices
    _run_program("tar", "--extract", f"--file={archive}", f"--directory={root}", *options)
    return root


def _unpack_reference(reference: str, scratch: Path) -> tuple[Path, dict[str, str]]:
    layout = scratch / "layout"
    _run_program("skopeo", "copy", "--", reference, f"oci:{layout}:image")

    def blob(descriptor: dict[str, Any]) -> Path:
        return layout.joinpath("blobs", *descriptor["digest"].split(":"))

    [descriptor] = json.loads((layout / "index.json").read_bytes())["manifests"]
    manifest = json.loads(blob(descriptor).read_bytes())
    config = json.loads(blob(manifest["config"]).read_bytes())
    _check_platform(config)
    for layer in manifest["layers"]:
        _checked_names(blob(layer))
    _run_program(
        "umoci", "raw", "unpack", "--rootless", "--image", f"{layout}:image", f"{scratch}/root"
    )
    variables = (config.get("config") or {}).get("Env") or ()
    return scratch / "root", dict(pair.split("=", 1) for pair in variables if "=" in pair)


def _checked_names(archive: Path) -> set[str]:
    """Return the names in a tar file. Refuse a file that is damaged, or leads outside its root."""
    try:
        with tarfile.open(archive) as tar:
            members = tar.getmembers()
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise _Refused(
            f"it is damaged, or is not a tar file that is plain, gzip, bzip2 or xz ({cause}). "
            "Make it again."
        ) from None
    for member in members:
        for path in (member.name, member.linkname) if member.islnk() else (member.name,):
            if ".." in PurePosixPath(os.path.normpath(path.lstrip("/"))).parts:
                raise _Refused(f"it names {path!r}, which is outside its root. Use another image.")
    return {os.path.normpath(member.name) for member in members}


def _check_platform(config: dict[str, Any]) -> None:
    machine = os.uname().machine
    ours = "linux/" + {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
    if (theirs := f"{config.get('os')}/{config.get('architecture')}") != ours:
        raise _Refused(f"it is for {theirs}, and this machine is {ours}. Use an image for that.")


def _check_shell(root: Path) -> None:
    if not (shell := _resolve(root, "bin/bash") or _resolve(root, "bin/sh")):
        raise _Refused("it has no /bin/sh to run commands with. Use an image that has a shell.")
    with shell.open("rb") as theirs, open(sys.executable, "rb") as ours:
        header = theirs.read(20)
        if header.startswith(ELF) and header[ELF_MACHINE] != ours.read(20)[ELF_MACHINE]:
            machine = os.uname().machine
            raise _Refused(f"it is for another processor. Use an image for {machine}.")


def _resolve(root: Path, path: str) -> Path | None:
    """Return the file that `path` names, following symlinks as if `root` were `/`."""
    found, names, links = root, path.split("/"), 0
    while names and links < MAX_LINKS:
        if (name := names.pop(0)) == "..":
            found = found if found == root else found.parent
        elif (found / name).is_symlink():
            target, links = os.readlink(found / name), links + 1
            found, names = root if target.startswith("/") else found, target.split("/") + names
        else:
            found /= name
    return found if not names and found.is_file() else None


def _run_program(program: str, *arguments: str) -> bytes:
    if not shutil.which(program):
        raise _Refused(f"{program} is not installed. Install it: sudo apt install {program}")
    done = subprocess.run([program, *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-1000:]
        raise _Refused(
            f"it is missing or damaged. Check its name, or get it again. {program}: {said}"
        )
    return done.stdout


@contextmanager
def _scratch_directory(workdir: Path) -> Iterator[Path]:
    """An empty directory to unpack in. What a killed process left of its own is deleted first."""
    workdir.mkdir(mode=0o700, parents=True, exist_ok=True)
    parent = workdir.resolve() / "unpacking"
    delete_free_slots(parent)
    slot = take_slot(parent)
    try:
        yield Path(tempfile.mkdtemp(dir=slot.directory))
    finally:
        delete_slot(slot)
        delete_free_slots(parent)
