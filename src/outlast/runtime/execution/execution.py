"""The scheduler's driver: it reports events, and carries out the actions that follow.

Events come from the task's threads and loops, the store's writer, the timer thread and the worker.
All of them go through `Execution.report`, under one lock. No action blocks, and only bodies and
deliveries need an event loop to turn, since a `def` step may be holding it.

To follow a call, start at `Execution.call`. It asks the scheduler, and waits. `_HANDLERS`, at the
end of this file, names the method that carries out each action: `StartBody` leads to `_attempt`,
`Append` to the journal, and `Deliver` wakes the caller, which returns `_value_of` the call.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import queue
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar, TypeVarTuple, cast

from outlast.runtime.concurrency import threads
from outlast.runtime.concurrency.event_loop import (
    SteadyTask,
    adapter_of,
    current_activity,
)
from outlast.runtime.concurrency.outages import retry_while_store_is_down
from outlast.runtime.concurrency.tasks import is_in_io
from outlast.runtime.concurrency.waiting import Unwind, block, running_loop, soon, wake
from outlast.runtime.declaring.definition import Definition
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.declaring.task import Task
from outlast.runtime.encoding.function_codecs import codecs_of
from outlast.runtime.execution import bodies
from outlast.runtime.execution.admissions import Admissions
from outlast.runtime.execution.branches import BranchingFrame, current_branch
from outlast.runtime.execution.files import Files
from outlast.runtime.journal import Journal
from outlast.runtime.requests.answering import answer_requests
from outlast.runtime.requests.descendants import ChildrenLeftBehind
from outlast.runtime.requests.reports import report_on
from outlast.runtime.scheduling import actions as do
from outlast.runtime.scheduling import endings, failure_origin, invocation
from outlast.runtime.scheduling.invocation import CapturedFiles, ChildStatus, Outcome, OwnWork
from outlast.runtime.scheduling.scheduler import DELIVERED, Phase, Scheduler
from outlast.runtime.settings import Settings
from outlast.runtime.tracing import Trace
from outlast.state import entries, failure
from outlast.state.allowances import Admission
from outlast.state.data import thaw
from outlast.state.errors import BadValue, StoreError, UsageError
from outlast.state.request import Request
from outlast.state.scopes import CallsByScope
from outlast.store.blobs import Staged
from outlast.store.rows import AttachedWrite

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

Point = Literal["before", "after-intent", "after-body", "frozen", "after-commit"]

current_scope = contextvars.ContextVar[tuple[str, ...]]("outlast_scope", default=())


class Attachments(NamedTuple):
    """What commits together with a call's result."""

    staged: Sequence[Staged]
    writes: Sequence[AttachedWrite]


class Frame(BranchingFrame):
    """A frame, with the execution that it is part of, and the timers and threads of its code."""

    execution: Execution
    owner: Caller | None
    task: asyncio.Task[Any] | None = None
    """The task that is inside its body. Nowhere else is it safe to cancel that task."""
    interrupted = False
    """The scheduler has had that task cancelled."""
    expects: entries.Expected | None = None
    """The tool calls that a model's reply asks for."""
    staged: Staged | None = None
    writes: Sequence[AttachedWrite] = ()
    """With `staged`, what the body has given to commit together with its result."""
    by_scope: CallsByScope | None = None

    def __init__(self, execution: Execution, owner: Caller | None = None) -> None:
        invocation.Frame.__init__(self, owner)
        self.execution = execution

    def new_call(
        self, definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any], *, blocks: bool
    ) -> Caller:
        """Describes a call that this frame's code makes. `Execution.call` then makes it."""
        function = definition.function
        _ = codecs_of(function).returns  # A bad annotation is refused before the body can run.
        named = function.named(args, kwargs)
        scope, loop = current_scope.get(), running_loop()
        call = Caller(self, definition, named, scope, loop, blocks, args=args, kwargs=kwargs)
        if current_branch.get():
            call.branch = self.branch
        return call

    def outwards(self) -> Iterator[Caller]:
        return cast(Iterator[Caller], super().outwards())

    def may_time_out(self) -> bool:
        return self.execution.report(self.execution.scheduler.may_time_out, self)

    def own_work(self) -> list[OwnWork]:
        now = time.monotonic()
        work = [OwnWork("timeout" if t.is_timeout else "sleep", *t[:2]) for t in self.timers()]
        on_a_thread = (
            self.owner.blocking if self.owner else not self.execution.scheduler.task_is_async
        )
        if self.jobs and len(self.jobs) + on_a_thread > sum(call.blocking for call in self.calls):
            work.append(OwnWork("thread", now, now))  # One of its threads is not in a call.
        if not adapter_of(self.execution.loop).is_wrapped:
            work.append(OwnWork("timeout", now, now))  # There may be one, so the run stays.
        return work

    def is_busy(self, limit: float) -> bool:
        main = self.task if self.owner else self.execution.root
        tasks = filter(None, (main, *self.started_tasks()))
        return super().is_busy(limit) or any(map(is_in_io, tasks))


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class Caller(invocation.Invocation):
    """The driver's `Invocation`, with what it takes to run the body and to wake the caller."""

    if TYPE_CHECKING:
        frame: Frame = field(kw_only=False)
        body: Frame | None = None

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    context: contextvars.Context = field(init=False)
    task: SteadyTask | None = None
    """The task that runs the body. The event loop would not keep it alive."""
    waiter: asyncio.Future[None] | None = None
    cancel_args: tuple[Any, ...] = ()
    """Of the caller's `CancelledError`. anyio knows its own cancellations by their message."""
    mailbox: queue.SimpleQueue[bool] = field(init=False)
    """For a thread: True to run the body, and False once the call is delivered."""


class Probe:
    """The places where a drill, or a worker's metrics, reach into an execution."""

    def recovered(self, recovery: entries.Recovery) -> None:
        """A run goes on here after a worker left it unfinished, and that is on record."""

    def asked(self, call: Caller) -> None:
        """The task has asked for a call, whether or not it is recorded."""

    def reach(self, call: Caller, point: Point) -> None:
        """A call that is not recorded has come to a boundary."""

    def waits(self, call: Caller) -> None:
        """A call has begun a durable wait. This holds the lock, so it must not block."""

    def body(self, call: Caller) -> Callable[..., Any]:
        """What to run for the attempt that is starting."""
        return call.definition.function.fn

    def new_key(self, call: Caller) -> str:
        return str(uuid.uuid4())


class Slots(Protocol):
    """A worker's room for runs. Either method may be called from any thread."""

    def free_slot(self, id: str) -> bool:
        """Whether a suspended run may stay in memory. Its slot is free if so."""

    def claim_slot(self, id: str) -> bool:
        """Whether a suspended run may go on. It has a slot again if so."""


class Execution:
    """A worker's time with one run. `lifecycle.execute` takes it from start to end."""

    def __init__(
        self,
        journal: Journal,
        task: Task[..., Any],
        settings: Settings,
        registry: TaskRegistry,
        probe: Probe | None = None,
        slots: Slots | None = None,
    ) -> None:
        self.journal, self.task, self.settings, self.registry = journal, task, settings, registry
        self.store, self.history, self.lock = journal.store, journal.history, journal.lock
        self.probe, self._slots = probe, slots
        self.now, self.monotonic = self.store.now, time.monotonic
        self.new_key = (probe or Probe()).new_key
        self.loop = asyncio.get_running_loop()
        self._adapter = adapter_of(self.loop)
        self.files = Files(journal, settings)
        self.admissions = Admissions(journal, governed=not registry.is_for_one_run)
        self.frame, secrets = Frame(self), self.files.supplies.secrets
        self.scheduler = Scheduler(
            self.history,
            self,
            self.frame,
            self.loop,
            task_is_async=task._function.is_async,
            lease_s=settings.lease,
            has_parent=journal.lease.run.parent is not None,
            dry=journal.dry,
            secrets=lambda: secrets.values,
        )
        self.trace: Trace | None = None
        self.root: asyncio.Task[None] | None = None
        """The asyncio task that runs the user's task."""
        self.children_left_behind: ChildrenLeftBehind | None = None
        """Worked out for the first new child."""
        self.spawned: dict[str, bytes] = {}
        """By ID, a digest of the job of each child that this execution has spawned."""
        self.unwinding = Future[None]()
        self.emptied = Future[None]()
        """Set once the execution is unwinding, and no call is left."""
        self._pid = os.getpid()
        self.deciding_thread: int | None = None
        """The thread that is inside the scheduler, which may run a retry rule or a validator."""
        self._todo: deque[do.Action] = deque()
        self._reads = threads.JobQueue()
        journal.on_commit = lambda seq, limits: self.report(self.scheduler.committed, seq, limits)
        journal.on_error, journal.wants_limits = self._lose_journal, self.scheduler.has_limits

    @property
    def ending(self) -> entries.StatusEntry | None:
        return self.scheduler.ending

    @property
    def error(self) -> BaseException | None:
        return self.scheduler.error

    def report(self, event: Callable[[*Ts], T], *args: *Ts) -> T:
        """Gives the scheduler an event, by calling that method of it, and acts on what follows."""
        with self.lock:
            self.deciding_thread = threading.get_ident()
            try:
                answer = event(*args)
                actions = self.scheduler.take_actions()
            finally:
                self.deciding_thread = None
            # A handler may report an event too, and that one's actions must follow these.
            todo = self._todo
            todo += actions
            while todo:
                action = todo.popleft()
                _HANDLERS[type(action)](self, action)
            if self.journal.next_commit:
                self.journal.flush()
        return answer

    def _lose_journal(self, error: BaseException) -> None:
        self.abort(error)
        self.force()  # Nothing more can commit, so there is no call to wait for.

    # For the worker, from any thread.

    def drain(self) -> None:
        self.report(self.scheduler.drain, self.settings.grace)

    def force(self) -> None:
        self.report(self.scheduler.force)

    def abort(self, error: BaseException, call: Caller | None = None) -> None:
        self.report(self.scheduler.abort, error, call)

    def tick(self) -> None:
        if self.scheduler.has_unannounced_calls():
            self.report(self.scheduler.announce_slow_calls)
        if self.admissions.has_starts_to_date:
            with self.lock:
                self.admissions.date_starts()

    def offer_places(self, called: Mapping[str, float]) -> None:
        """Tells the calls that have these tickets when to ask for a place again."""
        with self.lock:
            for ticket, at in called.items():
                if call := self.admissions.in_line.get(ticket):
                    self.report(self.scheduler.place_offered, call, at)

    def answer(self, requests: list[Request]) -> None:
        with self.lock:
            # Once it has an ending, an answer must follow that entry, or a wake-up could be lost.
            if self.ending or self.journal.dry or self.root is None:
                return
            known = len(self.history.entries)
            goes_on = answer_requests(self.journal, requests, executing=True)
            self.report(self.scheduler.requests_answered, self.history.entries[known:])
            if not goes_on:
                self.report(self.scheduler.stop, self.settings.grace)

    # For built-in calls.

    async def use_store(self, work: Callable[[], T], *, slow: bool = False) -> T:
        """A lasting error stops the run. It is no call's failure, for the task to catch."""
        try:
            return await retry_while_store_is_down(self.store, work, self.unwinding.done, slow=slow)
        except StoreError as error:
            frame = cast(Frame | None, current_activity.get())
            with self.lock:
                self.abort(error)
                for call in frame.outwards() if frame else ():
                    call.abandoned = True
            raise Unwind from error

    async def catch_up(self) -> None:
        """Answers whatever was sent to the run before now."""
        if not self.journal.dry:
            self.answer(await self.use_store(self.read_inbox))

    def read_inbox(self) -> list[Request]:
        return self.store.inbox.requests(self.journal.lease.run)

    # Making a call. `def` and `async def` differ only in how the caller waits.

    def call_blocking(self, call: Caller) -> Any:
        """Makes a call for a thread, which also runs the body whenever that is to start."""
        call.mailbox = queue.SimpleQueue()
        self._ask(call)
        while call.mailbox.get():
            block(self._attempt(call))
        return self._value_of(call)

    async def call(self, call: Caller) -> Any:
        """Makes a call, and returns its result or raises its failure.

        This never suspends for a `blocking` caller, which drives the coroutine on its own thread.
        """
        if call.blocking:
            return self.call_blocking(call)
        call.context = contextvars.copy_context()
        self._ask(call)
        while call.state is not DELIVERED:
            call.waiter = asyncio.Future(loop=call.loop)
            try:
                await call.waiter
            except asyncio.CancelledError as error:
                frame, call.cancel_args = call.frame, error.args
                if self.scheduler.unwinding or frame.closed or (self.ending and not frame.owner):
                    raise
                self.report(self.scheduler.cancel, call)
        return self._value_of(call)

    def _ask(self, call: Caller) -> None:
        if call.loop is not self.loop and call.loop:
            adapter_of(call.loop)
        with self.lock:
            self.scheduler.identify(call)
            if self.probe:
                self.probe.asked(call)
        if self.probe and call.record is None:
            self._reach(call, "before")
        self.report(self.scheduler.ask, call)

    def _reach(self, call: Caller, point: Point) -> None:
        """Tells the probe of a boundary. If the probe raises, the call is unwound."""
        assert self.probe
        try:
            self.probe.reach(call, point)
        except BaseException as error:
            if not isinstance(error, Unwind):
                self.abort(error)
            call.abandoned = True

    def _value_of(self, call: Caller) -> Any:
        """Returns the result of a delivered call, or raises its failure or cancellation."""
        record, fresh = call.record, call.outcome
        call.body = call.task = None  # They refer back to it, and a cycle is slow to free.
        if self.probe and record and not call.replayed:
            self._reach(call, "after-commit")
        if record is None or call.abandoned or self.scheduler.unwinding:
            raise Unwind
        if isinstance(record, entries.Cancellation):
            raise asyncio.CancelledError(*call.cancel_args)
        try:
            if isinstance(record, entries.Result):
                function = call.definition.function
                return (
                    fresh.result.value
                    if fresh and fresh.result
                    else codecs_of(function).load_result(record)
                )
            error = failure.rebuild(thaw(record.value))
        except (BadValue, StoreError) as unreadable:
            # Not the task's to catch: it would go down a path that it did not take before.
            self.abort(unreadable, call)
            raise Unwind from None
        failure_origin.mark(error, call.stored)
        raise error from (fresh.error if fresh else None)

    # Running a body.

    def _start_body(self, action: do.StartBody) -> None:
        call: Caller = action.call
        if call.blocking:
            call.mailbox.put(True)
        elif call.loop is running_loop():
            self._start_task(call)
        else:
            soon(call.loop, self._start_task, call)

    def _start_task(self, call: Caller) -> None:
        # A task of its own lets an effect go on when its caller is cancelled.
        context = call.context.copy()
        call.task = SteadyTask(self._attempt(call), loop=call.loop, name="outlast", context=context)

    async def _attempt(self, call: Caller) -> None:
        """Runs the call's body once, and reports its start and its end to the scheduler."""
        frame = Frame(self, call)
        if not self.report(self.scheduler.body_started, call, frame):
            return
        try:
            if self.trace and not call.definition.query:
                outcome = await self.trace.attempt(call, self._run_body(call, frame))
            else:
                outcome = await self._run_body(call, frame)
        except GeneratorExit:
            raise
        except BaseException as error:
            if os.getpid() != self._pid:
                bodies.exit_forked_child(error)
            if not isinstance(error, asyncio.CancelledError):
                self.abort(error)
            outcome = Outcome(how="unwound")
        if frame.jobs and (call.inside_effect or call.definition.effect or frame.has_files()):
            # A body that returns may mean to leave work in a pool, such as a client's own upkeep.
            all_pools = outcome.result is None or frame.has_files()
            self.report(self.scheduler.body_exited, call)
            outcome.left_running = not await bodies.wait_for_threads(
                call.definition, frame.jobs, all_pools
            )
        if self.probe and outcome.how != "unwound" and not call.reconciling:
            self._reach(call, "after-body")
        outcome.expects = frame.expects
        if frame.writes or frame.staged:
            outcome.attachments = Attachments([*filter(None, [frame.staged])], frame.writes)
        self.report(self.scheduler.body_ended, call, outcome)

    async def _run_body(self, call: Caller, frame: Frame) -> Outcome:
        """Calls the user's function, or its `reconcile` hook, with `frame` as the current one."""
        definition, hook = call.definition, call.reconciling and call.definition.reconcile
        if self.probe and definition.effect and not hook:
            self._reach(call, "after-intent")
            if call.abandoned or self.scheduler.unwinding:
                return Outcome(how="unwound")
        fn = hook or (self.probe.body(call) if self.probe else definition.function.fn)
        work = partial(fn, *call.args, **call.kwargs)
        inside = current_activity.set(frame)
        scope = current_scope.set(()) if call.scope else None
        if call.needs:
            self._note_body_began(call)
        try:
            if call.blocking:
                return bodies.run_blocking(definition, work, bool(hook))
            frame.task = call.task
            outcome = await bodies.run_awaiting(definition, work, bool(hook))
        finally:
            frame.task = None
            current_activity.reset(inside)
            if scope:
                current_scope.reset(scope)
        from_outside = outcome.how == "cancelled" and not frame.interrupted
        if from_outside and call.task and call.task.cancelling():
            if call.loop is not self.loop:
                raise UsageError("The task cancelled one of outlast's own tasks.")
            self.drain()  # The application is cancelling all of its tasks.
            outcome.how = "unwound"
        return outcome

    def _note_body_began(self, call: Caller) -> None:
        with self.lock:
            self.admissions.body_began(call)

    def _interrupt_body(self, action: do.InterruptBody) -> None:
        call: Caller = action.call
        if call.blocking and call.has_files:
            self.files.stop_commands()
        elif call.body and not call.blocking:
            soon(call.loop, _interrupt, call.body)

    # The other actions.

    def _append(self, action: do.Append) -> None:
        self.journal.write(action.entry)
        if action.attachments:
            self.journal.attach(*action.attachments)

    def _deliver(self, action: do.Deliver) -> None:
        call: Caller = action.call
        if call.blocking:
            call.mailbox.put(False)
        elif call.loop is running_loop():
            _wake(call)
        else:
            soon(call.loop, _wake, call)
        if self.scheduler.unwinding:
            self._note_if_empty()

    def _ask_for_place(self, action: do.AskForPlace) -> None:
        def decided(answer: Future[Admission]) -> None:
            with self.lock:
                if error := answer.exception():
                    return self.abort(error, action.call)
                self.admissions.answered(action.call, answer.result())
                return self.report(self.scheduler.admission_decided, action.call, answer.result())

        self.admissions.ask(action.call, action.needs).add_done_callback(decided)

    def _leave_place(self, action: do.LeavePlace) -> None:
        self.admissions.leave(action.call, action.admission)

    def _note_wait(self, action: do.NoteWait) -> None:
        if self.probe:
            self.probe.waits(action.call)

    def _watch_loop(self, action: do.WatchLoop) -> None:
        adapter = self._adapter if action.loop is self.loop else adapter_of(action.loop)
        adapter.when_settled(partial(self.report, self.scheduler.settled, action.loop))

    def _set_timer(self, action: do.SetTimer) -> None:
        threads.call_later(action.seconds, partial(self.report, self.scheduler.tick))

    def _cancel_task(self, _: do.CancelTask) -> None:
        assert self.root
        self.root.cancel()  # This action follows `settled`, so it is on the task's own loop.

    def _free_slot(self, _: do.FreeSlot) -> None:
        if self._slots and not self._slots.free_slot(self.journal.lease.run.id):
            self.force()

    def _claim_slot(self, _: do.ClaimSlot) -> None:
        if self.scheduler.phase is not Phase.SUSPENDED:
            return
        if self._slots is None or self._slots.claim_slot(self.journal.lease.run.id):
            self.report(self.scheduler.resume, self.beginning())

    def beginning(self) -> entries.Began:
        worker = self.journal.lease.worker
        return endings.beginning(self.history, self.now(), worker, **self.task._describe())

    def _unwind_task(self, _: do.UnwindTask) -> None:
        self.files.stop_commands(later_ones_too=True)
        self.unwinding.set_result(None)
        self._note_if_empty()

    def _note_if_empty(self) -> None:
        if not (self.emptied.done() or any(self.scheduler.live_calls())):
            self.emptied.set_result(None)

    # Jobs, which run on outlast's own threads.

    def _open_files(self, action: do.OpenFiles) -> None:
        self._start_job(action.call, partial(self.files.open_for, action.call))

    def _capture_files(self, action: do.CaptureFiles) -> None:
        call: Caller = action.call

        def capture() -> tuple[CapturedFiles, list[Staged]]:
            files = self.files.capture()
            if self.probe and self.files.sandboxes.services.alive():
                self._reach(call, "frozen")
            return files

        def captured(capture: tuple[CapturedFiles, list[Staged]]) -> None:
            files, staged = capture
            attachments = Attachments(staged, call.body.writes if call.body else ())
            self.scheduler.files_captured(call, files, attachments)

        self._start_job(call, capture, captured)

    def _close_files(self, action: do.CloseFiles) -> None:
        self._start_job(action.call, partial(self.files.end_call, action.changes))

    def _read_inbox(self, action: do.ReadInbox) -> None:
        self._start_job(action.call, lambda: block(self.catch_up()), in_order=True)

    def _look_up_child(self, action: do.LookUpChild) -> None:
        seen = partial(self.scheduler.child_seen, action.call)
        read = partial(self._child_status, action.call.wait.child)
        self._start_job(action.call, read, seen, in_order=True)

    def _child_status(self, id: str) -> ChildStatus:
        run = self.store.run(id)
        if run is None or run.status not in ("done", "failed", "cancelled", "parked"):
            return ChildStatus(exists=run is not None)
        report = report_on(self.store, run)
        return ChildStatus(True, report.history.status_entry, report.fix())

    def _read_limits(self, action: do.ReadLimits) -> None:
        read = partial(self.store.families.limits, self.journal.lease.run.key)
        self._start_job(None, read, partial(self.scheduler.limits_read, action.seq), in_order=True)

    def _start_job(
        self,
        call: Caller | None,
        work: Callable[[], T],
        event: Callable[[T], None] | None = None,
        in_order: bool = False,
    ) -> None:
        """Reports what `work` gives to `event`. Jobs that are `in_order` share one thread."""

        def job() -> None:
            try:
                result = block(self.use_store(work, slow=not in_order))
            except BaseException as error:
                self.abort(error, call)
            else:
                if event:
                    self.report(event, result)
                elif call:
                    self.report(self.scheduler.job_done, call)

        contextvars.Context().run(self._reads.submit if in_order else threads.submit, job)


def _wake(call: Caller) -> None:
    if call.waiter and call.state is DELIVERED:
        wake(call.waiter)


def _interrupt(body: Frame) -> None:
    if body.task:
        body.interrupted = True
        body.task.cancel()


_HANDLERS: dict[type, Callable[[Execution, Any], None]] = {
    do.Append: Execution._append,
    do.StartBody: Execution._start_body,
    do.InterruptBody: Execution._interrupt_body,
    do.Deliver: Execution._deliver,
    do.AskForPlace: Execution._ask_for_place,
    do.LeavePlace: Execution._leave_place,
    do.NoteWait: Execution._note_wait,
    do.OpenFiles: Execution._open_files,
    do.CaptureFiles: Execution._capture_files,
    do.CloseFiles: Execution._close_files,
    do.ReadInbox: Execution._read_inbox,
    do.LookUpChild: Execution._look_up_child,
    do.ReadLimits: Execution._read_limits,
    do.WatchLoop: Execution._watch_loop,
    do.SetTimer: Execution._set_timer,
    do.CancelTask: Execution._cancel_task,
    do.FreeSlot: Execution._free_slot,
    do.ClaimSlot: Execution._claim_slot,
    do.UnwindTask: Execution._unwind_task,
}
