"""Turns a mirror into a snapshot, reading and storing only the nodes that were invalidated."""

import errno
import os
import stat
from typing import NamedTuple

from outlast.state.snapshot import Snapshot
from outlast.store.staging import Staged
from outlast.workspace.content import put_content
from outlast.workspace.disk import display_path
from outlast.workspace.lists import EMPTY, Put, put_list
from outlast.workspace.mirror import Mirror
from outlast.workspace.node import MODE, SIZE, Node
from outlast.workspace.tree import HOME, ROOT, WORKSPACE, TreeEntry, empty_directory


class Capture(NamedTuple):
    """A snapshot, with the blobs that have been staged for it but not yet committed."""

    snapshot: Snapshot
    staged: Staged
    skipped: list[str]
    """The files that a snapshot cannot hold, each as `path (reason)`."""


def build(staged: Staged, mirror: Mirror, root: TreeEntry | None = None) -> Capture:
    """Stage the content of each invalidated node of a freshly scanned mirror.

    `root` is the root directory of an image, for a run's first snapshot.
    """
    tops = {HOME: empty_directory(HOME), ROOT: root, WORKSPACE: empty_directory(WORKSPACE)}
    tops |= {name: stage_top(staged, mirror, name) for name in mirror.tops}
    digest = mirror.root.content = put_list(staged.put, filter(None, tops.values()))
    workspace = mirror.root.children.get(WORKSPACE)
    files, size = mirror.totals(workspace) if workspace else (0, 0)
    return Capture(Snapshot(digest, files, size), staged, _describe_skipped(mirror))


def stage_top(staged: Staged, mirror: Mirror, name: bytes) -> TreeEntry:
    """Stage one of the mirror's top directories, and return its entry."""
    top, path = mirror.root.children.get(name), mirror.tops[name]
    if not (top and top.is_directory):
        code = errno.ENOTDIR if top else errno.ENOENT
        raise OSError(code, os.strerror(code), path)
    return _entry(staged.put, mirror, top, path)


def read_leaf(put: Put, mirror: Mirror, node: Node, path: bytes) -> bytes:
    """Return the `content` of a file, symlink or FIFO, passing any new blobs to `put`."""
    if stat.S_ISREG(node.status[MODE]):
        with mirror.access(node, path):
            return put_content(put, path, node.status[SIZE])
    return os.readlink(path) if stat.S_ISLNK(node.status[MODE]) else EMPTY


def _entry(put: Put, mirror: Mirror, node: Node, path: bytes) -> TreeEntry:
    if node.content is None:
        read = _read_directory if node.is_directory else read_leaf
        node.content = read(put, mirror, node, path)
        mirror.count_unindexed(node)
    return node.entry(node.content)


def _read_directory(put: Put, mirror: Mirror, node: Node, path: bytes) -> bytes:
    entries, skipped = [], mirror.skipped
    with mirror.access(node, path):
        for name in sorted(node.children):
            child = node.children[name]
            if child in skipped:
                continue
            if child.content is None:
                _entry(put, mirror, child, path + b"/" + name)
            entries.append(child.item())
    return put_list(put, entries)


def _describe_skipped(mirror: Mirror) -> list[str]:
    prefixes = {HOME: "~/", ROOT: "/", WORKSPACE: ""}
    paths = ((node.names(), why) for node, why in mirror.skipped.items())
    return sorted(
        f"{prefixes[top]}{display_path(b'/'.join(below))} ({why})" for (top, *below), why in paths
    )
