"""The workspace's files as steps, by the paths that the sandbox gives them, such as /workspace/x.

A relative path starts at /workspace. What the system refuses is an `OSError` that names the path
as it was given, and a path that leads out of the workspace is one of those: `Outside`.
"""

import contextlib
import errno
import os
import shutil
import stat as modes
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import outlast
from outlast.integrations._common.text_files import NotExact, TextFile
from outlast.sandbox.backend import WORKSPACE

LARGEST_FILE = 64 << 20
HOST_TROUBLE = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE}
"""Errors that are no fault of the path's, and so nothing to tell a model."""
_MAX_LINKS = 40


class Outside(PermissionError):
    """A path leads out of the workspace."""


@dataclass
class Entry:
    """A file or a directory. The name of this class is stored with a step's result."""

    name: str
    is_dir: bool
    size: int | None
    """In bytes, for a regular file."""


@outlast.step(name="files.read", workspace=True)
async def read(path: str) -> bytes:
    with host_path(path) as file:
        if _stat_regular(file).st_size > LARGEST_FILE:
            raise OSError(errno.EFBIG, f"File is over {LARGEST_FILE >> 20} MB")
        return file.read_bytes()


@outlast.step(name="files.write", workspace=True)
async def write(path: str, data: bytes) -> None:
    """Writes a file and makes its missing directories. It writes through a symlink."""
    with host_path(path) as file:
        with contextlib.suppress(FileNotFoundError):
            _stat_regular(file)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)


@outlast.step(name="files.stat", workspace=True)
async def stat(path: str) -> Entry:
    with host_path(path) as file:
        return _entry(PurePosixPath(path).name, file.stat())


@outlast.step(name="files.list", workspace=True)
async def list_dir(path: str) -> list[Entry]:
    with host_path(path) as directory:
        return [_entry_in(path, name) for name in sorted(os.listdir(directory))]


@outlast.step(name="files.make_dir", workspace=True)
async def make_dir(path: str) -> None:
    with host_path(path) as directory:
        directory.mkdir(parents=True, exist_ok=True)


@outlast.step(name="files.remove", workspace=True)
async def remove(path: str) -> None:
    """Removes a file, a directory with all that is in it, or a symlink itself."""
    with host_path(path, follow=False) as file:
        if file == outlast.workspace().resolve():
            raise ValueError("The workspace itself cannot be removed.")
        if modes.S_ISDIR(file.lstat().st_mode):
            shutil.rmtree(file)
        else:
            file.unlink()


@outlast.step(name="files.move", workspace=True)
async def move(source: str, target: str) -> None:
    """Renames a file, and replaces one at `target`. A symlink at either end is not followed."""
    with host_path(source, follow=False) as old, host_path(target, follow=False) as new:
        new.parent.mkdir(parents=True, exist_ok=True)
        old.replace(new)


@outlast.step(name="files.copy", workspace=True)
async def copy(source: str, target: str) -> None:
    """Like `move`, but the source stays."""
    with host_path(source, follow=False) as old, host_path(target, follow=False) as new:
        new.parent.mkdir(parents=True, exist_ok=True)
        if modes.S_ISDIR(old.lstat().st_mode):
            shutil.copytree(old, new, symlinks=True)
        else:
            new.unlink(missing_ok=True)
            shutil.copy(old, new, follow_symlinks=False)


@outlast.step(name="files.exists", workspace=True)
async def exists(path: str) -> bool:
    return _stat_or_none(path) is not None


@outlast.step(name="files.realpath", workspace=True)
async def realpath(path: str) -> str:
    """The path after every symlink that is in the workspace. It need not exist."""
    return str(_resolve(outlast.workspace().resolve(), path, follow=True))


def read_text(file: Path) -> TextFile:
    """Reads a file that `host_path` gave. Raises `NotExact` unless it can be edited as text."""
    if _stat_regular(file).st_size > LARGEST_FILE:
        raise NotExact(f"is over {LARGEST_FILE >> 20} MB. Use the shell for it.")
    return TextFile.decode(file.read_bytes())


def write_text(file: Path, content: str) -> None:
    """Creates or replaces a file that `host_path` gave, in the encoding that it has."""
    try:
        before = read_text(file)
    except (FileNotFoundError, NotExact):  # What was not text has no encoding to keep.
        before = TextFile()
    data = before.rewritten(content)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)


@contextlib.contextmanager
def host_path(path: str, *, follow: bool = True) -> Iterator[Path]:
    """Gives the file on this machine that `path` names. Use it inside a workspace call.

    No link can change between this check and the file's use: workspace calls take turns, and a
    shell command leaves no process behind.
    """
    root = outlast.workspace().resolve()
    try:
        if not (place := _resolve(root, path, follow)).is_relative_to(WORKSPACE):
            raise Outside(errno.EACCES, "Leads out of the workspace")
        yield root / place.relative_to(WORKSPACE)
    except OSError as error:
        if error.errno is None or error.errno in HOST_TROUBLE:
            raise
        # The working copy's place differs from worker to worker, and is not a model's business.
        raise type(error)(error.errno, error.strerror, path) from None


def _resolve(root: Path, path: str, follow: bool) -> PurePosixPath:
    """Follows links as a command in the sandbox would, so that /workspace/x is a good target."""
    if "\0" in path:
        raise ValueError("embedded null byte")
    here, links = PurePosixPath(WORKSPACE), 0
    ahead = list(reversed(_parts(root, path)))
    while ahead:
        part = ahead.pop()
        there = here.parent if part == ".." else here / part
        if (ahead or follow) and there.is_relative_to(WORKSPACE):
            file = root / there.relative_to(WORKSPACE)
            if os.path.islink(file):
                if (links := links + 1) > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                ahead += reversed(_parts(root, os.readlink(file)))
                continue
        here = there
    return here


def _parts(root: Path, path: str) -> tuple[str, ...]:
    given = PurePosixPath(path)
    # Without a sandbox, commands see the working copy where it really is.
    return (WORKSPACE / given.relative_to(root) if given.is_relative_to(root) else given).parts


def _stat_regular(file: Path) -> os.stat_result:
    """The status of a file. Raises `OSError` unless it is a regular one."""
    status = file.stat()
    if modes.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not modes.S_ISREG(status.st_mode):  # opening a FIFO would block for ever
        raise OSError(errno.EINVAL, "Not a regular file")
    return status


def _entry_in(directory: str, name: str) -> Entry:
    status = _stat_or_none(os.path.join(directory, name))
    return _entry(name, status) if status else Entry(name, is_dir=False, size=None)


def _stat_or_none(path: str) -> os.stat_result | None:
    """The status of a file, or None if it is missing or a link leads out of the workspace."""
    try:
        with host_path(path) as file:
            return file.stat()
    except OSError as error:
        if error.errno in HOST_TROUBLE:
            raise
        return None


def _entry(name: str, status: os.stat_result) -> Entry:
    size = status.st_size if modes.S_ISREG(status.st_mode) else None
    return Entry(name, modes.S_ISDIR(status.st_mode), size)
