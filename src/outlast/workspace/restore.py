"""Makes directories on disk match a snapshot, touching only what differs."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from outlast.state.errors import UsageError
from outlast.state.snapshot import Snapshot
from outlast.store.blobs import Blobs
from outlast.workspace.content import BATCH, read_contents
from outlast.workspace.disk import as_workspace_error, grant_access, remove
from outlast.workspace.lists import Item
from outlast.workspace.mirror import Mirror
from outlast.workspace.node import MODE, FileStatus, Node, status_of
from outlast.workspace.tree import WORKSPACE, TreeEntry, read_directory, top_directories


def no_check() -> None:
    pass


def write_files(
    blobs: Blobs, snapshot: Snapshot | None, directory: Path, check: Callable[[], None] = no_check
) -> None:
    """Write a snapshot's workspace into a new or empty directory.

    `check` is called before each chunk is written, and may raise to end the work.
    """
    workspace = top_directories(blobs, snapshot).workspace
    advice = "Name a new or empty directory."
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if os.listdir(directory):
            raise UsageError(f"{directory} is not empty. {advice}")
    except OSError as error:
        raise UsageError(f"Cannot write into {directory}: {error.strerror}. {advice}") from error
    with as_workspace_error(f"write the files into {directory}"):
        path = os.fsencode(directory)
        mirror = Mirror({WORKSPACE: path}, owned=False)
        # Other users may reach this directory, and must not get to run its programs as us.
        restore = Restore(blobs, mirror, permissions=0o1777, check=check)
        top = mirror.add(mirror.root, WORKSPACE, status_of(os.stat(path)))
        restore.fill(top, path, workspace, depth=1)
        restore.finish()


class Restore:
    """Rewrites the files that `align` found to differ, and keeps the mirror up to date.

    Nothing is written through a link of either kind: a file that differs is removed, and each new
    name is made by a call that fails if the name exists.
    """

    def __init__(
        self,
        blobs: Blobs,
        mirror: Mirror,
        permissions: int = 0o7777,
        check: Callable[[], None] = no_check,
    ) -> None:
        self._check = check
        self.written: list[Node] = []
        self._blobs, self._mirror, self._permissions = blobs, mirror, permissions
        self._links: defaultdict[Item, list[tuple[Node, TreeEntry]]] = defaultdict(list)
        self._opened: dict[Node, TreeEntry] = {}
        """Directories whose modes and times are still to be set, parents before children."""
        self._missing: list[tuple[Node, bytes, TreeEntry]] = []
        """Files still to be created, batched so that one query serves many directories."""

    def tops(self, entries: Iterable[TreeEntry]) -> None:
        """Restore the top directories."""
        for entry in entries:
            self._directory(self._mirror.root, self._mirror.tops[entry.name], entry, depth=0)
        self.finish()

    def fill(self, directory: Node, path: bytes, entry: TreeEntry, depth: int) -> None:
        """Make a directory's contents match `entry`. Some of the work is left to `finish`."""
        wanted = {child.name: child for child in read_directory(self._blobs, entry.content, depth)}
        path += b"/"
        for name, node in list(directory.children.items()):
            if name not in wanted or (node.content is None and not stat.S_ISDIR(wanted[name].mode)):
                self._remove(node, path + name)
        for name, child in wanted.items():
            if stat.S_ISDIR(child.mode):
                self._directory(directory, path + name, child, depth)
            elif name not in directory.children and child.link:
                self._links[child[1:]].append((directory, child))
            elif name not in directory.children:
                self._missing.append((directory, path + name, child))
                if len(self._missing) == BATCH:
                    self._create_missing()

    def finish(self) -> None:
        """Create the remaining files and hard links, then set the directories' modes and times.

        Hard links wait until every differing file has been removed, since any file that then has
        their label is the right one to link to.
        """
        self._create_missing()
        groups = list(self._mirror.links.values()) if self._links else []
        kept = {n.entry(n.content or b"")[1:]: n for group in groups for n in group if n.link}
        for key, names in self._links.items():
            self._link(kept.get(key), names)
        # Deepest first, since a mode may deny access to what is below.
        for node, entry in reversed(self._opened.items()):
            path = self._mirror.path(node)
            self._set_status(path, entry)
            node.status, node.content, node.totals = status_of(os.lstat(path)), entry.content, None

    def _directory(self, parent: Node, path: bytes, entry: TreeEntry, depth: int) -> None:
        node = parent.children.get(entry.name)
        if node and node.content is not None and node.entry(node.content) == entry:
            return
        if node and (not node.is_directory or node in self._mirror.skipped):
            self._remove(node, path)
            node = None
        if node is None:
            os.mkdir(path, 0o700)
            node = self._mirror.add(parent, entry.name, status_of(os.lstat(path)))
        self._open(node, path, entry)
        if node.content is None:
            self.fill(node, path, entry, depth + 1)

    def _open(self, directory: Node, path: bytes, entry: TreeEntry) -> None:
        grant_access(path, directory.status[MODE], stat.S_IRWXU)
        self._opened[directory] = entry

    def _accessible_path(self, node: Node) -> bytes:
        """Return an unchanged file's path, after granting access to the directories above it."""
        above = node.parent
        if above and above.parent and above not in self._opened and above.content is not None:
            self._open(above, self._accessible_path(above), above.entry(above.content))
        return self._mirror.path(node)

    def _link(self, first: Node | None, names: list[tuple[Node, TreeEntry]]) -> None:
        """Make each name a hard link to `first`, or to a new file if there is no `first`."""
        if first is None:
            directory, entry = names.pop()
            path = self._mirror.path(directory) + b"/" + entry.name
            for _, parts in read_contents(self._blobs, [entry]):
                first = self._add(directory, entry, self._create(path, entry, parts))
        assert first
        source = self._accessible_path(first)
        for directory, entry in names:
            path = self._mirror.path(directory) + b"/" + entry.name
            os.link(source, path, follow_symlinks=False)
        status = status_of(os.lstat(source))
        self._mirror.update(first, status)
        self.written.append(first)
        for directory, entry in names:
            self._add(directory, entry, status)

    def _remove(self, node: Node, path: bytes) -> None:
        remove(path)
        self._mirror.drop(node)

    def _add(self, directory: Node, entry: TreeEntry, status: FileStatus) -> Node:
        node = self._mirror.add(directory, entry.name, status, entry.content)
        node.link = entry.link
        self._mirror.count_unindexed(node)
        self.written.append(node)
        return node

    def _create_missing(self) -> None:
        missing, self._missing = self._missing, []
        contents = read_contents(self._blobs, [entry for _, _, entry in missing])
        for (directory, path, _), (entry, parts) in zip(missing, contents, strict=True):
            self._add(directory, entry, self._create(path, entry, parts))

    def _create(self, path: bytes, entry: TreeEntry, parts: Iterable[bytes | int]) -> FileStatus:
        if stat.S_ISREG(entry.mode):
            mode = entry.mode & self._permissions
            return _create_file(path, mode, entry.mtime, self._checked(parts))
        if stat.S_ISLNK(entry.mode):
            os.symlink(entry.content, path)
            os.utime(path, ns=(entry.mtime, entry.mtime), follow_symlinks=False)
        else:
            os.mkfifo(path, 0o600)
            self._set_status(path, entry)
        return status_of(os.lstat(path))

    def _checked(self, parts: Iterable[bytes | int]) -> Iterator[bytes | int]:
        for part in parts:
            self._check()
            yield part

    def _set_status(self, path: bytes, entry: TreeEntry) -> None:
        os.chmod(path, entry.mode & self._permissions)
        os.utime(path, ns=(entry.mtime, entry.mtime))


def _create_file(path: bytes, mode: int, mtime: int, parts: Iterable[bytes | int]) -> FileStatus:
    # Nobody else may write to it, and it has no special bits, until it is whole.
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o755)
    try:
        _write(descriptor, parts)
        os.utime(descriptor, ns=(mtime, mtime))
        status = os.fstat(descriptor)
        if stat.S_IMODE(status.st_mode) != mode:
            os.chmod(descriptor, mode)
            status = os.fstat(descriptor)
        return status_of(status)
    finally:
        os.close(descriptor)


def _write(descriptor: int, parts: Iterable[bytes | int]) -> None:
    for part in parts:
        if isinstance(part, int):
            os.ftruncate(descriptor, os.lseek(descriptor, part, os.SEEK_CUR))
        else:
            while part:
                part = part[os.write(descriptor, part) :]
