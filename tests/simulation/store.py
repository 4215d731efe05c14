"""A store in memory, with what `Journal` and the answers to requests need of the real one."""

import itertools
from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from outlast.state import inheritance
from outlast.state.data import pack, thaw, unpack
from outlast.state.entries import Continued, Result, Rewound, call_of
from outlast.state.errors import LeaseLost
from outlast.state.history import History
from outlast.state.limits import ExhaustedBudget, Limits
from outlast.state.report import Report
from outlast.state.request import Request
from outlast.state.stored_entries import from_stored, packed_meta
from outlast.store.events import RaisedEvent
from tests.simulation.places import Places

LATENCIES = (0.0002, 0.0002, 0.002, 0.02)
RESEND_S = 0.5
_TURNING_POINTS = ("continued", "rewound")


@dataclass(eq=False)
class Run:
    id: str
    program: object
    parent: str | None
    rows: list = field(default_factory=list)
    inbox: list = field(default_factory=list)
    spent: Counter = field(default_factory=Counter)
    budget: dict = field(default_factory=dict)
    lease: "Lease | None" = None
    worker: str | None = None
    status: str = "queued"
    wake_at: float | None = 0.0
    needs_person: bool = False
    checkpoint: int = 0
    updated_at: float = 0.0
    shown: History | None = None

    @property
    def key(self):
        return self.id

    @property
    def seq(self):
        return len(self.rows)


class RunAsClaimed(NamedTuple):
    id: str
    key: str
    parent: str | None
    worker: str | None
    updated_at: float
    needs_person: bool


@dataclass(eq=False)
class Lease:
    """The object is its own fencing token."""

    run: RunAsClaimed
    worker: str
    process: object
    interruption: tuple | None
    landed: object = None
    """Its latest commit that the store has taken."""


class Store:
    def __init__(self, clock, random, model, changed, seed):
        """`changed` is called with a run when its status, its lease or its inbox has changed."""
        self._clock, self._random, self._model, self._changed = clock, random, model, changed
        self.runs = {}
        self.places = Places(clock, seed, lambda id: changed(self.runs[id]))
        self.snapshots = {}
        self.blobs = None
        self.lose_next_reply = None
        """Is called if it is set, when a commit or its reply has been lost for that reason."""
        self.inbox = self.families = self
        self._keys = itertools.count(1)

    # Reading.

    def now(self):
        return self._clock.now

    def run(self, id):
        return self.runs.get(id)

    def children(self, id):
        return [run.id for run in self.runs.values() if run.parent == id]

    def entries(self, run, after, limit):
        return [from_stored(*row) for row in self.runs[run.id].rows[after : after + limit]]

    def history(self, run, until=None, base=None):
        rows = self.runs[run.id].rows[:until]
        entries = [from_stored(*row) for row in rows[(base or _base(rows)) - 1 :]]
        if isinstance(first := entries[0], Continued):
            carried, signals = first.carried, {}
            for span in carried.unread:
                found = _entries(rows[span.first - 1 : span.last], "signal", span.name)
                signals.setdefault(span.name, []).extend(found)
            heir = inheritance.heir(epoch=carried.epoch)
            inherited = self.inherited(run, heir, first.seq) if carried.inherits else ()
            first.carried = carried._replace(signals=signals, inherited=inherited)
        return entries

    def inherited(self, run, heir, until=None):
        return _entries(self.runs[run.id].rows[:until], "inherited", heir)

    def checkpoint_seq(self, run, checkpoint):
        return next(row[0] for row in run.rows if row[5] == checkpoint)

    def has_snapshot(self, run, digest):
        return digest in self.snapshots

    def report(self, run):
        """What `outlast show` knows. Its history is kept up to date, to spare most loads."""
        run.shown = run.shown or History(self.history(run))
        for row in run.rows[run.shown.latest.seq :]:
            run.shown.apply(from_stored(*row))
        return Report(run.id, run.shown, served=True, now=self.now())

    def requests(self, run):
        return [r._replace(arguments=unpack(r.arguments)) for r in self.runs[run.id].inbox]

    def defer(self, run, keys):
        assert not keys

    def limits(self, id):
        exhausted = [
            ExhaustedBudget(run.id, unit, run.spent[unit])
            for run in self.lineage(self.runs[id])
            for unit, total in run.budget.items()
            if run.spent[unit] >= total
        ]
        return Limits(None, exhausted)

    def lineage(self, run):
        while run:
            yield run
            run = self.runs.get(run.parent)

    # Writing.

    def create(self, id, program, created, inherited):
        if id not in self.runs:
            created.seq, created.time, created.checkpoint = 1, self.now(), 0
            run = self.runs[id] = Run(id, program, created.parent, [_row(created)])
            run.budget = dict(created.budget or {})
            self._extend(run, inherited)
            if created.parent:
                self._model.spawned(created.parent, id)
            self._changed(run)

    def fork(self, source, id, task, inherited, rewound):
        run = self.runs[id] = Run(id, source.program, None, [*source.rows])
        self._extend(run, [*inherited, rewound])
        run.spent, run.budget = source.spent.copy(), source.budget.copy()
        run.checkpoint = rewound.checkpoint
        self._model.forked(source.id, id, rewound.to)
        self._changed(run)
        done = Future()
        done.set_result(None)
        return done

    def _extend(self, run, entries):
        for entry in entries:
            entry.seq, entry.time = run.seq + 1, self.now()
            run.rows.append(_row(entry))

    def post(self, run, request):
        run.inbox.append(request._replace(arguments=pack(request.arguments), key=next(self._keys)))
        self._changed(run)

    def claim(self, run, worker, process, interruption=None):
        row = RunAsClaimed(run.id, run.id, run.parent, run.worker, run.updated_at, run.needs_person)
        ended, run.lease, run.worker = run.lease, Lease(row, worker, process, interruption), worker
        self._model.leased(run.id, run.lease)
        self.places.end_lease(ended)
        return run.lease

    def commit(self, commit, then):
        rows, process = [_row(entry) for entry in commit.entries], commit.lease.process

        def send():
            self._clock.after(self._random.choice(LATENCIES), arrive)

        def arrive():
            if lost := self.lose_next_reply:
                self.lose_next_reply = None
                lost()
                if self._random.random() < 0.7:
                    self._take(commit, rows)
                return process.after(RESEND_S, send)
            error = None if self._take(commit, rows) else LeaseLost("Another worker has the run.")
            limits = self.limits(commit.lease.run.id) if commit.wants_limits else None
            return process.after(self._random.choice(LATENCIES), lambda: reply(limits, error))

        def reply(limits, error):
            if error:
                self._model.refused(commit.lease)
            then(limits, error)

        send()

    def _take(self, commit, rows):
        """Whether the commit has landed, now or when it was sent before."""
        lease = commit.lease
        run = self.runs[lease.run.id]
        if lease.landed is commit:
            return run.lease is lease or commit.release
        if run.lease is not lease or commit.previous != run.seq:
            return False
        lease.landed, run.updated_at = commit, self.now()
        for entry, row in zip(commit.entries, rows, strict=True):
            self._append(run, entry, row)
        for write in commit.attached:
            if not isinstance(write, RaisedEvent):  # No program has a handler.
                write()
        run.inbox = [request for request in run.inbox if request.key not in commit.answers]
        if commit.status:
            self._set_status(run, commit.status)
        self.places.commit(commit)
        if commit.release:
            run.lease = run.worker = None
            self._model.leased(run.id, None)
            self.places.end_lease(lease)
        if commit.status or commit.release or commit.answers:
            self._changed(run)
        return True

    def _append(self, run, entry, row):
        run.rows.append(row)
        assert entry.seq == run.seq
        if entry.kind in _TURNING_POINTS:
            run.shown = None
        if entry.checkpoint is not None:
            run.checkpoint = entry.checkpoint
            value = thaw(entry.value) if isinstance(entry, Result) else None
            to = entry.to if isinstance(entry, Rewound) else None
            self._model.stored(run.id, run.lease, entry.checkpoint, value, to)
        run.budget.update(getattr(entry, "budget", None) or {})
        if spent := getattr(entry, "spent", None):
            for payer in self.lineage(run):
                payer.spent.update(spent)

    def _set_status(self, run, row):
        is_news = run.status == "parked" or row.status in ("done", "failed", "cancelled", "parked")
        run.status, run.wake_at, run.needs_person = row.status, row.wake_at, row.needs_person
        if run.parent and is_news:
            self.post(self.runs[run.parent], Request("child", {"id": run.id}))


def _base(rows):
    for row in reversed(rows):
        if row[2] in _TURNING_POINTS:
            entry = from_stored(*row)
            return entry.base if isinstance(entry, Rewound) else entry.seq
    return 1


def _entries(rows, kind, name):
    return [from_stored(*row) for row in rows if row[2:4] == (kind, name)]


def _row(entry):
    head = entry.seq, entry.time, entry.kind, entry.name, call_of(entry), entry.checkpoint
    return *head, packed_meta(entry), entry.value
