"""Content-addressed bytes. A few ride in their checkpoint's transaction; bulk goes to packs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import zstandard

from outlast.state.errors import StoreDamaged
from outlast.store.packs import Packs, damaged
from outlast.store.sqlite import SQLite
from outlast.store.staging import MAX_BLOB, MAX_INLINE, PACK_SIZE, ZSTD, Staged, digest_of

__all__ = ["MAX_BLOB", "MAX_INLINE", "PACK_SIZE", "Blobs", "Staged", "digest_of"]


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
