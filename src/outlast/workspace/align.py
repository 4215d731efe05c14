"""Compares a mirror with a snapshot, passing over directories that have the same digest."""

import stat
from contextlib import suppress

from outlast.store.blobs import Blobs, digest_of
from outlast.workspace.capture import read_leaf
from outlast.workspace.mirror import Mirror
from outlast.workspace.node import Node
from outlast.workspace.tree import Entry, read_directory


def align(blobs: Blobs, mirror: Mirror, tops: tuple[Entry, Entry]) -> bool:
    """Leaves content on just those nodes that are as in the snapshot. True if all of them are.

    So what still has content needs neither storing nor restoring.
    """

    def matches(node: Node | None, entry: Entry | None, path: bytes, depth: int) -> bool:
        if node is None:
            return False
        if entry is None or node in mirror.unkept or node.is_directory != stat.S_ISDIR(entry.mode):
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

    def lists_match(node: Node, entry: Entry, path: bytes, depth: int) -> bool:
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
    if node.content is None:
        with suppress(OSError):  # A file that cannot be read counts as different.
            mirror.note_read(node)
            return read_leaf(digest_of, mirror, node, path)
    return node.content
