"""The state machine of one execution of a run.

The scheduler makes every decision, and does nothing. Its driver reports an event by calling a
method, and then carries out `take_actions()`, both under one lock. The driver also answers three
questions: the time, a key for a new effect, and what a body waits for apart from its calls.

States of a call
    DECIDING    `_advance` is choosing among the rest. No call stays here between events.
    HELD        Replay has yet to ask for a recorded call that this new one could repeat, or the
                call acts outside the run at a point that the run has gone past.
    DIVERGED    Held, and replay has stood still. Other new calls are blocked, so the run parks.
    BLOCKED     The run is ending, is being given a cancel, or is reading its limits.
    QUEUED      Another call has the workspace.
    WAITING     For a time, a signal, a child, an approval or a place. The run may be suspended.
    DELAYED     For a time or a place, in the middle of an effect, or where leaving has not
                helped. The run stays on its worker.
    STUCK       Only a person can move it: a doubt, a limit or a parked child. The run parks.
    WORKING     The driver is reading the store or the files for it.
    RUNNING     Its body, or its `reconcile` hook, is running.
    CLOSING     Its body has exited, and the calls inside it are being cancelled.
    COMMITTING  An entry that it needs is on its way to the store.
    READY       Its record is durable, and waits for its turn.
    DELIVERED   Its caller has the record, or is being unwound.

The first eight are passive: nothing is under way, and `_advance` may decide afresh from the
history, exactly as it would on another worker after a crash. A plain step goes from DECIDING to
RUNNING, COMMITTING, READY and DELIVERED. On replay it goes straight to READY.

Three calls, method by method. Each `|` is a wait for the driver's next event.
    A new step
        identify, ask, _advance, _begin_attempt, _begin_step, _start_body | body_started |
        body_ended, _after_body, _record_result | committed, _after_record, _make_ready |
        settled, _deliver_next, _deliver
    An effect that a crash leaves in doubt
        ask, _advance, _advance_effect, _send_effect, _commit_intent | committed, _start_body.
        The worker dies. The next one journals that (`Journal.__init__`), which turns the ledger's
        `started` into `in_doubt`. Replay then comes to `_advance_effect` again, which reconciles,
        sends again, or parks: _leave_to_a_person | committed, _await_verdict | settled,
        _stop_if_at_rest. A person's verdict is journalled by `requests/controls.py`, and the next
        replay's `_advance_effect` acts on it.
    A shell command, or any other workspace step
        ask, _advance, _begin_attempt | job_done, _begin_step | committed, _start_body |
        body_started | body_ended, _after_body | files_captured, _record_result |
        committed, _after_record, _close_files | job_done, _after_record, _make_ready, as above

Words
    frame       One pass through the body of the task or of a call, and the calls made in it.
    record      The entry that ends a call: a result, a failure or a cancellation.
    turn        A record's position in its frame's order of delivery.
    place       Room for one attempt under a `Limit`. Budgets and deadlines are `Limits`.
    cleared     Found to repeat no recorded call, and so free to start.
    announced   Shown in the journal as in flight. Most steps end before they are.

Phases of the execution
    RUNNING     Calls may start.
    SUSPENDED   The journal says `waiting`, but the task is kept in memory to spare a long replay.
    ENDING      `ending` is chosen. Calls in flight may commit, and none starts outside an effect.
    UNWINDING   Every caller is unwound, and nothing more is recorded.

Events
    from the task      identify, ask, cancel, may_time_out, spend, emit, patched, task_ended
    from a framework   pass_over, diverge, miss
    from a body        body_started, body_exited, body_ended
    from the store     committed, limits_read, child_seen, requests_answered, admission_decided,
                       place_offered
    from the files     files_captured, job_done
    from a loop        settled
    from the clock     tick, announce_slow_calls
    from the worker    resume, stop, drain, force, abort

Invariants
    1. A record is durable before it is delivered.
    2. A frame's `async` callers get their records one at a time, in commit order, and each only
       once the event loop has settled after the one before. So a replay takes the same path.
    3. An effect's body starts only after its own intent is durable. It starts again only if it is
       idempotent, or is known not to have happened.
    4. No new call starts while replay may still ask for a recorded call that it could repeat, and
       none that acts outside the run starts while replay is in its past.
    5. One call has the workspace at a time. Its changes commit with its result, or are rolled back
       before the next call has it.
    6. A call has one body at a time, and records no outcome until every call inside that has ended.
    7. The run parks or is suspended only when no body can move.
    8. A call that has a `Limit` starts an attempt only once the store has admitted it, and keeps
       its place until that body has ended. It keeps none while it waits for anything slow.
"""

import heapq
import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import Any, Protocol

from outlast.runtime.declaring import retry
from outlast.runtime.declaring.definition import blocking_its_holder, refuse_to_block_loop
from outlast.runtime.encoding.allowances import needs_of
from outlast.runtime.encoding.function_codecs import StoredResult, codecs_of
from outlast.runtime.encoding.identity import digest, preview, store_arguments
from outlast.runtime.scheduling import actions as do
from outlast.runtime.scheduling import endings, failure_origin
from outlast.runtime.scheduling.addresses import addresses_of
from outlast.runtime.scheduling.approvals import UnaskedApprovals
from outlast.runtime.scheduling.invocation import (
    SEVERAL_LOOPS,
    CapturedFiles,
    ChildStatus,
    Frame,
    Invocation,
    Outcome,
    State,
)
from outlast.runtime.scheduling.past import Past
from outlast.runtime.scheduling.unreplayed import CHANGES, UnreplayedCalls
from outlast.state import entries as entry
from outlast.state import failure
from outlast.state.allowances import Admission, Need, sharing
from outlast.state.call import Call
from outlast.state.conversation import MODEL_TURN
from outlast.state.data import thaw
from outlast.state.errors import (
    BadValue,
    InDoubt,
    Interrupted,
    LeaseLost,
    NotDone,
    RunCancelled,
    RunNotFound,
    StoreDamaged,
    StoreError,
    UsageError,
)
from outlast.state.history import History
from outlast.state.ledger import LedgerEntry
from outlast.state.limits import Limits

PATIENCE_S = 1.5
"""How long replay stands still before it stops waiting for records that are not asked for."""
STANDSTILL_S = 3.0
"""How long it stands still, with a new call held back, before the run counts as diverged."""
OWN_WORK_S = 60.0
"""The most that is waited for a task's own timers and threads, where they may never end."""
LINGER_S = 0.1
"""How long a run waits before it is suspended. Its task may only be between two calls."""
RESUME_S, RESUME_PER_CALL_S = 1.0, 0.002
"""A run is not suspended for a wait that is shorter than the replay after it would be."""
STAY_MIN_CALLS, STAY_PER_CALL_S, STAY_MAX_S = 100, 0.02, 300.0
"""A long run stays in memory once suspended, for about a hundred times what a replay takes."""
SLOT_RETRY_S = 0.02
LIMITS_FRESH_S = 0.05
"""Other runs spend from the same budgets, so what a commit said of them is soon out of date."""
ANNOUNCE_AFTER_S = 0.02
"""A step that ends sooner is spared the entry that shows it as in flight."""
MAX_TIMER_S = 0.25
"""The store's clock can jump, so no timer is trusted for longer."""
MIN_TRIES_ON_TIMEOUT = 3
"""An idempotent or reconciled effect that times out is tried again, even with no retry rule."""

# Globals are quicker to read than an enum's attributes.
DECIDING, HELD, DIVERGED, BLOCKED, QUEUED, WAITING, DELAYED, STUCK = [*State][:8]
WORKING, RUNNING, CLOSING, COMMITTING, READY, DELIVERED = [*State][8:]

_HAPPENED_BUT_UNSETTLED = ("unstored", "undoing")
"""The effect did happen, so neither its key nor `reconcile` can say what to do now."""

Continuation = Callable[[Invocation], None]
"""The scheduler's method that goes on with a call, once what the call waited for is done."""


class Phase(Enum):
    RUNNING = auto()
    SUSPENDED = auto()
    ENDING = auto()
    UNWINDING = auto()


class Driver(Protocol):
    def now(self) -> float:
        """The store's time, for waits and entries."""

    def monotonic(self) -> float: ...

    def new_key(self, call: Any) -> str: ...


class Scheduler:
    # Without slots, CPython is slow to use an object that has over 30 attributes.
    __slots__ = (
        "_actions",
        "_added_while_suspended",
        "_announce_next",
        "_asked_before_cancel",
        "_began_at",
        "_busy_at",
        "_calls",
        "_cancel_calls_at",
        "_cancel_holds",
        "_cancel_noticed",
        "_cancel_owed",
        "_committing",
        "_delivering",
        "_dry",
        "_durable",
        "_event_counts",
        "_files_holder",
        "_give_up_at",
        "_has_parent",
        "_has_stayed",
        "_idle_since",
        "_lease_s",
        "_leave_at",
        "_limits",
        "_limits_at",
        "_limits_seq",
        "_listeners",
        "_loop",
        "_may_stay",
        "_monotonic",
        "_moved_at",
        "_new_key",
        "_now",
        "_rates_used",
        "_reading_limits",
        "_recheck",
        "_tie_breaks",
        "_timer_at",
        "_unannounced",
        "_wake_times",
        "_watching",
        "_worked_at",
        "approvals",
        "ending",
        "error",
        "history",
        "phase",
        "root",
        "run_needs",
        "secrets",
        "task_is_async",
        "unreplayed",
        "unwinding",
    )  # fmt: skip

    def __init__(
        self,
        history: History,
        driver: Driver,
        root: Frame,
        loop: object,
        *,
        task_is_async: bool,
        lease_s: float,
        has_parent: bool = False,
        dry: bool = False,
        secrets: Callable[[], Sequence[bytes]] = tuple,
    ) -> None:
        """`root` is the task's frame and `loop` its worker's. A `dry` replay starts no call."""
        self.history, self.root, self.task_is_async = history, root, task_is_async
        self._now, self._monotonic, self._new_key = driver.now, driver.monotonic, driver.new_key
        self._loop, self._lease_s, self._has_parent, self._dry = loop, lease_s, has_parent, dry
        self.secrets = secrets
        """Gives the values that no recorded failure may quote."""
        self.phase = Phase.RUNNING
        self.unwinding = False
        """Whether the phase is `UNWINDING`."""
        self.ending: entry.StatusEntry | None = None
        """The run's next status. It has a `seq` if it is in the journal already."""
        self.error: BaseException | None = None
        self.unreplayed = UnreplayedCalls(history)
        self.approvals = UnaskedApprovals(history)

        self._actions: list[do.Action] = []
        self._calls: list[dict[Invocation, None]] = [{} for _ in State]
        """The calls in each state but the last, oldest first."""
        self._recheck = False
        """Something has changed that may free calls which are held, blocked or stuck."""
        self._committing: deque[tuple[int, Invocation]] = deque()
        """The calls that wait for a commit, each with the `seq` that must be durable."""
        self._durable = 0
        """The `seq` of the latest entry that the store has."""
        self._delivering: dict[Frame, object] = {}
        """The frames that have a caller waiting for its turn, and the loop to wait for."""
        self._watching: set[object] = set()
        """The event loops for which a `settled` is to come."""
        self._files_holder: Invocation | None = None
        self._unannounced: dict[Invocation, float] = {}
        """When each running call began, until an entry shows it as in flight."""
        self._announce_next = history.has_begun
        """The first call after a resume is announced at once, in case it crashes the worker."""
        self._wake_times: list[tuple[float, int, Invocation]] = []
        self._tie_breaks = itertools.count()
        self._rates_used: set[str] = set()
        """The limits whose rates have counted a start of a call in this execution."""
        self._listeners: dict[tuple[str | None, str | None], dict[Invocation, None]] = {}
        """The waits for each signal and each child."""
        self._event_counts: tuple[int, Counter[str]] = 0, Counter()

        self._limits, self._limits_at = Limits(), -math.inf
        self._limits_seq = 0
        """The limits count only if they were read after this entry was durable."""
        self._reading_limits = False

        self.run_needs: Sequence[Need] = ()
        """The allowances in which the run itself has a place, which its calls share."""

        self._cancel_noticed = False
        self._cancel_owed = False
        """The task has yet to be given the run's cancellation."""
        self._cancel_holds = False
        """No call may start, since it might be one that the cancel is about to stop."""
        self._asked_before_cancel: list[Invocation] | None = None

        self._began_at = self._moved_at = self._worked_at = self._monotonic()
        self._timer_at = self._give_up_at = self._cancel_calls_at = self._leave_at = math.inf
        self._busy_at = -math.inf
        """When a body that holds a call in its past was last seen at work of its own."""
        self._idle_since: float | None = None
        self._added_while_suspended: list[entry.Entry] = []
        self._may_stay, self._has_stayed = not dry, False
        """Whether the task may stay in memory while suspended, and whether it has been."""

        for call in history.calls.values():
            if call.record and not (call.parent or call.accepted or call.role == "undo"):
                self._reserve_turn(root, call.record, call)
        if history.calls:
            root.past = Past(call for call in history.calls.values() if not call.parent)

    # What the driver may ask.

    def take_actions(self) -> list[do.Action]:
        """Finishes reacting to the events so far, and returns what is to be done."""
        calls = self._calls
        while self._recheck:
            self._recheck = False
            stuck = [call for call in calls[STUCK] if not (call.stored and call.stored.asks)]
            self._advance_all([*calls[DIVERGED], *calls[HELD], *stuck, *calls[BLOCKED]])
        if self.ending or calls[WAITING] or calls[STUCK] or calls[DIVERGED]:  # The run may stop.
            if calls[DELAYED]:
                self._free_stalled_places()
            if self._has_come_to_rest():
                self._watch_loop(self._loop)
        actions, self._actions = self._actions, []
        return actions

    @property
    def replaying(self) -> bool:
        return self.root.position < self.root.last_recorded

    @property
    def cancel_has_reached_task(self) -> bool:
        return self._cancel_noticed and not self._cancel_owed

    def has_unannounced_calls(self) -> bool:
        return bool(self._unannounced)

    def live_calls(self) -> Iterator[Invocation]:
        return itertools.chain(*self._calls)

    def is_idle(self) -> bool:
        """Whether the run only waits for something outside it."""
        return bool(self._calls[WAITING]) and not self._calls[HELD] and self._is_still()

    def waits_in_memory(self) -> bool:
        """Whether nothing will happen, not even a suspension, until the store's clock moves."""
        wake_at = self.wake_at()
        is_due = wake_at is not None and wake_at <= self._now()
        return self.is_idle() and self._is_soon(wake_at) and not (is_due or self.has_own_timer())

    def wake_at(self) -> float | None:
        """When the first call that waits for a time is due."""
        times = self._wake_times
        while times and times[0][2].wake_at != times[0][0]:
            heapq.heappop(times)
        return times[0][0] if times else None

    def has_own_timer(self) -> bool:
        """Whether a timer of the task's own is due soon. Suspending the run would lose it."""
        frames = [self.root, *(call.body for call in self._calls[RUNNING] if call.body)]
        soon = self._monotonic() + OWN_WORK_S
        own = (work for frame in frames for work in frame.own_work())
        return any(work.kind != "thread" and work.until < soon for work in own)

    def withdrawal(self, frame: Frame, scope: tuple[str, ...], name: str) -> Interrupted | None:
        """What a call raises in a reopened run, if a model had asked for it before the cancel."""
        history, outer = self.history, frame.owner
        if history.reopened_at:
            asked = history.expected.get(digest([outer and outer.address, list(scope)]))
            if asked and asked[0].seq < history.reopened_at and name in asked[1]:
                return Interrupted(f"{name} was not begun, since its run was cancelled first.")
        return None

    # Events from the task.

    def identify(self, call: Invocation) -> None:
        """Computes a call's address, and looks up its record. `ask` must follow."""
        frame = call.frame
        (frame.addresses or addresses_of(frame, self.history)).assign(call)
        if stored := self.history.by_address.get(call.address):
            call.stored, cancellation = stored, stored.cancellation
            if frame.owner:
                call.record = stored.reusable
            elif call.blocking and not (cancellation and cancellation.by_cancel):
                call.record = stored.outcome  # No timer can cancel a thread's call again.
            else:
                call.record = stored.record
            call.replayed = call.record is not None

    def ask(self, call: Invocation) -> None:
        """The task has made this call. `Deliver` follows once there is a record to give it."""
        frame, stored = call.frame, call.stored
        call.asked_at = self._monotonic()
        if frame.owner and not call.blocking and call.loop is not frame.loop:
            alone = all(other.blocking for other in frame.calls)
            frame.loop = call.loop if alone else SEVERAL_LOOPS
        frame.calls[call] = self._calls[DECIDING][call] = None
        if self.phase is Phase.SUSPENDED:
            self._unwind()
            return
        if call.branch and (contested := frame.addresses.contested(call)):
            self._end(endings.divergence(self.history, call, contested))
            call.abandoned = True
        if stored and call.definition.effect and (lost := self.approvals.inside(stored)):
            # A call for a tool that is gone is an effect, which has the address of the tool's step.
            self.miss(lost)
            call.abandoned = True
        if frame.past:
            self._place_in_past(call, frame.past)
        if stored:
            self._note_asked(stored)
        if call.record is None or call.abandoned or self.unwinding:
            self._continue(call, self._advance)
            return
        if stored and stored.record and stored.record is not call.record:
            frame.turns.pop(stored.record.checkpoint or 0, None)
        frame.reacting = True
        self._make_ready(call)

    def pass_over(self, frame: Frame, calls: Iterable[Call]) -> None:
        """The body has their outcome from another record, and will not ask for these calls."""
        for stored in calls:
            self._note_asked(stored)
            if frame.past:
                self._recheck |= frame.past.note_asked(stored)
            for record in filter(None, (stored.outcome, stored.cancellation)):
                frame.turns.pop(record.checkpoint or 0, None)
        self._schedule_delivery(frame)

    def diverge(self, recorded: Sequence[Call], message: str) -> None:
        """An integration or a built-in call has found that the code cannot use these records."""
        self._end(endings.lost_records(self.history, recorded, message))

    def miss(self, approvals: Sequence[Call]) -> None:
        """The code that asked for these approvals has ended without them."""
        self._end(endings.missed_approvals(self.history, approvals))

    def _note_asked(self, stored: Call) -> None:
        self._recheck |= self.unreplayed.remove(stored)
        if self.approvals:
            self._recheck |= self.approvals.note_asked(stored)
        self._note_progress()

    def cancel(self, call: Invocation) -> None:
        """The task has cancelled its wait for a call. It must wait on until that is DELIVERED."""
        frame = call.frame
        if self.phase is Phase.SUSPENDED:
            self._unwind()
        elif call.cancel_requested or call.abandoned:
            return
        elif isinstance(call.record, entry.Cancellation):
            call.cancel_requested = True
            self._schedule_delivery(frame)
        elif call.replayed and frame is self.root and not frame.reacting:
            return  # A timer fired during replay: the recorded result wins.
        elif not frame.closed:
            # A timer may have been set long before the call that it cancels.
            now = self._monotonic()
            call.cancelled_after = max(now - call.asked_at, min(now - self._began_at, OWN_WORK_S))
            if call.state is DELIVERED:  # The cancellation reached the caller first.
                frame.calls[call] = self._calls[READY][call] = None
                call.state = READY
            self._cancel(call)

    def may_time_out(self, frame: Frame) -> bool:
        """Whether one of the body's own timeouts may fire now. If not, the driver asks again soon.

        While the task reacts to replay, `cancel` could not tell a timer's doing from the task's.
        """
        oldest = min(frame.position, frame.next_turn() or math.inf)
        if frame is self.root and frame.reacting and oldest <= frame.last_recorded:
            self._watch_loop(self._loop)
            return False
        return True

    def spend(self, call: Invocation, amounts: dict[str, float]) -> None:
        spent = call.spent = call.spent or {}
        for unit, amount in amounts.items():
            spent[unit] = spent.get(unit, 0) + amount

    def emit(self, frame: Frame, name: str, value: bytes) -> None:
        if self.phase is Phase.SUSPENDED:
            self._unwind()
        if self.unwinding:
            return
        if call := frame.owner:
            self._announce(call)
            number = call.stored.number if call.stored else None
            self._append(entry.Event(name=name, value=value, call=number, attempt=call.attempt))
        elif self.ending is None and (place := self._place_of_event(name)):
            self._append(entry.Event(name=name, value=value, place=place))

    def patched(self, frame: Frame, scope: tuple[str, ...], name: str) -> bool:
        """Whether the run comes to this point for the first time. The first answer stands."""
        if self.phase is Phase.SUSPENDED:
            self._unwind()
        counts = frame.patch_counts = frame.patch_counts or Counter()
        counts[scope, name] += 1
        outer = frame.owner and frame.owner.address
        key = digest([self.history.epoch, outer, list(scope), name, counts[scope, name]])
        if (answer := self.history.patches.get(key)) is not None:
            return answer
        pasts = _pasts_around(frame, frame.past.reached if frame.past else 0)
        answer = not any(any(past.ahead_of(seq)) for past, seq in pasts)
        # A body that is being unwound is on a path that no replay takes.
        if not (self.unwinding or (frame.owner.abandoned if frame.owner else self.ending)):
            self._append(entry.Patched(name=name, digest=key, answer=answer))
        return answer

    def take_owed_cancel(self) -> bool:
        """Whether the task must raise its run's cancellation now, having made no call since."""
        owed, self._cancel_owed = self._cancel_owed, False
        return owed

    def task_ended(self, ending: entry.StatusEntry, error: BaseException | None = None) -> None:
        """After a cancel, any end but a crash is that cancel's."""
        if self.cancel_has_reached_task and not isinstance(ending, entry.Queued):
            self._end(endings.cancelled(error))
        else:
            self._end(ending, error)

    # Events from a body.

    def body_started(self, call: Invocation, frame: Frame) -> bool:
        """The driver is about to run the body in this frame. It must not, if this is false."""
        if self.unwinding or self._is_unwanted(call):
            self._continue(call, self._advance)
            return False
        call.body = frame
        if call in self._unannounced:
            self._unannounced[call] = self._monotonic()
        if call.stored and call.stored.children and not call.reconciling:
            self.unreplayed.enter(call.stored)
            frame.past = Past(call.stored.children, call.stored)
            self._note_progress()
            for inner in call.stored.children:
                if (record := inner.reusable) and not inner.accepted:
                    self._reserve_turn(frame, record, inner)
        return True

    def body_exited(self, call: Invocation) -> None:
        """The body makes no more calls. Threads that it started may still be running."""
        frame = call.body
        assert frame
        frame.closed = True
        for inner in [*frame.calls]:
            self._cancel(inner)

    def body_ended(self, call: Invocation, outcome: Outcome) -> None:
        if self.phase is Phase.SUSPENDED:
            self._unwind()
        frame, call.outcome = call.body, outcome
        assert frame
        frame.closed = True
        if frame.calls:
            self.body_exited(call)
        if frame.calls:
            self._move(call, CLOSING)
        else:
            self._continue(call, self._after_body)

    # Events from the store and the files.

    def committed(self, seq: int, limits: Limits | None = None) -> None:
        """Every entry up to `seq` is durable. `limits` are as that commit left them."""
        self._durable, committing = seq, self._committing
        if limits is not None:
            self.limits_read(seq, limits)
        elif self._calls[BLOCKED]:
            self._recheck = True
        while committing and committing[0][0] <= seq:
            _, call = committing.popleft()
            if call.state is COMMITTING and call.then:
                self._continue(call, call.then)

    def limits_read(self, seq: int, limits: Limits) -> None:
        self._reading_limits = False
        if seq >= self._limits_seq:
            self._recheck |= limits != self._limits
            self._limits, self._limits_at, self._limits_seq = limits, self._monotonic(), seq
        if self._calls[BLOCKED]:
            self._recheck = True

    def job_done(self, call: Invocation) -> None:
        if call.state is not WORKING:
            return
        if self._files_holder is call and not call.has_files:
            self._files_holder = None
            while self._calls[QUEUED] and self._files_holder is None:
                self._continue(next(iter(self._calls[QUEUED])), self._advance)
        assert call.then
        self._continue(call, self._abandon if call.abandoned or self.unwinding else call.then)

    def files_captured(self, call: Invocation, files: CapturedFiles, attachments: Any) -> None:
        assert call.outcome
        call.outcome.files, call.outcome.attachments = files, attachments
        self.job_done(call)

    def child_seen(self, call: Invocation, child: ChildStatus) -> None:
        call.then = lambda _: self._after_child_seen(call, child)
        self.job_done(call)

    def admission_decided(self, call: Invocation, admission: Admission) -> None:
        if call.state is WORKING and call.needs:
            call.admission = admission
            if call.is_admitted:
                self._rates_used.update(need.name for need in call.needs if need.rate)
            self.job_done(call)

    def place_offered(self, call: Invocation, at: float) -> None:
        """The call is to ask again at this time. The driver repeats this until it does."""
        held = call.admission
        if call.state in (WAITING, DELAYED) and held and held.held_by and at < held.due_at:
            call.admission = held._replace(due_at=at)
            call.wake_at = max(1e-9, min(at, call.wake_at or at))  # 0 would read as no time.
            heapq.heappush(self._wake_times, (call.wake_at, next(self._tie_breaks), call))
            self._set_timer(at - self._now())

    def requests_answered(self, added: Sequence[entry.Entry]) -> None:
        """The driver has added these entries, in answer to requests from outside."""
        for limits in [one for one in added if isinstance(one, entry.LimitsSet)]:
            self._limits_at, self._limits_seq, self._recheck = -math.inf, limits.seq, True
            self._may_stay &= not limits.settings  # The task has to be made anew with those.
        if self.phase is not Phase.SUSPENDED:
            self._react_to(added)
        elif self.history.status not in ("queued", "waiting") or not self._may_stay:
            self._unwind()
        elif self.history.status == "queued" and added:
            self._added_while_suspended += added
            self._tick_while_suspended(self._monotonic())

    # Events from event loops and the clock.

    def settled(self, loop: object) -> None:
        """Nothing on this event loop is still reacting to what it has been given."""
        self._watching.discard(loop)
        self.root.reacting = False
        if loop is self._loop:
            if self._asked_before_cancel is not None:
                self._finish_giving_cancel(self._asked_before_cancel)
                return self._schedule_deliveries()
            if self._idle_since is not None and self.phase is Phase.RUNNING:
                self._suspend_if_idle(self._monotonic() - self._idle_since)
            elif not self._delivering or self.ending:
                self._stop_if_at_rest()
        for frame in [*self._delivering]:
            self._deliver_next(frame, loop)
        return None

    def tick(self) -> None:
        if (now := self._monotonic()) >= self._timer_at:  # Otherwise that timer is still to come.
            self._timer_at = math.inf
        if self.phase is Phase.SUSPENDED:
            return self._tick_while_suspended(now)
        if now >= self._give_up_at:
            self._unwind()
        if self.unwinding:
            return None
        if now >= self._cancel_calls_at:
            self._cancel_calls_at = math.inf
            self._cancel_top_level_calls()
        self._wake_due_calls()
        self._recheck |= bool(self._calls[HELD])
        self._schedule_deliveries()
        if self._idle_since is not None:
            self._watch_loop(self._loop)  # A loop that is held up may have a timer to fire first.
        if (due := min(self._give_up_at, self._cancel_calls_at)) < math.inf:
            self._set_timer(due - now)
        return None

    def announce_slow_calls(self) -> None:
        before = self._monotonic() - ANNOUNCE_AFTER_S
        for call in [call for call, since in self._unannounced.items() if since < before]:
            self._announce(call)

    # Events from the worker.

    def resume(self, beginning: entry.Began) -> None:
        """Lets a suspended execution go on."""
        self.phase, self._idle_since = Phase.RUNNING, None
        self._append(beginning)
        for call in self._calls[RUNNING]:  # The new status has ended their time in flight.
            self._unannounced[call] = self._monotonic()
        added, self._added_while_suspended = self._added_while_suspended, []
        self._react_to(added)
        self._wake_due_calls()

    def stop(self, grace: float = math.inf) -> None:
        """Hands the run on once its calls have committed. Only steps are cut short by `grace`."""
        self._cancel_calls_at = self._monotonic() + grace
        self._set_timer(grace)
        self._end(entry.Queued())

    def drain(self, grace: float) -> None:
        """Gives all calls in flight `grace` seconds to commit, and then hands the run on."""
        self._give_up_at = min(self._give_up_at, self._monotonic() + grace)
        self._set_timer(grace)
        self._end(entry.Queued(cause="drain"))

    def force(self) -> None:
        self._end(entry.Queued(cause="drain"))
        self._unwind()

    def abort(self, error: BaseException, call: Invocation | None = None) -> None:
        """Ends the run for a fault that is not the task's to catch. `call` was waiting on it."""
        if isinstance(error, LeaseLost):
            self._end(entry.Queued())
            self._unwind()
        elif isinstance(error, StoreError) and not isinstance(error, StoreDamaged):
            self._end(endings.after_store_error(error), error)
        else:
            self._end(endings.after_error(error, self.history), error)
        if call:
            for each in (call, *call.frame.outwards()):
                each.abandoned = True
            if call.state is WORKING:
                self.job_done(call)
            elif call.state is not DELIVERED:
                self._abandon(call)

    # Deciding what a call does next.

    def _continue(self, call: Invocation, then: Continuation) -> None:
        """Goes on with a call. The user's retry rule or validators may run, and may raise."""
        try:
            then(call)
        except Exception as error:
            self.abort(error, call)

    def _advance_all(self, calls: Iterable[Invocation]) -> None:
        for call in calls:
            if call.state <= STUCK:
                self._continue(call, self._advance)

    def _advance(self, call: Invocation) -> None:
        """Decides what a call with no record does next, and moves it to that state."""
        if call.state is not DECIDING:
            self._move(call, DECIDING)
        if call.abandoned or self.unwinding:
            self._abandon(call)
        elif call.has_files:
            self._close_files(call, self._advance)
        elif call.cancel_requested and self._is_cancellable(call):
            self._record_cancellation(call)
        elif self.ending and not (call.cleared or call.inside_effect):
            self._enter_passive_state(
                call, BLOCKED
            )  # It may be a `finally` block's, which no replay asks for.
        elif not (call.cleared or self._clear_against_replay(call)):
            return
        elif call.definition.effect:
            self._advance_effect(call)
        elif call.stored and call.stored.resolution:
            if self._may_go_on(call, costs=False):
                self._apply_verdict(call, call.stored.resolution)
        elif call.wait:
            if self._may_go_on(call, costs=False):
                self._advance_wait(call)
        elif self._may_go_on(call, costs=True) and (
            not call.definition.limits or self._take_place(call)
        ):
            self._begin_attempt(call, self._begin_step)

    def _move(self, call: Invocation, state: State) -> None:
        before = call.state
        del self._calls[before][call]
        if DECIDING < before <= STUCK:
            self._leave_passive_state(call)
        call.state, self._idle_since = state, None
        if state is not DELIVERED:
            self._calls[state][call] = None

    def _leave_passive_state(self, call: Invocation) -> None:
        call.wake_at = None
        if call.state is DIVERGED and not self._calls[DIVERGED]:
            self._recheck |= bool(self._calls[BLOCKED])
        if call.wait and (listeners := self._listeners.get(topic := _topic(call))):
            listeners.pop(call, None)
            if not listeners:
                del self._listeners[topic]

    def _enter_passive_state(self, call: Invocation, state: State) -> None:
        """Puts a call in a passive state, unless it would hold up the loop that must free it."""
        if call.needs and call.is_admitted and (state is not BLOCKED or not self._is_brief_block()):
            self._leave_place(call)
        self._move(call, state)
        if call.wait and (call.wait.signal or call.wait.child):
            self._listeners.setdefault(_topic(call), {})[call] = None
        if state is DIVERGED and self._is_due_the_cancel(call):
            self._cancel(call)
            return
        if not call.blocks_loop or state is DELAYED:
            return
        if self.ending:
            self._abandon(call)
        elif state is STUCK or state is DIVERGED:
            self._end(self._reason_to_park(call))
        elif state is WAITING and not self._is_soon(call.wake_at):
            self._end(entry.Waiting(wake_at=self.wake_at()))

    def _await_job(self, call: Invocation, job: do.Action, then: Continuation) -> None:
        """Gives the driver a job for the call, and goes on to `then` once that is done."""
        call.then = then
        self._move(call, WORKING)
        self._actions.append(job)

    # Holding a new call back until replay has consumed the records that it could repeat.

    def _clear_against_replay(self, call: Invocation) -> bool:
        """Whether a call that has no record may be made. If not, this has moved it."""
        stored, definition = call.stored, call.definition
        if not stored and (error := self.withdrawal(call.frame, call.scope, definition.name)):
            self._fail(call, error)
            return False
        if not _was_cleared(call):
            if self.approvals and (missed := self._approvals_before(call)):
                self._hold(call, missed[0])
                return False
            if (self.unreplayed or definition.effect) and (holding := self._could_repeat(call)):
                self._hold(call, next(iter(holding[0])))
                return False
            if definition.acts_outside and self._hold_in_past(call):
                return False
            if self._calls[DIVERGED] and not call.inside_effect:
                self._enter_passive_state(
                    call, BLOCKED
                )  # A branch that polls must not keep the run going.
                return False
        if self._dry and not definition.query:
            self._enter_passive_state(call, WAITING)
            return False
        call.cleared = True
        if definition.effect:
            self._adopt_ledger_entry(call)
        return True

    def _approvals_before(self, call: Invocation) -> list[Call]:
        """The approvals that replay must ask for before this new call may be made."""
        definition = call.definition
        goes_on = (
            definition.effect or codecs_of(definition.function).returns.type_name == MODEL_TURN
        )
        exempt = call.inside_effect or self.history.cancelling
        return self.approvals.missed() if goes_on and not exempt else []

    def _could_repeat(self, call: Invocation) -> Sequence[Iterable[Call]]:
        """The groups of recorded calls, not yet asked for, that this new call could repeat."""
        name, role, ledger = call.definition.name, call.definition.role, self.history.ledger
        outer = [outer.stored for outer in call.frame.outwards() if outer.stored]
        if (groups := self.unreplayed.holding(name, role, outer)) or role != "effect":
            return groups
        # After a rewind, an effect asked for with other arguments may be the same one again.
        left = [e.call for e in ledger.left_behind() if e.call.name == name and not e.held]
        return [left] if left and not ledger.free(name, digest(call.matched)) else []

    def _hold(self, call: Invocation, missing: Call) -> None:
        self._enter_passive_state(call, DIVERGED if self._has_given_up_on(missing, call) else HELD)

    def _has_given_up_on(self, missing: Call, held: Invocation) -> bool:
        head = self.root.turns.get(self.root.next_turn() or 0)
        patience = STANDSTILL_S + (_time_to_cancel_again(head) or 0)
        return self._has_stood_still(patience, _frames_around(held), missing)

    # Holding back a new call that acts outside the run, while replay is in its past.

    def _place_in_past(self, call: Invocation, past: Past) -> None:
        if call.stored:
            self._recheck |= past.note_asked(call.stored)
        elif call.wait and call.definition.name != "sleep":
            past.note_new_wait()
        call.asked_after = past.reached

    def _hold_in_past(self, call: Invocation) -> bool:
        """Whether the run has gone past this call's point. If so, this has moved the call."""
        if (newest := next(self._gone_past(call), None)) is None:
            return False
        given_up, frames = self._has_given_up_on(newest, call), _frames_around(call)
        if given_up and self._drop_removed_steps(frames):
            return self._hold_in_past(call)
        self._enter_passive_state(
            call, DIVERGED if given_up and not self._may_catch_up(frames) else HELD
        )
        return True

    def _may_catch_up(self, frames: Iterable[Frame]) -> bool:
        """Whether another branch is at work of its own, and may yet bring replay out of its past.

        Unchanged code gets here when that work is slower than it was. If so, this sets a timer.
        """
        now, limit = self._monotonic(), self._moved_at + OWN_WORK_S
        if now >= limit or self._calls[DIVERGED]:
            return False
        if now >= self._busy_at + PATIENCE_S / 4 and any(f.is_busy(limit) for f in frames):
            self._busy_at = now
        if busy := now < self._busy_at + PATIENCE_S:  # It may be between two pieces of work.
            self._set_timer(MAX_TIMER_S)
        return busy

    def _gone_past(self, call: Invocation) -> Iterator[Call]:
        """The recorded calls, newest first, that show this new one to be in the run's past."""
        if call.inside_effect:  # That effect has been let through, and must get to its end.
            return
        accepted_at = self.history.accepted_in_past.get(call.definition.name, 0)
        for past, seq in _pasts_around(call.frame, call.asked_after):
            if past.holds_effects(since := max(seq, accepted_at)):
                yield from past.ahead_of(since)
                return

    def _drop_removed_steps(self, frames: Iterable[Frame]) -> bool:
        dropped = [frame.past.drop_removed_steps() for frame in frames if frame.past]
        self._recheck |= any(dropped)
        return any(dropped)

    # Telling whether replay stands still.

    def _note_progress(self) -> None:
        """Only replay counts as progress. Live calls could hide a divergence for ever."""
        self._moved_at = self._monotonic()
        if self._calls[DIVERGED]:
            self._recheck = True

    def _has_stood_still(
        self, patience: float, frames: Iterable[Frame], missing: Call | None
    ) -> bool:
        """Whether replay has made no progress for so long. If not, this sets a timer."""
        now = self._monotonic()
        if missing and any(self._may_yet_ask(frame, missing) for frame in frames):
            self._worked_at = now
            self._set_timer(MAX_TIMER_S)
            return False
        left = max(self._moved_at, self._worked_at) + patience - now
        if left > 0:
            self._set_timer(left)
        return left <= 0

    def _may_yet_ask(self, frame: Frame, missing: Call) -> bool:
        """Whether the body's own sleep or thread may end in a request for this record.

        That takes no longer than it took to get there before. A loop of sleeps, or a thread, may
        be going nowhere, so it has a limit besides.
        """
        start = max(missing.execution_began_at, missing.parent.began_at if missing.parent else 0)
        took = missing.began_at - start
        for kind, since, until in frame.own_work():
            limit = took if kind == "sleep" and since <= self._moved_at else min(took, OWN_WORK_S)
            if kind != "timeout" and until <= self._moved_at + limit + PATIENCE_S:
                return True
        return False

    # What can stop any call: the run's end, a retry's time, a budget, a deadline or a cancel.

    def _may_go_on(self, call: Invocation, *, costs: bool) -> bool:
        """Whether the call may go on now. If not, this has moved it.

        Only an attempt that `costs` is held to the run's budgets and deadline.
        """
        # An effect that has begun is helped to its end, or it would be left in doubt.
        if self.ending and not call.inside_effect:
            self._enter_passive_state(call, BLOCKED)
            return False
        if call.stored and call.stored.retry and call.stored.retry.at > self._now():
            self._wait_until(call, call.stored.retry.at)
            return False
        if costs and not call.inside_effect and not call.definition.query:
            if call.frame.owner and self._save_spending(call.frame.outwards()):
                self._await_commit(call, self._advance)
                return False
            if self.has_limits() and not self._is_within_limits(call, budgets=True):
                return False
        return not self._cancel_noticed or self._may_start_after_cancel(call)

    def has_limits(self) -> bool:
        history = self.history
        # Clean-up after a cancel is never held up.
        return not history.cancelling and bool(
            self._has_parent or history.budget or history.deadline
        )

    def _is_within_limits(self, call: Invocation, *, budgets: bool) -> bool:
        if self._monotonic() - self._limits_at > LIMITS_FRESH_S:
            if not self._reading_limits and self._durable >= self._limits_seq:
                self._reading_limits = True
                self._actions.append(do.ReadLimits(self._durable))
            self._enter_passive_state(call, BLOCKED)
            return False
        if parking := endings.over_limit(self._limits, self._now(), budgets=budgets):
            self._mark_stuck(call, parking)
        return parking is None

    def _mark_stuck(self, call: Invocation, parking: entry.Parked) -> None:
        """The run parks with this entry once no other call can move."""
        call.parking = parking
        self._enter_passive_state(call, STUCK)

    def _wait_until(self, call: Invocation, time: float | None) -> None:
        """Waits in a way that lets the run leave its worker. A deadline wakes it too."""
        if call.inside_effect:
            return self._sleep_until(call, time, DELAYED)
        if self.has_limits():
            if not self._is_within_limits(call, budgets=False):
                return None
            if deadline := self._limits.deadline:
                time = min(deadline.at, time or deadline.at)
        self._actions.append(do.NoteWait(call))
        return self._sleep_until(call, time, WAITING)

    def _sleep_until(self, call: Invocation, time: float | None, state: State) -> None:
        if time is not None:
            call.wake_at = time
            heapq.heappush(self._wake_times, (time, next(self._tie_breaks), call))
            self._set_timer(time - self._now())
        self._enter_passive_state(call, state)

    def _wake_due_calls(self) -> None:
        now = self._now()
        while (time := self.wake_at()) is not None and time <= now:
            self._continue(self._wake_times[0][2], self._advance)
        if time is not None:
            self._set_timer(time - now)

    def _set_timer(self, seconds: float) -> None:
        seconds = min(seconds, MAX_TIMER_S)
        if (due := self._monotonic() + seconds) < self._timer_at:
            self._timer_at = due
            self._actions.append(do.SetTimer(seconds))

    # Places under a `Limit`.

    def _take_place(self, call: Invocation) -> bool:
        """Whether the call's limits let an attempt start now. If not, this has moved it."""
        if call.is_admitted:
            return True
        if call.admission and call.admission.due_at > self._now():
            self._wait_for_place(call, call.admission)
            return False
        definition = call.definition
        try:
            if call.blocks_loop and call.inside_effect:
                refuse_to_block_loop(definition)
            wanted = needs_of(definition.limits, definition.function, call.named)
        except (BadValue, UsageError) as error:
            self._fail(call, error)
            return False
        needs = sharing(wanted, [*self.run_needs, *call.frame.places_around()])
        if not needs:
            return True
        if definition.workspace and self._files_holder and not call.frame.has_files():
            self._leave_place(call)  # The call that has the files may need that very place.
            self._wait_for_files(call, self._files_holder)
        elif self._durable < self.history.execution_seq:
            # A place ends its wait in line. After a crash, nothing would wake a `waiting` run.
            self._await_commit(call, self._advance)
        else:
            call.needs, call.admission = needs, None
            self._await_job(call, do.AskForPlace(call, needs), self._advance)
        return False

    def _wait_for_place(self, call: Invocation, refusal: Admission) -> None:
        """Waits in a way that lets the run leave, unless leaving has been tried and cannot help.

        Each resume starts the step around a call afresh. That step's own calls may then take the
        room that has come, before this one asks, and the run would go round for ever.
        """
        limit, held = refusal.held_by, call.stored and call.stored.held
        assert limit
        call.held_before |= bool(held and held.seq < self.history.execution_seq)
        has_left_in_vain = call.held_before and call.frame.owner is not None
        due_at = None if refusal.due_at == math.inf else refusal.due_at
        if has_left_in_vain and due_at is None and self._blocks_a_holder(call, limit):
            self._fail(call, blocking_its_holder(call.definition, limit))
        elif not (held and held.limit == limit):
            self._commit(call, entry.Held(limit=limit), self._advance)
        elif has_left_in_vain and due_at and limit in self._rates_used:
            self._sleep_until(call, due_at, DELAYED)
        else:
            self._wait_until(call, due_at)

    def _blocks_a_holder(self, call: Invocation, limit: str) -> bool:
        """Whether a `def` call holds up the event loop of a call that has the place it wants."""
        wanted = {need[:2] for need in call.needs if need.name == limit and not need.shares}
        frozen = (c for c in self._calls[RUNNING] if c.loop is call.loop and not c.blocking)
        places = (need[:2] for other in frozen for need in other.needs if need.concurrency)
        return call.blocks_loop and not wanted.isdisjoint(places)

    def _leave_place(self, call: Invocation) -> None:
        if call.needs:
            self._actions.append(do.LeavePlace(call, call.admission))
            call.needs, call.admission = (), None

    def _is_brief_block(self) -> bool:
        """Whether blocked calls only wait for budgets to be read, or for a cancel to be given."""
        return not (self.ending or self._calls[DIVERGED])

    def _free_stalled_places(self) -> None:
        """A run cannot leave while an effect waits for a place, which its other calls may have.

        A body that cannot move gives that place up. The run then ends, and asks again on replay.
        """
        wanted = {need[:2] for call in self._calls[DELAYED] for need in call.needs}
        for call in [call for call in self._calls[RUNNING] if call.needs] if wanted else ():
            in_the_way = any(need[:2] in wanted for need in call.needs)
            if in_the_way and self._is_stalled(call):
                self._end(entry.Queued())
                self._leave_place(call)

    def _is_stalled(self, call: Invocation) -> bool:
        """Whether the call only waits, for something that no other call of the run will bring."""
        if call.state is RUNNING:
            inner = call.body.calls if call.body else ()
            return bool(inner) and all(map(self._is_stalled, inner))
        if call.state is BLOCKED:
            return not self._is_brief_block()
        return call.state in (WAITING, STUCK, DIVERGED) and not call.inside_effect

    # Attempts, and the workspace's turn.

    def _begin_attempt(self, call: Invocation, then: Continuation) -> None:
        """Goes on to `then` once the call has the workspace, if it needs that."""
        if call.stored is None or not call.stored.in_flight:
            # A busy loop is slow to start a body, and must not be given more entries for that.
            self._unannounced[call] = self._monotonic() if call.definition.workspace else math.inf
        if self._announce_next and not call.definition.query:
            self._announce_next = False
            self._announce(call)  # If it crashes the worker again, the journal will say which did.
        if call.stored and call.stored.record:
            self._announce(call)  # Until then, the calls inside it would count as ended.
        holder = self._files_holder
        if not call.definition.workspace or call.frame.has_files():
            then(call)
        elif self.error:
            self._abandon(call)  # The files may be in an unknown state.
        elif holder is None:
            self._files_holder, call.has_files = call, True
            self._await_job(call, do.OpenFiles(call), then)
        else:
            self._wait_for_files(call, holder)

    def _wait_for_files(self, call: Invocation, holder: Invocation) -> None:
        if call.blocks_loop and holder.needs_loop(call.loop):
            self._make_way_for(call)
        self._enter_passive_state(call, QUEUED)

    def _make_way_for(self, call: Invocation) -> None:
        """A `def` call on the event loop cannot wait for a call that needs that loop."""
        if outer := call.frame.owner:
            self.abort(
                UsageError(
                    f"Inside {outer.definition.name}, {call.definition.name} would block the "
                    "event loop while an async call has the workspace. Make it `async def`."
                )
            )
        else:
            # Once the task is unwound that call commits, and the replay gets past without it.
            self._end(entry.Queued())

    def _close_files(self, call: Invocation, then: Continuation) -> None:
        call.has_files = False
        kept = isinstance(call.record, entry.Result) and call.record.snapshot
        job = do.CloseFiles(call, "leave" if self.unwinding else "keep" if kept else "roll back")
        self._await_job(call, job, then)

    def _begin_step(self, call: Invocation) -> None:
        """Starts a step's body. A step that has the workspace first journals that it has begun."""
        definition = call.definition
        if not call.has_files:
            self._start_body(call)
        elif not definition.cut_short:
            # On record before the files change, so that an interruption is too.
            self._commit(call, entry.Started(network=definition.network), self._start_body)
        elif call.stored and call.stored.intended:
            call.outcome = Outcome(
                codecs_of(definition.function).store_result(definition.cut_short())
            )
            self._await_job(call, do.CaptureFiles(call), self._record_result)
        else:
            self._commit(call, entry.Intent(network=definition.network), self._start_body)

    def _start_body(self, call: Invocation) -> None:
        call.body = call.outcome = None
        self._move(call, RUNNING)
        self._actions.append(do.StartBody(call))

    def _after_body(self, call: Invocation) -> None:
        """Decides what becomes of a body's outcome, once the calls inside it have ended."""
        outcome = call.outcome
        assert outcome
        if call.needs:
            self._leave_place(call)
        if call.stored and call.stored.children:
            self._recheck |= self.unreplayed.remove(call.stored)
        if outcome.how == "unwound" or call.abandoned or self.unwinding:
            self._end(entry.Queued(cause="drain"))
            self._abandon(call)
        elif outcome.how == "cancelled" and self._is_unwanted(call):
            self._advance(call)
        elif outcome.how == "cancelled" and self.ending:
            self._abandon(call)  # The application is leaving, and has cancelled what it awaited.
        elif call.reconciling and self._is_settled(call):
            self._advance(call)  # A person has answered meanwhile.
        elif outcome.result is None and call.has_files:
            self._close_files(call, self._after_error)
        elif outcome.result is None:
            self._after_error(call)
        elif call.has_files and not call.definition.effect:  # An effect's writes are dropped.
            self._await_job(call, do.CaptureFiles(call), self._record_result)
        else:
            self._record_result(call)

    def _record_result(self, call: Invocation) -> None:
        """Commits what the body returned, with the files that it left if it had the workspace."""
        outcome = call.outcome
        assert outcome
        assert outcome.result
        stored, files = outcome.result, outcome.files
        result = entry.Result(value=stored.frozen, type=stored.type, expects=outcome.expects)
        if files:
            result.snapshot, result.services = files.snapshot, files.services
        if call.definition.effect:
            self._set_status(call, result, "done")
        self._record(call, result, outcome.attachments)
        if files and files.memory:
            self._append(files.memory)  # What one event appends goes in one commit.

    def _after_error(self, call: Invocation) -> None:
        """Decides what follows from an exception of the call's body or `reconcile` hook."""
        outcome, is_effect = call.outcome, call.definition.effect
        assert outcome
        assert outcome.error
        if outcome.how == "unstorable":  # No attempt would do better.
            self._fail(call, outcome.error, "unstored" if is_effect else None)
        elif not is_effect:
            self._retry_or_fail(call, outcome.error)
        elif call.reconciling:
            self._after_reconcile_raised(call, outcome.error)
        elif outcome.left_running and not call.definition.idempotent:
            call.gave_up = outcome.error  # It may yet happen, whatever anyone finds now.
            self._advance(call)
        elif call.definition.reconcile:
            call.failed_attempt = outcome
            self._begin_attempt(call, self._start_reconcile)
        else:
            not_done = _says_not_done(outcome.error) and not call.may_have_happened
            self._after_effect_failed(call, outcome, not_done)

    def _retry_or_fail(
        self, call: Invocation, error: Exception, status: entry.EffectStatus | None = None
    ) -> None:
        wait = retry.wait_after(call.definition.retry, call.attempt, error)
        if wait is None or (call.cancel_requested and self._is_cancellable(call)):
            self._fail(call, error, status)
        else:
            self._retry_in(call, wait, error, status)

    def _retry_in(
        self, call: Invocation, wait: float, error: Exception, status: entry.EffectStatus | None
    ) -> None:
        retrying = entry.Retrying(
            at=self._now() + wait,
            rule=retry.as_data(call.definition.retry),
            error=failure.summary(error, self.secrets()),
            value=failure.frozen_traceback(error, self.secrets()),
            forget=_inner_failures(call, error),
        )
        self._commit(call, self._set_status(call, retrying, status), self._advance)

    def _apply_verdict(self, call: Invocation, resolution: entry.Resolved) -> None:
        """Carries out what a person has decided about a pending call."""
        name, verdict = call.definition.name, resolution.verdict
        if verdict == "fail":
            self._fail(call, NotDone(f"{name} was resolved as failed."))
        elif verdict == "deadlock":
            self._fail(call, UsageError(resolution.message or ""))
        elif verdict == "interrupt":
            self._fail(call, Interrupted(f"{name} was interrupted when its run was cancelled."))
        elif verdict == "done" and resolution.value:
            try:
                self._return_stored(call, resolution)
            except BadValue as error:
                self._commit(call, entry.Reopened(error=failure.summary(error)), self._advance)
        else:
            self._commit(call, entry.Reopened(), self._advance)

    # Effects.

    def _ledger_entry(self, call: Invocation) -> LedgerEntry | None:
        """The effect's entry in the ledger, unless it has none or has been undone."""
        effect = self.history.ledger.of(call.stored)
        return None if effect is None or effect.status == "undone" else effect

    def _is_settled(self, call: Invocation) -> bool:
        return (effect := self._ledger_entry(call)) is not None and effect.settled

    def _set_status(self, call: Invocation, new: Any, status: entry.EffectStatus | None) -> Any:
        """Makes an entry also give the call's ledger entry this status."""
        if status:
            assert call.stored
            new.key, new.effect = call.stored.key, status
        return new

    def _adopt_ledger_entry(self, call: Invocation) -> None:
        """Gives the call the entry of an equal effect, such as one that a rewind left behind."""
        ledger, name = self.history.ledger, call.definition.name
        effect = self._ledger_entry(call)
        if effect is None:
            effect = ledger.free(name, digest(call.matched))
        elif effect.status == "not_done":  # An equal call may have sent it on another branch.
            effect = ledger.sent_elsewhere(name, digest(call.matched)) or effect
        if effect:
            self._write(call, entry.Adopted(key=effect.key))
            self._recheck = True

    def _advance_effect(self, call: Invocation) -> None:
        """Decides from the ledger, which says whether the effect has happened."""
        effect, resolution = self._ledger_entry(call), call.stored and call.stored.resolution
        if effect and effect.status == "done":
            self._return_earlier_result(call, effect)
        elif resolution and (effect is None or resolution.verdict != "retry"):
            self._apply_verdict(call, resolution)
        elif effect is None or effect.status == "not_done":
            self._send_effect(call)
        elif effect.status in _HAPPENED_BUT_UNSETTLED or call.gave_up:
            self._leave_to_a_person(call, effect)
        # An attempt has begun, and nobody knows whether it happened.
        elif call.definition.reconcile:
            self._reconcile(call)
        elif call.definition.idempotent:
            self._send_effect(call)
        else:
            self._leave_to_a_person(call, effect)

    def _return_earlier_result(self, call: Invocation, effect: LedgerEntry) -> None:
        assert effect.result
        try:
            self._return_stored(call, effect.result)
        except BadValue as error:
            if not isinstance(effect.result, entry.Resolved):
                raise
            reopened = entry.Reopened(error=failure.summary(error))
            self._commit(call, self._set_status(call, reopened, "unstored"), self._advance)

    def _send_effect(self, call: Invocation) -> None:
        """Begins an attempt of the effect, whose body starts once its intent is durable."""
        if self._may_go_on(call, costs=True) and (
            not call.definition.limits or self._take_place(call)
        ):
            call.reconciling, call.failed_attempt, call.reconcile_tries = False, None, 0
            self._begin_attempt(call, self._commit_intent)

    def _commit_intent(self, call: Invocation) -> None:
        """The store checks the lease in this commit, so a stale worker stops here."""
        definition, effect = call.definition, self._ledger_entry(call)
        resolution = call.stored and call.stored.resolution
        if resolution and (effect is None or resolution.verdict != "retry"):
            return self._advance(call)  # A person answered while the files were being opened.
        if effect:
            call.may_have_happened = effect.status != "not_done"
            intent = entry.Intent(key=effect.key, effect="started")
            return self._commit(call, intent, self._start_body)
        try:
            arguments = store_arguments(definition, call.named)
        except BadValue as error:
            return self._fail(call, error)
        intent = entry.Intent(
            value=arguments,
            key=self._new_key(call),
            effect="started",
            digest=digest(call.matched),
            undo=definition.function.module if definition.undo else None,
            undoes=definition.undoes,
        )
        return self._commit(call, intent, self._start_body)

    def _after_effect_failed(self, call: Invocation, attempt: Outcome, not_done: bool) -> None:
        """Decides what follows an attempt that raised or timed out.

        `not_done` says that the effect is known not to have happened, in this attempt or before.
        """
        rule, error = call.definition.retry, attempt.error
        assert error
        safe = not_done or call.definition.idempotent
        if attempt.how != "timed out":
            end = self._retry_or_fail if safe else self._fail
            end(call, error, "not_done" if not_done else "failed")
        elif safe and call.attempt < max(rule.attempts, MIN_TRIES_ON_TIMEOUT):
            wait = retry.backoff(rule, call.attempt) if call.attempt < rule.attempts else 0
            self._retry_in(call, wait, error, "not_done" if not_done else "in_doubt")
        elif not_done:
            self._fail(call, error, "not_done")
        else:
            call.gave_up = error
            self._advance(call)

    def _reconcile(self, call: Invocation) -> None:
        """Asks the `reconcile` hook, once no earlier worker can still be sending the effect."""
        rival_since, now = self.history.rival_since, self._now()
        if rival_since is not None and call.failed_attempt is None:
            # A worker that only went silent may still be sending: looking now would prove nothing.
            until = rival_since + max(call.definition.timeout or 0, self._lease_s)
            if until > now:
                return self._wait_until(call, until)
        if self._may_go_on(call, costs=False):
            if call.reconcile_at > now:
                return self._sleep_until(call, call.reconcile_at, DELAYED)
            self._begin_attempt(call, self._start_reconcile)
        return None

    def _start_reconcile(self, call: Invocation) -> None:
        call.reconciling = True
        self._start_body(call)

    def _after_reconcile_raised(self, call: Invocation, error: Exception) -> None:
        """`NotDone` from the hook says that the effect did not happen. Other errors are retried."""
        if self._is_settled(call):
            self._advance(call)
        elif not _says_not_done(error):
            call.reconcile_tries += 1
            wait = retry.wait_after(call.definition.retry, call.reconcile_tries, error)
            if wait is None:
                call.gave_up = error
            call.reconcile_at = self._now() + (wait or 0)
            self._advance(call)
        elif call.failed_attempt:
            self._after_effect_failed(call, call.failed_attempt, not_done=True)
        else:
            found = self._set_status(call, entry.FoundNotDone(), "not_done")
            self._commit(call, found, self._advance)

    def _leave_to_a_person(self, call: Invocation, effect: LedgerEntry) -> None:
        """Raises `InDoubt` in the task, or journals the doubt so that the run can park on it."""
        status = effect.status if effect.status in _HAPPENED_BUT_UNSETTLED else "in_doubt"
        cause, call.gave_up = call.gave_up, None
        if call.definition.in_doubt == "raise":
            error = InDoubt(
                f"{call.definition.name} may or may not have happened. "
                "Find out which before you try it again."
            )
            error.__cause__ = cause
            self._fail(call, error, status)
        else:
            doubted = entry.Doubted()
            if cause:
                doubted.error = failure.summary(cause, self.secrets())
                doubted.value = failure.frozen_traceback(cause, self.secrets())
            self._commit(call, self._set_status(call, doubted, status), self._await_verdict)

    def _await_verdict(self, call: Invocation) -> None:
        """Parks the run on a doubt, unless a person settled it while it was being committed."""
        if self._is_settled(call):
            self._advance(call)
        else:
            self._mark_stuck(call, entry.Parked(reason="in_doubt"))

    # Durable waits.

    def _advance_wait(self, call: Invocation) -> None:
        wait, stored, now = call.wait, call.stored, self._now()
        assert wait
        if wait.signal and wait.timeout == 0 and call.seen is None:
            call.seen = 0  # A poll must see whatever was sent before it.
            return self._await_job(call, do.ReadInbox(call), self._advance)
        if wait.signal and (signal := self.history.signals.next(wait.signal)):
            return self._receive(call, signal)
        if wait.child:
            news = self.history.word_of_children.get(wait.child, 0)
            if call.seen != news or (call.look_again_at or math.inf) <= now:
                call.seen, call.look_again_at = news, now + wait.poll_s if wait.poll_s else None
                return self._await_job(call, do.LookUpChild(call), self._advance)
            if call.parking and call.parking.child:
                return self._mark_stuck(call, call.parking)
        if stored and stored.wait:
            until = stored.wait.until
        else:
            until = None if wait.timeout is None else now + wait.timeout
        if until is not None and until <= now:
            return self._time_out(call)
        if stored is None or stored.wait is None or stored.accepted or stored.record:
            began = entry.WaitFor(until, wait.signal, wait.question, wait.child, wait.schema)
            return self._commit(call, entry.WaitBegan(wait=began), self._advance)
        return self._wait_until(call, call.look_again_at or until)

    def _receive(self, call: Invocation, signal: entry.Signal) -> None:
        function, taken = call.definition.function, entry.SignalRef(signal.name, signal.seq)
        try:
            result = codecs_of(function).receive(signal)
        except BadValue as error:
            misfit = BadValue(f"The signal {signal.name!r} cannot be received: {error}.")
            self._fail(call, misfit, signal=taken)
        else:
            self._succeed(call, result, signal=taken)

    def _time_out(self, call: Invocation) -> None:
        assert call.wait
        if name := call.wait.signal:
            self._fail(call, TimeoutError(f"No signal {name!r} came in time."), missed=name)
        elif call.wait.schema is not None:
            self._fail(call, TimeoutError("The question was not answered in time."))
        else:
            value = None if call.wait.question is None else False
            self._succeed(call, codecs_of(call.definition.function).store_result(value))

    def _after_child_seen(self, call: Invocation, child: ChildStatus) -> None:
        assert call.wait
        id, call.parking = call.wait.child, None
        match child.ending:
            case entry.Done() as done:
                self._return_stored(call, done)
            case entry.Failed(value=value):
                self._fail(call, failure.rebuild(thaw(value)), child=id)
            case entry.Cancelled():
                self._fail(call, RunCancelled(f"The child run {id!r} was cancelled."))
            case entry.Parked(reason=reason):
                # The parent would otherwise wait, unseen, on a child that is going nowhere.
                call.parking = entry.Parked(reason=reason, child=id, fix=child.fix)
                self._advance(call)
            case _ if child.exists:
                self._advance(call)
            case _:
                self._fail(call, RunNotFound(f"The child run {id!r} has been removed."))

    def _react_to(self, added: Iterable[entry.Entry]) -> None:
        """Lets the calls that these entries from outside concern go on."""
        self._notice_cancel()
        for one in added:
            match one:
                case entry.Signal(name=name):
                    self._offer_signal(name)
                case entry.ChildChanged(name=child):
                    self._advance_all([*self._listeners.get((None, child), ())])
                case entry.Resolved(call=number):
                    calls = self.live_calls()
                    for call in [c for c in calls if c.stored and c.stored.number == number]:
                        self._interrupt(call)
                case entry.LimitsSet():
                    self._advance_all([*self._calls[WAITING]])

    def _offer_signal(self, name: str) -> None:
        for call in [*self._listeners.get((name, None), ())]:
            if self.history.signals.next(name):
                self._advance_all([call])

    # Writing to the journal.

    def _append(self, new: entry.Entry, attachments: Any = None) -> None:
        """Adds an entry to the history at once, and has the driver send it to the store."""
        self.history.append(new, self._now())
        self._actions.append(do.Append(new, attachments))

    def _write(self, call: Invocation, new: entry.CallEntry, attachments: Any = None) -> None:
        """Appends an entry about a call, with whatever the call has spent since its last."""
        new.name, stored = call.definition.name, call.stored
        if stored:
            new.call, new.attempt = stored.number, stored.attempts + 1
        else:
            new.header = self._header(call)
        if call.spent:
            new.spent, call.spent = call.spent, None
        if new.key is not None:  # For a person who has to give the effect its result.
            schema = codecs_of(call.definition.function).result_schema
            new.schema = None if schema == self.history.schemas.get(new.name, {}) else schema
        self._append(new, attachments)
        if stored is None:
            call.stored = self.history.calls[new.call]

    def _header(self, call: Invocation) -> entry.CallHeader:
        outer, branch, parent = call.frame.owner, call.branch, None
        if outer:
            if outer.stored is None:
                self._announce(outer)
            parent = outer.stored.number if outer.stored else None
        tag = call.branch_tag if branch and branch.shuffled else ()
        past = call.frame.past
        inserted = past is not None and any(past.ahead_of(call.asked_after))
        about = call.address, call.definition.role, preview(call.matched)
        return entry.CallHeader(*about, parent, call.scope, tag, inserted)

    def _commit(
        self, call: Invocation, new: entry.CallEntry, then: Continuation, attachments: Any = None
    ) -> None:
        """Writes an entry about a call, and goes on to `then` once it is durable."""
        self._unannounced.pop(call, None)
        self._write(call, new, attachments)
        self._await_commit(call, then)

    def _await_commit(self, call: Invocation, then: Continuation) -> None:
        call.then = then
        self._move(call, COMMITTING)
        self._committing.append((self.history.latest.seq, call))

    def _announce(self, call: Invocation) -> None:
        """Shows a call as in flight. Nothing waits for this entry."""
        if (since := self._unannounced.pop(call, None)) is not None:
            self._write(call, entry.Started(ago=max(0.0, self._monotonic() - since)))

    def _save_spending(self, calls: Iterable[Invocation]) -> bool:
        """Records what running bodies have spent so far. Returns whether there was any."""
        spenders = [call for call in calls if call.spent]
        for call in spenders:
            self._write(call, entry.Spent())
        return bool(spenders)

    def _place_of_event(self, name: str) -> tuple[int, int] | None:
        """The event's position in the task's progress. None if it was emitted there before."""
        position = max(self.root.position, self.history.created.checkpoint or 0)
        if self._event_counts[0] != position:
            self._event_counts = position, Counter()
        counts, latest = self._event_counts[1], self.history.events.get(name)
        counts[name] += 1
        place = position, counts[name]
        repeated = latest is not None and latest.place is not None and place <= latest.place
        return None if self.replaying or repeated else place

    # Records, and their delivery.

    def _succeed(self, call: Invocation, result: StoredResult, **fields: Any) -> None:
        call.outcome = Outcome(result)
        self._record(call, entry.Result(value=result.frozen, type=result.type, **fields))

    def _return_stored(
        self, call: Invocation, source: entry.Result | entry.Resolved | entry.Done
    ) -> None:
        """Gives a call the value in another entry. Raises `BadValue` if that does not fit."""
        assert source.value
        value = codecs_of(call.definition.function).load_result(source)
        type = None if isinstance(source, entry.Resolved) else source.type
        self._succeed(call, StoredResult(source.value, type, value))

    def _fail(
        self,
        call: Invocation,
        error: Exception,
        status: entry.EffectStatus | None = None,
        **fields: Any,
    ) -> None:
        call.outcome = Outcome(error=error, how="raised")
        # The ledger has an effect's arguments. Those that `match` leaves out may not be data.
        arguments = None if call.definition.effect else call.matched
        failed = entry.Failure(
            value=failure.frozen(error, self.secrets(), arguments),
            error=failure.summary(error, self.secrets()),
            forget=_inner_failures(call, error),
            **fields,
        )
        self._record(call, self._set_status(call, failed, status))

    def _record(self, call: Invocation, record: entry.Record, attachments: Any = None) -> None:
        """Commits the entry that ends a call. The caller gets it once it is durable."""
        if call.needs:
            self._leave_place(call)
        self._commit(call, record, self._after_record, attachments)
        call.record, call.replayed = record, False
        if not call.blocking:  # Its place is kept while it is on its way to the store.
            call.frame.add_turn(record.checkpoint or 0, call)

    def _after_record(self, call: Invocation) -> None:
        """The call's record is durable."""
        overtaken = call.cancel_requested and not call.blocking
        if call.has_files:
            self._close_files(call, self._after_record)
        elif overtaken and not isinstance(call.record, entry.Cancellation):
            self._record_cancellation(call)
        else:
            self._make_ready(call)

    def _reserve_turn(self, frame: Frame, record: entry.Record, call: Call) -> None:
        """Notes a record that the body is due to ask for. Later ones are delivered after it."""
        frame.add_turn(record.checkpoint or 0, call)
        frame.last_recorded = max(frame.last_recorded, record.checkpoint or 0)

    def _make_ready(self, call: Invocation) -> None:
        """Queues a durable record for its turn, or delivers it if its caller takes no turns."""
        assert call.record
        frame = call.frame
        # One loop may be held up by the thread of another, so they share no order.
        if call.blocking or frame.closed or frame.loop is SEVERAL_LOOPS:
            self._deliver(call)
        else:
            self._move(call, READY)
            frame.add_turn(call.record.checkpoint or 0, call)
            self._schedule_delivery(frame)

    def _schedule_delivery(self, frame: Frame) -> None:
        """Arranges for `_deliver_next`, once the loop of the frame's next caller has settled."""
        if frame.closed or (self.ending and frame is self.root):
            loop = None
        elif isinstance(turn := frame.turns.get(frame.next_turn() or 0), Invocation):
            loop = turn.loop if turn.state is READY else None
        else:
            waiting = (call.loop for call in frame.calls if call.state is READY)
            cancel_waits = frame is self.root and self._cancel_is_queued()
            loop = self._loop if cancel_waits else next(waiting, None)
        if loop is None:
            self._delivering.pop(frame, None)
        else:
            self._delivering[frame] = loop
            self._watch_loop(loop)

    def _schedule_deliveries(self) -> None:
        for frame in [*self._delivering]:
            self._schedule_delivery(frame)

    def _watch_loop(self, loop: object) -> None:
        if loop not in self._watching:
            self._watching.add(loop)
            self._actions.append(do.WatchLoop(loop))

    def _deliver_next(self, frame: Frame, loop: object) -> None:
        """Acts on the frame's oldest turn: a record, a cancel, or a record not yet asked for."""
        if self._delivering.get(frame) is not loop:
            return None
        checkpoint = frame.next_turn() or 0
        turn = frame.turns.get(checkpoint)
        if isinstance(turn, Invocation) and turn.state is READY and turn.loop is loop:
            if (wait := _time_to_cancel_again(turn)) is None:
                return self._deliver(turn)
            if not self._has_stood_still(PATIENCE_S + wait, (), None):
                return None
            self._continue(turn, self._uncancel)
        elif isinstance(turn, entry.Cancelling):
            if self._is_on_its_way_to_a_call(before=turn.seq) or self._get_past_added_steps():
                return None
            self._take_turn(frame, checkpoint)
            if frame.past and self.task_is_async:  # A thread learns of it only from a call.
                frame.past.reach(turn.seq)
            self._give_cancel()
        elif isinstance(turn, Call) and not self._skip_unasked(frame, checkpoint, turn):
            return None
        return self._schedule_delivery(frame)

    def _skip_unasked(self, frame: Frame, checkpoint: int, missing: Call) -> bool:
        """Stops waiting for records that the body does not ask for, once it has had its time."""
        if frame.owner:  # A new attempt often takes another path, so only its timers count.
            skipped = [checkpoint] if self._has_stood_still(0, [frame], missing) else []
        elif self._has_stood_still(PATIENCE_S, [frame], missing):
            skipped = [number for number, turn in frame.turns.items() if isinstance(turn, Call)]
            self._drop_removed_steps([frame])
        else:
            skipped = []
        for number in skipped:
            del frame.turns[number]
        return bool(skipped)

    def _take_turn(self, frame: Frame, checkpoint: int) -> None:
        frame.turns.pop(checkpoint, None)
        frame.reacting = True
        if checkpoint > frame.position:
            frame.position = checkpoint
        if checkpoint <= frame.last_recorded:
            self._note_progress()

    def _deliver(self, call: Invocation) -> None:
        frame, record = call.frame, call.record
        self._move(call, DELIVERED)
        self._actions.append(do.Deliver(call))
        del frame.calls[call]
        if call.definition.by_order:
            frame.addresses.release(call)
        if record:
            self._take_turn(frame, record.checkpoint or 0)
            if frame.past and call.stored and not call.stored.off_path:
                frame.past.reach(record.seq if call.replayed else call.stored.number)
            if call.branch and not call.blocking:
                call.branch.anchored = True
            if isinstance(record, entry.Cancellation) and record.by_cancel:
                self._cancel_owed = False
                if frame.past and self.history.cancelling:
                    frame.past.reach(self.history.cancelling.seq)
        if frame.turns:
            self._schedule_delivery(frame)
            if call.replayed and not call.blocking:
                self._watch_loop(call.loop)  # To learn when it is no longer `reacting`.
        else:
            self._delivering.pop(frame, None)
        if frame.closed and not frame.calls and frame.owner and frame.owner.state is CLOSING:
            self._continue(frame.owner, self._after_body)

    def _withdraw_record(self, call: Invocation) -> None:
        if record := call.record:
            call.record = None
            call.frame.turns.pop(record.checkpoint or 0, None)
            self._schedule_delivery(call.frame)

    def _abandon(self, call: Invocation) -> None:
        """Unwinds a call's caller. Whatever the bodies around it make of that is no result."""
        for each in (call, *call.frame.outwards()):
            each.abandoned = True
        if call.has_files:
            return self._close_files(call, self._abandon)
        if not self.unwinding:
            self._save_spending([call])
        if call.is_admitted:  # One that is in line keeps its turn, for the next execution.
            self._leave_place(call)
        self._unannounced.pop(call, None)
        self._withdraw_record(call)
        return self._deliver(call)

    # Cancelling a call.

    def _is_cancellable(self, call: Invocation) -> bool:
        """A cancellation waits for an effect to settle."""
        if not call.definition.effect:
            return True
        if call.stored and call.stored.cancellation and not call.cleared:
            return True  # It was cancelled before, and nothing has been begun since.
        effect, backing_off = self._ledger_entry(call), call.stored and call.stored.retry
        if call.state is RUNNING or effect is None:
            return call.state is not RUNNING
        return effect.status == "not_done" or (effect.status == "failed" and bool(backing_off))

    def _is_unwanted(self, call: Invocation) -> bool:
        """Whether its body should stop, or not start."""
        wanted_out = call.cancel_requested or (call.stored and call.stored.resolution)
        return bool(wanted_out) and not call.definition.effect

    def _cancel(self, call: Invocation) -> None:
        if call.cancel_requested or call.state is DELIVERED:
            return
        call.cancel_requested = True
        call.by_cancel |= self._cancel_falls_on(call)
        if call.state is READY:
            # Its outcome is committed, but the task will see a cancellation: record that too.
            self._record_cancellation(call)
        elif call.state is RUNNING and call.blocking and call.body and self._is_unwanted(call):
            call.passed_cancel_on = bool(call.body.calls)
            for inner in [inner for inner in call.body.calls if inner.state is not READY]:
                self._cancel(inner)
            self._actions.append(do.InterruptBody(call))
        elif self._is_cancellable(call):
            self._interrupt(call)

    def _interrupt(self, call: Invocation) -> None:
        """Makes a call act on a cancellation or a verdict, as soon as its state allows."""
        if DECIDING < call.state <= STUCK:
            self._continue(call, self._advance)
        elif call.state is RUNNING and not call.blocking and self._is_unwanted(call):
            self._actions.append(do.InterruptBody(call))

    def _record_cancellation(self, call: Invocation) -> None:
        # A cancellation that the task made is kept, or a replay might never get past this call.
        # So is one that gives a signal back.
        kept = call.cancelled_after is not None or (call.stored and call.stored.signal)
        if self.ending and call.frame is self.root and not kept:
            return self._abandon(call)
        self._withdraw_record(call)
        after = call.cancelled_after or 0.0
        self._record(call, entry.Cancellation(after=after, by_cancel=call.by_cancel))
        if call.wait and call.wait.signal:  # It may have given back one that it had taken.
            self._offer_signal(call.wait.signal)
        return None

    def _uncancel(self, call: Invocation) -> None:
        """The task has had the time to cancel a call again and has not, so it wants the call."""
        assert call.stored
        self._withdraw_record(call)
        self._note_progress()
        call.replayed = False
        if outcome := call.stored.outcome:
            call.record = outcome
            call.frame.add_turn(outcome.checkpoint or 0, call)
            self._commit(call, entry.Uncancelled(), self._after_record)
        else:
            self._advance(call)

    def _cancel_top_level_calls(self) -> None:
        for call in [call for call in self.root.calls if call.state is not READY]:
            self._cancel(call)

    # Cancelling the run. The request is a checkpoint, so it takes its turn among the records.

    def _notice_cancel(self) -> None:
        if (request := self.history.cancelling) and not self._cancel_noticed:
            self._cancel_noticed = self._cancel_owed = self._cancel_holds = True
            self.root.add_turn(request.checkpoint or 0, request)
            self._schedule_delivery(self.root)

    def _is_on_its_way_to_a_call(self, before: int) -> bool:
        """Whether the task is asleep, short of a call that it had begun before this entry.

        If the cancel stopped a call that had no entry yet, that call's first entry comes later.
        """

        def had_begun(call: Call) -> bool:
            cancellation = call.cancellation
            return call.number < before or bool(cancellation and cancellation.seq == call.number)

        in_order = sorted(self.unreplayed.all(), key=lambda call: call.number)
        begun = ([call, *call.ancestors()] for call in itertools.takewhile(had_begun, in_order))
        latest = max((chain[-1] for chain in begun), key=lambda call: call.number, default=None)
        return latest is not None and not self._has_stood_still(0, [self.root], latest)

    def _get_past_added_steps(self) -> bool:
        """Moves replay on through the plain steps that new code has put in its past.

        A cancel that fell on one of those would skip the clean-up for all that the run did later.
        Returns whether the cancel must wait.
        """
        for call in [*self.root.calls]:
            if (missing := self._ahead_of_added_step(call)) is None:
                continue
            if not self._has_stood_still(0, [self.root], missing):
                return True
            if call.state is READY:
                self._deliver(call)
                return True
            is_new, call.precedes_cancel = not call.precedes_cancel, True
            self._recheck |= is_new
            if is_new or self._is_busy() or self._awaits_others_place(call):
                self._set_timer(MAX_TIMER_S)
                return True
        return False

    def _awaits_others_place(self, call: Invocation) -> bool:
        """Whether a limit holds it back, and no call that the cancel blocks has a place."""
        is_held = call.state is WAITING and bool(call.needs)
        return is_held and not any(other.is_admitted for other in self.live_calls())

    def _ahead_of_added_step(self, call: Invocation) -> Call | None:
        """For a plain step that is new code's, a recorded call that replay has yet to reach."""
        past, definition = self.root.past, call.definition
        is_plain = definition.role in ("step", "query") and not definition.acts_outside
        is_added = call.stored is None or (call.stored.off_path and not call.stored.cancellation)
        if not (past and is_plain and is_added):
            return None
        return next(past.ahead_of(call.asked_after), None)

    def _cancel_is_queued(self) -> bool:
        return self._cancel_holds and self._asked_before_cancel is None

    def _cancel_falls_on(self, call: Invocation) -> bool:
        """A thread cannot be cancelled, so it gets the error from the call that it is in."""
        on_a_thread = call.blocks_loop or not self.task_is_async
        return self._cancel_owed and call.frame is self.root and on_a_thread

    def _is_due_the_cancel(self, call: Invocation) -> bool:
        """Whether replay has come to the cancel, which can reach the task only through this call.

        A held call is, if a deploy has dropped the step that the cancel first fell on.
        """
        is_next = isinstance(self.root.turns.get(self.root.next_turn() or 0), entry.Cancelling)
        has_come = is_next or not self._cancel_is_queued()
        return has_come and self._cancel_falls_on(call) and not call.cancel_requested

    def _give_cancel(self) -> None:
        open_calls = [call for call in self.root.calls if call.record is None]
        self._asked_before_cancel = []
        if self.task_is_async and self.take_owed_cancel():
            self._actions.append(do.CancelTask())
            self._asked_before_cancel = open_calls
        for call in open_calls:
            if self._cancel_falls_on(call):
                self._cancel(call)
        self._watch_loop(self._loop)

    def _finish_giving_cancel(self, asked_before: list[Invocation]) -> None:
        """Only calls made from now on are clean-up. asyncio leaves some branches uncancelled."""
        for call in asked_before:
            if call.state < READY and not call.cancel_requested and self._is_cancellable(call):
                call.by_cancel = True
                self._cancel(call)
        self._asked_before_cancel, self._cancel_holds, self._recheck = None, False, True

    def _may_start_after_cancel(self, call: Invocation) -> bool:
        """Whether a call may start in a cancelled run. If not, this has moved it."""
        if call.inside_effect:
            return True
        chain = [call, *call.frame.outwards()]
        top = chain[-1]
        is_let_on = self._cancel_falls_on(top) or (top.precedes_cancel and self._cancel_owed)
        if is_let_on and self._ahead_of_added_step(top):
            return True
        if self._cancel_holds and not call.blocks_loop:
            self._enter_passive_state(call, BLOCKED)
            return False
        if self._cancel_falls_on(call):
            self._cancel(call)
        elif top.blocking and self._cancel_falls_on(top) and not top.passed_cancel_on:
            for each in reversed(chain):
                self._cancel(each)
            top.passed_cancel_on = True  # Once only, so that its `finally` block can make calls.
        if call.cancel_requested and self._is_cancellable(call):
            self._record_cancellation(call)
        return call.state is DECIDING

    # Suspending, parking and ending.

    def _is_busy(self) -> bool:
        """Whether any body can move. One that only waits for the calls inside it cannot."""
        calls = self._calls
        return bool(
            calls[COMMITTING]
            or calls[WORKING]
            or calls[DELAYED]
            or any(not (call.body and call.body.calls) for call in calls[RUNNING])
            or any(call.frame.owner for call in calls[READY])
            or any(call.inside_effect for call in calls[HELD])
        )

    def _is_still(self) -> bool:
        awaits_limits = self._reading_limits or self._durable < self._limits_seq
        return not (self._calls[READY] or self._cancel_holds or awaits_limits or self._is_busy())

    def _has_come_to_rest(self) -> bool:
        """Whether there is something to decide, once the task is known to have settled."""
        if self.ending:
            return not (self.unwinding or self._is_busy())
        if self._calls[STUCK] or self._calls[DIVERGED]:
            return self._is_still()
        return self._idle_since is None and self.phase is Phase.RUNNING and self.is_idle()

    def _stop_if_at_rest(self) -> None:
        if not self._has_come_to_rest():
            return
        if self.ending:
            self._unwind()
        elif stuck := self._calls[STUCK] or self._calls[DIVERGED]:
            self._end(self._reason_to_park(next(iter(stuck))))
        else:
            if self.history.suspect and not self.history.idle:
                self._append(entry.Idle())
            self._idle_since = self._monotonic()
            self._set_timer(LINGER_S)

    def _reason_to_park(self, call: Invocation) -> entry.Parked:
        if call.state is STUCK and call.parking:
            return call.parking
        if missed := self._approvals_before(call):
            return endings.missed_approvals(self.history, missed, call)
        name = call.definition.name
        recorded = {stored for group in self._could_repeat(call) for stored in group}
        if not recorded:
            return endings.effect_in_past(call, [*self._gone_past(call)][-1])
        in_order = sorted(recorded, key=lambda stored: (stored.name != name, stored.number))
        return endings.divergence(self.history, call, in_order)

    def _replay_s(self) -> float:
        """A generous guess at how long it takes to resume this run."""
        return RESUME_S + RESUME_PER_CALL_S * len(self.history.calls)

    def _is_soon(self, time: float | None) -> bool:
        return time is not None and time - self._now() < self._replay_s()

    def _suspend_if_idle(self, idle_for: float) -> None:
        if not self.is_idle():
            self._idle_since = None
        elif idle_for < LINGER_S:
            self._set_timer(LINGER_S - idle_for)
        elif self._is_soon(self.wake_at()) or self.has_own_timer() or self._awaits_approval_ask():
            # The task gets a whole pause after its timer, which may fire just before the next look.
            self._idle_since = self._monotonic() + LINGER_S
            self._set_timer(LINGER_S)
        else:
            self._suspend(entry.Waiting(wake_at=self.wake_at(), accept=self._dropped_waits()))

    def _awaits_approval_ask(self) -> bool:
        """Whether replay may yet ask for an approval that it seems to have missed."""
        missed = self.approvals.missed()
        return bool(missed) and not self._has_stood_still(STANDSTILL_S, [self.root], missed[0])

    def _dropped_waits(self) -> list[int]:
        """The waits that new code no longer asks for. Nobody should be asked to answer those."""
        if self._has_stayed:
            return []
        live = {call.stored for call in self.live_calls()}
        held = {call.stored for call in self._calls[WAITING] if call.needs}
        return [
            call.number
            for call in self.history.open_calls()
            if call.wait and call not in live and held.isdisjoint(call.ancestors())
        ]

    def _suspend(self, waiting: entry.Waiting) -> None:
        calls = len(self.history.calls)
        # Services would go on writing, with no checkpoint to come.
        may_stay = self._may_stay and not self.history.services
        may_stay &= not any(call.needs for call in self._calls[RUNNING])  # That frees their places.
        if calls < STAY_MIN_CALLS or not may_stay or self.approvals.missed():
            return self._end(waiting)
        self._save_spending([*self._calls[RUNNING]])
        for call in [*self._unannounced]:
            self._announce(call)
        self._append(waiting)
        self.phase, self._has_stayed = Phase.SUSPENDED, True
        self._leave_at = self._monotonic() + min(calls * STAY_PER_CALL_S, STAY_MAX_S)
        self._actions.append(do.FreeSlot())
        return self._set_timer(MAX_TIMER_S)

    def _tick_while_suspended(self, now: float) -> None:
        until_due = (self.wake_at() or math.inf) - self._now()
        if now >= self._leave_at:
            self._unwind()
        elif until_due <= 0 or self.history.status == "queued":
            # If its worker stays full for longer than a replay takes, another can do better.
            self._leave_at = min(self._leave_at, now + self._replay_s())
            self._actions.append(do.ClaimSlot())
            self._set_timer(SLOT_RETRY_S)
        else:
            self._set_timer(until_due)

    def _end(self, ending: entry.StatusEntry, error: BaseException | None = None) -> None:
        """Chooses the run's next status, unless one has been chosen, and lets no new call start."""
        if self.phase is Phase.SUSPENDED:
            self._unwind()
        if self.ending:
            return None
        at_rest = isinstance(ending, entry.Done | entry.Continued | entry.Failed | entry.Waiting)
        if at_rest and not self.history.cancelling and (missed := self.approvals.missed()):
            ending, error = endings.missed_approvals(self.history, missed), None
        self.phase, self.ending, self.error = Phase.ENDING, ending, error
        self._schedule_delivery(self.root)
        if isinstance(ending, entry.Queued) and ending.cause == "crash":
            return self._unwind()
        if not isinstance(ending, entry.Queued | entry.Waiting | entry.Parked):
            self._cancel_top_level_calls()
        self._advance_all([call for call in self._calls[DELAYED] if not call.inside_effect])
        for call in [call for call in self.live_calls() if call.blocks_loop]:
            if DECIDING < call.state <= STUCK and call.state is not DELAYED:
                self._abandon(call)
        return None

    def _unwind(self) -> None:
        """A suspended task that stirs by itself comes here too, and is replayed when next due."""
        if self.unwinding:
            return
        if self.phase is Phase.SUSPENDED:
            self.ending = self.history.status_entry
        else:
            self._write_last_entries()
        self.phase, self.unwinding = Phase.UNWINDING, True
        self._unannounced.clear()
        for call in [*self.live_calls()]:
            if call.state is RUNNING:
                self._actions.append(do.InterruptBody(call))
            elif call.state not in (CLOSING, DELIVERED) and not self._has_file_job(call):
                self._abandon(call)
        self._actions.append(do.UnwindTask())

    def _has_file_job(self, call: Invocation) -> bool:
        return call.state is WORKING and self._files_holder is call

    def _write_last_entries(self) -> None:
        self._save_spending([*self.live_calls()])
        if not isinstance(self.ending, entry.Done | entry.Continued):
            return
        if any(call.stored and call.stored.asks for call in self.live_calls()):
            self.ending = entry.Parked(reason="in_doubt")  # The task did not wait; someone must.
            return
        # A signal that was taken for the task, but never reached it, is still unread.
        for call in self.history.calls.values():
            taken_at = call.signal and not call.parent and call.record and call.record.checkpoint
            if taken_at and (taken_at > self.root.position or taken_at in self.root.turns):
                self._append(entry.Cancellation(name=call.name, call=call.number))


def _topic(call: Invocation) -> tuple[str | None, str | None]:
    assert call.wait
    return call.wait.signal, call.wait.child


def _was_cleared(call: Invocation) -> bool:
    """Whether an earlier pass made this very call, so that making it again repeats no other."""
    stored = call.stored
    if stored is None or stored.record is None:
        return bool(stored and stored.cleared)
    # In place of a cancelled change, the body may have gone on to make another.
    return bool(call.frame.owner) and not (stored.cancellation and stored.role in CHANGES)


def _frames_around(call: Invocation) -> list[Frame]:
    return [call.frame, *(outer.frame for outer in call.frame.outwards())]


def _pasts_around(frame: Frame, reached: int) -> Iterator[tuple[Past, int]]:
    """Yields each frame's past, with the position of a point in it, innermost first.

    An outer frame counts only while the call around the point is itself new code's.
    """
    while True:
        if frame.past:
            yield frame.past, reached
        outer = frame.owner
        if outer is None or (outer.stored and not outer.stored.off_path):
            return
        frame, reached = outer.frame, outer.asked_after


def _time_to_cancel_again(turn: object) -> float | None:
    """For a replayed cancellation that the task has yet to repeat, how long that may take."""
    if isinstance(turn, Invocation) and not turn.cancel_requested:
        record = turn.record
        if isinstance(record, entry.Cancellation) and not record.by_cancel:
            return record.after
    return None


def _inner_failures(call: Invocation, error: Exception) -> list[int]:
    """The inner calls whose failures ended an attempt. The next attempt runs them again."""
    failed = failure_origin.failed_calls(error, call.stored) if call.stored else ()
    return [inner.number for inner in failed]


def _says_not_done(error: Exception) -> bool:
    """A `NotDone` that comes from a call inside the effect speaks only for that call."""
    return isinstance(error, NotDone) and failure_origin.call_of(error) is None
