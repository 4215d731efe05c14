"""A value is stored as a tree of nodes. A large node is a piece, which a thread stores once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from typing import Any

from blake3 import blake3

from outlast.state.data import freeze, pack, thaw, unpack
from outlast.state.errors import StoreDamaged
from outlast.store.thread_layers import Note, Piece

INLINE_BYTES = 96
DIGEST_BYTES = 16

Node = Any
"""The digest of a piece, or a list that starts with a `Kind`."""


class Kind(IntEnum):
    """What a node holds. These numbers are stored."""

    VALUE = 0
    """A type and bytes, from LangGraph's serialiser."""
    TEXT = 1
    DICT = 2
    LIST = 3
    EDIT = 4
    """A long list: its base's digest, its weight, and its parts. A part is a packed node, or the
    start and length of a stretch of the base."""
    MESSAGE = 5
    """The message without its content, and the content."""
    SEND = 6
    """The `Send` without its argument, and the argument."""
    SNAPSHOT = 7


class Pieces:
    """The loaded pieces of one thread. With each piece, all that it names is loaded too."""

    def __init__(self, read: Callable[[Iterable[bytes]], Mapping[bytes, bytes | None]]) -> None:
        self._read = read
        self.nodes: dict[bytes, Node] = {}
        self.unsent: dict[bytes, Piece] = {}
        self.size = 0

    def add(self, node: Node) -> Node:
        """Returns what stands for the node: itself if it is small, or else a new piece's digest."""
        packed = pack(node)
        if len(packed) <= INLINE_BYTES and node[0] != Kind.EDIT:
            return node
        digest = _digest(packed)
        if digest not in self.nodes:
            self.unsent[digest], self.nodes[digest] = _piece(digest, node), node
            self.size += len(packed)
        return digest

    def load(self, nodes: Iterable[Node]) -> None:
        """Reads every piece that these nodes need and that is not here yet."""
        found: dict[bytes, Node] = {}
        while wanted := {d for d in _named(nodes) if d not in self.nodes and d not in found}:
            new = {digest: self._check(digest, data) for digest, data in self._read(wanted).items()}
            found |= new
            nodes = new.values()
        self.nodes |= found

    def needed_by(self, nodes: list[Node]) -> list[Piece]:
        """Every piece that these nodes need."""
        self.load(nodes)
        found: dict[bytes, Node] = {}
        while new := {d: self.nodes[d] for d in _named(nodes) if d not in found}:
            found |= new
            nodes = list(new.values())
        return [_piece(digest, node) for digest, node in found.items()]

    def verify(self, piece: Piece) -> None:
        """Raises `StoreDamaged` unless the piece is what was written."""
        if piece.base != _base(self._check(piece.digest, piece.data)):
            raise StoreDamaged("A part of this thread names the wrong base.")

    def _check(self, digest: bytes, data: bytes | None) -> Node:
        node = thaw(data)
        if _digest(packed := pack(node)) != digest:
            raise StoreDamaged(
                "A part of this thread is missing, or is not what was written. "
                "Restore the store from a backup."
            )
        self.size += len(packed)
        return node


def nodes_in(note: Note) -> list[Node]:
    """The nodes of all the values in a saved state, or in a note of writes. Both end with them."""
    values = thaw(note.data)[-1]
    return [*values.values()] if note.main else [node for *_, node in values]


def _digest(packed: bytes) -> bytes:
    return blake3(packed).digest(DIGEST_BYTES)


def _piece(digest: bytes, node: Node) -> Piece:
    return Piece(digest, _base(node), freeze(node))


def _base(node: Node) -> bytes | None:
    return node[1] if node[0] == Kind.EDIT else None


def _named(nodes: Iterable[Node]) -> Iterator[bytes]:
    """The digests that these nodes refer to directly."""
    for node in nodes:
        match node:
            case bytes():
                yield node
            case [Kind.DICT, items]:
                yield from _named(items.values())
            case [Kind.EDIT, base, _, parts]:
                yield from _named([base, *(unpack(p) for p in parts if type(p) is bytes)])
            case [Kind.LIST | Kind.MESSAGE | Kind.SEND | Kind.SNAPSHOT, *inner]:
                yield from _named(inner)
