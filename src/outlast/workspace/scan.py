"""Brings a mirror up to date: where events point, or everywhere if they cannot be trusted."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgpack

from outlast.workspace.mirror import Mirror
from outlast.workspace.node import CTIME, DEVICE, MODE, Node, Status, status_of
from outlast.workspace.processes import mapped_files


class Scan:
    """One pass. It reads no file, but forgets the content of each that may have changed.

    `now` is the filesystem's time before the pass.
    """

    def __init__(self, mirror: Mirror, now: int) -> None:
        self._mirror, self._events, self._now = mirror, mirror.events, now
        self._marks: defaultdict[Node, dict[bytes, bool]] = defaultdict(dict)
        """The names to look at in each directory, and whether to walk all that is below them."""
        self._added: list[Node] = []
        self._departed: dict[Status, bytes] = {}

    def run(self, *, walk: bool) -> None:
        mirror = self._mirror
        # Maps come before events: one that is closed in between then shows as an event.
        mapped = mapped_files()
        for node in [*mirror.doubted, *self._names_of(mapped)]:
            self._mark_written(node)
        mirror.doubted.clear()
        walk |= not self._mark_events()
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
            node.content = self._departed.get(node.status)
        mirror.label_links()
        mirror.doubted.update(self._names_of(mapped))
        if self._events:
            self._events.tidy()

    def _names_of(self, paths: set[bytes]) -> list[Node]:
        nodes = filter(None, map(self._mirror.find, paths))
        links = self._mirror.links
        return [name for node in nodes for name in links.get(node.status[DEVICE:]) or [node]]

    def _mark_events(self) -> bool:
        events, complete = self._events.drain() if self._events else ([], False)
        for node, name, renamed, written in events:
            if name:
                self._mark(node, name, renamed)
            elif node.parent:
                self._mark(node.parent, node.name, renamed)
                if written:
                    node.forget()
        return complete

    def _mark_written(self, node: Node) -> None:
        assert node.parent
        node.forget()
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
            self._mirror.doubted.add(node)

    def _enter(self, directory: Node, path: bytes, walk: bool) -> None:
        if directory in self._mirror.unkept:
            return
        with self._mirror.access(directory, path):
            if walk and self._is_as_folded(directory, path):
                return
            if walk:
                names = dict.fromkeys(self._mirror.names(path), True)
                for name in directory.children.keys() - names.keys():
                    self._drop(directory.children[name])
                if directory.children and not (self._events and self._events.working):
                    self._pass_over_unchanged(directory, path, names)
            else:
                names = self._marks.get(directory, {})
            path += b"/"
            for name, below in names.items():
                self._visit(directory, name, path + name, below)

    def _is_as_folded(self, directory: Node, path: bytes) -> bool:
        """Stats every file, but makes no node. With events, each needs one for its watch."""
        if directory.folded is None or (self._events and self._events.working):
            return False
        with suppress(OSError, OverflowError), _opened(path) as descriptor:
            names = sorted(self._mirror.names(path))
            if b"/".join(names) == directory.folded.names:
                statuses = [status_of(os.lstat(name, dir_fd=descriptor)) for name in names]
                return bool(msgpack.packb(statuses) == directory.folded.statuses)
        return False

    def _pass_over_unchanged(self, directory: Node, path: bytes, names: dict[bytes, bool]) -> None:
        """Takes from `names` the files that a visit would only stat, and stats them more cheaply.

        An error leaves the rest to be visited, which deals with it.
        """
        with suppress(OSError), _opened(path) as descriptor:
            for name, node in directory.children.items():
                status = status_of(os.lstat(name, dir_fd=descriptor))
                settled = status == node.status and status[CTIME] < self._now
                if settled and not stat.S_ISDIR(status[MODE]):
                    del names[name]

    def _change(self, parent: Node, name: bytes, node: Node | None, status: Status) -> Node:
        if node and _same_file(node.status, status):
            self._mirror.update(node, status)
            node.link = b""
        else:
            if node:
                self._drop(node)
            node = self._mirror.add(parent, name, status)
            self._mirror.check_kept(node)
            self._added.append(node)
        node.forget()
        return node

    def _drop(self, node: Node) -> None:
        for gone in node.subtree():
            if gone.content and not gone.is_directory:
                self._departed[gone.status] = gone.content
        self._mirror.drop(node)


@contextmanager
def _opened(directory: bytes) -> Iterator[int]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _same_file(old: Status, new: Status) -> bool:
    return old[DEVICE:] == new[DEVICE:] and stat.S_IFMT(old[MODE]) == stat.S_IFMT(new[MODE])
