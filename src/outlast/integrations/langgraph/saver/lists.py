"""Stores a long list as the changes from an earlier one, and serialises only those."""

import marshal
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from outlast.state.data import pack, unpack
from outlast.store.thread_pieces import Kind, Node, Pieces

REMEMBERED = 16
"""How many recent lists a thread keeps as possible bases."""
MAX_WEIGHT = 5
"""The most parts for each item in a chain of edits. Beyond it, a list is written whole."""
_MARSHAL_VERSION = 2
"""Later versions give other bytes for the same value, as its reference counts change."""

Part = bytes | list[int]


class _RecentList(NamedTuple):
    """A list that was lately saved or loaded, and may be the base of the next one."""

    name: str
    digest: bytes
    items: list[bytes]
    watched: dict[int, tuple[Any, object, bytes]]
    """By its `id`: each value, its fingerprint and its item."""


_NOTHING = _RecentList("", b"", [], {})


class Lists:
    """Encodes and decodes the long lists of one thread."""

    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces
        self._recent: list[_RecentList] = []

    def encode(self, name: str, values: Sequence[Any], encode: Callable[[Any], Node]) -> Node:
        """Stores a list, and returns its digest. `encode` is called for new and changed items."""
        base, items, watched = self._nearest(name, values), [], {}
        for value in values:
            # Taken first, so that what another thread changes meanwhile is noticed next time.
            now, seen = _fingerprint(value), base.watched.get(id(value))
            if seen is None or seen[1] != now:
                seen = value, now, pack(encode(value))
            watched[id(value)] = seen
            items.append(seen[2])
        digest = base.digest if items == base.items else self._pieces.add(self._edit(base, items))
        self._remember(_RecentList(name, digest, items, watched), base)
        return digest

    def decode(self, name: str | None, digest: bytes, decode: Callable[[Node], Any]) -> list[Any]:
        """Loads a list. With a `name`, it is remembered as a list that may be saved again."""
        items = self._items(digest)
        values = [decode(unpack(item)) for item in items]
        if name is not None:
            watched = {id(v): (v, _fingerprint(v), i) for v, i in zip(values, items, strict=True)}
            earlier = next((known for known in self._recent if known.digest == digest), _NOTHING)
            self._remember(_RecentList(name, digest, items, watched), earlier)
        return values

    def _nearest(self, name: str, values: Sequence[Any]) -> _RecentList:
        """The recent list that shares most with `values`, judged by three samples and its name."""

        def nearness(known: _RecentList) -> tuple[int, bool]:
            samples = values[0], values[len(values) // 2], values[-1]
            return sum(id(value) in known.watched for value in samples), known.name == name

        best = max(self._recent, key=nearness, default=_NOTHING)
        return best if any(nearness(best)) else _NOTHING

    def _remember(self, known: _RecentList, replaced: _RecentList) -> None:
        others = [other for other in self._recent if other is not replaced]
        self._recent = [known, *others][:REMEMBERED]

    def _edit(self, base: _RecentList, items: list[bytes]) -> Node:
        """A node for `items`: the changes from `base` if that is worth it, or else all of them."""
        if base.items:
            parts = _parts(base.items, items)
            weight = self._pieces.nodes[base.digest][2] + len(parts)
            if weight <= MAX_WEIGHT * len(items) and list in map(type, parts):
                return [Kind.EDIT, base.digest, weight, parts]
        return [Kind.EDIT, None, len(items), items]

    def _items(self, digest: bytes | None) -> list[bytes]:
        """The packed items of a stored list, from its chain of edits."""
        edits = []
        while digest:
            _, digest, _, parts = self._pieces.nodes[digest]
            edits.append(parts)
        items: list[bytes] = []
        for parts in reversed(edits):
            base = items
            # Most edits only append, and copying the list for each would take quadratic time.
            items, rest = (base, parts[1:]) if parts[0] == [0, len(base)] else ([], parts)
            for part in rest:
                items += [part] if type(part) is bytes else base[part[0] : part[0] + part[1]]
        return items


def _parts(base: list[bytes], items: list[bytes]) -> list[Part]:
    """Describes `items` as stretches of `base` and new items."""
    if items[: len(base)] == base:
        return [[0, len(base)], *items[len(base) :]]
    places = {item: place for place, item in reversed(list(enumerate(base)))}
    parts: list[Part] = []
    for item in items:
        last = parts[-1] if parts else None
        if isinstance(last, list) and base[sum(last) : sum(last) + 1] == [item]:
            last[1] += 1
        else:
            parts.append([places[item], 1] if item in places else item)
    return parts


def _fingerprint(value: Any) -> object:
    """A cheap summary that equals an earlier one only if the value has not changed in place.

    It is never stored or decoded. `marshal`, unlike `==`, tells 1 from True. A text is not copied,
    and compares by identity.
    """
    try:
        if isinstance(value, BaseMessage) and not value.__pydantic_private__:
            fields = value.__dict__.copy()
            text = fields.pop("content") if type(fields.get("content")) is str else None
            return (
                type(value),
                text,
                marshal.dumps((fields, value.__pydantic_extra__), _MARSHAL_VERSION),
            )
        return value if type(value) is str else marshal.dumps(value, _MARSHAL_VERSION)
    except ValueError:
        return object()  # It holds more than plain data, so it may always have changed.
