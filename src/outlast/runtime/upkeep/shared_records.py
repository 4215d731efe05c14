"""An archive's records for what runs share: threads, and the facts in `memory`."""

from collections.abc import Iterator
from types import NoneType
from typing import Any, TypeVar

from outlast.runtime.declaring.arguments import checked_name
from outlast.runtime.upkeep import archive
from outlast.runtime.upkeep.archive import ArchiveLimits
from outlast.state.data import pack, thaw
from outlast.store.facts import FactChange, StoredFact, searchable_text
from outlast.store.thread_copies import LayerCopy, ThreadCopy, verify
from outlast.store.thread_layers import ALL, Layer, Note, Piece

T = TypeVar("T")

_MAYBE_INT = (int, NoneType)
_FIELDS: dict[bytes, tuple[Any, ...]] = {
    archive.THREAD: (str, _MAYBE_INT),
    archive.LAYER: (int, _MAYBE_INT, int, int, _MAYBE_INT, _MAYBE_INT, int),
    archive.NOTE: (str, str, bool, bytes, (str, NoneType), int),
    archive.PIECE: (bytes, (bytes, NoneType), bytes),
    archive.FACT: (str, str, bytes),
}
KINDS = _FIELDS.keys()


def thread_records(thread: ThreadCopy, limits: ArchiveLimits) -> Iterator[tuple[bytes, bytes]]:
    yield _record(limits, archive.THREAD, (thread.name, thread.head))
    for layer, notes, pieces in thread.layers.values():
        yield _record(limits, archive.LAYER, layer)
        yield from (_record(limits, archive.NOTE, note, note.data) for note in notes)
        yield from (_record(limits, archive.PIECE, piece, piece.data) for piece in pieces)


def fact_record(fact: StoredFact, limits: ArchiveLimits) -> tuple[bytes, bytes]:
    value = fact.checked_value()
    thaw(value)
    return _record(limits, archive.FACT, (fact.namespace, fact.key, value), value)


def _record(
    limits: ArchiveLimits, kind: bytes, fields: tuple[Any, ...], frame: bytes | None = None
) -> tuple[bytes, bytes]:
    body = pack([*fields])
    limits.shared(body, frame)
    return kind, body


class SharedReader:
    """Gathers an untrusted archive's threads and facts. A bad record may raise any error."""

    def __init__(self, limits: ArchiveLimits) -> None:
        self._limits = limits
        self.threads: dict[str, ThreadCopy] = {}
        self.facts: dict[tuple[str, str], FactChange] = {}

    def add(self, kind: bytes, body: bytes) -> None:
        fields, frame = _checked_fields(kind, body), None
        if kind == archive.THREAD:
            name, head = fields
            _require(name not in self.threads)
            self.threads[name] = ThreadCopy(name, head, {})
        elif kind == archive.LAYER:
            layer, layers = Layer(*fields), _last(self.threads).layers
            _require(layer.id not in layers)
            layers[layer.id] = LayerCopy(layer, [], [])
        elif kind == archive.NOTE:
            _last(_last(self.threads).layers).notes.append(note := Note(*fields))
            frame = note.data
        elif kind == archive.PIECE:
            _last(_last(self.threads).layers).pieces.append(piece := Piece(*fields))
            frame = piece.data
        else:
            namespace, key, frame = fields
            at = checked_name("A namespace", namespace), checked_name("A fact's key", key)
            self.facts[at] = FactChange(*at, frame, searchable_text(key, thaw(frame)))
        self._limits.shared(body, frame)

    def verify(self, runs: int) -> None:
        """A layer names its run by its place among the archive's `runs`, from 1."""
        for thread in self.threads.values():
            _require(all((layer.run or 0) <= runs for layer in thread.shapes()))
            verify(thread)


def _checked_fields(kind: bytes, body: bytes) -> list[Any]:
    """A record's fields, if each has its type and both databases can hold it."""
    fields = archive.flat_fields(body)
    for field, types in zip(fields, _FIELDS[kind], strict=True):
        _require(type(field) in (types if isinstance(types, tuple) else (types,)))
        _require(type(field) is not int or 0 <= field <= ALL)
        _require(type(field) is not str or "\0" not in field)
    return fields


def _last(items: dict[Any, T]) -> T:
    return next(reversed(items.values()))


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError("malformed")
