"""A picture in memory of real directories, which remembers what need not be read again."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

from outlast.store.blobs import digest_of
from outlast.workspace.disk import borrowed
from outlast.workspace.events import Events
from outlast.workspace.node import DEVICE, LINKS, MODE, SIZE, Node, Status
from outlast.workspace.tree import KINDS, MAX_DEPTH

MAX_PATH = 3072
"""Leaves room, in the 4,096 bytes that Linux allows, for the directory that a tree is in."""
SMALL_FILE, ENTRIES_PER_FILE = 16 << 10, 16
"""The bytes, or the entries of a stored list, that take as long to read as a file to open."""


class Mirror:
    """`tops` has the path of the workspace and perhaps the home.

    Only if they are `ours` may a mode that shuts us out be changed for a moment.
    """

    def __init__(
        self,
        tops: Mapping[bytes, bytes],
        *,
        ours: bool,
        names: Callable[[bytes], list[bytes]] = os.listdir,
    ) -> None:
        self.tops, self.names, self._ours = tops, names, ours
        self.root = Node(b"", None, (stat.S_IFDIR | 0o700, 0, 0, 0, 0, 0, 0))
        self.events: Events | None = None
        self.count = 0
        self.unindexed = 0
        """The work that the index on disk would not spare a new worker, in small files' worth."""
        self.unkept: dict[Node, str] = {}
        """What a snapshot cannot hold, and why."""
        self.doubted: set[Node] = set()
        """Files that could change and keep their status."""
        self.links: defaultdict[Status, set[Node]] = defaultdict(set)
        """The names of each file that has several."""
        self._relinked: set[Status] = set()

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

    def access(self, node: Node, path: bytes) -> AbstractContextManager[None]:
        needed = stat.S_IRUSR | stat.S_IXUSR if node.is_directory else stat.S_IRUSR
        mode = node.status[MODE]
        return borrowed(path, mode, needed) if self._ours and ~mode & needed else nullcontext()

    def add(self, parent: Node, name: bytes, status: Status, content: bytes | None = None) -> Node:
        node = parent.children[name] = Node(name, parent, status, content)
        self.count += 1
        if status[LINKS] > 1:
            self._join(node)
        return node

    def totals(self, node: Node) -> tuple[int, int]:
        """How many files there are, and their bytes."""
        if node in self.unkept:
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

    def check_kept(self, node: Node) -> None:
        _, *below = node.names()
        mode = node.status[MODE]
        if len(below) > MAX_DEPTH or len(below) + sum(map(len, below)) > MAX_PATH:
            self.unkept[node] = "nested too deeply"
        elif stat.S_IFMT(mode) not in KINDS:
            self.unkept[node] = "socket" if stat.S_ISSOCK(mode) else "device"

    def note_read(self, node: Node) -> None:
        if node.parent and not node.is_directory:
            # The file would be read again, and so would the stored list of its directory.
            siblings = len(node.parent.children)
            self.unindexed += 1 + node.status[SIZE] // SMALL_FILE + siblings // ENTRIES_PER_FILE

    def update(self, node: Node, status: Status) -> None:
        self._leave(node)
        node.status = status
        self._join(node)

    def drop(self, node: Node) -> None:
        assert node.parent
        node.parent.forget()
        del node.parent.children[node.name]
        for gone in node.subtree():
            self.count -= 1
            self._leave(gone)
            self.unkept.pop(gone, None)
            self.doubted.discard(gone)
            if self.events:
                self.events.assign(gone, 0)

    def label_links(self) -> None:
        """Labels come from paths, not inode numbers, so a restored tree has the same snapshot."""
        for file in self._relinked:
            group = [node for node in self.links[file] if node not in self.unkept]
            paths = [b"/".join(node.names()) for node in group]
            label = digest_of(min(paths))[:16] if len(group) > 1 else b""
            for node in group:
                if node.link != label:
                    node.link = label
                    node.forget()
            if not self.links[file]:
                del self.links[file]
        self._relinked.clear()

    def _join(self, node: Node) -> None:
        if node.status[LINKS] > 1 and not node.is_directory:
            self.links[node.status[DEVICE:]].add(node)
            self._relinked.add(node.status[DEVICE:])

    def _leave(self, node: Node) -> None:
        if node.status[LINKS] > 1 and not node.is_directory:
            self.links[node.status[DEVICE:]].discard(node)
            self._relinked.add(node.status[DEVICE:])
