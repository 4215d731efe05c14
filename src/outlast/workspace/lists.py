"""Lists of any length, stored so that a small edit adds few bytes.

A directory is a list of entries, and a large file is a list of pieces. An item is a tuple that
starts with a key. A list is cut into nodes after keys whose hash says so, which keeps the cuts in
place when other items come and go. The nodes are listed in turn, until one node is left.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgpack

from outlast.store.blobs import Blobs, digest_of
from outlast.store.packs import damaged

Item = tuple[Any, ...]
Put = Callable[[bytes], bytes]
"""A function that stores a blob and returns its digest."""

EMPTY = b""
"""The digest recorded for a list with no items, which is not stored."""
MIN_ITEMS, CUT_ODDS, MAX_ITEMS = 8, 32, 256
MAX_LEVEL = 16


class ListNode(NamedTuple):
    """A blob of a stored list. The nodes at level 0 hold the list's own items."""

    level: int
    items: tuple[Item, ...]
    """Above level 0, the last key and the digest of each node on the level below."""


def put_list(put: Put, items: Iterable[Item], level: int = 0) -> bytes:
    """Store the items through `put`, and return the digest of the list's top node."""
    nodes = [(group[-1][0], put(msgpack.packb((level, group)))) for group in _cut(items, level)]
    if len(nodes) > 1:
        return put_list(put, nodes, level + 1)
    return nodes[0][1] if nodes else EMPTY


def read_list(blobs: Blobs, digest: bytes, below: int = MAX_LEVEL) -> Iterator[Item]:
    """Yield a stored list's items. The level of its top node must be less than `below`."""
    node = read_node(blobs, digest, below)
    if node.level == 0:
        yield from node.items
    else:
        for _, child in node.items:
            yield from read_list(blobs, child, node.level)


def unshared_items(blobs: Blobs, *digests: bytes) -> list[list[Item]]:
    """Return the items of each list, in order, except those in nodes that all the lists share."""
    sides = [[(digest, MAX_LEVEL)] for digest in digests]
    for level in range(MAX_LEVEL, 0, -1):
        shared = set.intersection(*({digest for digest, _ in side} for side in sides))
        sides = [[*_descend(blobs, side, level, shared)] for side in sides]
    return [[item for leaf, _ in side for item in read_list(blobs, leaf, 1)] for side in sides]


def read_node(blobs: Blobs, digest: bytes, below: int = MAX_LEVEL) -> ListNode:
    """Fetch one node of a list, and check that it is well formed."""
    if digest == EMPTY:
        return ListNode(0, ())
    data = blobs.get(digest)
    with suppress(ValueError, TypeError, msgpack.UnpackException):
        level, items = msgpack.unpackb(data, use_list=False)
        if type(level) is int and 0 <= level < below and _are_items(items, level):
            return ListNode(level, items)
    raise damaged(f"blob {digest.hex()[:16]} is not part of a snapshot")


def has_shape(item: Item, *types: type) -> bool:
    return tuple(map(type, item)) == types


def _are_items(items: object, level: int) -> bool:
    return isinstance(items, tuple) and all(
        isinstance(item, tuple) and (level == 0 or has_shape(item, bytes, bytes)) for item in items
    )


_key_hash = lru_cache(maxsize=4096)(digest_of)
"""Cached, since each edit hashes the names in the same directories again."""


def _cut(items: Iterable[Item], level: int) -> Iterator[list[Item]]:
    group: list[Item] = []
    for item in items:
        group.append(item)
        if len(group) >= MAX_ITEMS or (
            len(group) >= MIN_ITEMS and _key_hash(item[0])[level] % CUT_ODDS == 0
        ):
            yield group
            group = []
    if group:
        yield group


def _descend(
    blobs: Blobs, side: list[tuple[bytes, int]], level: int, shared: set[bytes]
) -> Iterator[tuple[bytes, int]]:
    """Drop the shared nodes, and replace each node at `level - 1` by its children.

    Each digest is paired with an exclusive upper bound on its node's level.
    """
    for digest, below in side:
        if digest in shared:
            continue
        if below < level or level == 1:
            yield digest, below
        elif (node := read_node(blobs, digest, below)).level < level - 1:
            yield digest, node.level + 1
        else:
            yield from ((child, node.level) for _, child in node.items)
