"""Makes real directories match a snapshot, touching only what differs."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from outlast.state.errors import UsageError
from outlast.state.snapshot import Snapshot
from outlast.store.blobs import Blobs, digest_of
from outlast.workspace.content import put_content, read_content
from outlast.workspace.disk import Found, Known, explained, inode, remove, unlock, version, walk
from outlast.workspace.lists import Item
from outlast.workspace.tree import Entry, read_directory, read_root


def write_files(blobs: Blobs, snapshot: Snapshot | None, directory: Path) -> None:
    """Writes a snapshot's workspace into a new or empty directory."""
    _, workspace = read_root(blobs, snapshot.digest if snapshot else None)
    advice = "Name a new or empty directory."
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if os.listdir(directory):
            raise UsageError(f"{directory} is not empty. {advice}")
    except OSError as error:
        raise UsageError(f"Cannot write into {directory}: {error.strerror}. {advice}") from error
    with explained(f"write the files into {directory}"):
        # Other users may reach this directory, and must not get to run its programs as us.
        restore = Restore(blobs, {}, permissions=0o1777)
        restore.fill(os.fsencode(directory), workspace, {}, depth=1)
        restore.finish()


class Restore:
    """One pass over some trees.

    Nothing is written through a link of either kind: a file that differs is removed, and each
    new name is made by a call that fails if the name exists.
    """

    def __init__(self, blobs: Blobs, known: Known, permissions: int = 0o7777) -> None:
        self.known: Known = {}
        self._known_before = known
        self._blobs = blobs
        self._permissions = permissions
        self._kept: set[tuple[int, int]] = set()
        self._first_links: dict[Item, bytes] = {}
        self._directories: list[tuple[bytes, Entry]] = []

    def tree(self, path: bytes, entry: Entry) -> None:
        self._place(path, entry, walk(path, _names) if os.path.lexists(path) else None, depth=0)

    def fill(self, path: bytes, entry: Entry, present: dict[bytes, Found], depth: int) -> None:
        wanted = {child.name: child for child in read_directory(self._blobs, entry.content, depth)}
        for name in present.keys() - wanted.keys():
            remove(present[name].path)
        for name, child in wanted.items():
            self._place(path + b"/" + name, child, present.get(name), depth)

    def finish(self) -> None:
        """Directories get their modes last, deepest first, since a mode may shut us out."""
        for path, entry in self._directories:
            if not self._same_status(os.lstat(path), entry):
                self._set_status(path, entry)

    def _place(self, path: bytes, entry: Entry, found: Found | None, depth: int) -> None:
        if found and not self._can_keep(found, entry):
            remove(path)
            found = None
        if stat.S_ISDIR(entry.mode):
            if not found:
                os.mkdir(path, 0o700)
            self.fill(path, entry, found.children if found else {}, depth + 1)
            self._directories.append((path, entry))
            return
        if found:
            self._kept.add(inode(found.status))
        else:
            self._create(path, entry)
        if entry.link:
            self._first_links.setdefault(entry[1:], path)
        if stat.S_ISREG(entry.mode):
            self.known[version(found.status if found else os.lstat(path))] = entry.content

    def _can_keep(self, found: Found, entry: Entry) -> bool:
        status = found.status
        if stat.S_IFMT(status.st_mode) != stat.S_IFMT(entry.mode):
            return False
        if stat.S_ISDIR(entry.mode):
            return True
        if first := self._first_links.get(entry[1:]):
            return inode(os.lstat(first)) == inode(status)
        if inode(status) in self._kept or not self._same_status(status, entry):
            return False
        if stat.S_ISLNK(entry.mode):
            return os.readlink(found.path) == entry.content
        return stat.S_ISFIFO(entry.mode) or self._same_content(found, entry)

    def _same_status(self, status: os.stat_result, entry: Entry) -> bool:
        return status.st_mtime_ns == entry.mtime and (
            stat.S_ISLNK(entry.mode) or status.st_mode == entry.mode
        )

    def _same_content(self, found: Found, entry: Entry) -> bool:
        if found.status.st_size == entry.size:
            with suppress(OSError):  # A file that cannot be read is replaced.
                content = self._known_before.get(version(found.status))
                return entry.content == (content or put_content(digest_of, found.path, entry.size))
        return False

    def _create(self, path: bytes, entry: Entry) -> None:
        if first := self._first_links.get(entry[1:]):
            os.link(first, path, follow_symlinks=False)
            return
        if stat.S_ISLNK(entry.mode):
            os.symlink(entry.content, path)
        elif stat.S_ISFIFO(entry.mode):
            os.mkfifo(path, 0o600)
        else:
            self._write(path, entry)
        self._set_status(path, entry)

    def _write(self, path: bytes, entry: Entry) -> None:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            for part in read_content(self._blobs, entry):
                if isinstance(part, bytes):
                    file.write(part)
                else:
                    file.truncate(file.seek(part, os.SEEK_CUR))

    def _set_status(self, path: bytes, entry: Entry) -> None:
        if not stat.S_ISLNK(entry.mode):
            os.chmod(path, entry.mode & self._permissions)
        os.utime(path, ns=(entry.mtime, entry.mtime), follow_symlinks=False)


def _names(path: bytes, status: os.stat_result) -> list[bytes]:
    unlock(path, status, stat.S_IRWXU)
    return os.listdir(path)
