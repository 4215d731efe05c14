"""Runs, their journals and their leases."""

import secrets
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from outlast.state import inheritance
from outlast.state.entries import Continued, Entry, FirstEntry, Inherited, Rewound, Status
from outlast.state.errors import UsageError
from outlast.state.limits import Limits
from outlast.state.url import DatabaseURL
from outlast.store.backlogs import Backlogs
from outlast.store.blobs import Blobs, Staged
from outlast.store.changes import RunWatcher
from outlast.store.commits import commit_all, confirm
from outlast.store.database import Database, Row, Transaction
from outlast.store.declarations import Declarations
from outlast.store.entry_rows import damaged, from_row
from outlast.store.events import Events
from outlast.store.facts import Facts
from outlast.store.families import Families
from outlast.store.images import Images
from outlast.store.inbox import Inbox
from outlast.store.listing import page_of_runs
from outlast.store.liveness import Liveness, renew
from outlast.store.new_runs import NewRun, extend_new_journal, index_new_run
from outlast.store.places import Places
from outlast.store.presence import Presence, on_this_boot
from outlast.store.queue import Queue
from outlast.store.reader import Reader
from outlast.store.receipt import Receipt
from outlast.store.rows import Commit, Filter, Interruption, Lease, RunRow
from outlast.store.schedules import Schedules
from outlast.store.staging import commit_files
from outlast.store.threads import Threads
from outlast.store.writer import Then, Write, WriteKind, Writer

T = TypeVar("T")

FORGET_AFTER_S = 86_400
"""A worker on another machine is not known to be dead, but nothing needs its row after this."""

Location = Path | DatabaseURL


def _database_for(location: Location) -> Any:
    """Gives the `Database` class for a location. Drivers are slow to import, so this imports only
    the one that is needed.
    """
    if isinstance(location, Path):
        from outlast.store.sqlite import SQLite

        return SQLite
    from outlast.store.postgres import Postgres

    return Postgres


def exists(location: Location) -> bool:
    return bool(_database_for(location).exists(location))


class Store:
    """A store of runs. Safe to use from any thread: reads block, and writes return a future."""

    def __init__(
        self, location: Location, blobs: str | None = None, workdir: Path | None = None
    ) -> None:
        """Opens the store, and makes it if it is new. A remote database needs a `workdir`."""
        self.database: Database = _database_for(location)(location)
        directory = self.database.directory
        workdir = workdir or directory
        assert workdir
        try:
            self.blobs = Blobs(self.database, blobs, workdir / "cache")
        except BaseException:
            self.database.close()
            raise
        self.clock: Callable[[], float] = self.database.now
        self.presence = Presence(directory / "workers" if directory else on_this_boot(workdir))
        self.liveness = Liveness(self.database, self.presence)
        self.background = self.database.background
        self.watcher = RunWatcher(self.database)
        self.reader = Reader(self.background)
        self.writer = Writer(self.database)
        # Where transactions can overlap, no heartbeat waits behind a large commit.
        self._heartbeat_writer = self.writer if directory else Writer(self.database)
        # The lambdas look `_commit` and `now` up at each call, since tests replace them.
        self._commits = WriteKind(lambda commits: self._commit(commits), self._confirm)
        self.inbox = Inbox(self.database, self.writer)
        self.queue = Queue(
            self.database, self.writer, self.inbox, self.presence, lambda: self.now()
        )
        self.declarations = Declarations(
            self.database, self.writer, self.presence, lambda: self.now()
        )
        self.schedules = Schedules(self.database, self.writer, lambda: self.now())
        self.events = Events(self.database, self.writer)
        self.places = Places(self.database, self.writer, lambda: self.now())
        self._backlogs = Backlogs(self.database)
        self.families = Families(self.database)
        self.images = Images(self.database, self.blobs)
        self.facts = Facts(self.database)
        self.threads = Threads(self.database, self.writer)

    def close(self) -> None:
        self.watcher.close()
        self.reader.close()
        self.writer.close()
        self._heartbeat_writer.close()
        self.database.close()

    def directories(self) -> list[Path]:
        """The directories on this machine that hold the store's data."""
        return [*filter(None, (self.database.directory, self.blobs.placement.storage().directory))]

    def now(self) -> float:
        """The one clock for waits and deadlines."""
        return self.clock()

    def run(self, id: str) -> RunRow | None:
        rows = self.database.read("run", id=id, now=self.now())
        return RunRow(*rows[0]) if rows else None

    def runs(self, status: Status | None = None, parent: str | None = None) -> list[RunRow]:
        rows = self.database.read("runs", status=status, parent=parent, now=self.now())
        return [RunRow(*row) for row in rows]

    def page(self, wanted: Filter, before: int, limit: int) -> list[RunRow]:
        """Lists matching runs, newest first, from the key `before`."""
        return page_of_runs(self.database, wanted, before, limit, self.now())

    def count_needing_attention(self) -> int:
        return int(self.database.read("count_needing_attention")[0][0])

    def count_needing_person(self) -> int:
        return int(self.database.read("count_needing_person")[0][0])

    def entries(self, run: RunRow, after: int, limit: int = 2**62) -> list[Entry]:
        rows = self.database.read("entries", run=run.key, after=after, limit=limit)
        return [from_row(run.id, row) for row in rows]

    def history(
        self, run: RunRow, until: int | None = None, base: int | None = None
    ) -> list[Entry]:
        """The entries that a `History` is made from, up to the `seq` given."""
        until = until or run.seq
        base = base or self._base(run, until)
        [(count,)] = self.database.read("count_entries", run=run.key, base=base, until=until)
        if count != until - base + 1:
            raise damaged(run.id, f"it has {count} of its entries {base} to {until}")
        rows = self.database.read("history", run=run.key, base=base, until=until)
        entries = [from_row(run.id, row) for row in rows]
        if entries and isinstance(first := entries[0], Continued):
            if first.carried.inherits is None and self.rewinds(run, until=base):
                # What those left behind in later generations has not been copied forward.
                return self.history(run, until, base=1)
            self._backlogs.load(run, first)
            if first.carried.inherits:
                copies = self.inherited(run, inheritance.heir(epoch=first.carried.epoch), base)
                first.carried = first.carried._replace(inherited=copies)
        return entries

    def inherited(self, run: RunRow, heir: str, until: int = 2**62) -> list[Inherited]:
        """The copies of effects that a run keeps for one of its generations or children."""
        rows = self.database.read("inherited", run=run.key, name=heir, until=until)
        entries = (from_row(run.id, row) for row in rows)
        return [entry for entry in entries if isinstance(entry, Inherited)]

    def rewinds(self, run: RunRow, until: int | None = None) -> list[Entry]:
        rows = self.database.read("rewinds", run=run.key, until=until or run.seq)
        return [from_row(run.id, row) for row in rows]

    def _base(self, run: RunRow, until: int) -> int:
        """The `seq` from which a history must be read, as its last rewind or generation says."""
        for row in self.database.read("turning_point", run=run.key, until=until):
            entry = from_row(run.id, row)
            return entry.base if isinstance(entry, Rewound) else entry.seq
        return 1

    def checkpoint_seq(self, run: RunRow, checkpoint: int) -> int | None:
        rows = self.database.read("checkpoint_seq", run=run.key, checkpoint=checkpoint)
        return rows[0][0] if rows else None

    def has_snapshot(self, run: RunRow, digest: bytes) -> bool:
        """Whether the run still has this snapshot, which `gc --keep` may have pruned."""
        return bool(self.database.read("run_has_snapshot", run=run.key, digest=digest))

    def interruption(self, run: RunRow) -> Interruption | None:
        """Whether the worker that holds this run has gone, and how."""
        if run.worker is None:
            return None
        seen_at = max(run.worker_seen_at or 0, run.updated_at)
        died_at = self.presence.died_at(run.worker)
        if died_at is not None:
            return Interruption("crash", max(seen_at, died_at))
        silent = self.liveness.is_silent(run.worker, run.worker_beat)
        return Interruption("lease_expired", seen_at) if silent else None

    def is_claimable(self, run: RunRow) -> bool:
        """Whether the run has no worker, or one that is known to be dead or silent."""
        return run.worker is None or self.interruption(run) is not None

    def is_free(self, run: RunRow) -> bool:
        """Whether the run seems to have no live worker. This is an estimate, for reports."""
        return bool(run.lease_expired) or self.is_claimable(run)

    def check_workers(self) -> Future[None]:
        """Reads the workers' beats, for a process that has no heartbeat of its own to do that."""
        return self._with_beats(lambda _: None)

    def create(self, run: NewRun, staged: Staged | None = None) -> Future[None]:
        """Adds a run at checkpoint 0, unless the ID is taken."""

        def apply(transaction: Transaction) -> None:
            snapshots = [run.created.snapshot.digest] if run.created.snapshot else []
            commit_files(transaction, [staged] if staged else [], snapshots)
            run.commit(transaction, self.now())

        return self.writer.submit(apply)

    def fork(
        self, run: RunRow, id: str, task: str, inherited: Sequence[Inherited], rewound: Rewound
    ) -> Future[None]:
        """Adds a run whose journal is this one's, and then the entries given. No blob is copied."""

        def apply(transaction: Transaction) -> None:
            now = self.now()
            transaction.write("share_blobs")  # Neither `gc` nor `rm` comes in between.
            about = {"task": task, "parent": None, "isolation": run.isolation}
            added = transaction.execute("add_run", id=id, now=now, priority=run.priority, **about)
            if not added:
                raise UsageError(f"There is already a run {id!r}. Choose another ID.")
            if not transaction.execute("has_run", run=run.key):
                raise UsageError(f"Run {run.id!r} has just been removed.")
            if rewound.snapshot and not self.has_snapshot(run, rewound.snapshot.digest):
                raise UsageError("The files of that checkpoint have just been pruned.")
            [(key,)] = added
            transaction.write("copy_journal", run=run.key, copy=key, until=run.seq)
            transaction.write("copy_limits", run=run.key, copy=key)
            [first] = self.entries(run, 0, 1)
            assert isinstance(first, FirstEntry)
            index_new_run(transaction, key, first)
            entries = [*inherited, rewound]
            extend_new_journal(transaction, key, run.seq, entries, run.checkpoint + 1, now)

        return self.writer.submit(apply)

    def claim(
        self, id: str, worker: str, lease: float, statuses: Collection[Status]
    ) -> Future[Lease | None]:
        """Takes the run's lease, if it has one of these statuses and no live worker."""
        taken: Lease | None = None

        def apply(transaction: Transaction) -> Lease | None:
            nonlocal taken
            if not transaction.execute("lock_run", id=id):
                return None
            now = self.now()
            run = RunRow(*transaction.execute("run", id=id, now=now)[0])
            interruption = self.interruption(run)
            if run.status not in statuses or (run.worker and not interruption):
                return None
            taken = Lease(run, worker, secrets.token_hex(16), interruption)
            renew(transaction, worker, lease, now)
            transaction.write("take_lease", run=run.key, worker=worker, token=taken.token)
            return taken

        def settle(sent: Future[Lease | None]) -> None:
            # If only the reply was lost, heartbeats would keep a lease that nobody knows of.
            if sent.exception() and taken:
                self.release(taken)

        claimed = self.writer.submit(apply)
        claimed.add_done_callback(settle)
        return claimed

    def release(self, lease: Lease, refusal: str | None = None) -> Future[None]:
        """Lets a run go as it is, if this is still its lease. `refusal` says what stopped it."""

        def apply(transaction: Transaction) -> None:
            held = {"run": lease.run.key, "token": lease.token}
            if refusal:
                transaction.write("note_refusal", **held, refusal=refusal)
            transaction.write("release", **held, now=self.now())

        return self.writer.submit(apply, persistent=True)

    def commit(self, commit: Commit, then: Then) -> None:
        """Appends to a run's journal, and calls `then` on the writer's thread once that is durable.

        A commit is safe to send again, and fails with `LeaseLost` when its lease is stale.
        """
        size, run = commit.size(), commit.lease.run.key
        self.writer.put(Write(self._commits, commit, then, True, size, time.monotonic(), run))

    def _commit(self, commits: list[Commit]) -> list[Limits | None]:
        results = commit_all(self.database, commits, self.now)
        for commit in commits:
            if commit.left_places:
                self.places.on_change()
        return results

    def _confirm(self, commit: Commit, refusal: Exception) -> Limits | None:
        return confirm(self.database, commit, refusal, self.now())

    def heartbeat(self, worker: str, lease: float) -> Future[list[Row]]:
        """Renews all of a worker's leases, and gives a row with the token of each."""

        def apply(transaction: Transaction) -> list[Row]:
            renew(transaction, worker, lease, self.now())
            return transaction.read_at_commit("tokens", worker=worker)

        return self._with_beats(apply)

    def _with_beats(self, apply: Callable[[Transaction], T]) -> Future[T]:
        """Submits a write that also reads all beats, which `liveness` is given after the commit."""
        began_at, observed = time.monotonic(), Receipt[T]()

        def apply_and_read(transaction: Transaction) -> tuple[T, list[Row]]:
            return apply(transaction), transaction.read_at_commit("beats")

        def observe(sent: Future[tuple[T, list[Row]]]) -> None:
            if error := sent.exception():
                return observed.set_exception(error)
            result, beats = sent.result()
            self.liveness.observe(beats, began_at)
            return observed.set_result(result)

        self._heartbeat_writer.submit(apply_and_read).add_done_callback(observe)
        return observed

    def retire(self, worker: str) -> Future[None]:
        """Forgets a worker that is leaving, and the dead workers whose runs have moved on.

        A worker that still holds a run may yet act, so it is seen dead only when its process is.
        """

        def apply(transaction: Transaction) -> None:
            now = self.now()
            gone = [
                id
                for id, seen_at, beat in transaction.execute("idle_workers", now=now)
                if (seen_at < now - FORGET_AFTER_S and self.liveness.is_silent(id, beat))
                or self.presence.died_at(id) is not None
            ]
            for id in sorted({worker, *gone}):
                transaction.write("retire", worker=id)
                if not transaction.execute("tokens", worker=id):
                    self.presence.leave(id)

        return self._heartbeat_writer.submit(apply)
