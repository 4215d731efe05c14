"""What passes into and out of a store, and how a journal entry is laid out as a row."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from outlast.state.allowances import Need
from outlast.state.entries import (
    ANSWER,
    Cause,
    Created,
    Entry,
    FirstEntry,
    Inherited,
    Reason,
    Signal,
    Status,
    StatusEntry,
    call_of,
    snapshot_of,
)
from outlast.state.errors import StoreDamaged
from outlast.state.history import History
from outlast.state.labels import as_pairs
from outlast.state.questions import awaits_answer, needs_person
from outlast.state.stored_entries import MalformedEntry, from_stored, packed_meta
from outlast.store.blobs import Staged
from outlast.store.database import Row, Transaction
from outlast.store.families import account
from outlast.store.images import StoredImage

MOST_AWAITED_SIGNALS = 100
"""A run's row lists no more names than this, so that its size has a bound."""


class RunRow(NamedTuple):
    """A run's row, joined with that of its worker."""

    key: int
    id: str
    task: str
    parent: str | None
    status: Status
    reason: Reason | None
    worker: str | None
    token: str | None
    seq: int
    checkpoint: int
    created_at: float
    updated_at: float
    worker_seen_at: float | None
    lease_expired: bool | None
    """By the wall clock, which is good enough for a report but not for taking the run."""
    needs_person: bool
    worker_beat: int | None
    wake_at: float | None
    refusal: str | None
    """The lasting error that stopped it, if the store would not take the entry that parks it."""
    labels: str | None
    """As JSON."""
    isolation: int
    priority: int = 0
    limited: bool = False
    """The run, or a call of it, holds a place under a limit or waits for one."""
    needs_attention: bool = False
    """The run needs a person, or has a failure that no parent has received."""


class Filter(NamedTuple):
    """Which runs to list. None lets any through."""

    status: Status | None = None
    parent: str | None = None
    task: str | None = None
    search: str | None = None
    """Part of an ID."""
    needs_person: bool | None = None
    needs_attention: bool | None = None
    labels: Mapping[str, str] | None = None
    """A run must have all of these."""


class Interruption(NamedTuple):
    """How a run's last worker left it, when that worker did not release it."""

    cause: Cause
    seen_at: float


class Lease(NamedTuple):
    """A worker's right to append to a run's journal."""

    run: RunRow
    """As it was just before the lease was taken."""
    worker: str
    token: str
    interruption: Interruption | None


class AttachedWrite(Protocol):
    """A further write that commits with a call's record."""

    def commit(self, transaction: Transaction, now: float) -> None: ...


class NewRun(NamedTuple):
    id: str
    created: Created
    inherited: Sequence[Inherited] = ()
    """The effects of the child that this one stands for, in the run that was forked."""
    image: StoredImage | None = None
    needs: Sequence[Need] = ()
    """Its task's allowances. It joins the first one's line at once, out of every worker's way."""

    def commit(self, transaction: Transaction, now: float) -> None:
        """Adds the run at checkpoint 0, unless its ID is taken."""
        created, isolation = self.created, self.created.sandbox.isolation
        about = {"task": created.name, "parent": created.parent, "isolation": isolation}
        added = transaction.execute(
            "add_run", id=self.id, now=now, priority=created.priority, **about
        )
        if self.image:
            self.image.commit(transaction)
        for (key,) in added:
            created.seq, created.time, created.checkpoint = 1, now, 0
            transaction.write_many("append", [to_row(key, created)])
            account(transaction, [(key, created)])
            index_new_run(transaction, key, created)
            if self.inherited:
                extend_new_journal(transaction, key, created.seq, self.inherited, 0, now)
            for need in self.needs[:1]:
                rank = {"priority": created.priority, "is_child": created.parent is not None}
                transaction.write("lock_places")
                transaction.write("queue_new_run", run=key, now=now, **rank, **need._asdict())


def index_new_run(transaction: Transaction, run: int, first: FirstEntry) -> None:
    """Copies a run's labels and its time to start from its first entry to where they are sought."""
    if first.labels:
        transaction.write("set_labels", run=run, labels=json.dumps(first.labels))
        pairs = as_pairs(first.labels)
        transaction.write_many("add_label", [{"run": run, "label": pair} for pair in pairs])
    if first.start_at:
        transaction.write("put_off_start", run=run, start_at=first.start_at)


def extend_new_journal(
    transaction: Transaction,
    run: int,
    after: int,
    entries: Sequence[Entry],
    checkpoint: int,
    now: float,
) -> None:
    """Numbers entries and appends them, in the transaction that adds their run."""
    for seq, entry in enumerate(entries, after + 1):
        entry.seq, entry.time = seq, now
    transaction.write_many("append", [to_row(run, entry) for entry in entries])
    transaction.write("set_end", run=run, seq=entries[-1].seq, checkpoint=checkpoint, now=now)


class RunStatusRow(NamedTuple):
    """What a run's row repeats from its history, for listing and claiming."""

    task: str
    status: Status
    reason: Reason | None
    wake_at: float | None
    crashes: int
    needs_person: bool = False
    awaited_signals: str | None = None
    """The names of the signals that would change this row, one a line. None if they are unknown."""

    @classmethod
    def of(cls, history: History) -> "RunStatusRow":
        wake_at = history.wake_at
        if wake_at is None and history.status == "queued":
            wake_at = history.status_entry.time
        return cls(
            history.created.name,
            history.status,
            history.reason,
            wake_at,
            history.crashes,
            needs_person(history),
            _awaited_signals(history),
        )


def _awaited_signals(history: History) -> str | None:
    """Names the signals that would wake the run, answer its question or reopen it."""
    waking = history.open.awaited_signals() if history.status == "waiting" else ()
    if history.status == "running" or len(waking) > MOST_AWAITED_SIGNALS:
        return None
    names = {*waking, ANSWER} if awaits_answer(history) else {*waking}
    if history.status in ("done", "cancelled") and history.created.reopens_on:
        names.add(history.created.reopens_on)
    return "\n".join(sorted(names))


@dataclass(slots=True)
class Commit:
    """Entries for one run's journal, and all that must become durable together with them."""

    lease: Lease
    previous: int
    """The run's last `seq` before it."""
    entries: list[Entry]
    staged: Sequence[Staged] = ()
    attached: Sequence[AttachedWrite] = ()
    status: RunStatusRow | None = None
    """Set only if the row has changed."""
    answers: Sequence[int] = ()
    """The requests that it takes out of the inbox."""
    release: bool = False
    left_places: Sequence[tuple[str, str]] = ()
    """The address and the ticket of each call that gives up its place, or its turn in a line."""
    still_in_line: Sequence[str] | None = None
    """At the end of an execution, the tickets of the only calls that keep their turns."""
    wants_limits: bool = False
    """The commit's result is then the run's `Limits` as of this commit, and not None."""
    cuts: list[tuple[int, int, int, int]] | None = None
    """The points at which it would have been sent, had no other commit been on its way."""

    def mark_cut(self) -> None:
        if self.cuts is None:
            self.cuts = []
        self.cuts.append(
            (len(self.entries), len(self.staged), len(self.attached), len(self.answers))
        )

    def parts(self) -> Iterator["Commit"]:
        """Its smallest pieces that may commit alone, up to the first change of the run's status."""
        self.mark_cut()
        for start, end in pairwise(dict.fromkeys([(0, 0, 0, 0), *(self.cuts or ())])):
            entries, staged, attached, answers = map(slice, start, end)
            if any(isinstance(entry, StatusEntry) for entry in self.entries[entries]):
                return
            yield Commit(
                self.lease,
                self.previous + start[0],
                self.entries[entries],
                self.staged[staged],
                self.attached[attached],
                answers=self.answers[answers],
            )

    def size(self) -> int:
        """Roughly how many bytes the commit adds to a transaction."""
        size = 0
        for entry in self.entries:
            size += len(entry.value or b"")
        for staged in self.staged:
            size += staged.size
        return size


def to_row(run: int, entry: Entry, token: str | None = None) -> dict[str, Any]:
    """Lays an entry out as a row of `journal`, with the lease's token to check."""
    meta, call, snapshot = packed_meta(entry), call_of(entry), snapshot_of(entry)
    head = entry.seq, entry.kind, entry.name, call, entry.checkpoint
    return {
        "token": token,
        "run": run,
        "seq": entry.seq,
        "time": entry.time,
        "kind": entry.kind,
        "name": entry.name,
        "call": call,
        "checkpoint": entry.checkpoint,
        "snapshot": snapshot.digest if snapshot else None,
        "signal_key": entry.signal_key if isinstance(entry, Signal) else None,
        "checksum": _checksum(head, meta, entry.value),
        "meta": meta,
        "value": entry.value,
    }


def from_row(run_id: str, row: Row) -> Entry:
    """Rebuilds an entry from its row, or raises `StoreDamaged`."""
    seq, time, kind, name, call, checkpoint, checksum, meta, value = row
    if checksum != _checksum((seq, kind, name, call, checkpoint), meta, value):
        raise damaged(run_id, f"entry {seq} is not what was written")
    try:
        return from_stored(seq, time, kind, name, call, checkpoint, meta, value)
    except MalformedEntry as error:
        raise damaged(run_id, str(error)) from error


def damaged(run_id: str, how: str) -> StoreDamaged:
    return StoreDamaged(
        f"The journal of run {run_id!r} is damaged: {how}. Restore the store from a backup, "
        "or see how far the damage reaches: outlast check"
    )


def _checksum(head: tuple[object, ...], meta: bytes, value: bytes | None) -> int:
    seq, kind, name, call, checkpoint = head
    text = f"{seq} {kind} {name} {call} {checkpoint}"
    return zlib.crc32(value or b"", zlib.crc32(text.encode() + meta))
