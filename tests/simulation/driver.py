"""A driver for the real scheduler and journal, on virtual time.

It reports events in the order that `runtime/execution/` does, and must change when that changes.
"""

import functools
import itertools
import math
from contextlib import contextmanager
from functools import partial

from outlast.runtime.declaring.definition import Definition
from outlast.runtime.declaring.function import Function
from outlast.runtime.declaring.retry import Retry
from outlast.runtime.encoding.function_codecs import codecs_of
from outlast.runtime.journal import Journal
from outlast.runtime.requests.answering import answer_inbox, answer_requests
from outlast.runtime.requests.descendants import copies_for_child
from outlast.runtime.scheduling import actions as do
from outlast.runtime.scheduling import endings, failure_origin, invocation
from outlast.runtime.scheduling.invocation import (
    CapturedFiles,
    ChildStatus,
    Outcome,
    OwnWork,
    State,
    Wait,
)
from outlast.runtime.scheduling.scheduler import Phase, Scheduler
from outlast.state import entries
from outlast.state.data import freeze, thaw
from outlast.state.errors import LeaseLost
from outlast.state.snapshot import Snapshot
from tests.simulation import tasks
from tests.simulation.application import ERRORS, Application, Context
from tests.simulation.tasks import Cancelled, Future, Loop, Task

LEASE_S = 2.0
UNWIND_S = 1.0
FOREIGN_POLL_S = 5.0
JOB_TIMES = (0.0002, 0.003, 0.04)

_ERRORS_BY_NAME = {error.__name__: error for error in ERRORS}


class Unwind(Cancelled):
    pass


class Frame(invocation.Frame):
    task = None
    """The task that is inside its body."""
    writes = ()

    def __init__(self, clock, owner=None):
        super().__init__(owner)
        self._clock, self._timers = clock, []

    @property
    def key(self):
        return self.owner.stored.key

    def own_work(self):
        """As in the runtime, a timer that a blocked loop has missed soon stops counting."""
        return [timer for timer in self._timers if timer.until > self._clock.now - 1]

    @contextmanager
    def timer(self, kind, seconds):
        timer = OwnWork(kind, self._clock.now, self._clock.now + seconds)
        self._timers.append(timer)
        try:
            yield
        finally:
            self._timers.remove(timer)


class Caller(invocation.Invocation):
    waiter = None
    ticket = None
    must_run = False
    """For a thread: its body is to run."""
    given_at = None
    """The checkpoint of the record that its caller got."""


class KnownLimit(BaseException):
    """Ends a scenario in which a `def` call, inside an `async` one, held up the replay or the
    place that it was waiting for. The run parks or the call fails, as docs/guarantees.md says.
    """


class Execution:
    """One worker process, from the lease that it takes to the lease that it lets go."""

    def __init__(self, simulation, run, interruption=None):
        self._simulation, self.run = simulation, run
        self._store, self._random = simulation.store, simulation.random
        self.process = tasks.Process(simulation.clock)
        self.loop = Loop(self.process)
        self.lease = self._store.claim(run, simulation.new_name(), self.process, interruption)
        self.now = self.monotonic = self._store.now
        self.grace = self._random.choice((0.01, 0.5, 5))
        self.program = run.program
        self.scheduler = self._root = self.files = None
        self._places, self._in_line, self._polling = self._store.places, {}, False
        self._announcing = False
        self._unwinding = Future(self.loop)
        Task(self.loop, self._hold())

    # From the lease taken to the lease let go.

    async def _hold(self):
        journal = self.journal = Journal(self._store, self.lease)
        answer_inbox(journal)
        history = self.history = journal.history
        is_due = history.wake_at is not None and history.wake_at <= self.now()
        is_due |= history.status == "waiting" and self._places.called_at(self.run) <= self.now()
        if history.status == "queued" or is_due:
            await self._execute()
        await self._durable(journal.append(release=True))
        self._simulation.left(self)

    async def _execute(self):
        self.frame = Frame(self.process.clock)
        self.scheduler = Scheduler(
            self.history,
            self,
            self.frame,
            self.loop,
            task_is_async=self.run.program.is_async,
            lease_s=LEASE_S,
            has_parent=self.run.parent is not None,
        )
        self.journal.on_commit = partial(self.report, self.scheduler.committed)
        self.journal.on_error = self._lose_journal
        self.journal.wants_limits = self.scheduler.has_limits
        await self._durable(self.journal.append(self._beginning()))
        if not self._unwinding.done:
            self._root = Task(self.loop, self._run_task())
            self.report(self.scheduler.requests_answered, [])
            self.poll_inbox()
        await self._unwinding
        if self._root:
            self._root.cancel()
            await self._wait_until(lambda: self._root.done)
        await self._wait_until(lambda: not any(self.scheduler.live_calls()))
        await self._release()

    async def _wait_until(self, condition):
        end, seconds = self.now() + UNWIND_S, 0.001
        while not condition() and self.now() < end:
            await tasks.sleep(self.loop, seconds)
            seconds *= 2

    async def _release(self):
        journal, ending = self.journal, self.scheduler.ending
        if (error := self.scheduler.error) and not isinstance(error, ERRORS):
            raise error
        left = self.scheduler.live_calls()
        ending.may_act |= any(c.definition.effect and c.state is State.RUNNING for c in left)
        inbox = self._store.requests(self.run)
        requests = [*itertools.takewhile(lambda request: request.verb != "rewind", inbox)]
        await tasks.sleep(self.loop, self._random.choice(JOB_TIMES))
        with journal.together():
            if isinstance(ending, entries.Continued):
                journal.append(*self.history.carry_over(ending))
            if not ending.seq:
                journal.append(ending)
            journal.attach((), ()).still_in_line = [*self._in_line]
            answer_requests(journal, requests)
            released = journal.append(release=True)
        await self._durable(released)

    async def _durable(self, receipt):
        future = Future(self.loop)
        receipt.add_done_callback(future.settle)
        await future

    def _beginning(self):
        return endings.beginning(self.history, self.now(), self.lease.worker, command="run")

    async def _run_task(self):
        self.program, reworded = self._simulation.code_for(self)
        application = Application(self, self._simulation.model, self._random, reworded)
        task = partial(application.task, self.program, self.generation)
        try:
            if self.program.is_async:
                value = await task(Context(self.frame, self.loop))
            else:
                value = await self._in_thread(task)
            self.report(self.scheduler.task_ended, entries.Done(value=freeze(value)))
        except (Cancelled, *ERRORS) as error:
            if not self.scheduler.ending:
                ending = endings.after_error(error, self.history)
                self.report(self.scheduler.task_ended, ending, error)

    async def _in_thread(self, work):
        thread, result = Loop(self.process), Future(self.loop)

        async def run():
            try:
                result.settle(await work(Context(self.frame, thread, blocking=True)))
            except (Cancelled, *ERRORS) as error:
                result.settle(error=error)

        Task(thread, run())
        return await result

    # Events from the worker.

    def report(self, event, *args):
        self._simulation.reporting = self
        answer = event(*args)
        while actions := self.scheduler.take_actions():
            for action in actions:
                _HANDLERS[type(action)](self, action)
        self.journal.flush()
        self._simulation.reached.add(self.scheduler.phase)
        self._simulation.reached.update([call.state for call in self.scheduler.live_calls()])
        return answer

    def poll_inbox(self):
        if self.run.inbox:
            self._read(partial(self._store.requests, self.run), self._answer)

    def poll_places(self):
        def offer(called):
            for ticket, at in called.items():
                if call := self._in_line.get(ticket):
                    self.report(self.scheduler.place_offered, call, at)

        def called():
            return {ticket: at for ticket, (_, at) in self._places.waiters.items()}

        if self._in_line:
            self._read(called, offer)
            self._poll_places_again()

    def _answer(self, requests):
        if self._root is None or self.scheduler.ending:
            return
        known = len(self.history.entries)
        goes_on = answer_requests(self.journal, requests, executing=True)
        self.report(self.scheduler.requests_answered, self.history.entries[known:])
        if not goes_on:
            self.report(self.scheduler.stop, self.grace)

    def drain(self):
        self.report(self.scheduler.drain, self.grace)

    def _lose_journal(self, error):
        self.report(self.scheduler.abort, error)
        self.report(self.scheduler.force)

    def hear_of_lost_lease(self):
        if self.scheduler:
            self._simulation.model.refused(self.lease)
            self.report(self.scheduler.abort, LeaseLost("Another worker has the run."))

    # For the application.

    @property
    def generation(self):
        """The task's input."""
        return thaw(self.history.created.value)

    def continue_with(self, generation):
        if self.scheduler.take_owed_cancel():
            raise Cancelled
        continued = entries.Continued(name="task", value=freeze(generation))
        self.report(self.scheduler.task_ended, continued)

    def patched(self, context, name):
        return self.report(self.scheduler.patched, context.frame, context.scope, name)

    def new_key(self, call):
        return self._simulation.new_name()

    def new_call(self, context, node, argument):
        loop = context.loop if context.loop is self.loop else None
        limits = self._limits_of(node, context, loop)
        definition, named = _definition(node.declared, limits), {"argument": argument}
        call = Caller(context.frame, definition, named, context.scope, loop, node.blocking)
        call.thread = context.loop
        match node.declared.kind:
            case "sleep":
                call.wait = Wait(node.seconds)
            case "signal":
                call.wait = Wait(node.seconds, signal="go")
            case "approval":
                call.wait = Wait(node.seconds, question="May I?")
            case "result":
                is_own = argument.startswith(f"{self.run.id}/")
                call.wait = Wait(child=argument, poll_s=None if is_own else FOREIGN_POLL_S)
        return call

    def _limits_of(self, node, context, loop):
        in_effect = any(outer.definition.effect for outer in context.frame.outwards())
        is_refused = node.blocking and loop and in_effect
        may_have = node.declared.kind in ("step", "effect") and not is_refused
        return self._places.limits_at(node.site) if may_have else ()

    async def perform(self, call):
        self.scheduler.identify(call)
        self.report(self.scheduler.ask, call)
        await (self._block_on(call) if call.blocking else self._await(call))
        record = call.record
        if call.blocks_loop and call.frame.owner and self._has_diverged_at(call):
            raise KnownLimit
        if record is None or call.abandoned or self.scheduler.unwinding:
            raise Unwind
        call.given_at = record.checkpoint
        if isinstance(record, entries.Cancellation):
            raise Cancelled
        if isinstance(record, entries.Result):
            return codecs_of(call.definition.function).load_result(record)
        if call.blocks_loop and "blocks the event loop" in record.error.message:
            raise KnownLimit
        error = _ERRORS_BY_NAME[record.error.type](record.error.message)
        failure_origin.mark(error, call.stored)
        raise error

    def _has_diverged_at(self, call):
        ending = self.scheduler.ending
        diverged = isinstance(ending, entries.Parked) and ending.divergence
        careless = self._simulation.ran_careless_code(self.run)
        return diverged and diverged.asked.name == call.definition.name and not careless

    def passed_over(self, call):
        """The latest cancellation without which an older record would have come before this one."""
        calls = self.scheduler.history.calls.values()
        overtaken = (other for other in calls if other.cancellation and other.outcome)
        older = (other for other in overtaken if other.outcome.checkpoint < call.given_at)
        return max((other.cancellation.checkpoint for other in older), default=0)

    async def _block_on(self, call):
        while call.must_run or call.state is not State.DELIVERED:
            if call.must_run:
                call.must_run = False
                await self._attempt(call)
            else:
                call.waiter = Future(call.thread, blocking=True)
                await call.waiter

    async def _await(self, call):
        scheduler, frame = self.scheduler, call.frame
        while call.state is not State.DELIVERED:
            call.waiter = Future(self.loop)
            try:
                await call.waiter
            except Cancelled:
                if scheduler.unwinding or frame.closed or (scheduler.ending and not frame.owner):
                    raise
                self.report(scheduler.cancel, call)

    async def within(self, frame, seconds, work):
        with frame.timer("timeout", seconds):
            may_expire = partial(self.report, self.scheduler.may_time_out, frame)
            return await tasks.within(self.loop, seconds, work, may_expire)

    def spend(self, frame):
        self.scheduler.spend(frame.owner, {"coins": 1})

    def spawn(self, frame, name, program):
        id = f"{self.run.id}/{name}"
        inherited = copies_for_child(self._store, self.run, self.history, name)
        frame.writes = [partial(self._simulation.create, id, program, self.run.id, inherited)]
        return id

    # Bodies.

    def _start_body(self, action):
        call = action.call
        if call.blocking:
            call.must_run = True
            _wake(call)
        else:
            Task(self.loop, self._attempt(call))
        if not self._announcing:
            self._announcing = True
            self.process.after(0.03, self._announce)

    def _announce(self):
        self._announcing = False
        self.report(self.scheduler.announce_slow_calls)

    async def _attempt(self, call):
        frame = Frame(self.process.clock, call)
        if self.report(self.scheduler.body_started, call, frame):
            frame.task = None if call.blocking else self.loop.current
            with self._under_limits(call):
                outcome = await self._run_body(call, frame)
            frame.task, outcome.attachments = None, frame.writes
            self.report(self.scheduler.body_ended, call, outcome)

    @contextmanager
    def _under_limits(self, call):
        """Tells the model of a body that has limits, for as long as it runs."""
        model, limits = self._simulation.model, () if call.reconciling else call.definition.limits
        if limits:
            callers = [*call.frame.outwards()]
            model.limited_body_began(self.run.id, self.lease, call, callers, limits)
            self._places.date_start(call.ticket)
        try:
            yield
        finally:
            model.limited_body_ended(call)

    async def _run_body(self, call, frame):
        definition, context = call.definition, Context(frame, call.thread, blocking=call.blocking)
        work = (call.run_hook if call.reconciling else call.run_body)(context)
        if definition.timeout:
            work = self.within(frame, definition.timeout, work)
        try:
            return Outcome(codecs_of(definition.function).store_result(await work))
        except Unwind:
            return Outcome(how="unwound")
        except Cancelled:
            return Outcome(error=Stray(), how="cancelled")
        except tasks.Expired:
            return Outcome(error=TimeoutError(), how="timed out")
        except ERRORS as error:
            return Outcome(error=error, how="raised")

    def _interrupt_body(self, action):
        if (frame := action.call.body) and not action.call.blocking:
            self.loop.call_soon(lambda: frame.task and frame.task.cancel())

    # Jobs. The files are a list of the tokens that workspace steps have added.

    def _start_job(self, work):
        self.process.after(self._random.choice(JOB_TIMES), work)

    def _read(self, read, then):
        """What is read may be out of date by the time that it is reported."""
        self._start_job(lambda: self._start_job(partial(then, read())))

    def _open_files(self, action):
        def open_files():
            if self.files is None:
                snapshot = self.history.snapshot
                self._kept = self._store.snapshots[snapshot.digest] if snapshot else ()
                self.files = [*self._kept]
            self.report(self.scheduler.job_done, action.call)

        self._start_job(open_files)

    def _capture_files(self, action):
        def capture():
            self._captured, digest = tuple(self.files), self._simulation.new_name().encode()
            self._store.snapshots[digest] = self._captured
            self.report(
                self.scheduler.files_captured,
                action.call,
                CapturedFiles(Snapshot(digest, 1, 1)),
                None,
            )

        self._start_job(capture)

    def _close_files(self, action):
        def close():
            if action.changes == "keep":
                self._kept = self._captured
            elif action.changes == "roll back" and self.files is not None:
                self.files[:] = self._kept
            self.report(self.scheduler.job_done, action.call)

        self._start_job(close)

    def _read_inbox(self, action):
        def answer(requests):
            self._answer(requests)
            self.report(self.scheduler.job_done, action.call)

        self._read(partial(self._store.requests, self.run), answer)

    def _look_up_child(self, action):
        def status():
            run = self._store.runs[action.call.wait.child]
            if run.status not in ("done", "failed", "cancelled", "parked"):
                return ChildStatus(exists=True)
            report = self._store.report(run)
            return ChildStatus(True, report.history.status_entry, report.fix())

        self._read(status, partial(self.report, self.scheduler.child_seen, action.call))

    def _ask_for_place(self, action):
        call = action.call
        ticket = call.ticket = call.ticket or self._simulation.new_name()
        self._in_line[ticket] = call

        def decide():
            has_lease = self.run.lease is self.lease
            admission = has_lease and self._places.ask(self.lease, ticket, action.needs)
            self._start_job(partial(decided, admission))

        def decided(admission):
            if not admission:
                return self.report(self.scheduler.abort, LeaseLost("Another worker has it."), call)
            if admission.held_by is None:
                self._in_line.pop(ticket, None)
            self.report(self.scheduler.admission_decided, call, admission)
            return self._poll_places_again()

        self._start_job(decide)

    def _poll_places_again(self):
        """The real worker looks again and again, in case a call was told of its turn too soon."""
        times = (self._places.waiters.get(ticket, (0, math.inf))[1] for ticket in self._in_line)
        if not self._polling and min(times, default=math.inf) < math.inf:
            self._polling = True
            self.process.after(0.25, self._poll_places_until_asked)

    def _poll_places_until_asked(self):
        self._polling = False
        if not self.scheduler.unwinding:
            self.poll_places()

    def _leave_place(self, action):
        ticket, action.call.ticket = action.call.ticket, None
        self._in_line.pop(ticket, None)
        commit = self.journal.attach((), ())
        commit.left_places = [*commit.left_places, ("", ticket)]

    def _read_limits(self, action):
        then = partial(self.report, self.scheduler.limits_read, action.seq)
        self._read(partial(self._store.limits, self.run.id), then)

    # The other actions.

    def _append(self, action):
        self.journal.write(action.entry)
        if action.attachments:
            self.journal.attach(None, action.attachments)

    def _deliver(self, action):
        self._simulation.reached.add(action.call.state)
        _wake(action.call)

    def _watch_loop(self, action):
        action.loop.when_settled(partial(self.report, self.scheduler.settled, action.loop))

    def _set_timer(self, action):
        seconds = max(action.seconds, 0) + tasks.TURN_S
        self.process.after(seconds, partial(self.report, self.scheduler.tick))

    def _free_slot(self, _):
        if self._random.random() < 0.1:
            self.scheduler.force()

    def _claim_slot(self, _):
        if self.scheduler.phase is Phase.SUSPENDED and self._random.random() < 0.7:
            self.scheduler.resume(self._beginning())


class Stray(Exception):
    """A body was cancelled. The scheduler must have asked for that, so no caller gets this."""


def _wake(call):
    if call.waiter:
        call.waiter.settle()


async def _signature(argument): ...


@functools.cache
def _definition(declared, limits):
    kind = declared.kind
    return Definition(
        Function(_signature, declared.name),
        match=() if kind == "sleep" else None,
        retry=Retry(declared.attempts, delay=0.2, backoff=8),
        timeout=declared.timeout,
        workspace=declared.workspace,
        effect=kind == "effect",
        idempotent=declared.idempotent,
        reconcile=_signature if declared.reconcile else None,
        in_doubt=declared.in_doubt,
        limits=limits,
        spawns=kind == "spawn",
        waits=kind not in ("step", "effect", "spawn"),
    )


_HANDLERS = {
    do.Append: Execution._append,
    do.StartBody: Execution._start_body,
    do.InterruptBody: Execution._interrupt_body,
    do.Deliver: Execution._deliver,
    do.AskForPlace: Execution._ask_for_place,
    do.LeavePlace: Execution._leave_place,
    do.NoteWait: lambda execution, _: None,
    do.OpenFiles: Execution._open_files,
    do.CaptureFiles: Execution._capture_files,
    do.CloseFiles: Execution._close_files,
    do.ReadInbox: Execution._read_inbox,
    do.LookUpChild: Execution._look_up_child,
    do.ReadLimits: Execution._read_limits,
    do.WatchLoop: Execution._watch_loop,
    do.SetTimer: Execution._set_timer,
    do.CancelTask: lambda execution, _: execution._root.cancel(),
    do.FreeSlot: Execution._free_slot,
    do.ClaimSlot: Execution._claim_slot,
    do.UnwindTask: lambda execution, _: execution._unwinding.settle(),
}
