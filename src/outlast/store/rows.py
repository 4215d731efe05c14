"""What passes into and out of a store: a run's row, its lease and its commits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

from outlast.state.entries import ANSWER, Cause, Entry, Reason, Status, StatusEntry
from outlast.state.history import History
from outlast.state.questions import awaits_answer, needs_person
from outlast.store.blobs import Staged
from outlast.store.database import Transaction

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
    """Where the commit can be split: the numbers of its entries, stages, attached writes and
    answers each time that it would have been sent, had no other commit been on its way."""

    def mark_cut(self) -> None:
        if self.cuts is None:
            self.cuts = []
        self.cuts.append(
            (len(self.entries), len(self.staged), len(self.attached), len(self.answers))
        )

    def parts(self) -> Iterator["Commit"]:
        """The smallest pieces that may commit alone, up to the first change of the run's status."""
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
