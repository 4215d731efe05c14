"""Runs, their journals and their leases."""

import secrets
import time
from collections.abc import Collection
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from outlast.state.entry import STATUS_AFTER, Entry, Status
from outlast.state.errors import LeaseLost, UsageError
from outlast.store.blobs import Blobs, Staged
from outlast.store.inbox import Inbox
from outlast.store.presence import Presence
from outlast.store.rows import Commit, Interruption, Lease, RunRow, damaged, from_row, to_row
from outlast.store.sqlite import SQLite, Transaction
from outlast.store.staging import commit_files
from outlast.store.writer import Writer


class Store:
    """Safe to use from any thread. Reads block; writes return a future."""

    def __init__(self, directory: Path) -> None:
        self.database = SQLite(directory)
        self.blobs = Blobs(self.database)
        self.presence = Presence(directory / "workers")
        self.writer = Writer(self.database)
        self.inbox = Inbox(self.database, self.writer)

    def close(self) -> None:
        self.writer.close()
        self.database.close()

    def now(self) -> float:
        return time.time()

    def run(self, id: str) -> RunRow | None:
        rows = self.database.read("run", id=id, now=self.now())
        return RunRow(*rows[0]) if rows else None

    def runs(self, status: Status | None = None, parent: str | None = None) -> list[RunRow]:
        rows = self.database.read("runs", status=status, parent=parent, now=self.now())
        return [RunRow(*row) for row in rows]

    def entries(self, run: RunRow, after: int, limit: int) -> list[Entry]:
        rows = self.database.read("entries", run=run.key, after=after, limit=limit)
        return [from_row(run.id, row) for row in rows]

    def history(self, run: RunRow, until: int | None = None) -> list[Entry]:
        """The entries that a `History` is made from, up to the `seq` given."""
        until = until or run.seq
        [(count,)] = self.database.read("count_entries", run=run.key, until=until)
        if count != until:
            raise damaged(run.id, f"it has {count} of its {until} entries")
        rows = self.database.read("history", run=run.key, until=until)
        return [from_row(run.id, row) for row in rows]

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

    def create(self, id: str, created: Entry, staged: Staged | None = None) -> Future[None]:
        """Adds a run at checkpoint 0, unless the ID is taken."""

        def apply(transaction: Transaction) -> None:
            now = self.now()
            if transaction.execute("run", id=id, now=now):
                return
            commit_files(transaction, [staged] if staged else [], [created])
            [(key,)] = transaction.execute(
                "add_run", id=id, task=created.name, parent=created.meta.get("parent"), now=now
            )
            created.seq, created.time, created.checkpoint = 1, now, 0
            transaction.execute("append", **to_row(key, created))

        return self.writer.submit(apply)

    def fork(self, run: RunRow, id: str, rewound: Entry) -> Future[None]:
        """Adds a run whose journal is this one's, up to the entry given. No blob is copied."""

        def apply(transaction: Transaction) -> None:
            now = rewound.time = self.now()
            if transaction.execute("run", id=id, now=now):
                raise UsageError(f"There is already a run {id!r}. Choose another ID.")
            if not transaction.execute("lease", run=run.key):
                raise UsageError(f"Run {run.id!r} has just been removed.")
            if rewound.snapshot and not self.has_snapshot(run, rewound.snapshot.digest):
                raise UsageError("The files of that checkpoint have just been pruned.")
            [(key,)] = transaction.execute("add_run", id=id, task=run.task, parent=None, now=now)
            transaction.execute("copy_journal", run=run.key, copy=key, until=rewound.seq - 1)
            transaction.execute("append", **to_row(key, rewound))
            transaction.execute(
                "advance", run=key, seq=rewound.seq, checkpoint=rewound.checkpoint, now=now
            )

        return self.writer.submit(apply)

    def claim(
        self, id: str, worker: str, lease: float, statuses: Collection[Status]
    ) -> Future[Lease | None]:
        """Takes the run's lease, if it has one of these statuses and no live worker."""

        def apply(transaction: Transaction) -> Lease | None:
            now = self.now()
            rows = transaction.execute("run", id=id, now=now)
            run = RunRow(*rows[0]) if rows else None
            if run is None or run.status not in statuses or not self.is_free(run):
                return None
            taken = Lease(run, secrets.token_hex(16), self.interruption(run))
            transaction.execute("renew", worker=worker, lease=lease, now=now)
            transaction.execute("take_lease", run=run.key, worker=worker, token=taken.token)
            return taken

        return self.writer.submit(apply)

    def commit(self, commit: Commit) -> Future[None]:
        """Appends to a run's journal. Safe to send again; fails with `LeaseLost` when stale."""
        return self.writer.submit(partial(self._commit, commit), patient=True)

    def _commit(self, commit: Commit, transaction: Transaction) -> None:
        run, now = commit.lease.run.key, self.now()
        last = commit.previous + len(commit.entries)
        [(worker, token, seq)] = transaction.execute("lease", run=run) or [(None, None, None)]
        if token == commit.lease.token and seq == last and (commit.entries or worker is None):
            return
        if token != commit.lease.token or seq != commit.previous or worker is None:
            raise LeaseLost(f"Another worker has taken over run {commit.lease.run.id!r}.")
        commit_files(transaction, commit.staged, commit.entries)
        transaction.execute_many("append", [to_row(run, entry) for entry in commit.entries])
        transaction.execute("advance", run=run, seq=last, checkpoint=commit.checkpoint, now=now)
        for entry in commit.entries:
            self._follow(entry, run, worker, transaction)
        for key in commit.answers:
            transaction.execute("handled", key=key)
        if commit.release:
            transaction.execute("release", run=run)

    def _follow(self, entry: Entry, run: int, worker: str, transaction: Transaction) -> None:
        """Brings the other tables into line with a new entry."""
        if entry.kind == "intent":
            # A body must not start on a lease that has run out and is about to be taken.
            transaction.execute("extend", worker=worker, now=self.now())
        elif status := STATUS_AFTER.get(entry.kind):
            reason, wake_at = entry.meta.get("reason"), entry.meta.get("wake_at")
            transaction.execute(
                "set_status", run=run, status=status, reason=reason, wake_at=wake_at
            )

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
