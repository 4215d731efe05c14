"""Runs, their journals and their leases."""

import secrets
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from outlast.state.entry import Entry, Status
from outlast.state.errors import LeaseLost, StoreError, UsageError
from outlast.store.blobs import Blobs, Staged
from outlast.store.facts import Facts
from outlast.store.families import Families, account, tell_parent
from outlast.store.inbox import Inbox
from outlast.store.presence import Presence
from outlast.store.queue import Queue
from outlast.store.rows import (
    Commit,
    Interruption,
    Lease,
    NewRun,
    RunRow,
    damaged,
    from_row,
    to_row,
)
from outlast.store.sqlite import SQLite, Transaction
from outlast.store.staging import commit_files
from outlast.store.writer import Writer

_NEWS_FOR_A_PARENT = ("done", "failed", "cancelled", "parked")


class Store:
    """Safe to use from any thread. Reads block; writes return a future."""

    def __init__(self, directory: Path) -> None:
        self.clock: Callable[[], float] = time.time
        self.database = SQLite(directory)
        self.blobs = Blobs(self.database)
        self.presence = Presence(directory / "workers")
        self.writer = Writer(self.database)
        self.inbox = Inbox(self.database, self.writer)
        self.queue = Queue(self.database, self.writer, self.presence, lambda: self.now())
        self.families = Families(self.database)
        self.facts = Facts(self.database)

    def close(self) -> None:
        self.writer.close()
        self.database.close()

    def now(self) -> float:
        """The one clock for leases, waits and deadlines."""
        return self.clock()

    def run(self, id: str) -> RunRow | None:
        rows = self.database.read("run", id=id, now=self.now())
        return RunRow(*rows[0]) if rows else None

    def runs(self, status: Status | None = None, parent: str | None = None) -> list[RunRow]:
        rows = self.database.read("runs", status=status, parent=parent, now=self.now())
        return [RunRow(*row) for row in rows]

    def entries(self, run: RunRow, after: int, limit: int) -> list[Entry]:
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
        return [from_row(run.id, row) for row in rows]

    def _base(self, run: RunRow, until: int) -> int:
        for row in self.database.read("turning_point", run=run.key, until=until):
            entry = from_row(run.id, row)
            return int(entry.meta.get("base", entry.seq))
        return 1

    def checkpoint_seq(self, run: RunRow, checkpoint: int) -> int | None:
        rows = self.database.read("checkpoint_seq", run=run.key, checkpoint=checkpoint)
        return rows[0][0] if rows else None

    def has_snapshot(self, run: RunRow, digest: bytes) -> bool:
        """False once `gc --keep` has pruned it from this run."""
        return bool(self.database.read("run_has_snapshot", run=run.key, digest=digest))

    def interruption(self, run: RunRow) -> Interruption | None:
        """Whether the worker that holds this run has gone, and how."""
        if run.worker is None:
            return None
        seen_at = max(run.worker_seen_at or 0, run.updated_at)
        died_at = self.presence.died_at(run.worker)
        if died_at is not None or run.worker_seen_at is None:
            return Interruption("crash", max(seen_at, died_at or 0))
        return Interruption("lease_expired", seen_at) if run.lease_expired else None

    def is_free(self, run: RunRow) -> bool:
        return run.worker is None or self.interruption(run) is not None

    def create(self, run: NewRun, staged: Staged | None = None) -> Future[None]:
        """Adds a run at checkpoint 0, unless the ID is taken."""

        def apply(transaction: Transaction) -> None:
            commit_files(transaction, [staged] if staged else [], [run.created])
            run.commit(transaction, self.now())

        return self.writer.submit(apply)

    def fork(self, run: RunRow, id: str, task: str, rewound: Entry) -> Future[None]:
        """Adds a run whose journal is this one's, up to the entry given. No blob is copied."""

        def apply(transaction: Transaction) -> None:
            now = rewound.time = self.now()
            if transaction.execute("run", id=id, now=now):
                raise UsageError(f"There is already a run {id!r}. Choose another ID.")
            if not transaction.execute("lease", run=run.key):
                raise UsageError(f"Run {run.id!r} has just been removed.")
            if rewound.snapshot and not self.has_snapshot(run, rewound.snapshot.digest):
                raise UsageError("The files of that checkpoint have just been pruned.")
            [(key,)] = transaction.execute("add_run", id=id, task=task, parent=None, now=now)
            transaction.execute("copy_journal", run=run.key, copy=key, until=rewound.seq - 1)
            transaction.execute("copy_limits", run=run.key, copy=key)
            transaction.execute("append", **to_row(key, rewound))
            transaction.execute(
                "advance", run=key, seq=rewound.seq, checkpoint=rewound.checkpoint, now=now
            )

        return self.writer.submit(apply)

    def claim(
        self, id: str, worker: str, lease: float, statuses: Collection[Status]
    ) -> Future[Lease | None]:
        """Takes the run's lease, if it has one of these statuses and no live worker."""
        taken: Lease | None = None
        claimed: Future[Lease | None] = Future()

        def apply(transaction: Transaction) -> Lease | None:
            nonlocal taken
            now = self.now()
            rows = transaction.execute("run", id=id, now=now)
            run = RunRow(*rows[0]) if rows else None
            if run is None or run.status not in statuses or not self.is_free(run):
                return None
            taken = Lease(run, secrets.token_hex(16), self.interruption(run))
            transaction.execute("renew", worker=worker, lease=lease, now=now)
            transaction.execute("take_lease", run=run.key, worker=worker, token=taken.token)
            return taken

        def settle(sent: Future[Lease | None]) -> None:
            # If only the reply was lost, heartbeats would keep a lease that nobody knows of.
            if (error := sent.exception()) and not (taken and self._has_landed(taken)):
                claimed.set_exception(error)
            else:
                claimed.set_result(taken)

        self.writer.submit(apply).add_done_callback(settle)
        return claimed

    def _has_landed(self, lease: Lease) -> bool:
        try:
            rows = self.database.read("lease", run=lease.run.key)
        except StoreError:
            return False
        return any(token == lease.token for _, token, _, _ in rows)

    def commit(self, commit: Commit) -> Future[None]:
        """Appends to a run's journal. Safe to send again; fails with `LeaseLost` when stale."""
        return self.writer.submit(partial(self._commit, commit), patient=True)

    def _commit(self, commit: Commit, transaction: Transaction) -> None:
        run, now = commit.lease.run.key, self.now()
        last = commit.previous + len(commit.entries)
        [(worker, token, seq, status)] = transaction.execute("lease", run=run) or [(None,) * 4]
        if token == commit.lease.token and seq == last and (commit.entries or worker is None):
            return
        if token != commit.lease.token or seq != commit.previous or worker is None:
            raise LeaseLost(f"Another worker has taken over run {commit.lease.run.id!r}.")
        commit_files(transaction, commit.staged, commit.entries)
        transaction.execute_many("append", [to_row(run, entry) for entry in commit.entries])
        transaction.execute("advance", run=run, seq=last, checkpoint=commit.checkpoint, now=now)
        for entry in commit.entries:
            account(transaction, run, entry)
            if entry.kind == "intent":
                # A body must not start on a lease that has run out and is about to be taken.
                transaction.execute("extend", worker=worker, now=now)
        for rider in commit.riders:
            rider.commit(transaction, now)
        if standing := commit.standing:
            transaction.execute("set_status", run=run, **standing._asdict())
            if status == "parked" or standing.status in _NEWS_FOR_A_PARENT:
                tell_parent(transaction, commit.lease.run.parent, commit.lease.run.id)
        for key in commit.answers:
            transaction.execute("handled", key=key)
        if commit.release:
            transaction.execute("release", run=run)

    def heartbeat(self, worker: str, lease: float) -> Future[set[str]]:
        """Renews all of a worker's leases, and gives the tokens of those that it still has."""

        def apply(transaction: Transaction) -> set[str]:
            transaction.execute("renew", worker=worker, lease=lease, now=self.now())
            return {token for (token,) in transaction.execute("tokens", worker=worker)}

        return self.writer.submit(apply)

    def retire(self, worker: str) -> Future[None]:
        """Forgets a worker that is leaving, and the dead ones whose runs have moved on."""

        def apply(transaction: Transaction) -> None:
            idle = [id for (id,) in transaction.execute("idle_workers", now=self.now())]
            for id in (worker, *(id for id in idle if self.presence.died_at(id) is not None)):
                transaction.execute("retire", worker=id)
                self.presence.leave(id)

        return self.writer.submit(apply)
