"""A tree in memory of the status and digest of each file on disk, so that few are read twice."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext

from outlast._processes import DELETED, OpenFile
from outlast.store.blobs import digest_of
from outlast.workspace.disk import temporary_access
from outlast.workspace.events import ChangeWatcher
from outlast.workspace.node import DEVICE, INODE, LINKS, MODE, SIZE, FileStatus, Node
from outlast.workspace.tree import KINDS, MAX_DEPTH

MAX_PATH = 3072
"""Leaves room, in the 4,096 bytes that Linux allows, for the directory that a tree is in."""
SMALL_FILE, ENTRIES_PER_FILE = 16 << 10, 16
"""Reading this many bytes, or this many stored entries, costs as much as opening one file."""


class Mirror:
    """The nodes of a workspace, and perhaps a home and a root, as they were last scanned.

    `tops` maps the names of those top directories to their paths. If outlast made them, they are
    `owned`, and a mode that denies access may be changed for a moment. `names` lists a directory.
    """

    def __init__(
        self,
        tops: Mapping[bytes, bytes],
        *,
        owned: bool,
        names: Callable[[bytes], list[bytes]] = os.listdir,
    ) -> None:
        self.tops, self.names, self._owned = tops, names, owned
        self.root = Node(b"", None, (stat.S_IFDIR | 0o700, 0, 0, 0, 0, 0, 0))
        self.events: ChangeWatcher | None = None
        self.trusts_status = True
        """Whether a write always changes a file's status, unless the file is mapped now or was at
        the last scan. If False, only an unbroken watch shows that a file is unchanged.
        """
        self.count = 0
        self.unindexed = 0
        """How much a new worker would have to read despite the saved index, in small files."""
        self.skipped: dict[Node, str] = {}
        """The nodes that a snapshot cannot hold, each with the reason."""
        self.racy: set[Node] = set()
        """Files that could change and keep their status, so the next scan invalidates them."""
        self.links: defaultdict[FileStatus, set[Node]] = defaultdict(set)
        """The nodes of each file that has several hard links, by device and inode."""
        self._relinked: set[FileStatus] = set()

    def path(self, node: Node) -> bytes:
        top, *below = node.names()
        return b"/".join([self.tops[top], *below])

    def find(self, path: bytes) -> Node | None:
        for name, top in self.tops.items():
            if path.startswith(top + b"/"):
                node = self.root.children.get(name)
                for part in path[len(top) + 1 :].split(b"/"):
                    node = node and node.children.get(part)
                return node
        return None

    def names_of(self, file: OpenFile) -> Collection[Node]:
        """Return the nodes of a file that a process holds, by whatever name it opened it."""
        if node := self.find(file.path):
            return self.links.get(node.status[DEVICE:]) or [node]
        if file.path.endswith(DELETED) and file.path.startswith(tuple(self.tops.values())):
            return [node for node in self.root.subtree() if node.status[INODE] == file.inode]
        # It may have been opened through a hard link from outside.
        devices = {top.status[DEVICE] for top in self.root.children.values()}
        return [node for device in devices for node in self.links.get((device, file.inode), ())]

    def access(self, node: Node, path: bytes) -> AbstractContextManager[None]:
        """Make the node readable for the length of a block, if the mirror is `owned`."""
        needed = stat.S_IRUSR | stat.S_IXUSR if node.is_directory else stat.S_IRUSR
        mode = node.status[MODE]
        return (
            temporary_access(path, mode, needed)
            if self._owned and ~mode & needed
            else nullcontext()
        )

    def add(
        self, parent: Node, name: bytes, status: FileStatus, content: bytes | None = None
    ) -> Node:
        node = parent.children[name] = Node(name, parent, status, content)
        self.count += 1
        if status[LINKS] > 1:
            self._add_link(node)
        return node

    def totals(self, node: Node) -> tuple[int, int]:
        """Return the number of files at or below a node, and their total size."""
        if node in self.skipped:
            return 0, 0
        if not node.is_directory:
            return 1, node.status[SIZE] if stat.S_ISREG(node.status[MODE]) else 0
        if node.totals is None:
            files = size = 0
            for child in node.children.values():
                more, larger = child.totals or self.totals(child)
                files, size = files + more, size + larger
            node.totals = files, size
        return node.totals

    def skip_if_unstorable(self, node: Node) -> None:
        _, *below = node.names()
        mode = node.status[MODE]
        if len(below) > MAX_DEPTH or len(below) + sum(map(len, below)) > MAX_PATH:
            self.skipped[node] = "nested too deeply"
        elif stat.S_IFMT(mode) not in KINDS:
            self.skipped[node] = "socket" if stat.S_ISSOCK(mode) else "device"

    def count_unindexed(self, node: Node) -> None:
        """Add the cost of reading this node again to `unindexed`."""
        if node.parent and not node.is_directory:
            # The file would be read again, and so would the stored list of its directory.
            siblings = len(node.parent.children)
            self.unindexed += 1 + node.status[SIZE] // SMALL_FILE + siblings // ENTRIES_PER_FILE

    def update(self, node: Node, status: FileStatus) -> None:
        self._remove_link(node)
        node.status = status
        self._add_link(node)

    def drop(self, node: Node) -> None:
        """Remove a node and everything below it from the mirror."""
        assert node.parent
        node.parent.invalidate()
        del node.parent.children[node.name]
        for gone in node.subtree():
            self.count -= 1
            self._remove_link(gone)
            self.skipped.pop(gone, None)
            self.racy.discard(gone)
            if self.events:
                self.events.assign(gone, 0)

    def label_links(self) -> None:
        """Give the hard links to each file a shared label, wherever they have changed.

        Labels come from paths and not inode numbers, so a restored tree has the same snapshot.
        """
        for file in self._relinked:
            group = [node for node in self.links[file] if node not in self.skipped]
            paths = [b"/".join(node.names()) for node in group]
            label = digest_of(min(paths))[:16] if len(group) > 1 else b""
            for node in group:
                if node.link != label:
                    node.link = label
                    node.invalidate()
            if not self.links[file]:
                del self.links[file]
        self._relinked.clear()

    def _add_link(self, node: Node) -> None:
        if node.status[LINKS] > 1 and not node.is_directory:
            self.links[node.status[DEVICE:]].add(node)
            self._relinked.add(node.status[DEVICE:])

    def _remove_link(self, node: Node) -> None:
        if node.status[LINKS] > 1 and not node.is_directory:
            self.links[node.status[DEVICE:]].discard(node)
            self._relinked.add(node.status[DEVICE:])
