"""Finds the files that differ between the workspaces of two snapshots."""

import stat
from collections.abc import Iterator
from typing import Literal, NamedTuple

from outlast.state.snapshot import Snapshot
from outlast.store.blobs import Blobs
from outlast.workspace.disk import display_path
from outlast.workspace.lists import EMPTY, unshared_items
from outlast.workspace.tree import TreeEntry, as_entries, top_directories


class Change(NamedTuple):
    """A changed file, as `diff` reports it."""

    path: str
    """Bytes that are not UTF-8 are shown as `\\xff`."""
    change: Literal["added", "modified", "deleted"]


class Difference(NamedTuple):
    """A changed file, with its entry in each snapshot that has one."""

    path: bytes
    old: TreeEntry | None
    new: TreeEntry | None


def changes(blobs: Blobs, before: Snapshot | None, after: Snapshot | None) -> list[Change]:
    """List files whose content, kind or permissions differ. Times and directories do not count."""
    return [
        Change(display_path(path), "modified" if old and new else "added" if new else "deleted")
        for path, old, new in differences(blobs, before, after)
    ]


def differences(
    blobs: Blobs, before: Snapshot | None, after: Snapshot | None
) -> Iterator[Difference]:
    return _compare(blobs, b"", workspace_list(blobs, before), workspace_list(blobs, after))


def workspace_list(blobs: Blobs, snapshot: Snapshot | None) -> bytes:
    """Return the digest of the list of entries at the top of a snapshot's workspace."""
    return top_directories(blobs, snapshot).workspace.content


def _compare(blobs: Blobs, prefix: bytes, before: bytes, after: bytes) -> Iterator[Difference]:
    if before == after:
        return
    olds, news = (
        {entry.name: entry for entry in as_entries(items, depth=prefix.count(b"/") + 1)}
        for items in unshared_items(blobs, before, after)
    )
    for name in sorted(olds.keys() | news.keys()):
        (old, old_list), (new, new_list) = _split(olds.get(name)), _split(news.get(name))
        if (old and (old.mode, old.content)) != (new and (new.mode, new.content)):
            yield Difference(prefix + name, old, new)
        yield from _compare(blobs, prefix + name + b"/", old_list, new_list)


def _split(entry: TreeEntry | None) -> tuple[TreeEntry | None, bytes]:
    """Return the entry if it is not a directory, and the digest of its list if it is one."""
    return (None, entry.content) if entry and stat.S_ISDIR(entry.mode) else (entry, EMPTY)
