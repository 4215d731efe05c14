"""Appends to the journals of many runs at once, with no answer needed before the commit."""

from collections.abc import Callable
from typing import Any

from outlast.state.entries import Intent, Rewound
from outlast.state.errors import LeaseLost
from outlast.store.database import Database, Transaction
from outlast.store.families import account, tell_parent
from outlast.store.liveness import extend
from outlast.store.rows import Commit, to_row
from outlast.store.staging import commit_files
from outlast.store.thread_layers import rewind_threads

_NEWS_FOR_A_PARENT = ("done", "failed", "cancelled", "parked")


def commit_all(database: Database, commits: list[Commit], clock: Callable[[], float]) -> None:
    """In one transaction. Locks are taken in one order, and those that others want come last."""
    rows = [to_row(c.lease.run.key, entry, c.lease.token) for c in commits for entry in c.entries]
    # A batch that is refused is tried apart, so only a lone commit's refusal is ever seen.
    lost = LeaseLost(f"Another worker has taken over run {commits[0].lease.run.id!r}.")
    if not (notable := [commit for commit in commits if not commit.only_appends()]):
        return database.follow_on(rows, lost)
    entries = [(commit.lease.run.key, entry) for commit in notable for entry in commit.entries]
    with database.transaction() as transaction:
        now, stages = clock(), [staged for commit in notable for staged in commit.staged]
        commit_files(transaction, stages, [entry for _, entry in entries])
        transaction.follow_on(rows, lost)
        for commit in notable:
            if not commit.entries:
                transaction.require("hold", [_end_of(commit) | {"now": now}], lost)
        for commit in notable:
            _alongside(transaction, commit, now)
        for run, entry in entries:
            if isinstance(entry, Rewound):
                rewind_threads(transaction, run, entry)
        account(transaction, entries)
        return _extend(transaction, notable, now)


def has_landed(transaction: Transaction, commit: Commit, now: float) -> bool:
    landed = transaction.execute("confirm", **_end_of(commit), appends=bool(commit.entries))
    if landed:
        _extend(transaction, [commit], now)
    return bool(landed)


def _extend(transaction: Transaction, commits: list[Commit], now: float) -> None:
    """A body must not start on a lease that has run out and is about to be taken."""
    for worker in {c.lease.worker for c in commits for e in c.entries if isinstance(e, Intent)}:
        extend(transaction, worker, now)


def _end_of(commit: Commit) -> dict[str, Any]:
    seq = commit.entries[-1].seq if commit.entries else commit.previous
    return {"run": commit.lease.run.key, "token": commit.lease.token, "seq": seq}


def _alongside(transaction: Transaction, commit: Commit, now: float) -> None:
    run = commit.lease.run
    for write in commit.attached:
        write.commit(transaction, now)
    if status := commit.status:
        if run.parent:
            news = status.status in _NEWS_FOR_A_PARENT
            tell_parent(transaction, run.id, only_if_parked=not news)
        transaction.write("set_status", run=run.key, **status._asdict())
    for key in commit.answers:
        transaction.write("handled", key=key)
    if commit.release:
        transaction.write("release", run=run.key, token=commit.lease.token, now=now)
