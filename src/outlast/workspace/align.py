"""Compares a mirror with a snapshot, skipping directories that have the same digest."""

import stat
from contextlib import suppress

from outlast.store.blobs import Blobs, digest_of
from outlast.workspace.capture import read_leaf
from outlast.workspace.mirror import Mirror
from outlast.workspace.node import Node
from outlast.workspace.tree import TreeEntry, read_directory


def align(blobs: Blobs, mirror: Mirror, tops: list[TreeEntry]) -> bool:
    """Return whether the mirror equals the snapshot, and invalidate each node that differs.

    Afterwards a node that still has its `content` needs neither storing nor restoring.
    """

    def matches(node: Node | None, entry: TreeEntry | None, path: bytes, depth: int) -> bool:
        if node is None:
            return False
        if entry is None or node in mirror.skipped or node.is_directory != stat.S_ISDIR(entry.mode):
            for other in node.subtree():
                other.content = None
            return False
        same_status = node.entry(entry.content) == entry
        if node.is_directory:
            same = node.content == entry.content or lists_match(node, entry, path, depth + 1)
        else:
            same = same_status and _content(mirror, node, path) == entry.content
        node.content = entry.content if same else None
        return same and same_status

    def lists_match(node: Node, entry: TreeEntry, path: bytes, depth: int) -> bool:
        wanted = {child.name: child for child in read_directory(blobs, entry.content, depth)}
        with mirror.access(node, path):
            verdicts = [
                matches(child, wanted.get(name), path + b"/" + name, depth)
                for name, child in node.children.items()
            ]
        return all(verdicts) and len(verdicts) == len(wanted)

    children = mirror.root.children
    verdicts = [matches(children.get(top.name), top, mirror.tops[top.name], 0) for top in tops]
    return all(verdicts)


def _content(mirror: Mirror, node: Node, path: bytes) -> bytes | None:
    """Return a file's digest, hashing the file only if the mirror does not have it."""
    if node.content is None:
        with suppress(OSError):  # A file that cannot be read counts as different.
            mirror.count_unindexed(node)
            return read_leaf(digest_of, mirror, node, path)
    return node.content
