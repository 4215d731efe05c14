"""What the scheduler keeps about each live call, and about each body that makes calls."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from outlast.runtime.declaring.definition import Definition
from outlast.runtime.encoding.function_codecs import StoredResult
from outlast.runtime.encoding.identity import matched_arguments
from outlast.runtime.scheduling.past import Past
from outlast.state.allowances import Admission, Need
from outlast.state.call import Call
from outlast.state.entries import Cancelling, Expected, MemorySaved, Parked, Record, StatusEntry
from outlast.state.sandbox import ServiceSpec
from outlast.state.snapshot import Snapshot


class State(IntEnum):
    """Where a call stands. `scheduler.py` explains each."""

    DECIDING = 0
    HELD = 1
    DIVERGED = 2
    BLOCKED = 3
    QUEUED = 4
    WAITING = 5
    DELAYED = 6
    STUCK = 7
    WORKING = 8
    RUNNING = 9
    CLOSING = 10
    COMMITTING = 11
    READY = 12
    DELIVERED = 13


class Wait(NamedTuple):
    """What a durable wait is for. With only a timeout, it is a sleep."""

    timeout: float | None = None
    signal: str | None = None
    question: str | None = None
    child: str | None = None
    poll_s: float | None = None
    """How often to look at a child that does not tell this run of its end."""
    schema: dict[str, Any] | None = None


class ChildStatus(NamedTuple):
    exists: bool
    ending: StatusEntry | None = None
    """The entry that ended or parked it, if one has."""
    fix: Sequence[str] | None = None
    """The words of the command that moves a parked child on."""


class OwnWork(NamedTuple):
    """Something that a body waits for apart from its calls. Times are monotonic."""

    kind: Literal["sleep", "timeout", "thread"]
    since: float
    until: float


@dataclass(slots=True, eq=False)
class Branch:
    """A task that `as_completed` started."""

    shuffled: bool
    """asyncio chose when it starts, so its calls are recorded with its path."""
    path: tuple[bytes, ...]
    """A digest of what sets it apart from its siblings, after those of the branches around it."""
    ambiguous: bool = True
    """A sibling that is not just like it may have the same path."""
    anchored: bool = False
    """The branch has been given a record, so its later calls come in the order of delivery."""
    tasks: Iterator[int] = field(default_factory=itertools.count)
    """Numbers the tasks that it starts."""


class CapturedFiles(NamedTuple):
    """The workspace as a call has left it."""

    snapshot: Snapshot
    services: Sequence[ServiceSpec] | None = None
    """The services that are running, if the call has changed that."""
    memory: MemorySaved | None = None


Ending = Literal["returned", "raised", "unstorable", "timed out", "cancelled", "unwound"]


@dataclass(slots=True)
class Outcome:
    """How one run of a body or a hook ended."""

    result: StoredResult | None = None
    error: Exception | None = None
    how: Ending = "returned"
    left_running: bool = False
    """Work that the body gave to a pool of threads has not ended, and may never."""
    expects: Expected | None = None
    files: CapturedFiles | None = None
    attachments: Any = None
    """Writes that must commit with its result. Only the driver looks inside."""


SEVERAL_LOOPS = object()


class Frame:
    """A pass through a task's body, a call's body or a hook, and the calls made in it."""

    # Most frames make no call, so each sets only what differs from these.
    closed = False
    reacting = False
    """The body has been given a record, and its event loop has not settled since."""
    position = 0
    """The latest checkpoint that the body has been given."""
    last_recorded = 0
    """The latest checkpoint that was there to replay when the pass began."""
    readdress: Callable[[bytes, bytes, bool], bytes] | None = None
    """Given a new call's line and address, may say that it is an earlier call, asked again.

    The last argument is whether the call is being made, and not just looked ahead to.
    """
    loop: object = None
    """The event loop of its open `async` calls. `SEVERAL_LOOPS` if they have more than one."""
    addresses: Any = None
    """The frame's `Addresses`, once it has made a call."""
    past: Past | None = None
    """How far the body had come before, if it has run before."""
    patch_counts: Counter[tuple[tuple[str, ...], str]] | None = None
    """By scope and name, how often the body has called `patched`."""

    def __init__(self, owner: Invocation | None = None) -> None:
        self.owner = owner
        """The call whose body or hook this is. None for the task's."""
        self.calls: dict[Invocation, None] = {}
        """The calls that have not been delivered, oldest first."""
        self.turns: dict[int, Invocation | Call | Cancelling] = {}
        """What is to be delivered, by checkpoint. A `Call` is a record not yet asked for."""
        self._order: list[int] = []

    def own_work(self) -> Sequence[OwnWork]:
        """The body's timers and threads, as far as its driver can see them."""
        return ()

    def is_busy(self, limit: float) -> bool:
        """Whether the body has work of its own that may end before this monotonic time."""
        return any(work.kind != "timeout" and work.until < limit for work in self.own_work())

    def add_turn(self, checkpoint: int, turn: Invocation | Call | Cancelling) -> None:
        if checkpoint not in self.turns:
            heapq.heappush(self._order, checkpoint)
        self.turns[checkpoint] = turn

    def next_turn(self) -> int | None:
        """The oldest checkpoint in `turns`."""
        order = self._order
        while order and order[0] not in self.turns:
            heapq.heappop(order)
        return order[0] if order else None

    def outwards(self) -> Iterator[Invocation]:
        """The calls that this frame is inside, innermost first."""
        call = self.owner
        while call:
            yield call
            call = call.frame.owner

    def places_around(self) -> list[Need]:
        """The allowances in which the calls around this frame have places."""
        return [need for call in self.outwards() if call.is_admitted for need in call.needs]

    def has_files(self) -> bool:
        return not self.closed and any(call.definition.workspace for call in self.outwards())


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class Invocation:
    """A call in one execution. The journal's view of it, over all executions, is a `Call`.

    The driver gives the first fields, and the scheduler owns the rest.
    """

    frame: Frame
    definition: Definition
    named: dict[str, Any]
    """The arguments, by name."""
    scope: tuple[str, ...]
    loop: Any
    """The event loop that is running on its caller's thread, if any."""
    blocking: bool
    """The caller is a thread, which gets the record at once and in no promised order."""
    wait: Wait | None = None
    branch: Branch | None = None

    matched: dict[str, Any] = field(init=False)
    """The arguments that identify the call, as data."""
    inside_effect: bool = field(init=False)
    line: bytes = b""
    """A digest that the equal calls of a frame share. See `addresses.py`."""
    address: bytes = b""
    """The key of the call in the history, which is the same on every replay."""
    branch_tag: tuple[bytes, ...] = ()
    """In a branch: its line, its count among the branch's calls in that line, and the path."""
    asked_at: float = 0.0
    asked_after: int = 0
    """The `reached` of its frame's past, when it was asked for."""

    state: State = State.DECIDING
    then: Callable[[Invocation], None] | None = None
    """What the scheduler does once the commit or the job that the call waits for is done."""
    stored: Call | None = None
    """What the journal has about the call, from its first entry on."""
    record: Record | None = None
    """What the caller is to be given."""
    replayed: bool = False
    """The record was there when the call was asked for."""
    cleared: bool = False
    """The call has been found to repeat no recorded call."""
    abandoned: bool = False
    """The call, or one inside it, has been unwound, so what its body gives is no result."""
    has_files: bool = False
    """The call holds the workspace."""
    needs: Sequence[Need] = ()
    """The allowances that the call has asked for, until it gives up its place or its turn."""
    admission: Admission | None = None
    """The store's latest answer to that."""
    held_before: bool = False
    """It was waiting for a place when an earlier execution ended."""

    body: Frame | None = None
    reconciling: bool = False
    """The call's next or latest body is the `reconcile` hook."""
    outcome: Outcome | None = None
    spent: dict[str, float] | None = None
    """What the call has spent since its last entry."""

    cancel_requested: bool = False
    cancelled_after: float | None = None
    """If the task cancelled it, how long a timer may take to do that again."""
    by_cancel: bool = False
    """The call's cancellation is how the task learns that its run is cancelled."""
    precedes_cancel: bool = False
    """New code has put this step in the run's past, so a cancel that is queued waits for it."""
    passed_cancel_on: bool = False
    """For a `def` body: a call inside it has been cancelled, so that it can unwind."""

    wake_at: float | None = None
    parking: Parked | None = None
    """Why the call is `STUCK`."""
    seen: int | None = None
    """For a wait: the `seq` of the latest news that it has read the store for."""
    look_again_at: float | None = None

    may_have_happened: bool = False
    """An earlier attempt of this idempotent effect may have, whatever the latest one says."""
    failed_attempt: Outcome | None = None
    """For an effect: the attempt that `reconcile` is being asked about."""
    reconcile_tries: int = 0
    reconcile_at: float = 0.0
    gave_up: Exception | None = None
    """Why outlast cannot settle the effect's doubt, though its author gave it a way."""

    def __post_init__(self) -> None:
        self.matched, outer = matched_arguments(self.definition, self.named), self.frame.owner
        self.inside_effect = outer is not None and (outer.definition.effect or outer.inside_effect)

    @property
    def blocks_loop(self) -> bool:
        """Whether an event loop stands still until the call returns."""
        return self.blocking and self.loop is not None

    @property
    def is_admitted(self) -> bool:
        return self.admission is not None and self.admission.held_by is None

    @property
    def attempt(self) -> int:
        return self.stored.attempts + 1 if self.stored else 1

    def needs_loop(self, loop: object) -> bool:
        """Whether this call, or one inside it, was made on this event loop."""
        inner = self.body.calls if self.body else ()
        return self.loop is loop or any(call.needs_loop(loop) for call in inner)
