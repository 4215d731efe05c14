"""Brings a mirror up to date, by following change events or, if any were missed, by a walk."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgpack

from outlast._processes import OpenFile
from outlast.workspace.mapped_writes import HeldFiles
from outlast.workspace.mirror import Mirror
from outlast.workspace.node import CTIME, DEVICE, MODE, FileStatus, Node, status_of


class Scan:
    """A single update of a mirror. It reads no file, but invalidates each that may have changed.

    `now` is the filesystem's time before the scan.
    """

    def __init__(self, mirror: Mirror, now: int) -> None:
        self._mirror, self._events, self._now = mirror, mirror.events, now
        self._marks: defaultdict[Node, dict[bytes, bool]] = defaultdict(dict)
        """The names to look at in each directory, and whether to walk all that is below them."""
        self._added: list[Node] = []
        self._removed_contents: dict[FileStatus, bytes] = {}

    def run(self, *, walk: bool, held: HeldFiles) -> None:
        """Update the mirror. With `walk`, visit every file, whatever the events say.

        Find `held` first: a file that is closed in between then shows as an event.
        """
        mirror = self._mirror
        suspects = held.mapped if mirror.trusts_status else held.mapped + held.mappable
        for node in [*mirror.racy, *self._nodes_of(suspects)]:
            node.invalidate()
            self._mark_itself(node)
        for node in self._nodes_of(held.mappable):
            self._mark_itself(node)
        mirror.racy.clear()
        walk |= not self._mark_events()
        if walk and not mirror.trusts_status:
            for node in mirror.root.subtree():
                node.content = None
        for name, path in mirror.tops.items():
            # Nothing watches the directory above a top, so no event tells that one was made anew.
            top = mirror.root.children.get(name)
            unwatched = top is None or not top.watch
            self._visit(
                mirror.root,
                name,
                path,
                walk or unwatched or self._marks[mirror.root].get(name, False),
            )
        for node in self._added:
            # The files of a directory that was moved keep their status.
            node.content = self._removed_contents.get(node.status)
        mirror.label_links()
        for node in self._nodes_of(suspects):  # Again, since some may have moved.
            node.invalidate()
            mirror.racy.add(node)
        if self._events:
            self._events.remove_unused_watches()

    def _nodes_of(self, files: list[OpenFile]) -> list[Node]:
        return [node for file in set(files) for node in self._mirror.names_of(file)]

    def _mark_events(self) -> bool:
        """Mark the names that the events point to. Return False if any event was missed."""
        events, complete = self._events.drain() if self._events else ([], False)
        for node, name, renamed, written in events:
            if name:
                self._mark(node, name, renamed)
            elif node.parent:
                self._mark(node.parent, node.name, renamed)
                if written:
                    node.invalidate()
        return complete

    def _mark_itself(self, node: Node) -> None:
        assert node.parent
        self._mark(node.parent, node.name, walk=False)

    def _mark(self, directory: Node, name: bytes, walk: bool) -> None:
        names = self._marks[directory]
        if not names and directory.parent:
            self._mark(directory.parent, directory.name, walk=False)
        names[name] = walk or names.get(name, False)

    def _visit(self, parent: Node, name: bytes, path: bytes, walk: bool) -> None:
        node = parent.children.get(name)
        watch = self._events.watch(path) if walk and self._events else 0
        try:
            status = status_of(os.lstat(path))
        except FileNotFoundError:
            if node:
                self._drop(node)
            return
        if node is None or node.status != status:
            if not walk and not (node and _same_file(node.status, status)):
                self._visit(parent, name, path, walk=True)
                return
            node = self._change(parent, name, node, status)
        if watch and self._events:
            self._events.assign(node, watch)
        if stat.S_ISDIR(status[MODE]):
            self._enter(node, path, walk)
        elif status[CTIME] >= self._now:
            # Another change in this tick of the clock would leave its status the same.
            self._mirror.racy.add(node)

    def _enter(self, directory: Node, path: bytes, walk: bool) -> None:
        if directory in self._mirror.skipped:
            return
        with self._mirror.access(directory, path):
            if walk and self._packed_files_are_unchanged(directory, path):
                return
            if walk:
                names = dict.fromkeys(self._mirror.names(path), True)
                for name in directory.children.keys() - names.keys():
                    self._drop(directory.children[name])
                if directory.children and not (self._events and self._events.is_open):
                    self._skip_unchanged(directory, path, names)
            else:
                names = self._marks.get(directory, {})
            path += b"/"
            for name, below in names.items():
                self._visit(directory, name, path + name, below)

    def _packed_files_are_unchanged(self, directory: Node, path: bytes) -> bool:
        """Compare a packed directory with the disk, without making a node for each file.

        This is False while a watcher is open, since each file then needs a node for its watch.
        """
        if directory.packed is None or (self._events and self._events.is_open):
            return False
        with suppress(OSError, OverflowError), _opened(path) as descriptor:
            names = sorted(self._mirror.names(path))
            if b"/".join(names) == directory.packed.names:
                statuses = [status_of(os.lstat(name, dir_fd=descriptor)) for name in names]
                return bool(msgpack.packb(statuses) == directory.packed.statuses)
        return False

    def _skip_unchanged(self, directory: Node, path: bytes, names: dict[bytes, bool]) -> None:
        """Remove unchanged files from `names`, which is cheaper than a visit to each.

        After an error the rest are left to be visited, and the visit handles the error.
        """
        with suppress(OSError), _opened(path) as descriptor:
            for name, node in directory.children.items():
                status = status_of(os.lstat(name, dir_fd=descriptor))
                settled = status == node.status and status[CTIME] < self._now
                if settled and not stat.S_ISDIR(status[MODE]):
                    del names[name]

    def _change(self, parent: Node, name: bytes, node: Node | None, status: FileStatus) -> Node:
        if node and _same_file(node.status, status):
            self._mirror.update(node, status)
            node.link = b""
        else:
            if node:
                self._drop(node)
            node = self._mirror.add(parent, name, status)
            self._mirror.skip_if_unstorable(node)
            self._added.append(node)
        node.invalidate()
        return node

    def _drop(self, node: Node) -> None:
        for gone in node.subtree():
            if gone.content and not gone.is_directory:
                self._removed_contents[gone.status] = gone.content
        self._mirror.drop(node)


@contextmanager
def _opened(directory: bytes) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _same_file(old: FileStatus, new: FileStatus) -> bool:
    return old[DEVICE:] == new[DEVICE:] and stat.S_IFMT(old[MODE]) == stat.S_IFMT(new[MODE])
