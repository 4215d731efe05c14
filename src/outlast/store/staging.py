"""New blobs on their way into the store."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from blake3 import blake3

from outlast.state.data import ZSTD
from outlast.state.errors import BlobsDropped, StoreDamaged, UsageError
from outlast.store.database import Database, Transaction
from outlast.store.packs import Packs

MAX_BLOB = 4 << 20
"""Writers stay far below this. It bounds what a forged row can make a reader allocate."""
MAX_INLINE = 256 << 10
"""New blobs that come to no more than this go in their rows, and not in a pack."""
PACK_SIZE = 16 << 20
CHECK_BLOBS, CHECK_BYTES = 500, 4 << 20
"""How much is gathered for one query that asks which blobs the store has already."""


def digest_of(data: bytes) -> bytes:
    return blake3(data).digest()


class BlobRow(NamedTuple):
    """A row of `blobs`."""

    digest: bytes
    pack: str | None
    start: int | None
    length: int
    frame: bytes | None


class Staged:
    """New blobs that are not yet in the store: durable in packs, or small and still in memory."""

    def __init__(
        self, database: Database, packs: Packs, verify: Callable[[bytes], object] | None
    ) -> None:
        """With `verify`, a blob that is stored already is read, and replaced if it is damaged."""
        self._database, self._packs, self._verify = database, packs, verify
        self._unchecked: dict[bytes, tuple[bytes, bytes | None]] = {}
        """The blobs that have yet to be looked for in the store."""
        self._found: set[bytes] = set()
        """Those that the store has already."""
        self._frames: dict[bytes, bytes] = {}
        """The new ones that are in memory, compressed."""
        self._placed: dict[bytes, BlobRow] = {}
        """The new ones that have been written to a pack."""
        self._mended: set[bytes] = set()
        """The new ones that replace a damaged copy."""
        self._relied_on: set[bytes] = set()
        self._unchecked_bytes = self._frame_bytes = 0
        self.again: Callable[[], Staged] | None = None
        """Stages the same content afresh, for when a commit raises `BlobsDropped`."""

    def put(self, data: bytes, frame: bytes | None = None) -> bytes:
        """Adds a blob, and returns its digest. `frame` is the data already compressed."""
        digest = digest_of(data)
        if not self.holds(digest):
            self._unchecked[digest] = data, frame
            self._unchecked_bytes += len(data)
            if len(self._unchecked) >= CHECK_BLOBS or self._unchecked_bytes >= CHECK_BYTES:
                self._find_new()
        return digest

    def rely_on(self, snapshot: bytes) -> None:
        """Makes the commit require that a run keeps this snapshot, whose blobs these name."""
        self._relied_on.add(snapshot)

    def finish(self) -> None:
        self._find_new()
        self._spill(above=MAX_INLINE)

    def _find_new(self) -> None:
        """Finds out, with one query, which of the latest blobs are new."""
        unchecked, self._unchecked, self._unchecked_bytes = self._unchecked, {}, 0
        rows = self._database.read("known_blobs", digests=[*unchecked]) if unchecked else []
        self._found.update(digest for (digest,) in rows if self._is_sound(digest))
        for digest, (data, frame) in unchecked.items():
            if digest not in self._found:
                self._frames[digest] = frame = frame or ZSTD.compress(data)
                self._frame_bytes += len(frame)
                self._spill(above=PACK_SIZE)

    def _is_sound(self, digest: bytes) -> bool:
        try:
            if self._verify:
                self._verify(digest)
        except StoreDamaged:
            self._mended.add(digest)
        return digest not in self._mended

    def holds(self, digest: bytes) -> bool:
        return (
            digest in self._unchecked
            or digest in self._frames
            or digest in self._placed
            or digest in self._found
        )

    @property
    def size(self) -> int:
        """Roughly how many bytes these blobs add to a transaction."""
        return self._frame_bytes + 100 * (len(self._placed) + len(self._found))

    def _spill(self, *, above: int) -> None:
        """Moves the frames in memory to a pack, if they come to more bytes than `above`."""
        if self._frame_bytes <= above:
            return
        pack, starts = self._packs.write(self._frames)
        for (digest, frame), start in zip(self._frames.items(), starts, strict=True):
            self._placed[digest] = BlobRow(digest, pack, start, len(frame), None)
        self._frames, self._frame_bytes = {}, 0

    def discard(self) -> None:
        """Frees the packs. Only for blobs that are known never to have been committed."""
        for pack in self._own_packs():
            self._packs.discard(pack)

    def commit(self, transaction: Transaction) -> None:
        """Adds the blobs' rows, or the transaction raises `BlobsDropped`. Safe to repeat."""
        commit_files(transaction, [self], ())

    def _own_packs(self) -> set[str]:
        return {row.pack for row in self._placed.values() if row.pack}

    def _require_whole(self, transaction: Transaction) -> None:
        dropped = BlobsDropped(
            "`outlast gc` dropped files that were about to be committed. Repeat the command."
        )
        for pack in self._own_packs():
            transaction.require("pack_is_kept", dropped, pack=pack)
        for digest in self._relied_on:
            transaction.require("store_has_snapshot", dropped, digest=digest)
        if found := self._found:
            transaction.require("has_blobs", dropped, digests=[*found], count=len(found))
        transaction.write_many("drop_blob", [{"digest": digest} for digest in self._mended])

    def _rows(self) -> Iterator[BlobRow]:
        yield from self._placed.values()
        yield from (BlobRow(key, None, None, len(f), f) for key, f in self._frames.items())


def commit_files(
    transaction: Transaction, stages: Sequence[Staged], snapshots: Collection[bytes]
) -> None:
    """Makes sure that the store has the snapshots with these digests, or refuses."""
    if not (stages or snapshots):
        return
    transaction.write("share_blobs")  # So that `gc` drops nothing between here and the commit.
    for staged in stages:
        staged._require_whole(transaction)
    for digest in snapshots:
        if not any(staged.holds(digest) for staged in stages):
            pruned = UsageError(
                "The files of that checkpoint have been pruned by `outlast gc --keep`. "
                "Repeat the command with a later checkpoint."
            )
            transaction.require("store_has_snapshot", pruned, digest=digest)
    # In order, so that two workers that add the same blobs do not deadlock.
    rows = sorted((row for staged in stages for row in staged._rows()), key=lambda row: row.digest)
    transaction.write_many("add_blob", [row._asdict() for row in rows])
