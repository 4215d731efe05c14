"""`export`: writes a run and its descendants, or a whole store, to one archive."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from outlast.runtime.requests.descendants import uncopied_sources
from outlast.runtime.requests.reports import no_such_run
from outlast.runtime.settings import Settings
from outlast.runtime.upkeep import archive, shared_records
from outlast.runtime.upkeep.archive import Archived, ArchiveLimits, BadArchive, Writer
from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.runtime.upkeep.snapshot_walker import SnapshotWalker
from outlast.state.data import ZSTD
from outlast.state.entries import MemorySaved, snapshot_of
from outlast.state.errors import OutlastError, UsageError
from outlast.store.pack_storage.directory import sync_directory
from outlast.store.rows import RunRow
from outlast.store.store import Store
from outlast.store.thread_copies import verify
from outlast.store.upkeep import Upkeep

log = logging.getLogger("outlast")


def export(
    store: Store, settings: Settings, id: str | None, path: Path, meter: ProgressMeter
) -> Archived:
    """Exports the run `id`, or with None the whole store."""
    with meter.upkeep(store, drops=False) as upkeep:
        runs = sorted(store.runs(), key=lambda run: run.key) if id is None else upkeep.family(id)
        if id is not None and not runs:
            raise no_such_run(id, settings)
        if id is not None:
            _warn_of_missing_sources(store, runs[0])
        try:
            with _replacing(path) as file:
                _Export(upkeep, Writer(file), meter).write(runs, is_whole_store=id is None)
                return Archived(runs=[run.id for run in runs], bytes=file.tell())
        except BadArchive as why:
            if id is None:
                raise OutlastError(
                    f"Cannot export the store: {why}. Move and remove its runs one at a time "
                    "first: outlast export RUN FILE"
                ) from None
            raise OutlastError(
                f"Cannot export run {id!r}: {why}. Copy the whole store instead, "
                "while no worker runs."
            ) from None
        except OSError as error:
            raise UsageError(
                f"Cannot write {path}: {error.strerror}. Name another file, or free some space."
            ) from error


def _warn_of_missing_sources(store: Store, run: RunRow) -> None:
    for source in sorted(uncopied_sources(store, run)):
        log.warning(
            "Release 0.1.0 forked this run from %r. Export and import that run too, "
            "or the copy repeats the effects of that run's children.",
            source,
        )


class _Export:
    def __init__(self, upkeep: Upkeep, writer: Writer, meter: ProgressMeter) -> None:
        self._upkeep, self._writer, self._meter = upkeep, writer, meter
        self._limits = ArchiveLimits()
        self._snapshots: set[bytes] = set()

    def write(self, runs: list[RunRow], *, is_whole_store: bool) -> None:
        if is_whole_store:
            self._writer.record(archive.WHOLE_STORE, b"")
        self._meter.begin("Writing the journal", sum(run.seq for run in runs))
        for run in runs:
            self._journal(run)
        self._threads(runs, is_whole_store)
        if is_whole_store:
            self._facts()
        self._blobs()
        self._writer.end()

    def _journal(self, run: RunRow) -> None:
        kept = set(self._upkeep.roots(run.key))
        self._writer.record(archive.RUN, run.id.encode())
        for entry in self._upkeep.journal(run):
            snapshot = snapshot_of(entry)
            pruned = snapshot is not None and snapshot.digest not in kept
            pruned |= isinstance(entry, MemorySaved)  # It fits few machines, and may hold secrets.
            if snapshot and not pruned:
                self._snapshots.add(snapshot.digest)
            self._limits.entry(entry)
            self._writer.record(archive.ENTRY, archive.entry_record(entry, pruned))
            self._meter.advance()

    def _threads(self, runs: list[RunRow], is_whole_store: bool) -> None:
        store, threads = self._upkeep.store, self._upkeep.threads
        pins = {pin for run in runs for pin in threads.pins(run.key)}
        places = {run.key: place for place, run in enumerate(runs, 1)}
        names = store.threads.names() if is_whole_store else threads.names_used(places, pins)
        self._meter.begin("Writing threads", len(names))
        for thread in filter(None, map(threads.copy, names)):
            used = {layer.run for layer in thread.shapes()}
            ends = {r.key: r.checkpoint for r in runs if r.key in used and self._has_moved(r)}
            part = thread.part_for(places, pins, ends)
            verify(part)
            for record in shared_records.thread_records(part, self._limits):
                self._writer.record(*record)
            self._meter.advance()

    def _has_moved(self, run: RunRow) -> bool:
        latest = self._upkeep.store.run(run.id)
        return latest is not None and latest.checkpoint != run.checkpoint

    def _facts(self) -> None:
        self._meter.begin("Writing memory")
        for fact in self._upkeep.store.facts.all():
            self._writer.record(*shared_records.fact_record(fact, self._limits))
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
        return file.read(len(archive.MAGIC)) in (b"", *archive.READABLE_MAGICS)
