"""Content-addressed bytes. A few ride in their checkpoint's transaction; bulk goes to packs."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import zstandard

from outlast.state.errors import StoreDamaged
from outlast.store.packs import Packs, damaged
from outlast.store.sqlite import Row, SQLite
from outlast.store.staging import MAX_BLOB, MAX_INLINE, PACK_SIZE, ZSTD, Staged, digest_of

__all__ = ["MAX_BLOB", "MAX_INLINE", "PACK_SIZE", "Blobs", "Staged", "digest_of"]

MAX_READ = 256 << 10
MANY = 32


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
        return _verified(digest, self._frame(digest))

    def get_many(self, digests: Iterable[bytes]) -> dict[bytes, bytes]:
        """As `get`, but with one query, and one read for blobs that lie together in a pack."""
        wanted = set(digests)
        if not wanted:
            return {}
        rows = self._database.read("find_blobs", digests=json.dumps([d.hex() for d in wanted]))
        frames = {digest: frame or b"" for digest, pack, _, _, frame in rows if pack is None}
        for run in _neighbours([row for row in rows if row[1] is not None]):
            _, pack, first, _, _ = run[0]
            with suppress(StoreDamaged):  # `_frame` knows whether it has only moved.
                data = self._packs.read(pack, first, _bounded(run[-1][2] + run[-1][3] - first))
                frames |= {d: data[at - first : at - first + size] for d, _, at, size, _ in run}
        return _all_verified({d: frames.get(d) or self._frame(d) for d in wanted})

    def _frame(self, digest: bytes) -> bytes:
        rows = self._database.read("find_blob", digest=digest)
        if not rows:
            raise damaged(f"blob {digest.hex()[:16]} is missing")
        pack, start, length, frame = rows[0]
        if pack is None:
            return frame or b""
        try:
            return self._packs.read(pack, start, _bounded(length))
        except StoreDamaged:
            if self._database.read("find_blob", digest=digest) == rows:
                raise
        return self._frame(digest)  # `gc` moved it to another pack after its row was read.


def _bounded(length: int) -> int:
    return max(0, min(length, MAX_BLOB))


def _neighbours(rows: list[Row]) -> Iterator[list[Row]]:
    """Cuts rows of `find_blobs` into runs that are each worth one read."""
    run: list[Row] = []
    for row in rows:
        _, pack, start, length, _ = row
        if run and (pack != run[0][1] or start + length - run[0][2] > MAX_READ):
            yield run
            run = []
        run.append(row)
    if run:
        yield run


def _all_verified(frames: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Many frames are unpacked on two cores. If anything is amiss, `_verified` says what."""
    with suppress(zstandard.ZstdError, ValueError):
        sizes = map(zstandard.frame_content_size, frames.values())
        if len(frames) >= MANY and all(0 < size <= MAX_BLOB for size in sizes):
            unpack = zstandard.ZstdDecompressor().multi_decompress_to_buffer
            buffers = unpack([*frames.values()], threads=2)
            found = {digest: buffers[place].tobytes() for place, digest in enumerate(frames)}
            if all(digest_of(data) == digest for digest, data in found.items()):
                return found
    return {digest: _verified(digest, frame) for digest, frame in frames.items()}


def _verified(digest: bytes, frame: bytes) -> bytes:
    try:
        if 0 <= zstandard.frame_content_size(frame) <= MAX_BLOB:
            data = ZSTD.decompress(frame)
            if digest_of(data) == digest:
                return data
    except zstandard.ZstdError:
        pass
    raise damaged(f"blob {digest.hex()[:16]} is not what was written")
