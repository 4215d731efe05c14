"""Finds the snapshots that could not be restored."""

import stat
from collections.abc import Iterable
from typing import Literal

from outlast.state.errors import StoreDamaged
from outlast.store.blobs import Blobs
from outlast.workspace.content import BLOCK, read_piece
from outlast.workspace.lists import MAX_LEVEL, Item, has_shape, read_node
from outlast.workspace.tree import Entry, as_entries, read_root

Kind = Literal["entries", "pieces"]


def verify(blobs: Blobs, snapshot_digests: Iterable[bytes]) -> dict[bytes, str]:
    """Why each damaged snapshot is damaged. What snapshots share is read once."""
    verifier = Verifier(blobs)
    found = {}
    for digest in snapshot_digests:
        try:
            for top in read_root(blobs, digest):
                verifier.entry(top, depth=0)
        except StoreDamaged as error:
            found[digest] = str(error)
    return found


class Verifier:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._sound: set[Item] = set()

    def entry(self, entry: Entry, depth: int) -> None:
        if stat.S_ISDIR(entry.mode):
            self._node("entries", entry.content, MAX_LEVEL, depth + 1)
        elif stat.S_ISREG(entry.mode) and entry.size > BLOCK:
            self._node("pieces", entry.content, MAX_LEVEL, depth)
        elif stat.S_ISREG(entry.mode):
            self._piece((entry.content, entry.size))

    def _node(self, kind: Kind, digest: bytes, below: int, depth: int) -> None:
        if (kind, digest) in self._sound:
            return
        node = read_node(self._blobs, digest, below)
        if node.level:
            for _, child in node.items:
                self._node(kind, child, node.level, depth)
        elif kind == "entries":
            for entry in as_entries(node.items, depth):
                self.entry(entry, depth)
        else:
            for piece in node.items:
                self._piece(piece)
        self._sound.add((kind, digest))

    def _piece(self, piece: Item) -> None:
        if not (has_shape(piece, bytes, int) and piece in self._sound):
            read_piece(self._blobs, piece)
            self._sound.add(piece)
