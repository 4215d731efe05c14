"""Asks Linux which files have changed.

Every file has a watch of its own, since its directory is not told of a write through a hard link.
"""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, NamedTuple
from weakref import WeakSet

from outlast.workspace.node import Node

if sys.platform == "linux":
    from inotify_simple import INotify, flags  # type: ignore[import-untyped]

    RENAMED = int(flags.CREATE | flags.DELETE | flags.MOVE_SELF | flags.DELETE_SELF)
    RENAMED |= int(flags.MOVED_FROM | flags.MOVED_TO | flags.IGNORED | flags.UNMOUNT)
    # A write through a memory map raises no event until the map is closed.
    WRITTEN = int(flags.MODIFY | flags.CLOSE_WRITE)
    MASK = int(RENAMED | WRITTEN | flags.ATTRIB | flags.DONT_FOLLOW)
    OVERFLOW = int(flags.Q_OVERFLOW)

LIMITS = Path("/proc/sys/fs/inotify")
SHARE = 0.75
"""Of the user's watches and instances. An editor or a build tool needs some too."""


class Event(NamedTuple):
    node: Node
    name: bytes
    """Of something in the directory `node`, or empty for the node itself."""
    renamed: bool
    """Something else, or nothing, may have the name now."""
    written: bool


class Events:
    """Once it has missed a file it is closed for good, and holds nothing of the kernel's."""

    _open: ClassVar[WeakSet["Events"]] = WeakSet()
    _lock = threading.Lock()

    def __init__(self, files: int) -> None:
        self._inotify: INotify | None = None
        self._nodes: dict[int, list[Node]] = {}
        self._unused: set[int] = set()
        self._room = self._expected = files
        if sys.platform == "linux":
            with suppress(OSError), self._lock:
                others = [events for events in self._open if events.working]
                taken = sum(max(other._expected, len(other._nodes)) for other in others)
                self._room = _limit("max_user_watches") - taken
                if files <= self._room and len(others) < _limit("max_user_instances"):
                    self._inotify = INotify()
                    self._open.add(self)

    @property
    def working(self) -> bool:
        return self._inotify is not None

    def watch(self, path: bytes) -> int:
        """Call this before looking at the file, so that no change falls between the two."""
        if self._inotify and len(self._nodes) < self._room:
            try:
                watch: int = self._inotify.add_watch(path, MASK)
            except FileNotFoundError:
                return 0
            except OSError:
                pass
            else:
                self._nodes.setdefault(watch, [])
                return watch
        self.close()
        return 0

    def assign(self, node: Node, watch: int) -> None:
        """Routes a watch's events to the node, in place of any earlier watch's. 0 is for none."""
        if node.watch == watch or not self._inotify:
            return
        if node.watch:
            self._nodes[node.watch].remove(node)
            self._unused.add(node.watch)
        if watch:
            self._nodes[watch].append(node)
        node.watch = watch

    def tidy(self) -> None:
        """Gives back the watches of files that have left the tree, not just moved within it."""
        while self._inotify and self._unused:
            if not self._nodes[watch := self._unused.pop()]:
                del self._nodes[watch]
                with suppress(OSError):  # A deleted file's watch went with it.
                    self._inotify.rm_watch(watch)

    def drain(self) -> tuple[list[Event], bool]:
        """What has happened up to now, and whether that is all of it."""
        if not self._inotify:
            return [], False
        found = set(self._inotify.read(timeout=0))
        events = [
            Event(node, os.fsencode(name), bool(mask & RENAMED), bool(mask & WRITTEN))
            for watch, mask, _, name in found
            for node in self._nodes.get(watch, ())
        ]
        return events, not any(event.mask & OVERFLOW for event in found)

    def close(self) -> None:
        inotify, self._inotify, self._nodes = self._inotify, None, {}
        if inotify:
            # The kernel takes its time over each watch, and a pause should not wait for that.
            threading.Thread(target=inotify.close, name="outlast", daemon=True).start()


def _limit(name: str) -> int:
    return int(int((LIMITS / name).read_text()) * SHARE)
