"""Who holds each limit's places, who waits for one, and the starts that its rate counts.

A row of `places` belongs to a run or to one of its calls, and has one of three states.

    holds   It has been admitted.
    waits   It is in the line of the first allowance that had no room for it.
    passed  A run that waits in another line keeps its turn in this one, which has a key.

A line is in order of priority and then of age. A waiter is *called* by giving it a `due_at`, and
then asks again. Only asking admits, so a call is never more than a hint, and too many do no harm.
Too few would, so whatever makes room calls someone: a trigger does for every row that is deleted,
and whoever asks calls as many as there is room for. Nobody waits behind a row that no live worker
would take.

Every write here is made under one lock, which is taken after the locks on runs.
"""

import json
import math
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

from outlast.state.allowances import MOST_OPENINGS, Admission, Need, free_now, openings
from outlast.state.entries import Cancelled, Done, Failed, Parked, Paused
from outlast.state.errors import LeaseLost
from outlast.store.database import Database, Row, Transaction
from outlast.store.liveness import Beat
from outlast.store.receipt import Receipt
from outlast.store.rows import Commit, Lease, RunRow
from outlast.store.writer import Write, WriteKind, Writer

THE_RUN = ""
"""In place of a call's address, for the run itself."""

UNDATED_S = 5.0
"""Until a start is reported, a rate takes it to come this long after it was admitted."""

_URGENT = 2**40
"""The priority of a call that waits on its worker, which is above any run's."""


class Ask(NamedTuple):
    """A request to start."""

    lease: Lease
    call: str
    """The call's address in hex, or `THE_RUN`."""
    ticket: str
    """The ID of this wait and of the attempt after it. It begins with the lease's token."""
    needs: Sequence[Need]
    since: float
    governed: bool
    """The declarations that are in force overrule the numbers in `needs`."""
    urgent: bool = False
    """The call cannot leave its worker, so it goes ahead of all who can."""

    @property
    def priority(self) -> int:
        return _URGENT if self.urgent else self.lease.run.priority


class _Waiter(NamedTuple):
    id: int
    run: int
    call: str
    state: str
    priority: int
    since: float
    due_at: float | None


@dataclass
class _Allowance:
    """How an allowance stands in one transaction, apart from the asker."""

    need: Need
    holders: int
    starts: int
    has_line: bool
    asker_is_new: bool
    """The asker has its lease, and no rows."""

    @classmethod
    def read(
        cls, transaction: Transaction, need: Need, ask: Ask | None, now: float
    ) -> "_Allowance":
        asker = _asker(ask) if ask else {"run": 0, "call": "", "ticket": "", "token": ""}
        [(declared, holders, starts, has_line, is_new)] = transaction.execute(
            "allowance",
            **{"name": need.name, "key": need.key, "counts": need.concurrency is not None},
            **{"governed": bool(ask and ask.governed), "now": now, **asker},
        )
        if declared:
            data = json.loads(declared)
            numbers = {name: data.get(name) for name in ("concurrency", "rate", "per")}
            need = need._replace(**numbers)
        return cls(need, holders, starts, bool(has_line), bool(is_new))

    def line(self, transaction: Transaction, now: float) -> list[_Waiter]:
        """The first waiters that a live worker would take."""
        if not self.has_line:
            return []
        limit = min(MOST_OPENINGS, self.need.concurrency or MOST_OPENINGS) + 1
        rows = transaction.execute("line", **self._names(), now=now, limit=limit)
        return [_Waiter(*row) for row in rows]

    def openings(self, transaction: Transaction, ticket: str, now: float) -> list[float]:
        need, expiries = self.need, []
        if need.rate and need.rate - self.starts < MOST_OPENINGS:
            bounds = {"limit": MOST_OPENINGS, "offset": max(0, self.starts - need.rate)}
            rows = transaction.execute(
                "expiries", **self._names(), **bounds, now=now, ticket=ticket
            )
            expiries = [until for (until,) in rows]
        return openings(need, self.holders, self.starts, expiries, now)

    def call(self, transaction: Transaction, line: list[_Waiter], times: list[float]) -> None:
        """Tells each waiter to ask again at the time that has its position in `times`."""
        for waiter, at in zip(line, times, strict=False):
            if waiter.state == "waits" and (waiter.due_at is None or waiter.due_at > at):
                transaction.write("call_waiter", id=waiter.id, due_at=at)
        if self.has_line and times and not line:  # For a worker that comes back.
            transaction.write("call_first_waiter", **self._names(), due_at=times[0])

    def _names(self) -> dict[str, str]:
        return {"name": self.need.name, "key": self.need.key}


class _Decision:
    """Admits one asker to all of its allowances, or puts it in line for one."""

    def __init__(self, transaction: Transaction, ask: Ask, now: float) -> None:
        self._transaction, self._ask, self._now = transaction, ask, now
        self._since = ask.since

    def make(self) -> Admission:
        transaction, ask, now = self._transaction, self._ask, self._now
        allowances = [_Allowance.read(transaction, need, ask, now) for need in ask.needs]
        if not (allowances and allowances[0].asker_is_new):
            kept = self._clear_own_rows()
            allowances = [one for one in allowances if (one.need.name, one.need.key) not in kept]
        lines = [allowance.line(transaction, now) for allowance in allowances]
        positions = [self._position_in(line) for line in lines]
        full = (
            number
            for number, (one, position) in enumerate(zip(allowances, positions, strict=True))
            if position >= min(free_now(one.need, one.holders, one.starts), MOST_OPENINGS)
        )
        if (blocker := next(full, None)) is None:
            return self._admit(allowances, lines)
        return self._hold(allowances, lines, positions, blocker)

    def _clear_own_rows(self) -> set[tuple[str, str]]:
        """Drops the asker's rows, but for the places that its run has already. Returns those."""
        transaction, ask = self._transaction, self._ask
        if not (rows := transaction.execute("own_places", **_asker(ask))):
            raise LeaseLost(f"Another worker has taken over run {ask.lease.run.id!r}.")
        needed, kept = {(need.name, need.key) for need in ask.needs}, set()
        for id, name, key, state, since in (row for row in rows if row[0] is not None):
            if state != "holds":
                self._since = min(self._since, since)
            if (name, key) not in needed:
                transaction.write("drop_place", id=id)
            elif state == "holds" and ask.call == THE_RUN:
                kept.add((name, key))
            else:
                transaction.write("drop_place_quietly", id=id)
        return kept

    def _position_in(self, line: list[_Waiter]) -> int:
        """How many are ahead of the asker."""
        ask = self._ask
        mine = -ask.priority, self._since, ask.lease.run.key
        return 0 if ask.urgent else sum((-w.priority, w.since, w.run) < mine for w in line)

    def _admit(self, allowances: list[_Allowance], lines: list[list[_Waiter]]) -> Admission:
        """Takes a place and counts a start where needed, and calls waiters to any room left."""
        transaction, ask, now = self._transaction, self._ask, self._now
        has_place = False
        for allowance, line in zip(allowances, lines, strict=True):
            need = allowance.need
            # A run's row also says that its start has been counted.
            if ask.call == THE_RUN or (need.concurrency and not need.shares):
                self._add(need, "holds")
                allowance.holders, has_place = allowance.holders + 1, True
            if need.rate:
                start = {"name": need.name, "key": need.key, "per": need.per}
                until = now + UNDATED_S + need.per
                transaction.write("add_start", **start, ticket=ask.ticket, until=until)
                allowance.starts += 1
            if allowance.has_line:
                allowance.call(transaction, line, allowance.openings(transaction, "", now))
        if ask.call == THE_RUN and ask.lease.run.wake_at is None:
            transaction.write("set_wake_at", run=ask.lease.run.key, wake_at=self._since)
        counts_start = any(allowance.need.rate for allowance in allowances)
        return Admission(has_place=has_place, counts_start=counts_start)

    def _hold(
        self,
        allowances: list[_Allowance],
        lines: list[list[_Waiter]],
        positions: list[int],
        blocker: int,
    ) -> Admission:
        """Puts the asker in the line of the allowance with the index `blocker`."""
        transaction, ask, due_at = self._transaction, self._ask, None
        for number, (allowance, line) in enumerate(zip(allowances, lines, strict=True)):
            need, position = allowance.need, positions[number]
            times = allowance.openings(transaction, ask.ticket, self._now)
            if number == blocker:
                due_at = times.pop(position) if position < len(times) else None
                self._add(need, "waits", due_at)
            elif number < blocker and ask.call == THE_RUN and need.key:
                del times[position]
                self._add(need, "passed")
            allowance.call(transaction, line, times)
        if ask.call == THE_RUN:
            transaction.write("set_wake_at", run=ask.lease.run.key, wake_at=None)
            transaction.write("leave_places_of_calls", run=ask.lease.run.key, tickets=[])
        return Admission(allowances[blocker].need.name, math.inf if due_at is None else due_at)

    def _add(self, need: Need, state: str, due_at: float | None = None) -> None:
        ask = self._ask
        self._transaction.write(
            "add_place",
            **_asker(ask),
            **need._asdict(),
            **{"state": state, "priority": ask.priority, "since": self._since, "due_at": due_at},
            is_child=ask.lease.run.parent is not None,
        )


def _asker(ask: Ask) -> dict[str, Any]:
    lease = ask.lease
    return {"run": lease.run.key, "token": lease.token, "call": ask.call, "ticket": ask.ticket}


def leave_places(transaction: Transaction, commit: Commit) -> None:
    """Frees the places that a commit's calls give up, and those that its new status ends."""
    run, kinds = commit.lease.run.key, {type(entry) for entry in commit.entries}
    has_ended, has_stopped = kinds & {Done, Failed, Cancelled}, kinds & {Paused, Parked}
    if not (commit.left_places or has_ended or has_stopped or commit.still_in_line is not None):
        return
    transaction.write("lock_places")
    for call, ticket in commit.left_places:
        transaction.write("leave_place", run=run, call=call, ticket=ticket)
    if has_ended:
        transaction.write("leave_all_places", run=run)
    elif has_stopped:
        transaction.write("leave_lines", run=run)
    elif commit.still_in_line is not None:
        transaction.write("leave_places_of_calls", run=run, tickets=[*commit.still_in_line])


class Places:
    """Admits calls and runs under their limits, and keeps the lines moving."""

    def __init__(self, database: Database, writer: Writer, now: Callable[[], float]) -> None:
        self._database, self._writer, self._now = database, writer, now
        self._asks = WriteKind(self._decide)
        self._started: list[tuple[Ask, float]] = []
        self._started_lock = threading.Lock()
        self.on_change: Callable[[], None] = lambda: None
        """Is called when this process may have called a waiter."""

    def ask(self, ask: Ask) -> Future[Admission]:
        """Decides whether a call or a run may start. The same request is safe to send again."""
        receipt = Receipt[Admission]()
        self._writer.put(Write(self._asks, ask, receipt.settle, True, 0, time.monotonic()))
        return receipt

    def _decide(self, asks: list[Ask]) -> list[Admission]:
        with self._database.transaction() as transaction:
            if runs := [ask.lease.run.key for ask in asks if ask.call == THE_RUN]:
                transaction.write("lock_runs", runs=runs)
            transaction.write("lock_places")
            answers = [_Decision(transaction, ask, self._now()).make() for ask in asks]
        self.on_change()
        return answers

    def note_started(self, ask: Ask) -> None:
        """Notes that what was admitted has begun by now. `report_starts` tells its rates."""
        with self._started_lock:
            self._started.append((ask, self._now()))

    def report_starts(self) -> Future[None] | None:
        """Dates the starts that have been noted, and calls those who waited for their expiry."""
        if not self._started:
            return None
        with self._started_lock:
            started, self._started = self._started, []

        def apply(transaction: Transaction) -> None:
            transaction.write("lock_places")
            for ask, at in started:
                transaction.write("date_start", ticket=ask.ticket, now=at)
            transaction.write("forget_starts", now=self._now())
            self._move_lines(
                transaction, {(n.name, n.key) for ask, _ in started for n in ask.needs}
            )

        return self._write(apply)

    def _move_lines(self, transaction: Transaction, lines: Collection[Row]) -> None:
        """Calls as many waiters as there is room for, in each line with such a name and key."""
        now = self._now()
        for name, key in lines:
            for row in transaction.execute("first_waiter", name=name, key=key):
                allowance = _Allowance.read(transaction, Need(*row), None, now)
                times = allowance.openings(transaction, "", now)
                allowance.call(transaction, allowance.line(transaction, now), times)

    def _write(self, apply: Callable[[Transaction], None]) -> Future[None]:
        written = self._writer.submit(apply, persistent=True)
        written.add_done_callback(lambda _: self.on_change())
        return written

    def called_calls(self, worker: str) -> dict[str, float]:
        """By ticket, when each called waiter among this worker's calls is due."""
        return dict(self._database.read("called_calls", worker=worker))

    def called_at(self, run: RunRow) -> float:
        """When the run, or one of its calls, is to ask again. Infinity if none has been called."""
        [(due_at,)] = self._database.read("run_called_at", run=run.key) if run.limited else [[None]]
        return math.inf if due_at is None else float(due_at)

    def holding_back(self, run: RunRow) -> str | None:
        """The name of the limit that keeps the run from beginning."""
        rows = run.limited and self._database.read(
            "limit_holding_run", run=run.key, now=self._now()
        )
        return rows[0][0] if rows else None

    def is_in_line(self, run: RunRow, name: str, key: str) -> bool:
        return bool(self._database.read("is_in_line", run=run.key, name=name, key=key))

    def call_first_waiters(self, tasks: Collection[str], family: str | None) -> None:
        """Has the head of each line ask again, since new code may have other limits."""
        which = {"tasks": [*tasks], "family": family, "now": self._now()}
        if not self._database.read("first_waiters", **which):
            return

        def apply(transaction: Transaction) -> None:
            transaction.write("lock_places")
            for (id,) in transaction.execute("first_waiters", **which):
                transaction.write("call_waiter", id=id, due_at=0.0)

        self._write(apply)

    def sweep(self, gone: Collection[Beat]) -> Future[None] | None:
        """Frees the places of calls whose lease has ended, and moves lines that stand still."""
        read = self._database.read
        ended = [
            id
            for id, worker, beat, same_lease in read("places_of_calls")
            if worker is None or not same_lease or (worker, beat) in gone
        ]
        stalled = read("stalled_lines", now=self._now())
        if not (ended or stalled or read("has_undated_calls")):
            return None

        def apply(transaction: Transaction) -> None:
            transaction.write("lock_places")
            for id in ended:
                transaction.write("drop_place", id=id)
            transaction.write("date_calls", now=self._now())
            self._move_lines(transaction, stalled)

        return self._write(apply)

    def may_need_sweeping(self) -> bool:
        """Whether anything waits in a line, or a call has a place."""
        return bool(self._database.read("has_waiters_or_calls"))

    def holders_with_held_descendants(self) -> dict[tuple[str, str], list[str]]:
        """For each allowance that may be deadlocked, the IDs of its holders, newest first."""
        found: dict[tuple[str, str], list[str]] = {}
        for name, key, id in self._database.read("holders_with_held_descendants"):
            found.setdefault((name, key), []).append(id)
        return found

    def use(self) -> list[Row]:
        """For each limit in use: its name, concurrency, rate, per, holders and waiters."""
        return self._database.read("use_of_limits")

    def recent_starts(self) -> dict[str, int]:
        return dict(self._database.read("recent_starts", now=self._now()))

    def waiters(self, name: str, limit: int) -> list[Row]:
        """The first waiters: run, task, key, whether it is a call, priority and since."""
        return self._database.read("waiters_of_limit", name=name, limit=limit)
