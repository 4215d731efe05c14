"""Content-addressed bytes. Small amounts commit with their checkpoint; bulk goes to packs."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import zstandard

from outlast.state.data import ZSTD
from outlast.state.errors import StoreDamaged
from outlast.store.database import Database, Row
from outlast.store.pack_storage.cache import Cache
from outlast.store.packs import Packs, damaged
from outlast.store.placement import Placement
from outlast.store.staging import MAX_BLOB, MAX_INLINE, PACK_SIZE, Staged, digest_of

__all__ = ["MAX_BLOB", "MAX_INLINE", "PACK_SIZE", "Blobs", "Staged", "digest_of"]

MAX_READ = 256 << 10
"""The most bytes that one read takes from a pack for several blobs."""
MIN_FOR_THREADS = 32
"""From this many blobs, two threads decompress them."""


class Blobs:
    """Stages and reads blobs, each named by the digest of its bytes."""

    def __init__(self, database: Database, place: str | None, cache: Path) -> None:
        self._database = database
        self.placement = Placement(database, place)
        self.packs = Packs(self.placement, Cache(cache))

    @contextmanager
    def stage(self, *, mend: bool = False) -> Iterator[Staged]:
        """Collects new blobs, which are ready to commit after a clean exit.

        With `mend`, a blob that is already stored replaces that copy if it is damaged.
        """
        with self.originals() if mend else nullcontext() as originals:
            staged = Staged(self._database, self.packs, originals.get if originals else None)
            try:
                yield staged
                staged.finish()
            except BaseException:
                staged.discard()
                raise

    @contextmanager
    def originals(self) -> Iterator["Blobs"]:
        """Gives the same blobs with an empty cache, since a sound cached copy would hide damage."""
        if self.placement.storage().directory:
            yield self
            return
        with TemporaryDirectory(prefix="outlast-") as directory:
            yield Blobs(self._database, None, Path(directory))

    def get(self, digest: bytes) -> bytes:
        """The bytes with this digest, verified."""
        rows = self._database.read("find_blob", digest=digest)
        if not rows:
            raise damaged(f"blob {digest.hex()[:16]} is missing")
        try:
            return self._load(digest, *rows[0])
        except StoreDamaged:
            if self._database.read("find_blob", digest=digest) != rows:
                return self.get(digest)  # `gc` moved it to another pack after its row was read.
            if not self.packs.uncache(rows[0][0] or ""):
                raise
        return self._load(digest, *rows[0])  # Perhaps only the cached copy was damaged.

    def _load(
        self, digest: bytes, pack: str | None, start: int, length: int, frame: bytes
    ) -> bytes:
        if pack is not None:
            frame = self.packs.read(pack, start, _bounded(length))
        if (data := _verified(digest, frame or b"")) is None:
            raise damaged(f"blob {digest.hex()[:16]} is not what was written")
        return data

    def get_many(self, digests: Iterable[bytes]) -> dict[bytes, bytes]:
        """As `get`, but with one query, and one read for blobs that lie together in a pack."""
        wanted = set(digests)
        rows = self._database.read("find_blobs", digests=[*wanted]) if wanted else []
        frames = {digest: frame or b"" for digest, pack, _, _, frame in rows if pack is None}
        if packed := [row for row in rows if row[1] is not None]:
            self.packs.prefetch({row[1] for row in packed})
        for group in _neighbours(packed):
            _, pack, first, _, _ = group[0]
            with suppress(StoreDamaged):  # Below, `get` tells damage from a move by `gc`.
                data = self.packs.read(pack, first, _bounded(group[-1][2] + group[-1][3] - first))
                frames |= {d: data[at - first : at - first + size] for d, _, at, size, _ in group}
        found = _all_verified(frames)
        return {digest: found.get(digest) or self.get(digest) for digest in wanted}


def _bounded(length: int) -> int:
    return max(0, min(length, MAX_BLOB))


def _neighbours(rows: list[Row]) -> Iterator[list[Row]]:
    """Groups rows of `find_blobs` that lie close enough in a pack to share one read."""
    group: list[Row] = []
    for row in rows:
        _, pack, start, length, _ = row
        if group and (pack != group[0][1] or start + length - group[0][2] > MAX_READ):
            yield group
            group = []
        group.append(row)
    if group:
        yield group


def _all_verified(frames: dict[bytes, bytes]) -> Mapping[bytes, bytes | None]:
    """Decompresses and verifies frames, on two cores if there are many. Damaged ones give None."""
    with suppress(zstandard.ZstdError, ValueError):
        sizes = map(zstandard.frame_content_size, frames.values())
        if len(frames) >= MIN_FOR_THREADS and all(0 < size <= MAX_BLOB for size in sizes):
            unpack = zstandard.ZstdDecompressor().multi_decompress_to_buffer
            buffers = unpack([*frames.values()], threads=2)
            found = {digest: buffers[place].tobytes() for place, digest in enumerate(frames)}
            if all(digest_of(data) == digest for digest, data in found.items()):
                return found
    return {digest: _verified(digest, frame) for digest, frame in frames.items()}


def _verified(digest: bytes, frame: bytes) -> bytes | None:
    with suppress(zstandard.ZstdError):
        if 0 <= zstandard.frame_content_size(frame) <= MAX_BLOB:
            data = ZSTD.decompress(frame)
            if digest_of(data) == digest:
                return data
    return None
