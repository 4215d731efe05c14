"""Reads a snapshot's directories. What comes from the store is untrusted, and is checked here."""

import stat
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from outlast.state.snapshot import Snapshot
from outlast.store.blobs import Blobs
from outlast.store.packs import damaged
from outlast.workspace.lists import EMPTY, Item, has_shape, read_list

HOME, ROOT, WORKSPACE = b"home", b"root", b"workspace"
KINDS = {stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO}
MAX_DEPTH = 128
SLASH, NUL = b"/\0"
"""These are integers, which `in` finds several times faster than it finds bytes."""


class TreeEntry(NamedTuple):
    """A file or directory as a snapshot stores it, in the list of its parent directory."""

    name: bytes
    mode: int
    """`st_mode`: the kind and the permissions."""
    mtime: int
    """The modification time, in nanoseconds."""
    size: int
    content: bytes
    """The digest of a file's content or a directory's list, or the target of a symlink."""
    link: bytes = b""
    """A label that hard links to one file share."""


def empty_directory(name: bytes) -> TreeEntry:
    return TreeEntry(name, stat.S_IFDIR | 0o755, 0, 0, EMPTY)


class Tops(NamedTuple):
    """The directories at the top of a snapshot."""

    home: TreeEntry
    workspace: TreeEntry
    root: TreeEntry | None = None
    """The root filesystem of the run's commands, if the run has an image."""

    def entries(self) -> list[TreeEntry]:
        return sorted(filter(None, self))


def read_root(blobs: Blobs, digest: bytes) -> Tops:
    """Read and check the list at the top of the snapshot that has this digest."""
    entries = read_directory(blobs, digest, depth=0)
    tops = {entry.name: entry for entry in entries if stat.S_ISDIR(entry.mode)}
    if len(tops) != len(entries) or tops.keys() - {ROOT} != {HOME, WORKSPACE}:
        raise damaged(f"blob {digest.hex()[:16]} is not the root of a snapshot")
    return Tops(tops[HOME], tops[WORKSPACE], tops.get(ROOT))


def top_directories(blobs: Blobs, snapshot: Snapshot | None) -> Tops:
    """Like `read_root`. A run that has no snapshot yet has two empty directories."""
    if snapshot is None:
        return Tops(empty_directory(HOME), empty_directory(WORKSPACE))
    return read_root(blobs, snapshot.digest)


def read_directory(blobs: Blobs, digest: bytes, depth: int) -> list[TreeEntry]:
    return as_entries(read_list(blobs, digest), depth)


def as_entries(items: Iterable[Item], depth: int) -> list[TreeEntry]:
    """Check a directory's stored items, and return them as entries."""
    entries = [_as_entry(item) for item in items]
    # A name that came twice could be a symlink first, and then a directory to write through it.
    if any(first.name >= second.name for first, second in pairwise(entries)):
        raise damaged("a directory's names are repeated or out of order")
    if entries and depth > MAX_DEPTH:
        raise damaged("directories are nested too deeply")
    return entries


def _as_entry(item: Item) -> TreeEntry:
    if not has_shape(item, bytes, int, int, int, bytes, bytes):
        raise damaged("a directory holds something that is not an entry")
    name, mode, _, size, content, _ = item
    if name in (b"", b".", b"..") or SLASH in name or NUL in name:
        raise damaged(f"a directory holds the name {name!r}")
    if mode & ~0o7777 not in KINDS or not 0 <= size < 1 << 63:
        raise damaged(f"{name!r} has an impossible mode or size")
    if stat.S_ISLNK(mode) and (not content or NUL in content):
        raise damaged(f"the symlink {name!r} has an impossible target")
    return TreeEntry._make(item)
