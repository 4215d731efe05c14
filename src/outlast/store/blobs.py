"""Content-addressed bytes. A few ride in their checkpoint's transaction; bulk goes to packs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import zstandard
from blake3 import blake3

from outlast.state.errors import StoreDamaged
from outlast.store.packs import Packs, damaged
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


class Blobs:
    def __init__(self, database: SQLite) -> None:
        self._database = database
        self._packs = Packs(database.directory / "packs")

    @contextmanager
    def stage(self) -> Iterator[Staged]:
        """Collects new blobs. After a clean exit they are ready to commit."""
        staged = Staged(self._database, self._packs)
        try:
            yield staged
            staged.spill(above=MAX_INLINE)
        except BaseException:
            staged.discard()
            raise

    def get(self, digest: bytes) -> bytes:
        """The bytes with this digest, verified."""
        frame = self._frame(digest)
        with suppress(zstandard.ZstdError):
            if 0 <= zstandard.frame_content_size(frame) <= MAX_BLOB:
                data = ZSTD.decompress(frame)
                if digest_of(data) == digest:
                    return data
        raise damaged(f"blob {digest.hex()[:16]} is not what was written")

    def problems(self) -> list[str]:
        """Reads every blob, and returns each distinct thing that is wrong."""
        found: dict[str, None] = {}
        after = 0
        while rows := self._database.read("list_blobs", after=after):
            after = rows[-1][0]
            for _, digest in rows:
                try:
                    self.get(digest)
                except StoreDamaged as error:
                    found[str(error)] = None
        return list(found)

    def _frame(self, digest: bytes) -> bytes:
        rows = self._database.read("find_blob", digest=digest)
        if not rows:
            raise damaged(f"blob {digest.hex()[:16]} is missing")
        pack, start, length, frame = rows[0]
        if pack is None:
            return frame or b""
        return self._packs.read(pack, start, max(0, min(length, MAX_BLOB)))
