"""Finds the blobs that snapshots are made of. What they share is visited once."""

import stat
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from outlast.store.blobs import Blobs
from outlast.store.packs import damaged
from outlast.workspace.content import BLOCK, HOLE
from outlast.workspace.lists import EMPTY, MAX_LEVEL, Item, has_shape, read_node
from outlast.workspace.tree import TreeEntry, as_entries, read_root

Kind = Literal["entries", "pieces"]


class Extent(NamedTuple):
    """The size of a restore, with each part counted as often as it is used."""

    parts: int
    """The number of entries, pieces and nodes that list them."""
    data: int = 0
    holes: int = 0


class SnapshotWalker:
    """Reads the lists in snapshots, but no file's content. `size_of`, if given, checks that."""

    def __init__(
        self,
        blobs: Blobs,
        seen: Callable[[], None],
        size_of: Callable[[bytes], int] | None = None,
    ) -> None:
        self.digests: dict[bytes, None] = {}
        """The blobs found, in the order of a restore, which mostly keeps each pack's together."""
        self._blobs, self._seen, self._size_of = blobs, seen, size_of
        # Not `digests`: a file may hold the very bytes of a node, and that visits no children.
        self._nodes: dict[tuple[Kind, bytes], Extent] = {}

    def snapshot(self, digest: bytes) -> Extent:
        """Walks one snapshot. Raises `StoreDamaged` if it is not whole."""
        try:
            read_root(self._blobs, digest)
            return self._node("entries", digest, MAX_LEVEL, depth=0)
        except RecursionError:
            raise damaged("a snapshot's lists are nested too deeply") from None

    def _node(self, kind: Kind, digest: bytes, below: int, depth: int) -> Extent:
        if known := self._nodes.get((kind, digest)):
            return known
        node = read_node(self._blobs, digest, below)
        if node.level:
            extents = [self._node(kind, child, node.level, depth) for _, child in node.items]
        elif kind == "entries":
            extents = [self._entry(entry, depth) for entry in as_entries(node.items, depth)]
        else:
            extents = [self._piece(piece) for piece in node.items]
        if digest != EMPTY:
            self._note_blob(digest)
        extent = self._nodes[kind, digest] = _sum(extents)
        return extent

    def _entry(self, entry: TreeEntry, depth: int) -> Extent:
        if stat.S_ISDIR(entry.mode):
            return self._node("entries", entry.content, MAX_LEVEL, depth + 1)
        if not stat.S_ISREG(entry.mode):
            return Extent(1)
        if entry.size <= BLOCK:
            return self._piece((entry.content, entry.size))
        extent = self._node("pieces", entry.content, MAX_LEVEL, depth)
        if extent.data + extent.holes != entry.size:
            raise damaged(f"{entry.name!r} is not the size that was recorded")
        return extent

    def _piece(self, piece: Item) -> Extent:
        if not has_shape(piece, bytes, int) or piece[1] < 0:
            raise damaged("a file's list holds something that is not a piece")
        digest, size = piece
        if digest == HOLE:
            return Extent(1, holes=size)
        if self._size_of and self._size_of(digest) != size:
            raise damaged("part of a file is not the size that was recorded")
        self._note_blob(digest)
        return Extent(1, data=size)

    def _note_blob(self, digest: bytes) -> None:
        if digest not in self.digests:
            self.digests[digest] = None
            self._seen()


def _sum(extents: Iterable[Extent]) -> Extent:
    return Extent(*map(sum, zip(Extent(1), *extents, strict=True)))
