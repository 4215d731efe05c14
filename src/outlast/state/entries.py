"""The entries of a run's journal, one class for each kind.

`stored_entries.py` maps them to and from their stored form: see docs/reference/storage.md.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple

from outlast.state.sandbox import SandboxOptions, ServiceSpec
from outlast.state.snapshot import Snapshot

Status = Literal["queued", "running", "waiting", "paused", "parked", "done", "failed", "cancelled"]
ENDED: tuple[Status, ...] = ("done", "failed", "cancelled")
Reason = Literal["in_doubt", "diverged", "crash_loop", "budget", "deadline", "store"]
Cause = Literal["crash", "lease_expired", "drain"]
Verdict = Literal["done", "retry", "fail", "interrupt", "deadlock"]

Role = Literal["step", "workspace", "effect", "undo", "wait", "query"]
"""What kind of call it is. A `query` only reads the clock or the run."""

EffectStatus = Literal[
    "started", "done", "not_done", "failed", "in_doubt", "unstored", "undoing", "undone"
]
"""`failed`: its body raised, so it may have happened. `unstored`: done, but its result is lost.
`undoing`: its `undo` hook has begun, and is not known to have finished."""

QUESTION, ANSWER = "question", "message"
"""A run asks in words by emitting this event, and then waiting for that signal."""

_CALL_ID = re.compile(r"c[1-9][0-9]{0,18}")


def call_id(number: int) -> str:
    return f"c{number}"


def call_number(id: str) -> int | None:
    """The reverse of `call_id`. None if that could not have given this text."""
    return int(id[1:]) if _CALL_ID.fullmatch(id) else None


# The parts of entries.


class CallHeader(NamedTuple):
    """What a call's first entry says about the call."""

    address: bytes
    """A digest of its parent's address, its scope, name and arguments, and its place among
    equal calls."""
    role: Role
    preview: str
    """The first characters of the call's arguments."""
    parent: int | None
    """The number of the call that this one is inside."""
    scope: tuple[str, ...] = ()
    branch: tuple[bytes, ...] = ()
    """Inside `asyncio.as_completed`, what tells it from the equal calls of other branches."""
    inserted: bool = False
    """New code made the call at a point that the run had gone past."""


class ErrorSummary(NamedTuple):
    type: str
    message: str


class WaitFor(NamedTuple):
    """What a durable wait is for. With only a time, it is a sleep."""

    until: float | None
    signal: str | None = None
    question: str | None = None
    child: str | None = None
    schema: dict[str, Any] | None = None
    """The JSON Schema of the answer to a question, or of a signal that has a type."""

    @property
    def is_approval(self) -> bool:
        return self.question is not None and self.schema is None


class SignalRef(NamedTuple):
    name: str
    seq: int


class Expected(NamedTuple):
    """The calls that a model's reply asks for."""

    scope: bytes
    """A digest of the address of the call around them, and of their scope."""
    names: Sequence[str]


class CallPreview(NamedTuple):
    call: str | None
    name: str
    arguments: str


class Divergence(NamedTuple):
    recorded: CallPreview
    asked: CallPreview


class Recovery(NamedTuple):
    checkpoint: int
    cause: Cause
    restart_delay_s: float
    redone_s: float
    interrupted: Sequence[str]


@dataclass(slots=True, kw_only=True)
class Entry:
    """A line of a run's journal. The journal sets `seq`, `time` and `checkpoint` on append."""

    kind: ClassVar[str]
    """The entry's stored name."""
    is_checkpoint: ClassVar[bool] = False

    name: str = ""
    value: bytes | None = None
    """Frozen data, thawed only when someone asks for it."""
    seq: int = 0
    time: float = 0.0
    checkpoint: int | None = None


# Entries about one call.


@dataclass(slots=True, kw_only=True)
class CallEntry(Entry):
    call: int = 0
    """The call's number, which is the `seq` of its first entry. 0 until that is appended."""
    header: CallHeader | None = None
    """Only on the call's first entry."""
    attempt: int = 1
    spent: dict[str, float] | None = None
    """What the call has spent since its last entry."""
    key: str | None = None
    """For an effect, the key of its ledger entry."""
    effect: EffectStatus | None = None
    """The new status of that ledger entry."""
    schema: dict[str, Any] | None = None
    """The JSON Schema of an effect's result, unless an earlier entry of its name has that one."""


@dataclass(slots=True, kw_only=True)
class Started(CallEntry):
    """A body is running. Written for workspace calls, slow calls and calls with calls inside."""

    kind = "started"
    ago: float = 0.0
    """How long the body had been running."""
    network: bool = False


@dataclass(slots=True, kw_only=True)
class Intent(CallEntry):
    """A body that reaches the outside world is about to start. `value` is a new effect's
    arguments.
    """

    kind = "intent"
    digest: bytes | None = None
    """A digest of a new effect's matched arguments."""
    undo: str | None = None
    """The module that has the effect's `undo` hook."""
    undoes: str | None = None
    """For an `undo` hook, the key of the effect that it takes back."""
    network: bool = False


@dataclass(slots=True, kw_only=True)
class WaitBegan(CallEntry):
    kind = "wait"
    wait: WaitFor


@dataclass(slots=True, kw_only=True)
class Held(CallEntry):
    """A limit has no room for the call's next attempt."""

    kind = "held"
    limit: str


@dataclass(slots=True, kw_only=True)
class Retrying(CallEntry):
    """`attempt` has failed, and the next is due `at` a time. `value` has its traceback."""

    kind = "retrying"
    at: float
    rule: dict[str, float]
    error: ErrorSummary
    forget: Sequence[int] = ()
    """The inner calls whose failures ended the attempt. The next one runs them again."""


@dataclass(slots=True, kw_only=True)
class Adopted(CallEntry):
    """The call has taken over a ledger entry."""

    kind = "adopted"


@dataclass(slots=True, kw_only=True)
class Doubted(CallEntry):
    """Only a person can say whether the effect happened."""

    kind = "in_doubt"
    error: ErrorSummary | None = None


@dataclass(slots=True, kw_only=True)
class FoundNotDone(CallEntry):
    """`reconcile` has said that the effect did not happen."""

    kind = "not_done"


@dataclass(slots=True, kw_only=True)
class Uncancelled(CallEntry):
    """The task no longer cancels the call, so its outcome counts."""

    kind = "uncancelled"


@dataclass(slots=True, kw_only=True)
class Reopened(CallEntry):
    """The call starts afresh after a person's verdict, or because that could not be used."""

    kind = "reopened"
    error: ErrorSummary | None = None


@dataclass(slots=True, kw_only=True)
class Spent(CallEntry):
    """Spending that could not wait for the call's next entry."""

    kind = "spent"


@dataclass(slots=True, kw_only=True)
class Resolved(CallEntry):
    """A person's verdict on a pending call. `value` is the result that they gave."""

    kind = "resolved"
    verdict: Verdict
    by: str | None = None
    comment: str | None = None
    message: str | None = None
    """For a `deadlock`, which a worker finds and no person, the error that the call raises."""


@dataclass(slots=True, kw_only=True)
class Record(CallEntry):
    """An entry that ends a call, and that the task is given."""

    is_checkpoint = True


@dataclass(slots=True, kw_only=True)
class Result(Record):
    kind = "result"
    type: str | None = None
    """The classes in the value that plain data alone cannot bring back."""
    snapshot: Snapshot | None = None
    services: Sequence[ServiceSpec] | None = None
    """The services that are running, if the call has changed that."""
    expects: Expected | None = None
    signal: SignalRef | None = None
    """The signal that the call received."""


@dataclass(slots=True, kw_only=True)
class Failure(Record):
    """`value` is the exception as data, with its traceback and the call's arguments."""

    kind = "failure"
    error: ErrorSummary
    forget: Sequence[int] = ()
    """The inner calls whose failures ended this one. They run again if it does."""
    signal: SignalRef | None = None
    """A signal that the call took, but that did not fit its type."""
    missed: str | None = None
    """The name of a signal that did not come in time."""
    child: str | None = None
    """The child run whose failure this is."""


@dataclass(slots=True, kw_only=True)
class Cancellation(Record):
    kind = "cancellation"
    after: float = 0.0
    """How long a timer of the task's may take to cancel the call again on replay."""
    by_cancel: bool = False
    """This is how the task learned that its run was cancelled."""


# Entries that change the run's status.


@dataclass(slots=True, kw_only=True)
class StatusEntry(Entry):
    status: ClassVar[Status]

    may_act: bool = False
    """The run's last worker may still be sending an effect."""
    void: Sequence[int] = ()
    """The calls whose bodies were cut short, so that what they streamed does not count."""


@dataclass(slots=True, kw_only=True)
class FirstEntry(StatusEntry):
    """The entry that a task starts from. `name` is the task's, and `value` is its input."""

    status, is_checkpoint = "queued", True
    goal: str | None = None
    priority: int = 0
    constraints: Sequence[str] = ()
    uid: str = ""
    """A random name, for the run's working copy."""
    command: str = ""
    """The command line that resumes the run, without `--id`."""
    settings: dict[str, Any] | None = None
    """What a worker needs to make the task again."""
    reopens_on: str | None = None
    """A signal that queues the run again after its end."""
    parent: str | None = None
    budget: dict[str, float] | None = None
    deadline: float | None = None
    snapshot: Snapshot | None = None
    sandbox: SandboxOptions = SandboxOptions()  # noqa: RUF009 (it is immutable)
    labels: dict[str, str] | None = None
    start_at: float | None = None
    """No worker begins the run before this."""
    silent: bool = False
    """The run is a handler's, or a descendant of one, and so raises no events."""


@dataclass(slots=True, kw_only=True)
class Created(FirstEntry):
    kind = "created"


class SignalRange(NamedTuple):
    """All of a run's signals of one name, from the `seq` `first` to `last`."""

    name: str
    first: int
    last: int
    size: int
    is_newest: bool
    """No signal of that name after `first` has been received, so later ones extend the range."""


_EMPTY: Mapping[str, Any] = MappingProxyType({})


class Carried(NamedTuple):
    """What `continue_with` keeps, so that a history can be read from its entry onward."""

    epoch: int = 0
    budget: Mapping[str, float] = _EMPTY
    spent: Mapping[str, float] = _EMPTY
    deadline: float | None = None
    unread: Sequence[SignalRange] = ()
    """Where the unread signals are, earlier in the journal."""
    signals: "Mapping[str, Sequence[Signal]]" = _EMPTY
    """The unread signals by name, once `Store.history` has read them. An entry that was written by
    0.1.0 has no ranges, and holds copies here."""
    events: "Sequence[Event]" = ()
    """The latest event of each name."""
    inherits: bool | None = False
    """The run is a fork, or has `Inherited` entries earlier in its journal. None if this was
    written by 0.1.0, which copied no effects."""
    uncopied_forks: Sequence[tuple[str, float]] = ()
    """As in `History`."""
    spawned_until: int = 0
    """The last generation, of this one and those to come, in which a rewind has left a `spawn`
    behind. 0 if there is none."""
    rival_since: float | None = None
    """As in `History`. A later generation may inherit an effect that the rival is still sending."""
    inherited: "Sequence[Inherited]" = ()
    """Those for this generation, once `Store.history` has read them."""


@dataclass(slots=True, kw_only=True)
class Continued(FirstEntry):
    """The task has called `continue_with`. `History.carry_over` fills in what the run keeps."""

    kind = "continued"
    carried: Carried = Carried()  # noqa: RUF009 (it is immutable)


@dataclass(slots=True, kw_only=True)
class Rewound(StatusEntry):
    """The run is back at the checkpoint `to`. `value` is the latest events at that time."""

    kind, status, is_checkpoint = "rewound", "queued", True
    to: int
    to_seq: int
    """The `seq` of that checkpoint. The entries after it are left behind."""
    base: int
    """The `seq` from which a history must be read."""
    snapshot: Snapshot | None = None
    note: str | None = None
    undo: bool = False
    """The `undo` hooks of the effects that it leaves behind are to run."""
    uid: str | None = None
    """For a fork, which needs a working copy of its own."""
    fork_of: str | None = None
    has_copies: bool = False
    """The fork has copied the ledgers of its source's descendants, which 0.1.0 did not do."""


@dataclass(slots=True, kw_only=True)
class Began(StatusEntry):
    """A worker has begun the run's first execution."""

    kind, status = "began", "running"
    from_checkpoint: int
    worker: str
    command: str
    settings: dict[str, Any] | None = None
    reopens_on: str | None = None
    recovery: Recovery | None = None
    format: int = 1
    """The store's format in the worker's release. Release 0.1.0 had format 1."""


@dataclass(slots=True, kw_only=True)
class Resumed(Began):
    kind = "resumed"


@dataclass(slots=True, kw_only=True)
class Queued(StatusEntry):
    kind, status = "queued", "queued"
    cause: Cause | None = None
    """Why the execution stopped early, if it did."""
    seen_at: float | None = None
    """The last sign of life from the worker that had it."""
    forget: Sequence[int] = ()
    """The calls whose failures or cancellations no longer count."""
    accept: Sequence[int] = ()
    """The calls that the task need not ask for again."""
    accept_in_past: str | None = None
    """The name of a new effect that may be sent at points that the run has gone past."""
    reopened: bool = False
    """A signal has queued the run after its end."""


@dataclass(slots=True, kw_only=True)
class Waiting(StatusEntry):
    kind, status = "waiting", "waiting"
    wake_at: float | None
    accept: Sequence[int] = ()
    """The waits that the task no longer asks for."""


@dataclass(slots=True, kw_only=True)
class Paused(StatusEntry):
    kind, status = "paused", "paused"


@dataclass(slots=True, kw_only=True)
class Parked(StatusEntry):
    kind, status = "parked", "parked"
    reason: Reason
    divergence: Divergence | None = None
    unasked: Sequence[int] | None = None
    """The recorded calls that `resume --accept` would accept."""
    compared: Sequence[bytes | None] | None = None
    """The whole arguments of two effects that diverge, frozen: recorded, then asked."""
    unordered: bool = False
    """The task diverged inside `asyncio.as_completed`, whose order no replay can repeat."""
    in_past: bool = False
    """The task asks for a new effect at a point that the run has gone past."""
    message: str | None = None
    """Why it diverged, where two calls side by side would not show that."""
    child: str | None = None
    """The parked child that it waits for."""
    fix: Sequence[str] | None = None
    """The words of the command that moves it on."""
    error: ErrorSummary | None = None
    """The lasting error of the store that stopped it."""


@dataclass(slots=True, kw_only=True)
class Done(StatusEntry):
    kind, status = "done", "done"
    type: str | None = None


@dataclass(slots=True, kw_only=True)
class Failed(StatusEntry):
    kind, status = "failed", "failed"
    error: ErrorSummary
    ended_by: Sequence[int]
    """The calls whose records a resume forgets."""


@dataclass(slots=True, kw_only=True)
class Cancelled(StatusEntry):
    kind, status = "cancelled", "cancelled"
    error: ErrorSummary


# Other entries about the run.


@dataclass(slots=True, kw_only=True)
class Cancelling(Entry):
    """Someone has cancelled the run, and the task is to be told."""

    kind = "cancelling"
    is_checkpoint = True


@dataclass(slots=True, kw_only=True)
class LimitsSet(Entry):
    """Someone has changed the run's limits or settings. None leaves a field as it was."""

    kind = "limits"
    budget: dict[str, float] | None = None
    deadline: float | None = None
    settings: dict[str, Any] | None = None
    command: str | None = None


@dataclass(slots=True, kw_only=True)
class Signal(Entry):
    kind = "signal"
    signal_key: str | None = None
    """A later signal with the same key is dropped."""


@dataclass(slots=True, kw_only=True)
class ChildChanged(Entry):
    """The child run `name` has ended, parked or moved on."""

    kind = "child"


@dataclass(slots=True, kw_only=True)
class Refused(Entry):
    """The run was in no state for a request."""

    kind = "refused"
    request: int
    """The request's key in the inbox."""
    message: str


@dataclass(slots=True, kw_only=True)
class Event(Entry):
    kind = "event"
    call: int | None = None
    """The call that emitted it, unless the task did."""
    attempt: int = 1
    place: tuple[int, int] | None = None
    """For the task's own: the latest checkpoint that it had been given, and a count since."""


@dataclass(slots=True, kw_only=True)
class Patched(Entry):
    """What `patched(name)` answered at one point."""

    kind = "patched"
    digest: bytes
    """A digest of the generation, the call around it, its scope, name and occurrence."""
    answer: bool


@dataclass(slots=True, kw_only=True)
class Inherited(Entry):
    """A copy of a ledger entry, kept for the generation or the child that may ask for it again.

    `name` says who that is, and `value` is the effect's result. A later copy replaces an earlier.
    """

    kind = "inherited"
    path: tuple[str, ...] = ()
    """The names that lead to the descendant that it is for. Empty if it is for this run."""
    epoch: int = 0
    key: str
    effect: EffectStatus
    effect_name: str
    preview: str
    arguments: bytes | None
    digest: bytes
    undo: str | None = None
    within: str | None = None
    """The key of the effect whose body made this one."""
    type: str | None = None
    by_person: bool = False
    """The result was given with `resolve`."""
    made_by: str | None = None
    """The run that it was copied from, unless that is this one."""
    of: int
    """The number of its call there."""


@dataclass(slots=True, kw_only=True)
class HalfDone(Entry):
    """The files that a rollback discarded."""

    kind = "half_done"
    snapshot: Snapshot
    of: int | None
    """The number of the call that left them."""


@dataclass(slots=True, kw_only=True)
class FilesSaved(Entry):
    """What the run's services have written between two calls."""

    kind = "files"
    is_checkpoint = True
    snapshot: Snapshot
    services: Sequence[ServiceSpec] | None = None
    """The services that are running, if one has ended."""


@dataclass(slots=True, kw_only=True)
class MemorySaved(Entry):
    """The memory of the run's services, at the moment of its latest snapshot of files."""

    kind = "memory"
    snapshot: Snapshot
    """Holds the memory image, and not the run's files."""
    digest: bytes
    """A digest of the programs that must be the same where the image is restored."""


@dataclass(slots=True, kw_only=True)
class ServiceChanged(Entry):
    """The service `name` has ended or begun again, and no call of the task's did that."""

    kind = "service"
    change: Literal["exited", "restarted", "restored", "unsaved"]
    """`unsaved` has no `name`: the memory of all the services could not be saved."""
    message: str


@dataclass(slots=True, kw_only=True)
class Idle(Entry):
    """A run that has crashed is now only waiting, so the next crash is not its fault."""

    kind = "idle"


def call_of(entry: Entry) -> int | None:
    """The number of the call that an entry is about, if any."""
    return entry.call if isinstance(entry, (CallEntry, Event)) else None


def snapshot_of(entry: Entry) -> Snapshot | None:
    """The files that an entry names, if any."""
    return entry.snapshot if isinstance(entry, _WITH_SNAPSHOTS) else None


_WITH_SNAPSHOTS = Result, FirstEntry, Rewound, HalfDone, FilesSaved, MemorySaved
