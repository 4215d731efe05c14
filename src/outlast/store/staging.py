"""New blobs on their way into the store."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import zstandard
from blake3 import blake3

from outlast.store.packs import Packs
from outlast.store.sqlite import SQLite, Transaction

MAX_BLOB = 4 << 20
"""Writers stay far below this. It bounds what a forged row can make a reader allocate."""
MAX_INLINE = 256 << 10
PACK_SIZE = 16 << 20


def digest_of(data: bytes) -> bytes:
    return blake3(data).digest()


class Placed(NamedTuple):
    """A row of `blobs`."""

    digest: bytes
    pack: str | None
    start: int | None
    length: int
    frame: bytes | None


class Zstd(threading.local):
    """zstd's contexts are costly to make, and cannot be shared between threads."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


ZSTD = Zstd()


class Staged:
    """New blobs that are not yet in the store: durable in packs, or small and still in memory."""

    def __init__(self, database: SQLite, packs: Packs) -> None:
        self._database = database
        self._packs = packs
        self._placed: dict[bytes, Placed] = {}
        self._frames: dict[bytes, bytes] = {}
        self._held = 0
        self.again: Callable[[], Staged] | None = None
        """Stages the same content afresh, for when a commit raises `BlobsDropped`."""

    def put(self, data: bytes) -> bytes:
        digest = digest_of(data)
        if digest in self._frames or digest in self._placed:
            return digest
        if not self._database.read("has_blob", digest=digest):
            frame = self._frames[digest] = ZSTD.compress(data)
            self._held += len(frame)
            self.spill(above=PACK_SIZE)
        return digest

    def spill(self, *, above: int) -> None:
        """Moves the frames in memory to a pack, if they come to more bytes than `above`."""
        if self._held <= above:
            return
        pack, starts = self._packs.write(self._frames)
        for (digest, frame), start in zip(self._frames.items(), starts, strict=True):
            self._placed[digest] = Placed(digest, pack, start, len(frame), None)
        self._frames, self._held = {}, 0

    def discard(self) -> None:
        """Frees the packs. Only for blobs that are known never to have been committed."""
        for pack in {row.pack for row in self._placed.values() if row.pack}:
            self._packs.delete(pack)

    def commit(self, transaction: Transaction) -> None:
        """Adds the blobs' rows. Safe to repeat."""
        inline = (Placed(key, None, None, len(frame), frame) for key, frame in self._frames.items())
        for rows in (self._placed.values(), inline):
            transaction.execute_many("add_blob", (row._asdict() for row in rows))
