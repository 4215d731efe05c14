"""Lists directories and reads files in a snapshot, without restoring it."""

import stat
from collections.abc import Iterator
from typing import Literal, NamedTuple

from outlast.state.errors import NotFound
from outlast.state.snapshot import Snapshot
from outlast.store.blobs import Blobs
from outlast.workspace.content import read_bytes
from outlast.workspace.disk import display_path
from outlast.workspace.tree import TreeEntry, read_directory, top_directories

Kind = Literal["directory", "file", "symlink", "fifo"]
_KINDS: dict[int, Kind] = {
    stat.S_IFDIR: "directory",
    stat.S_IFREG: "file",
    stat.S_IFLNK: "symlink",
    stat.S_IFIFO: "fifo",
}


class ListedFile(NamedTuple):
    """A name in a directory's listing. `target` is set for a symlink."""

    name: str
    kind: Kind
    size: int
    target: str | None


def listing(blobs: Blobs, snapshot: Snapshot | None, path: str) -> list[ListedFile]:
    return [
        ListedFile(
            display_path(entry.name),
            _KINDS[stat.S_IFMT(entry.mode)],
            entry.size,
            display_path(entry.content) if stat.S_ISLNK(entry.mode) else None,
        )
        for entry in read_directory(blobs, _find(blobs, snapshot, path, "directory").content, 0)
    ]


def content(blobs: Blobs, snapshot: Snapshot | None, path: str) -> tuple[int, Iterator[bytes]]:
    """Return a file's size, and its bytes."""
    entry = _find(blobs, snapshot, path, "file")
    return entry.size, read_bytes(blobs, entry)


def _find(blobs: Blobs, snapshot: Snapshot | None, path: str, kind: Kind) -> TreeEntry:
    """Look up a path whose names are spelled as `listing` spells them. No symlink is followed."""
    found: TreeEntry | None = top_directories(blobs, snapshot).workspace
    for name in filter(None, path.split("/")):
        inside = found and stat.S_ISDIR(found.mode) and read_directory(blobs, found.content, 0)
        found = next((entry for entry in inside or () if display_path(entry.name) == name), None)
    if found is None or _KINDS[stat.S_IFMT(found.mode)] != kind:
        raise NotFound(f"That checkpoint has no {kind} {path!r}. List the directory above it.")
    return found
