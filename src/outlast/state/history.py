"""All that is known about a run, worked out from its journal one entry at a time."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from outlast.state import inheritance
from outlast.state.branches import Branch, Generations
from outlast.state.call import SPAWN, Call
from outlast.state.entries import (
    ANSWER,
    Began,
    CallEntry,
    CallHeader,
    Cancellation,
    Cancelled,
    Cancelling,
    Carried,
    ChildChanged,
    Continued,
    Created,
    Doubted,
    Entry,
    ErrorSummary,
    Event,
    Failed,
    Failure,
    FilesSaved,
    FirstEntry,
    HalfDone,
    Held,
    Idle,
    Inherited,
    Intent,
    LimitsSet,
    MemorySaved,
    Parked,
    Patched,
    Queued,
    Reason,
    Reopened,
    Resolved,
    Result,
    Retrying,
    Rewound,
    ServiceChanged,
    Signal,
    Spent,
    Started,
    Status,
    StatusEntry,
    WaitBegan,
    Waiting,
    snapshot_of,
)
from outlast.state.ledger import Ledger, LedgerEntry
from outlast.state.marks import Marks
from outlast.state.open_calls import OpenCalls
from outlast.state.sandbox import ServiceSpec
from outlast.state.signals import Signals
from outlast.state.snapshot import Snapshot
from outlast.state.stored_entries import thaw_events

MAX_CRASHES = 5
"""In a row, with no new checkpoint, before the run is parked."""


class History:
    """A run's state, made by applying its entries in order. It is the same in any process.

    A rewind leaves entries behind. Those still count for the ledger, spending, limits and
    signals sent, but no longer for calls or files.
    """

    # Without slots, CPython is slow to use an object that has over 30 attributes.
    __slots__ = (
        "_execution_began_at",
        "_generations",
        "_how_to_resume",
        "_in_flight",
        "_marks",
        "accepted_in_past",
        "answered_at",
        "base",
        "budget",
        "by_address",
        "calls",
        "cancelling",
        "checkpoint",
        "command",
        "crashes",
        "created",
        "deadline",
        "entries",
        "epoch",
        "events",
        "every_call",
        "execution_seq",
        "expected",
        "half_done",
        "has_begun",
        "idle",
        "inherited",
        "inherits",
        "latest",
        "ledger",
        "left_commands",
        "memory",
        "open",
        "patches",
        "recoveries",
        "reopened_at",
        "rewinds",
        "rival_since",
        "schemas",
        "service_exits",
        "services",
        "settings",
        "signals",
        "snapshot",
        "spent",
        "status_entry",
        "stop",
        "suspect",
        "uid",
        "uncopied_forks",
        "word_of_children",
    )  # fmt: skip

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._fold(entries)

    def _fold(self, entries: Sequence[Entry]) -> None:
        self.entries: list[Entry] = []
        """Every entry but the events."""
        self.uid = ""
        """A random name, for the run's working copy."""
        self.created: Created | Continued = Created()
        self.status_entry: StatusEntry = self.created
        """The latest entry that changed the run's status."""
        self.latest: Entry = self.created
        self.checkpoint = 0
        self.snapshot: Snapshot | None = None
        self.half_done: HalfDone | None = None
        """The latest files that a rollback saved, on any branch."""
        self.base = entries[0].seq if entries else 1
        """The first `seq` that was read. Only a rewind needs what precedes `continue_with`."""
        self.epoch = 0
        """How many times the run has started afresh with `continue_with`."""
        self._generations = Generations()
        self.ledger = Ledger()
        self.inherited: dict[tuple[inheritance.Path, str], Inherited] = {}
        """The latest copy of each effect among the entries that were read."""
        self.inherits = False
        """The run is a fork, or has `Inherited` entries, which may come before `base`."""
        self.uncopied_forks: Sequence[tuple[str, float]] = ()
        """The source and the time of each fork that 0.1.0 made, without its children's ledgers."""
        self.every_call: dict[int, Call] = {}
        """The calls by number, with those that a rewind has left behind."""
        self.events: dict[str, Event] = {}
        """The latest event of each name."""
        self.signals = Signals()
        self.word_of_children: dict[str, int] = {}
        """For each child, the `seq` at which the run last heard that its status had changed."""
        self.budget: dict[str, float] = {}
        self.spent: dict[str, float] = {}
        self.deadline: float | None = None
        self.command = ""
        self.settings: dict[str, Any] = {}
        self._how_to_resume: dict[str, tuple[str, dict[str, Any]]] = {}
        """The latest command and settings of each task that the run has been."""
        self.has_begun = False
        self.stop: StatusEntry | None = None
        """The entry that ended the latest execution, until the next one begins."""
        self.rival_since: float | None = None
        """When the run last left a worker that might still have been sending an effect."""
        self.crashes = 0
        """How many crashes there have been since the last checkpoint, other than during waits."""
        self.suspect = False
        """There has been a crash of any kind since the last checkpoint."""
        self.idle = False
        """The latest entry of the run's execution says that it was only waiting."""
        self._execution_began_at = 0.0
        self.execution_seq = 0
        """The `seq` at which the latest execution began."""
        self._reset_generation()
        branch = Branch(entries)
        for entry in entries:
            self._apply(entry, branch.has(entry))

    def _reset_generation(self) -> None:
        """Resets all that does not carry over a `continue_with`."""
        self.calls: dict[int, Call] = {}
        """The calls on the present branch, by number."""
        self.by_address: dict[bytes, Call] = {}
        self.open = OpenCalls()
        self._in_flight: set[Call] = set()
        self._marks = Marks(self.entries)
        self.schemas: dict[str, dict[str, Any]] = {}
        """By name, the latest JSON Schema of each effect's result."""
        self.answered_at = 0
        """The `seq` at which the task last received a person's answer in words."""
        self.expected: dict[bytes, tuple[Result, list[str]]] = {}
        """For each scope, a model's latest reply and the calls in it that have not begun."""
        self.patches: dict[bytes, bool] = {}
        """The answers of `patched`."""
        self.accepted_in_past: dict[str, int] = {}
        """By name, the `seq` at which a person let a new effect be sent in the run's past."""
        self.cancelling: Cancelling | None = None
        self.reopened_at = 0
        """The `seq` at which a signal last queued the run after its end."""
        self.recoveries: list[dict[str, Any]] = []
        self.rewinds: list[Rewound] = []
        self.left_commands: list[str] = []
        """The network commands on branches that the run has left."""
        self.services: Sequence[ServiceSpec] = ()
        """Those that were running at the latest checkpoint."""
        self.service_exits: dict[str, str] = {}
        """For each service that has ended by itself, the message that says how."""
        self.memory: MemorySaved | None = None
        """The services' memory, if it was saved with the latest snapshot."""

    def extend_back(self, older: Sequence[Entry]) -> None:
        """Folds the history again, with the entries that come before `base`."""
        latest, events = self.latest, self.events
        self._fold([*older, *self.entries])
        self.latest, self.events = latest, events

    def carry_over(self, continued: Continued) -> list[Inherited]:
        """Fills in what lets this entry stand for all of the journal before it.

        Returns the entries to append first. Only the first `continue_with` after a rewind has any.
        """
        effects = self.ledger.every.values()
        copies = inheritance.for_later_generations(effects, self.epoch, self.inherited)
        continued.goal, continued.constraints = self.created.goal, self.created.constraints
        continued.snapshot, continued.uid = self.snapshot, self.uid
        continued.sandbox = self.created.sandbox
        continued.labels, continued.start_at = self.created.labels, self.created.start_at
        continued.silent = self.created.silent
        continued.priority = self.created.priority
        continued.carried = Carried(
            epoch=self.epoch + 1,
            budget=dict(self.budget),
            spent=dict(self.spent),
            deadline=self.deadline,
            unread=self.signals.ranges(),
            events=[Event(name=event.name, value=event.value) for event in self.events.values()],
            inherits=self.inherits or bool(copies),
            uncopied_forks=self.uncopied_forks,
            spawned_until=last if (last := self.spawned_until()) > self.epoch else 0,
            rival_since=self.rival_since,
        )
        return copies

    def spawned_until(self) -> int:
        """The last generation in which a `spawn` was left behind, even before `base`, or 0."""
        carried = (e.carried.spawned_until for e in self.entries[:1] if isinstance(e, Continued))
        left = (c.epoch for c in self.every_call.values() if c.left_behind and c.name == SPAWN)
        return max((*carried, *left), default=0)

    @property
    def status(self) -> Status:
        return self.status_entry.status

    @property
    def parked(self) -> Parked | None:
        """The entry that parked the run, while it is parked."""
        return self.status_entry if isinstance(self.status_entry, Parked) else None

    @property
    def reason(self) -> Reason | None:
        return self.parked.reason if self.parked else None

    @property
    def wake_at(self) -> float | None:
        """When a waiting run's time comes, or that of a run which was queued to start later."""
        last, start_at = self.status_entry, self.created.start_at
        if start_at and last.status == "queued" and start_at > last.time:
            return start_at
        return last.wake_at if isinstance(last, Waiting) else None

    @property
    def error(self) -> ErrorSummary | None:
        last = self.status_entry
        return last.error if isinstance(last, (Failed, Cancelled)) else None

    @property
    def asking(self) -> bool:
        """Whether any open call is a wait or a doubt that only a person may end."""
        return bool(self.open.questions() or self.open.in_doubt())

    def open_calls(self) -> Iterator[Call]:
        return iter(self.open)

    def has_held_call(self) -> bool:
        return any(call.held and not call.accepted for call in self.open)

    def mark(self, subject: str) -> str:
        """The mark (see `marks.py`) of a call's ID, of `signal NAME`, `resume` or `rewind`."""
        seq = self.status_entry.seq if subject == "resume" else self._marks.changed_at(subject)
        return f"{self.uid}.{self.epoch}.{seq}"

    def schema_for(self, call: Call) -> dict[str, Any] | None:
        """The JSON Schema that a result which a person gives this call must fit, if it is known."""
        if call.wait:
            return call.wait.schema
        return self.schemas.get(call.name) if call.role == "effect" else None

    def doubts(self) -> list[LedgerEntry]:
        """The effects that only a person can settle."""
        effects = map(self.ledger.of, self.open.in_doubt())
        return [effect for effect in effects if effect and not effect.settled]

    def to_undo(self) -> list[LedgerEntry]:
        """The effects whose `undo` hooks the last rewind asked for, newest first."""
        asked = self.rewinds and self.rewinds[-1].undo
        return self.ledger.to_undo() if asked else []

    def append(self, entry: Entry, now: float) -> None:
        """Numbers a new entry, and applies it. An entry with a `header` opens a new call."""
        entry.seq, entry.time = self.latest.seq + 1, now
        if entry.is_checkpoint:
            entry.checkpoint = self.checkpoint + 1
        if isinstance(entry, CallEntry) and entry.header:
            entry.call = entry.seq
        if isinstance(entry, StatusEntry) and self.status == "running":
            entry.void = self._at_work()
        self.apply(entry)

    def _at_work(self) -> Sequence[int]:
        """The calls whose bodies are running, and are not waiting for a call inside them."""
        running = (call for call in self._in_flight if call in self.open)
        return sorted(c.number for c in running if not any(i.is_open for i in c.children)) or ()

    def apply(self, entry: Entry) -> None:
        """Folds in a new entry, which must have its `seq`, `time` and `checkpoint`."""
        if isinstance(entry, Rewound):
            self._fold([*self.entries, entry])
        else:
            self._apply(entry, present=True)

    def _apply(self, entry: Entry, present: bool) -> None:
        """Folds in one entry. It is `present` unless a later rewind has left it behind."""
        self.latest = entry
        if entry.checkpoint is not None:
            self.checkpoint = entry.checkpoint
            # A service writes during a crash loop too. A name says that a request caused this.
            if entry.name or not isinstance(entry, FilesSaved):
                self.crashes, self.suspect = 0, False
            if present and (snapshot := snapshot_of(entry)):
                self._change_files(entry, snapshot)
        match entry:
            case CallEntry():
                self._apply_call_entry(entry, present)
            case Event():
                self.events[entry.name] = entry
                return
            case Created() | Continued():
                self._start(entry, present)
            case Began():
                self._begin_execution(entry)
            case Queued() if present:
                self._forget(entry.forget)
                self._accept(entry.accept)
                if entry.accept_in_past:
                    self.accepted_in_past[entry.accept_in_past] = entry.seq
                if entry.reopened:
                    self.cancelling, self.reopened_at = None, entry.seq
            case Waiting() if present:
                self._accept(entry.accept)
            case Rewound():
                self._rewind(entry)
            case Inherited():
                self._inherit(entry)
            case Cancelling() if present:
                self.cancelling = entry
            case LimitsSet():
                self._set_limits(entry)
            case Signal():
                self.signals.add(entry)
            case ChildChanged():
                self.word_of_children[entry.name] = entry.seq
            case Patched() if present:
                self.patches[entry.digest] = entry.answer
            case Patched(answer=False):
                # A False is written long after the point that it is about, so no rewind drops it.
                self.patches.setdefault(entry.digest, False)
            case HalfDone():
                self.half_done = entry
            case MemorySaved() if present:
                self.memory = entry
            case ServiceChanged(change="exited") if present:
                self.service_exits[entry.name] = entry.message
            case Idle():
                self.idle = True
        if isinstance(entry, StatusEntry):
            self._change_status(entry)
        self.entries.append(entry)

    # Entries about the run.

    def _change_files(self, entry: Entry, snapshot: Snapshot) -> None:
        self.snapshot, self.memory = snapshot, None
        if isinstance(entry, (Result, FilesSaved)) and entry.services is not None:
            self.services = entry.services
            for spec in entry.services:
                self.service_exits.pop(spec.name, None)

    def _start(self, entry: Created | Continued, present: bool) -> None:
        self._generations.turn(entry)
        if present:
            self.created = entry
            if isinstance(entry, Continued):
                self._continue(entry.carried)
        self.uid = entry.uid or self.uid
        self._set_limits(entry)

    def _continue(self, carried: Carried) -> None:
        self.epoch, self.deadline = carried.epoch, carried.deadline
        self.budget, self.spent = dict(carried.budget), dict(carried.spent)
        if not self.entries:  # Otherwise the fold has come past these entries themselves.
            self.signals = Signals.carried_by(carried)
            self.uncopied_forks, self.rival_since = carried.uncopied_forks, carried.rival_since
            for copy in carried.inherited:
                self._inherit(copy)
        self.inherits |= bool(carried.inherits)
        self.ledger.begin_generation(carried.epoch)
        self.word_of_children = {}
        self.events = {event.name: event for event in carried.events}
        self._reset_generation()

    def _rewind(self, entry: Rewound) -> None:
        self.rewinds.append(entry)
        self.uid = entry.uid or self.uid
        self.events = {event.name: event for event in thaw_events(entry.value)}
        if entry.fork_of:
            forks = [*self.uncopied_forks, (entry.fork_of, entry.time)]
            self.inherits, self.uncopied_forks = True, () if entry.has_copies else forks
        self._generations.turn(entry)
        self.ledger.note_rewind()
        # The branch that was left may have continued with another task.
        self.command, self.settings = self._how_to_resume.get(self._generations.task, ("", {}))

    def _inherit(self, copy: Inherited) -> None:
        self.inherits, self.inherited[copy.path, copy.key] = True, copy
        if not copy.path:
            call = self.every_call[copy.seq] = Call.standing_for(copy)
            self.ledger.inherit(copy, call)

    def _set_limits(self, entry: FirstEntry | LimitsSet) -> None:
        self.budget = self.budget | (entry.budget or {})
        if entry.deadline is not None:
            self.deadline = entry.deadline
        self._note_how_to_resume(entry)

    def _note_how_to_resume(self, entry: FirstEntry | LimitsSet | Began) -> None:
        self.command, self.settings = entry.command or self.command, entry.settings or self.settings
        self._how_to_resume[self._generations.task] = self.command, self.settings

    def _begin_execution(self, entry: Began) -> None:
        self._note_how_to_resume(entry)
        self.has_begun, self.idle, self._execution_began_at = True, False, entry.time
        self.execution_seq = entry.seq
        for call in self._in_flight:
            call.in_flight = False
        self._in_flight.clear()
        if entry.recovery:
            self.recoveries.append({**entry.recovery._asdict(), "first_action": None})

    def _change_status(self, entry: StatusEntry) -> None:
        if self.status == "running":
            self.stop = entry
            self.ledger.doubt_started()
        if entry.may_act:
            self.rival_since = entry.time
        match entry:
            case Began():
                self.stop = None
            case Queued(cause="crash" | "lease_expired"):
                at_work = any(call in self.open and not call.children for call in self._in_flight)
                self.crashes, self.suspect = self.crashes + (at_work or not self.idle), True
            case Parked() | Waiting():
                self.crashes = 0
        self.status_entry = entry

    def _forget(self, calls: Sequence[int]) -> None:
        for number in calls:
            self._reopen(self.every_call[number])
            self._index(self.every_call[number])

    def _reopen(self, call: Call) -> None:
        """Forgets how a call failed. The calls that followed may then never be asked for again."""
        if (record := call.record) and call.failed:
            for later in takewhile(lambda c: c.number > record.seq, reversed(self.calls.values())):
                later.after_failure |= later.parent is call.parent
        call.reopen()

    def _accept(self, calls: Sequence[int]) -> None:
        for number in calls:
            # A `spawn` that was left behind may come before the entries that were read.
            if number >= self.base or number in self.every_call:
                self.every_call[number].accepted = True
                self._index(self.every_call[number])

    def _index(self, call: Call) -> None:
        """Brings the indexes up to date after a change to a call."""
        if call.number in self.calls:
            self.open.update(call)
            if call.in_flight:
                self._in_flight.add(call)
            else:
                self._in_flight.discard(call)

    # Entries about one call.

    def _apply_call_entry(self, entry: CallEntry, present: bool) -> None:
        self.idle = isinstance(entry, (WaitBegan, Retrying, Held))
        if present and isinstance(entry, (Failure, Retrying)):
            self._forget(entry.forget)
        header = entry.header
        call = self._new_call(entry, header, present) if header else self.every_call[entry.call]
        if present and call.position < self.execution_seq and not call.has_progress:
            call.position = entry.seq
        self._apply_lasting_part(entry, call, present)
        if present and not call.left_behind:
            self._apply_to_call(entry, call)
            self._index(call)

    def _new_call(self, entry: CallEntry, header: CallHeader, present: bool) -> Call:
        parent = self.every_call[header.parent] if header.parent else None
        epoch = self._generations.epoch
        call = Call.opened_by(entry, header, parent, self._execution_began_at, epoch)
        self.every_call[entry.seq] = call
        if not present:
            call.left_behind = True
            return call
        self.calls[call.number] = self.by_address[call.address] = call
        if parent:
            parent.add_child(call)
        if self.expected:
            self._no_longer_expect(call.name)
        return call

    def _no_longer_expect(self, name: str) -> None:
        for scope, (_, names) in self.expected.items():
            if name in names:
                names.remove(name)
                if not names:
                    del self.expected[scope]
                return

    def _apply_lasting_part(self, entry: CallEntry, call: Call, present: bool) -> None:
        """Applies what no rewind takes back, such as the entry's effect and its spending."""
        if entry.key is not None:
            self.ledger.apply(entry.key, entry, call, present=present)
        if entry.schema is not None:
            self.schemas[call.name] = entry.schema
        if isinstance(entry, Resolved) and entry.verdict != "interrupt":
            call.decision, call.misfit = entry, None
        if entry.spent:
            for unit, amount in entry.spent.items():
                self.spent[unit] = round(self.spent.get(unit, 0) + amount, 9)
        if call.left_behind and isinstance(entry, (Started, Intent)) and entry.network:
            self.left_commands.append(call.preview)
        recovering = self.recoveries and not self.recoveries[-1]["first_action"]
        if recovering and call.role != "query" and not isinstance(entry, Resolved):
            self.recoveries[-1]["first_action"] = call.name

    def _apply_to_call(self, entry: CallEntry, call: Call) -> None:
        match entry:
            case Result() | Failure():
                self._record_outcome(call, entry)
            case Cancellation():
                self._record_cancellation(call, entry)
            case Resolved():
                call.resolution, call.retry = entry, None
            case Spent():
                call.cleared = True
            case _:
                self._advance(call, entry)

    def _advance(self, call: Call, entry: CallEntry) -> None:
        """Applies an entry that shows the call as still open."""
        self._reopen(call)
        call.cleared, call.accepted, call.in_flight, call.asks = True, False, False, False
        call.held = entry if isinstance(entry, Held) else None
        match entry:
            case Started():
                call.in_flight, call.since = True, entry.time - entry.ago
                call.attempt_seq = entry.seq
            case Intent():
                call.in_flight, call.since, call.attempt_seq = True, entry.time, entry.seq
                call.intended, call.resolution = True, None
            case WaitBegan():
                call.wait, call.question = entry.wait, entry.wait.question
                if call.name == "question":  # 0.1.0 gave LangGraph's interrupts no schema.
                    call.wait = entry.wait._replace(schema={})
            case Retrying():
                call.attempts, call.retry = entry.attempt, entry
            case Doubted():
                # A rewind can bring back a verdict of `retry` that has been acted on since.
                call.asks, call.resolution = True, None
            case Reopened():
                call.resolution = call.wait = None
                if entry.error:
                    call.decision, call.misfit = None, entry.error.message

    def _record_outcome(self, call: Call, entry: Result | Failure) -> None:
        if call.resolution and call.wait and call.wait.signal == ANSWER:
            self.answered_at = entry.seq
        call.outcome, call.cancellation, call.intended, call.wait = entry, None, False, None
        call.cleared = True
        if entry.signal:
            call.signal = self.signals.take(*entry.signal)
            if entry.signal.name == ANSWER:
                self.answered_at = entry.seq
        self._end(call)
        if isinstance(entry, Result) and entry.expects:
            scope, names = entry.expects
            self.expected.pop(scope, None)
            if names:
                self.expected[scope] = entry, list(names)

    def _record_cancellation(self, call: Call, entry: Cancellation) -> None:
        call.cancellation = entry
        if call.signal:  # The task never saw it, so it is there for the next to ask.
            self.signals.add(call.signal)
            call.signal = call.outcome = None
        self._end(call)

    def _end(self, call: Call) -> None:
        call.in_flight, call.attempts, call.retry, call.resolution = False, 0, None, None
        call.held = None
        if call.failed:
            self.ledger.release(call)
