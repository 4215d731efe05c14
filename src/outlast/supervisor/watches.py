"""Collects the changes in a directory, for a client that watches it through the sandbox service."""

import ctypes
import errno
import os
import struct
from contextlib import suppress

EVENT = struct.Struct("iIII")

# From <sys/inotify.h>. The supervisor cannot import a package that has them.
MODIFY, ATTRIB, MOVED_FROM, MOVED_TO, CREATE = 0x2, 0x4, 0x40, 0x80, 0x100
DELETE, DELETE_SELF, MOVE_SELF = 0x200, 0x400, 0x800
OVERFLOW, ONLY_DIRECTORY, IS_DIRECTORY = 0x4000, 0x100_0000, 0x4000_0000

CREATED = CREATE | MOVED_TO
KINDS = {
    CREATED: "create",
    MODIFY: "write",
    DELETE | DELETE_SELF: "remove",
    MOVED_FROM | MOVE_SELF: "rename",
    ATTRIB: "chmod",
}
MAX_EVENTS = 50_000

_libc = ctypes.CDLL(None, use_errno=True)


class Watch:
    def __init__(self, top: str, recursive: bool) -> None:
        self._top, self._recursive = top, recursive
        self._directories: dict[int, str] = {}
        self._events: list[tuple[str, str]] = []
        self._has_overflowed = False
        self.descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), top)
        try:
            self._add("")
        except OSError:
            os.close(self.descriptor)
            raise

    def take_events(self) -> list[tuple[str, str]]:
        """Returns the events since the last call, each as a relative path and a kind."""
        self.read()
        events, self._events = self._events, []
        if self._has_overflowed:
            self._has_overflowed = False
            raise OSError(
                errno.ENOBUFS, "There were too many changes, and some were lost", self._top
            )
        return events

    def read(self) -> None:
        with suppress(BlockingIOError):
            while data := os.read(self.descriptor, 1 << 16):
                while data:
                    watch, bits, _, length = EVENT.unpack_from(data)
                    name, data = data[EVENT.size : EVENT.size + length], data[EVENT.size + length :]
                    self._note(
                        self._directories.get(watch, ""), os.fsdecode(name.rstrip(b"\0")), bits
                    )

    def _note(self, directory: str, name: str, bits: int) -> None:
        path = os.path.join(directory, name)
        if bits & OVERFLOW or len(self._events) >= MAX_EVENTS:
            self._has_overflowed = True
        elif name or not directory:  # A directory's own event repeats its parent's.
            self._events += [(path or ".", kind) for mask, kind in KINDS.items() if bits & mask]
        if self._recursive and bits & CREATED and bits & IS_DIRECTORY:
            with suppress(OSError):
                self._add(path)

    def _add(self, directory: str) -> None:
        path = os.path.join(self._top, directory)
        mask = sum(KINDS) | ONLY_DIRECTORY
        watch = _checked(_libc.inotify_add_watch(self.descriptor, os.fsencode(path), mask), path)
        self._directories[watch] = directory
        for entry in os.scandir(path) if self._recursive else ():
            if entry.is_dir(follow_symlinks=False):
                self._add(os.path.join(directory, entry.name))


def _checked(result: int, path: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    return result
