"""An archive's records, and its limits. docs/how-to/maintenance.md describes the format."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import msgpack
import zstandard
from blake3 import blake3
from pydantic import BaseModel

from outlast.runtime.upkeep.snapshot_walker import Extent
from outlast.state.data import MAX_VALUE_BYTES, ZSTD, pack
from outlast.state.entries import Entry, call_of
from outlast.state.stored_entries import from_stored, packed_meta
from outlast.store.staging import MAX_BLOB
from outlast.workspace.lists import has_shape

MAGIC = b"outlast archive 2\n"
"""The number rises with the store's format. Release 0.1.0 ignores the entries that it does not
know, so it must refuse the archives that may hold them."""
READABLE_MAGICS = (b"outlast archive 1\n", MAGIC)
RUN, ENTRY, BLOB, END = b"R", b"E", b"B", b"Z"
THREAD, LAYER, NOTE, PIECE, FACT, WHOLE_STORE = b"T", b"L", b"N", b"P", b"F", b"S"
HEAD = 5
"""The bytes before each record's body, which give its kind and length."""
MAX_META = 16 << 20
MAX_RECORD = {
    **{RUN: 4096, THREAD: MAX_META, LAYER: 128, BLOB: MAX_BLOB, WHOLE_STORE: 0, END: 32},
    **dict.fromkeys([ENTRY, NOTE, PIECE, FACT], MAX_VALUE_BYTES + 2 * MAX_META),
}
MAX_JOURNALS = 2 << 30
ENTRY_COST = 512
"""About what an entry takes in memory, beyond its own bytes."""
MAX_BLOBS = 10_000_000
MAX_PARTS = 50_000_000
MAX_DATA = 1 << 40


class Archived(BaseModel, defer_build=True):
    runs: list[str]
    """Each run comes before its descendants."""
    bytes: int
    """The size of the archive."""


class BadArchive(Exception):
    """Why an archive cannot be read or written."""


class ArchiveLimits:
    """Counts an archive against its limits, on export too, so that any export can be imported."""

    def __init__(self) -> None:
        self._journals = self._blobs = self._data = 0

    def entry(self, entry: Entry) -> None:
        meta = len(packed_meta(entry))
        value = 0 if entry.value is None else _expanded_size(entry.value, MAX_VALUE_BYTES)
        _at_most(meta, MAX_META, "bytes of details in one entry")
        self._hold(len(entry.kind) + len(entry.name) + meta + max(value, len(entry.value or b"")))

    def shared(self, body: bytes, frame: bytes | None) -> None:
        """Counts a record of a thread or a fact, which may have a compressed `frame` in it."""
        self._hold(max(len(body), _expanded_size(frame, MAX_VALUE_BYTES) if frame else 0))

    def _hold(self, size: int) -> None:
        self._journals += ENTRY_COST + size
        _at_most(self._journals, MAX_JOURNALS, "bytes of journals, threads and facts")

    def blob(self, size: int) -> None:
        self._blobs, self._data = self._blobs + 1, self._data + size
        _at_most(self._blobs, MAX_BLOBS, "blobs")
        _at_most(self._data, MAX_DATA, "bytes in blobs")

    def snapshot(self, extent: Extent) -> None:
        _at_most(extent.parts, MAX_PARTS, "files and pieces in one snapshot")
        _at_most(extent.data, MAX_DATA, "bytes in one snapshot")


class Writer:
    """Writes an archive's records, and ends them with their hash."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._hash = file, blake3()
        self._write(MAGIC)

    def record(self, kind: bytes, body: bytes) -> None:
        self._write(kind + len(body).to_bytes(4, "big"))
        self._write(body)

    def end(self) -> None:
        self.record(END, self._hash.digest())

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._hash.update(data)


def records(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Each record's kind and body. The hash is checked last, so trust none until then."""
    if (magic := file.read(len(MAGIC))) not in READABLE_MAGICS:
        raise BadArchive("it is not an archive that this release of outlast reads")
    hash = blake3(magic)
    while True:
        head = _read(file, HEAD)
        kind, length = head[:1], int.from_bytes(head[1:], "big")
        if length > MAX_RECORD.get(kind, -1):
            raise BadArchive("it holds a record of an unknown kind or an impossible size")
        body = _read(file, length)
        if kind == END:
            break
        hash.update(head).update(body)
        yield kind, body
    if body != hash.digest() or file.read(1):
        raise BadArchive("it is not what was written")


def entry_record(entry: Entry, pruned: bool) -> bytes:
    head = entry.seq, float(entry.time), entry.kind, entry.name, call_of(entry), entry.checkpoint
    return pack([*head, packed_meta(entry), entry.value, pruned])


def read_entry(body: bytes) -> tuple[Entry, bool]:
    """An entry, and whether its snapshot was pruned."""
    seq, time, kind, name, call, checkpoint, meta, value, pruned = flat_fields(body)
    if not (
        has_shape((seq, time, kind, name, meta, pruned), int, float, str, str, bytes, bool)
        and all(n is None or (type(n) is int and 0 <= n <= seq) for n in (call, checkpoint))
        and isinstance(value, bytes | None)
    ):
        raise BadArchive("an entry is malformed")
    _at_most(len(meta), MAX_META, "bytes of details in one entry")
    return from_stored(seq, time, kind, name, call, checkpoint, meta, value), pruned


def read_blob(frame: bytes) -> bytes:
    _expanded_size(frame, MAX_BLOB)
    return ZSTD.decompress(frame)


def flat_fields(body: bytes) -> list[Any]:
    # Nothing may nest, or a large record of tiny lists would take far more memory than its size.
    unpacker = msgpack.Unpacker(max_buffer_size=len(body) + 1, max_array_len=0, max_map_len=0)
    unpacker.feed(body)
    return [unpacker.unpack() for _ in range(min(unpacker.read_array_header(), 10))]


def _expanded_size(frame: bytes, limit: int) -> int:
    size = zstandard.frame_content_size(frame)
    if size < 0:
        raise BadArchive("it holds compressed data that does not state its size")
    _at_most(size, limit, "bytes in one piece of compressed data")
    return size


def _at_most(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise BadArchive(f"it is over an archive's limit of {limit:,} {what}")


def _read(file: BinaryIO, length: int) -> bytes:
    if len(data := file.read(length)) < length:
        raise BadArchive("it is cut short")
    return data
