"""New blobs on their way into the store."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import zstandard
from blake3 import blake3

from outlast.state.entry import Entry
from outlast.state.errors import BlobsDropped, StoreDamaged, UsageError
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
        self._found: set[bytes] = set()
        self._mended: set[bytes] = set()
        self._held = 0
        self.again: Callable[[], Staged] | None = None
        """Stages the same content afresh, for when a commit raises `BlobsDropped`."""

    def put(self, data: bytes, frame: bytes | None = None) -> bytes:
        """`frame` is the data already compressed."""
        digest = digest_of(data)
        if self.holds(digest):
            return digest
        if self._database.read("has_blob", digest=digest):
            self._found.add(digest)
        else:
            self._add(digest, frame or ZSTD.compress(data))
        return digest

    def mend(self, digest: bytes, frame: bytes, read: Callable[[bytes], object]) -> None:
        """If `put` found this blob stored already, reads that copy, and replaces it if damaged."""
        if digest in self._found:
            try:
                read(digest)
            except StoreDamaged:
                self._found.remove(digest)
                self._mended.add(digest)
                self._add(digest, frame)

    def _add(self, digest: bytes, frame: bytes) -> None:
        self._frames[digest] = frame
        self._held += len(frame)
        self.spill(above=PACK_SIZE)

    def holds(self, digest: bytes) -> bool:
        return digest in self._frames or digest in self._placed or digest in self._found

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
        for pack in self._own_packs():
            self._packs.delete(pack)

    def commit(self, transaction: Transaction) -> None:
        """Adds the blobs' rows, or raises `BlobsDropped` and changes nothing. Safe to repeat."""
        commit_files(transaction, [self], ())

    def _own_packs(self) -> set[str]:
        return {row.pack for row in self._placed.values() if row.pack}

    def _is_whole(self, transaction: Transaction) -> bool:
        # `gc` drops rows and packs only inside a transaction, so the answer holds until the commit.
        return all(map(self._packs.exists, self._own_packs())) and all(
            transaction.execute("has_blob", digest=digest) for digest in self._found
        )

    def _add_rows(self, transaction: Transaction) -> None:
        transaction.execute_many("drop_blob", ({"digest": digest} for digest in self._mended))
        inline = (Placed(key, None, None, len(frame), frame) for key, frame in self._frames.items())
        for rows in (self._placed.values(), inline):
            transaction.execute_many("add_blob", (row._asdict() for row in rows))


def commit_files(
    transaction: Transaction, stages: Sequence[Staged], entries: Iterable[Entry]
) -> None:
    """Makes sure that the store has every snapshot that the entries name, or changes nothing."""
    if not all(staged._is_whole(transaction) for staged in stages):
        raise BlobsDropped(
            "`outlast gc` dropped files that were about to be committed. Repeat the command."
        )
    for digest in {snapshot.digest for entry in entries if (snapshot := entry.snapshot)}:
        is_new = any(staged.holds(digest) for staged in stages)
        if not is_new and not transaction.execute("store_has_snapshot", digest=digest):
            raise UsageError(
                "The files of that checkpoint have been pruned by `outlast gc --keep`. "
                "Repeat the command with a later checkpoint."
            )
    for staged in stages:
        staged._add_rows(transaction)
