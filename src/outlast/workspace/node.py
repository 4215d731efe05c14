"""The node of a mirror: one file or directory, as it was last seen on disk."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import msgpack

from outlast.workspace.tree import TreeEntry

TIME_LIMIT = (1 << 63) - 1

FileStatus = tuple[int, ...]
"""The fields of `lstat` below. A plain tuple, since a walk makes one for every file."""
MODE, SIZE, MTIME, CTIME, LINKS, DEVICE, INODE = range(7)
status_of: Callable[[os.stat_result], FileStatus] = attrgetter(
    "st_mode", "st_size", "st_mtime_ns", "st_ctime_ns", "st_nlink", "st_dev", "st_ino"
)


_unpack = partial(msgpack.unpackb, use_list=False)


class PackedFiles(NamedTuple):
    """The children of a directory that holds only ordinary files, as the index stores them.

    Most such directories are unchanged, and checking that is quicker than making a node for each
    file.
    """

    names: bytes
    """The names in order, separated by slashes."""
    statuses: bytes
    contents: bytes


class Node:
    __slots__ = (
        "children",
        "content",
        "link",
        "name",
        "packed",
        "parent",
        "status",
        "totals",
        "watch",
    )

    def __init__(
        self, name: bytes, parent: Node | None, status: FileStatus, content: bytes | None = None
    ) -> None:
        self.name, self.parent, self.status = name, parent, status
        self.content = content
        """As in a `TreeEntry`. None if the node must be read again, as its ancestors then must."""
        self.link = b""
        self.children: dict[bytes, Node] = {} if stat.S_ISDIR(status[MODE]) else _NO_CHILDREN
        self.totals: tuple[int, int] | None = None
        self.watch = 0
        self.packed: PackedFiles | None = None

    def set_packed(self, packed: PackedFiles) -> None:
        """Keep the children packed until `children` is first used."""
        self.packed = packed
        del self.children

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> dict[bytes, Node]:
            if name != "children" or self.packed is None:
                raise AttributeError(name)
            (names, statuses, contents), self.packed = self.packed, None
            rows = zip(names.split(b"/"), _unpack(statuses), _unpack(contents), strict=True)
            self.children = {name: Node(name, self, *rest) for name, *rest in rows}
            return self.children

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.status[MODE])

    def entry(self, content: bytes) -> TreeEntry:
        """Return this node as a snapshot stores it."""
        mode, size, mtime = self.status[:CTIME]
        if not stat.S_ISREG(mode):
            mode, size = stat.S_IFLNK | 0o777 if stat.S_ISLNK(mode) else mode, 0
        if abs(mtime) > TIME_LIMIT:
            mtime = TIME_LIMIT if mtime > 0 else -TIME_LIMIT
        return TreeEntry(self.name, mode, mtime, size, content, self.link)

    def item(self) -> tuple[object, ...]:
        """Return `entry` as a plain tuple, which is quicker. A capture makes one per sibling."""
        mode, size, mtime, _, _, _, _ = self.status
        if stat.S_ISLNK(mode) or not -TIME_LIMIT < mtime < TIME_LIMIT:
            return self.entry(self.content or b"")
        return self.name, mode, mtime, size if stat.S_ISREG(mode) else 0, self.content, self.link

    def invalidate(self) -> None:
        """Mark this node, and the directories above it, as needing to be read again."""
        node: Node | None = self
        while node:
            node.content = node.totals = None
            node = node.parent

    def names(self) -> list[bytes]:
        """Return the node's path from the root of the snapshot."""
        return [*self.parent.names(), self.name] if self.parent else []

    def subtree(self) -> Iterator[Node]:
        nodes = [self]
        while nodes:
            yield (node := nodes.pop())
            nodes += node.children.values()


_NO_CHILDREN: dict[bytes, Node] = {}
"""Shared by everything that is not a directory."""
