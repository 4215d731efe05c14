"""Asks Linux, through inotify, which files have changed.

Every file has a watch of its own, since a directory's watch misses a write through a hard link.
"""

import os
import select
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
"""The fraction of the user's watches and instances to take. Other programs need some too."""


class FileEvent(NamedTuple):
    """A change to a watched node, or to a name inside it."""

    node: Node
    name: bytes
    """A name in the directory `node`, or empty if the event is about the node itself."""
    renamed: bool
    """The name may now belong to another file, or to none."""
    written: bool


class ChangeWatcher:
    """Watches every file of one mirror.

    If any file cannot be watched, the watcher closes for good and frees its kernel resources. Scans
    then walk the whole tree.
    """

    _open: ClassVar[WeakSet["ChangeWatcher"]] = WeakSet()
    _lock = threading.Lock()

    def __init__(self, files: int) -> None:
        self._inotify: INotify | None = None
        self._nodes: dict[int, list[Node]] = {}
        self._unused: set[int] = set()
        self._watch_limit = self._expected = files
        if sys.platform == "linux":
            with suppress(OSError), self._lock:
                others = [events for events in self._open if events.is_open]
                taken = sum(max(other._expected, len(other._nodes)) for other in others)
                self._watch_limit = _limit("max_user_watches") - taken
                if files <= self._watch_limit and len(others) < _limit("max_user_instances"):
                    self._inotify = INotify()
                    self._open.add(self)

    @property
    def is_open(self) -> bool:
        return self._inotify is not None

    def watch(self, path: bytes) -> int:
        """Watch a path, and return the watch's descriptor, or 0 if that failed.

        Call this before reading the file's status, so that no change falls between the two.
        """
        if self._inotify and len(self._nodes) < self._watch_limit:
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
        """Route a watch's events to the node, in place of its earlier watch. 0 means no watch."""
        if node.watch == watch or not self._inotify:
            return
        if node.watch:
            self._nodes[node.watch].remove(node)
            self._unused.add(node.watch)
        if watch:
            self._nodes[watch].append(node)
        node.watch = watch

    def remove_unused_watches(self) -> None:
        """Remove the watches of files that have left the tree, and not just moved within it."""
        while self._inotify and self._unused:
            if not self._nodes[watch := self._unused.pop()]:
                del self._nodes[watch]
                with suppress(OSError):  # A deleted file's watch went with it.
                    self._inotify.rm_watch(watch)

    def has_events(self) -> bool:
        """Whether any event is waiting. A closed watcher cannot tell, and so returns True."""
        if not (inotify := self._inotify):
            return True
        (poll := select.poll()).register(inotify.fileno(), select.POLLIN)
        return bool(poll.poll(0))

    def drain(self) -> tuple[list[FileEvent], bool]:
        """Return the events since the last call, and whether none was missed."""
        if not self._inotify:
            return [], False
        found = set(self._inotify.read(timeout=0))
        events = [
            FileEvent(node, os.fsencode(name), bool(mask & RENAMED), bool(mask & WRITTEN))
            for watch, mask, _, name in found
            for node in self._nodes.get(watch, ())
        ]
        return events, not any(event.mask & OVERFLOW for event in found)

    def close(self) -> None:
        inotify, self._inotify, self._nodes = self._inotify, None, {}
        if inotify:
            # The kernel is slow to remove each watch, and a pause should not wait for that.
            threading.Thread(target=inotify.close, name="outlast", daemon=True).start()


def _limit(name: str) -> int:
    return int(int((LIMITS / name).read_text()) * SHARE)
