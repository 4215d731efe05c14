"""Appends to the journals of many runs in one transaction, which needs no answer before its end."""

from collections.abc import Callable, Sequence
from typing import Any

from outlast.state.entries import Intent, Rewound
from outlast.state.errors import LeaseLost
from outlast.state.limits import Limits
from outlast.store.database import Database, Row, Transaction
from outlast.store.entry_rows import to_row
from outlast.store.families import (
    NO_LIMITS,
    account,
    limits_by_run,
    note_failures_received,
    tell_parent,
)
from outlast.store.liveness import extend
from outlast.store.places import leave_places
from outlast.store.rows import Commit
from outlast.store.staging import commit_files
from outlast.store.thread_layers import rewind_threads

_PARENT_HEARS_OF = ("done", "failed", "cancelled", "parked")


def commit_all(
    database: Database, commits: list[Commit], clock: Callable[[], float]
) -> list[Limits | None]:
    """Commits all or none, and gives the limits that each asked for.

    Locks are taken in one order, and those that other workers want come last.
    """
    entries = [(commit.lease.run.key, entry) for commit in commits for entry in commit.entries]
    rows = [to_row(c.lease.run.key, entry, c.lease.token) for c in commits for entry in c.entries]
    stages = [staged for commit in commits for staged in commit.staged]
    # A batch that is refused is tried apart, so only a lone commit's refusal is ever seen.
    lost = LeaseLost(f"Another worker has taken over run {commits[0].lease.run.id!r}.")
    with database.transaction() as transaction:
        now = clock()
        commit_files(transaction, stages, {row["snapshot"] for row in rows if row["snapshot"]})
        transaction.append_entries(rows, lost)
        for commit in commits:
            if not commit.entries:
                transaction.require("hold", lost, **_end_of(commit), now=now)
        for commit in commits:
            _write_alongside(transaction, commit, now)
        for run, entry in entries:
            if isinstance(entry, Rewound):
                rewind_threads(transaction, run, entry)
        for commit in commits:
            if commit.lease.run.limited:
                leave_places(transaction, commit)
        account(transaction, entries)
        limits = _finish(transaction, commits, now)
    return _results(commits, limits)


def confirm(database: Database, commit: Commit, refusal: Exception, now: float) -> Limits | None:
    """Gives a refused commit's result if it had landed and only lost its reply, or else raises."""
    with database.transaction() as transaction:
        landed = transaction.execute("confirm", **_end_of(commit), appends=bool(commit.entries))
        limits = _finish(transaction, [commit], now) if landed else []
    if not landed:
        raise refusal
    return _results([commit], limits)[0]


def _finish(transaction: Transaction, commits: list[Commit], now: float) -> Sequence[Row]:
    """Renews the leases of effects that are about to start, and reads the limits wanted."""
    # A body must not start on a lease that has run out and is about to be taken.
    for worker in {c.lease.worker for c in commits for e in c.entries if isinstance(e, Intent)}:
        extend(transaction, worker, now)
    runs = [commit.lease.run.key for commit in commits if commit.wants_limits]
    return transaction.read_at_commit("limits", runs=runs) if runs else ()


def _results(commits: list[Commit], limits: Sequence[Row]) -> list[Limits | None]:
    by_run = limits_by_run(limits)
    return [by_run.get(c.lease.run.key, NO_LIMITS) if c.wants_limits else None for c in commits]


def _end_of(commit: Commit) -> dict[str, Any]:
    seq = commit.entries[-1].seq if commit.entries else commit.previous
    return {"run": commit.lease.run.key, "token": commit.lease.token, "seq": seq}


def _write_alongside(transaction: Transaction, commit: Commit, now: float) -> None:
    run = commit.lease.run
    for write in commit.attached:
        write.commit(transaction, now)
    note_failures_received(transaction, run.id, commit.entries)
    if row := commit.status:
        if run.parent:
            tell_parent(transaction, run.id, only_if_parked=row.status not in _PARENT_HEARS_OF)
        transaction.write("set_status", run=run.key, **row._asdict())
    for key in commit.answers:
        transaction.write("handled", key=key)
    if commit.release:
        transaction.write("release", run=run.key, token=commit.lease.token, now=now)
