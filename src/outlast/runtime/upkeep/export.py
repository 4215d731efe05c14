"""`export`: writes a run, its descendants and their files to one archive."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from outlast.runtime.requests.reports import no_such_run
from outlast.runtime.settings import Settings
from outlast.runtime.upkeep import archive
from outlast.runtime.upkeep.archive import Archived, ArchiveLimits, BadArchive, Writer
from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.runtime.upkeep.snapshot_walker import SnapshotWalker
from outlast.state.data import ZSTD
from outlast.state.entries import snapshot_of
from outlast.state.errors import OutlastError, UsageError
from outlast.store.pack_storage.directory import sync_directory
from outlast.store.rows import RunRow
from outlast.store.store import Store
from outlast.store.upkeep import Upkeep


def export(store: Store, settings: Settings, id: str, path: Path, meter: ProgressMeter) -> Archived:
    with meter.upkeep(store, drops=False) as upkeep:
        if not (family := upkeep.family(id)):
            raise no_such_run(id, settings)
        try:
            with _replacing(path) as file:
                _Export(upkeep, Writer(file), meter).write(family)
                return Archived(runs=[run.id for run in family], bytes=file.tell())
        except BadArchive as why:
            raise OutlastError(
                f"Cannot export run {id!r}: {why}. Copy the whole store instead, "
                "while no worker runs."
            ) from None
        except OSError as error:
            raise UsageError(
                f"Cannot write {path}: {error.strerror}. Name another file, or free some space."
            ) from error


class _Export:
    def __init__(self, upkeep: Upkeep, writer: Writer, meter: ProgressMeter) -> None:
        self._upkeep, self._writer, self._meter = upkeep, writer, meter
        self._limits = ArchiveLimits()
        self._snapshots: set[bytes] = set()

    def write(self, family: list[RunRow]) -> None:
        self._meter.begin("Writing the journal", sum(run.seq for run in family))
        for run in family:
            self._journal(run)
        self._blobs()
        self._writer.end()

    def _journal(self, run: RunRow) -> None:
        kept = set(self._upkeep.roots(run.key))
        self._writer.record(archive.RUN, run.id.encode())
        for entry in self._upkeep.journal(run):
            snapshot = snapshot_of(entry)
            pruned = snapshot is not None and snapshot.digest not in kept
            if snapshot and not pruned:
                self._snapshots.add(snapshot.digest)
            self._limits.entry(entry)
            self._writer.record(archive.ENTRY, archive.entry_record(entry, pruned))
            self._meter.advance()

    def _blobs(self) -> None:
        blobs, meter = self._upkeep.store.blobs, self._meter
        meter.begin("Finding the files")
        walker = SnapshotWalker(blobs, meter.advance)
        for digest in self._snapshots:
            self._limits.snapshot(walker.snapshot(digest))
        meter.begin("Writing the files", len(walker.digests))
        for digest in walker.digests:
            data = blobs.get(digest)
            self._limits.blob(len(data))
            self._writer.record(archive.BLOB, ZSTD.compress(data))
            meter.advance()


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Writes a file that replaces `path` atomically, and only if the block succeeds."""
    if os.path.lexists(path) and not _is_replaceable(path):
        raise UsageError(f"{path} exists, and is not an archive. Name another file.")
    descriptor, temporary = tempfile.mkstemp(".partial", ".outlast-export-", path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
    sync_directory(path.parent)


def _is_replaceable(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(archive.MAGIC)) in (b"", archive.MAGIC)
