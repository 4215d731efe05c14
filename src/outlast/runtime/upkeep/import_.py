"""`import`: adds what is in an archive, which is untrusted, once all of it has been checked."""

import logging
import os
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from outlast.runtime.declaring.arguments import checked_name
from outlast.runtime.settings import Settings
from outlast.runtime.upkeep import archive, shared_records
from outlast.runtime.upkeep.archive import Archived, ArchiveLimits, BadArchive
from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.runtime.upkeep.snapshot_walker import SnapshotWalker
from outlast.state.data import thaw
from outlast.state.entries import Created, Entry, FirstEntry, Rewound, snapshot_of
from outlast.state.errors import StoreDamaged, UsageError
from outlast.state.history import History
from outlast.state.log_lines import log_line
from outlast.state.report import Report
from outlast.store.entry_rows import to_row
from outlast.store.staging import Staged
from outlast.store.store import Store
from outlast.store.upkeep import ImportedRun, Upkeep
from outlast.workspace.lists import has_shape

log = logging.getLogger("outlast")


def import_archive(
    store: Store, settings: Settings, path: Path, needs_run: bool, meter: ProgressMeter
) -> Archived:
    """With `needs_run`, it refuses the archive of a store that had only threads and facts."""
    try:
        with path.open("rb") as file, meter.upkeep(store, drops=False) as upkeep:
            return _Import(upkeep, settings, meter).read(file, needs_run)
    except BadArchive as why:
        raise UsageError(
            f"Cannot import {path}: {why}. No run was added. Make it again: outlast export RUN FILE"
        ) from why
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Correct the path.") from error


class _Import:
    def __init__(self, upkeep: Upkeep, settings: Settings, meter: ProgressMeter) -> None:
        self._upkeep, self._store, self._settings = upkeep, upkeep.store, settings
        self._meter, self._limits = meter, ArchiveLimits()
        self._runs: dict[str, ImportedRun] = {}
        self._snapshots: set[bytes] = set()
        self._sizes: dict[bytes, int] = {}
        self._shared = shared_records.SharedReader(self._limits)
        self._is_whole_store = False

    def read(self, file: BinaryIO, needs_run: bool) -> Archived:
        self._meter.begin("Reading the archive", os.fstat(file.fileno()).st_size or None)
        size = len(archive.MAGIC) + archive.HEAD + archive.MAX_RECORD[archive.END]
        with self._store.blobs.stage(mend=True) as staged:
            for kind, body in archive.records(file):
                self._record(kind, body, staged)
                size += archive.HEAD + len(body)
                self._meter.advance(archive.HEAD + len(body))
            if not self._runs and not self._is_whole_store:
                raise BadArchive("it holds no run")
            if not self._runs and needs_run:
                raise UsageError("The archive holds no run. Add the rest: outlast import FILE")
            self._check_journals()
            with _as_bad_archive("a thread in it is incomplete or malformed"):
                self._shared.verify(len(self._runs))
        # No run names these blobs yet, but `gc` waits until the import has ended.
        self._upkeep.add_blobs(staged)
        self._check_snapshots()
        self._add()
        return Archived(runs=[*self._runs], bytes=size)

    def _add(self) -> None:
        threads, facts = self._shared.threads.values(), self._shared.facts.values()
        for name in self._upkeep.add_all(
            [*self._runs.values()], threads, facts, self._refuse_if_taken
        ):
            log.warning(
                "The store's thread %r has saved states that the archive's lacks, so readers still "
                "see the store's. An imported run goes on from the archive's, and then shows that.",
                name,
            )

    def _record(self, kind: bytes, body: bytes, staged: Staged) -> None:
        if kind == archive.RUN:
            self._run(body)
        elif kind == archive.ENTRY:
            with _as_bad_archive("an entry is malformed"):
                self._entry(*archive.read_entry(body))
        elif kind == archive.WHOLE_STORE:
            self._is_whole_store = True
        elif kind in shared_records.KINDS:
            with _as_bad_archive("a thread or a fact is malformed"):
                self._shared.add(kind, body)
        else:
            with _as_bad_archive("a blob is malformed"):
                data = archive.read_blob(body)
            self._limits.blob(len(data))
            digest = staged.put(data, body)
            self._sizes[digest] = len(data)

    def _run(self, body: bytes) -> None:
        with _as_bad_archive("a run's ID is malformed"):
            id = checked_name("A run's ID", body.decode())
        if id in self._runs or not all(run.entries for run in self._last_run()):
            raise BadArchive("it holds a run twice, or one with no journal")
        self._refuse_if_taken(id)
        self._runs[id] = ImportedRun(id, [], set(), History(()))

    def _last_run(self) -> list[ImportedRun]:
        return [next(reversed(self._runs.values()))] if self._runs else []

    def _refuse_if_taken(self, id: str) -> None:
        if self._store.run(id):
            raise UsageError(
                f"The store already has a run {id!r}, so nothing was imported. Name another store "
                f"with --store, or remove it: outlast rm {shlex.quote(id)}{self._settings.flags}"
            )

    def _entry(self, entry: Entry, pruned: bool) -> None:
        [run] = self._last_run()
        self._limits.entry(entry)
        _check_place(entry, run.entries[-1] if run.entries else None)
        if isinstance(entry, Created):
            self._check_parent(run.id, entry)
        if isinstance(entry, (FirstEntry, Rewound)) and entry.uid:
            # It names a directory, and the run that was exported may share this machine.
            entry.uid = secrets.token_hex(16)
        if snapshot := snapshot_of(entry):
            if not has_shape(snapshot, bytes, int, int):
                raise BadArchive("an entry's snapshot is malformed")
            if pruned:
                run.pruned.add(entry.seq)
            else:
                self._snapshots.add(snapshot.digest)
        _try_out(entry)
        run.entries.append(entry)

    def _check_parent(self, id: str, created: Created) -> None:
        checked_name("A task's name", created.name)
        parent = created.parent
        if len(self._runs) == 1 or (self._is_whole_store and parent not in self._runs):
            # Or an archive could attach itself to any run that the store has.
            created.parent = None
        elif parent not in self._runs or not id.startswith(f"{parent}/"):
            raise BadArchive(f"run {id!r} does not descend from its first run")

    def _check_journals(self) -> None:
        for id, run in self._runs.items():
            with _as_bad_archive(f"the journal of run {id!r} makes no sense"):
                self._runs[id] = run._replace(history=_fold(run))

    def _check_snapshots(self) -> None:
        self._meter.begin("Checking the files", len(self._sizes))
        walker = SnapshotWalker(
            self._store.blobs, self._meter.advance, lambda key: self._sizes.get(key, -1)
        )
        try:
            for digest in self._snapshots:
                self._limits.snapshot(walker.snapshot(digest))
        except StoreDamaged as error:
            raise BadArchive("a snapshot in it is incomplete or malformed") from error


def _check_place(entry: Entry, previous: Entry | None) -> None:
    first = previous is None
    if (
        entry.seq != (previous.seq if previous else 0) + 1
        or isinstance(entry, Created) != first
        or entry.is_checkpoint != (entry.checkpoint is not None)
        or (isinstance(entry, Created) and not entry.uid)
    ):
        raise BadArchive("its entries are out of order")


def _try_out(entry: Entry) -> None:
    """Converts an entry as the store and the log will, so that a bad one fails now."""
    to_row(0, entry)
    log_line(entry)
    thaw(entry.value)


def _fold(run: ImportedRun) -> History:
    numbers = [entry.checkpoint for entry in run.entries if entry.checkpoint is not None]
    if not numbers or numbers != list(range(len(numbers))):
        raise BadArchive(f"the checkpoints of run {run.id!r} are out of order")
    history = History(run.entries)
    Report(run.id, history).task_state(outputs=False)
    kept = {snapshot_of(entry) for entry in run.entries if entry.seq not in run.pruned}
    if history.snapshot and history.snapshot not in kept:
        raise BadArchive(f"it lacks the latest files of run {run.id!r}")
    return history


@contextmanager
def _as_bad_archive(why: str) -> Iterator[None]:
    """Blames the archive for any error. Only for code that trusts its input and does no I/O."""
    try:
        yield
    except BadArchive:
        raise
    except Exception as error:
        raise BadArchive(why) from error
