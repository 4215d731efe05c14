"""Stores a long list as the changes from an earlier one, and serialises only those."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from outlast.integrations.langgraph.saver.fingerprint import fingerprint
from outlast.integrations.langgraph.saver.pieces import Kind, Node, Pieces
from outlast.state.data import pack, unpack

REMEMBERED = 16
MAX_WEIGHT = 5
"""For each item. Beyond it a list is written whole, so a read never follows a longer chain."""

Part = bytes | list[int]


class _Known(NamedTuple):
    name: str
    digest: bytes
    items: list[bytes]
    watched: dict[int, tuple[Any, object, bytes]]
    """By its `id`: each value, its fingerprint and its item."""


_NOTHING = _Known("", b"", [], {})


class Lists:
    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces
        self._recent: list[_Known] = []

    def encode(self, name: str, values: Sequence[Any], encode: Callable[[Any], Node]) -> Node:
        base, items, watched = self._nearest(name, values), [], {}
        for value in values:
            # Taken first, so that what another thread changes meanwhile is noticed next time.
            now, seen = fingerprint(value), base.watched.get(id(value))
            if seen is None or seen[1] != now:
                seen = value, now, pack(encode(value))
            watched[id(value)] = seen
            items.append(seen[2])
        digest = base.digest if items == base.items else self._pieces.add(self._edit(base, items))
        self._remember(_Known(name, digest, items, watched), base)
        return digest

    def decode(self, name: str | None, digest: bytes, decode: Callable[[Node], Any]) -> list[Any]:
        """With a `name`, it is remembered as a list that may be saved again."""
        items = self._items(digest)
        values = [decode(unpack(item)) for item in items]
        if name is not None:
            watched = {id(v): (v, fingerprint(v), i) for v, i in zip(values, items, strict=True)}
            earlier = next((known for known in self._recent if known.digest == digest), _NOTHING)
            self._remember(_Known(name, digest, items, watched), earlier)
        return values

    def _nearest(self, name: str, values: Sequence[Any]) -> _Known:
        def nearness(known: _Known) -> tuple[int, bool]:
            samples = values[0], values[len(values) // 2], values[-1]
            return sum(id(value) in known.watched for value in samples), known.name == name

        best = max(self._recent, key=nearness, default=_NOTHING)
        return best if any(nearness(best)) else _NOTHING

    def _remember(self, known: _Known, replaced: _Known) -> None:
        others = [other for other in self._recent if other is not replaced]
        self._recent = [known, *others][:REMEMBERED]

    def _edit(self, base: _Known, items: list[bytes]) -> Node:
        if base.items:
            parts = _parts(base.items, items)
            weight = self._pieces.nodes[base.digest][2] + len(parts)
            if weight <= MAX_WEIGHT * len(items) and list in map(type, parts):
                return [Kind.EDIT, base.digest, weight, parts]
        return [Kind.EDIT, None, len(items), items]

    def _items(self, digest: bytes | None) -> list[bytes]:
        edits = []
        while digest:
            _, digest, _, parts = self._pieces.nodes[digest]
            edits.append(parts)
        items: list[bytes] = []
        for parts in reversed(edits):
            base = items
            # Most edits only append, and copying the list for each would take a square's time.
            items, rest = (base, parts[1:]) if parts[0] == [0, len(base)] else ([], parts)
            for part in rest:
                items += [part] if type(part) is bytes else base[part[0] : part[0] + part[1]]
        return items


def _parts(base: list[bytes], items: list[bytes]) -> list[Part]:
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
