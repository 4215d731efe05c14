"""The task's side of a call: it waits for the record, in its turn, and may cancel."""

import asyncio
import time
from contextvars import copy_context
from functools import partial
from typing import Any

from outlast.runtime.calls import blame
from outlast.runtime.calls.invocation import Cancelled, Invocation
from outlast.runtime.calls.withdrawal import withdrawal
from outlast.runtime.concurrency.loops import SteadyTask
from outlast.runtime.concurrency.waiting import Unwind, running_loop, soon
from outlast.runtime.declaring.function import StoredResult
from outlast.state import failure
from outlast.state.data import thaw
from outlast.state.entries import Cancellation, Result, Uncancelled
from outlast.state.errors import BadValue, StoreError, UsageError

MAX_TIMER_S = 60.0
"""A timer may have been set long before the call that it cancels, but is not waited for longer."""


class Caller:
    _cancelled_after = 0.0

    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation
        self._execution = invocation.execution
        self._lock = self._execution.monitor.lock
        self._asked_at = time.monotonic()
        self._context = copy_context()
        self._replayed = self._offered = self._delivered = False
        self._waiter: asyncio.Future[None] | None = None
        self._performer: asyncio.Task[None] | None = None
        self.loop: asyncio.AbstractEventLoop = invocation.loop  # type: ignore[assignment]
        """A blocking call may have none, and never uses it."""

    async def outcome(self) -> Any:
        invocation, execution = self._invocation, self._execution
        with self._lock:
            line = invocation.take_place()
            self._replayed = invocation.record is not None
            if not invocation.blocking:
                self._join_the_queue()
        try:
            if invocation.blocking:
                await self._at_once()
            while not (self._delivered or invocation.blocking):
                self._waiter = asyncio.Future(loop=self.loop)
                try:
                    await self._waiter
                except asyncio.CancelledError:
                    if execution.unwinding or (invocation.queued and execution.ending):
                        raise
                    self._cancel()
        finally:
            invocation.frame.by_order.discard(line)
        if invocation.record is None or execution.unwinding:
            raise invocation.unwind()
        if type(invocation.fresh) is StoredResult and isinstance(invocation.record, Result):
            return invocation.fresh.value
        return self._unwrap()

    async def _at_once(self) -> None:
        invocation = self._invocation
        if invocation.record is None:
            await self._perform()
        if invocation.record and invocation.frame.invocation is None:
            with self._lock:
                self._execution.delivery.bypass(invocation.record.checkpoint or 0)

    def _join_the_queue(self) -> None:
        if self._execution.unwinding:
            self._give_up()
        elif not self._replayed:
            self._performer = SteadyTask(self._perform(), loop=self.loop, name="outlast")
        elif self._take_at_once():
            self._delivered = True
        else:
            self._offer()

    def _take_at_once(self) -> bool:
        record = self._invocation.record
        if not record or isinstance(record, Cancellation) or not self._invocation.queued:
            return False
        return self._execution.delivery.take_at_once(record.checkpoint or 0, self.loop)

    def _unwrap(self) -> Any:
        invocation, record = self._invocation, self._invocation.record
        assert record
        if isinstance(record, Cancellation):
            if record.by_cancel:
                self._execution.cancelling.owed = False
            raise asyncio.CancelledError
        try:
            if isinstance(record, Result):
                return invocation.definition.function.load_result(record)
            error = failure.rebuild(thaw(record.value))
        except (BadValue, StoreError) as unreadable:
            # Not the task's to catch: it would go down a path that it did not take before.
            self._execution.abort(unreadable)
            raise invocation.unwind() from None
        blame.mark(error, invocation.call)
        raise error from (invocation.fresh if isinstance(invocation.fresh, Exception) else None)

    def _start(self) -> None:
        self._offered = self._delivered = False
        self._execution.started(self._invocation)
        # Whoever calls this may be in another branch's context, or another run's.
        self._performer = SteadyTask(self._perform(), loop=self.loop, context=self._context.copy())

    def _offer(self) -> None:
        assert self._invocation.record
        self._offered = True
        if self._invocation.queued and not self._execution.unwinding:
            self._execution.delivery.offer(self._invocation.record.checkpoint or 0, self)
        else:
            self.release()

    def cancellation_due_in(self) -> float | None:
        record = self._invocation.record
        if record and isinstance(record, Cancellation) and not self._invocation.cancel_requested:
            return None if record.by_cancel else float(record.after)
        return None

    def deliver(self) -> None:
        invocation = self._invocation
        if self.cancellation_due_in() is None:
            self.release()
            return
        # The task has had the time to cancel it again and has not, so it wants the call after all.
        assert invocation.call
        self._replayed, invocation.record = False, invocation.call.outcome
        if invocation.record:
            invocation.write(Uncancelled)
            self._offer()
        else:
            self._start()

    def release(self) -> None:
        self._delivered = True
        if self._invocation.loop is running_loop():
            self._wake()
        elif self._invocation.loop:
            soon(self.loop, self._wake)

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _cancel(self) -> None:
        invocation, delivery = self._invocation, self._execution.delivery
        with self._lock:
            if invocation.cancel_requested:
                return
            if invocation.record and isinstance(invocation.record, Cancellation):
                invocation.cancel_requested = True
                delivery.look()
                return
            if self._replayed and invocation.queued and delivery.quiet:
                return  # A timer fired while replay itself was waiting: the recorded result wins.
            now = time.monotonic()
            timer = min(now - self._execution.began_at, MAX_TIMER_S)
            self._cancelled_after = max(now - self._asked_at, timer)
            invocation.cancel()
            if self._offered:
                # Its outcome is committed, but the task will see a cancellation: record that too.
                self._withdraw()
                self._start()

    def _withdraw(self) -> None:
        if self._invocation.record and self._invocation.queued:
            self._execution.delivery.withdraw(self._invocation.record.checkpoint or 0)

    async def _perform(self) -> None:
        invocation = self._invocation
        try:
            if invocation.record is None:
                await self._begin()
            if landing := invocation.landing:
                # Nothing more need run in this task. Another loop might close without it.
                if invocation.queued and self.loop is self._execution.loop:
                    self._performer = None
                    land = partial(self._execution.alarm.call, self._land)
                    return landing[1].add_done_callback(land)
                invocation.landing = None
                await invocation.committed(*landing)
            while not self._finish():
                await self._record_cancellation()
        except BaseException as error:
            self._break_off(error)
        return None

    async def _begin(self) -> None:
        invocation, execution = self._invocation, self._execution
        try:
            execution.probe.reach(invocation, "before")
            if execution.history.reopened_at and (error := self._withdrawal()):
                await invocation.fail(error)
            else:
                await invocation.perform()
        except Cancelled:
            pass

    def _withdrawal(self) -> Exception | None:
        invocation = self._invocation
        place = invocation.frame, invocation.scope, invocation.definition.name
        return None if invocation.call else withdrawal(*place)

    def _land(self) -> None:
        invocation, execution = self._invocation, self._execution
        assert invocation.landing
        (entry, commit), invocation.landing = invocation.landing, None
        try:
            invocation.landed(entry, commit)
            with self._lock:
                if invocation.cancel_requested or execution.unwinding:
                    self._start()
                else:
                    self._offered = True
                    execution.delivery.land(entry.checkpoint or 0, self)
                    execution.finished(invocation)
        except BaseException as error:
            self._break_off(error)

    async def _record_cancellation(self) -> None:
        invocation = self._invocation
        meta = {"by_cancel": True} if invocation.by_cancel else {}
        committed = invocation.commit(Cancellation, None, None, after=self._cancelled_after, **meta)
        # It may have given back a signal that it had taken.
        self._execution.monitor.notify(resting=invocation.definition.waits)
        await committed

    def _break_off(self, error: BaseException) -> None:
        if not isinstance(error, asyncio.CancelledError):
            self._execution.abort(error)
        elif isinstance(error, Unwind):
            pass
        elif self.loop is self._execution.loop:
            self._execution.drain()  # The application is cancelling all of its tasks.
        else:
            self._execution.abort(UsageError("The task cancelled one of outlast's own tasks."))
        self._give_up()

    def _finish(self) -> bool:
        """Offers the record, unless a cancellation has to be recorded first."""
        invocation, record = self._invocation, self._invocation.record
        with self._lock:
            overtaken = invocation.cancel_requested and not invocation.blocking
            if record is None or (overtaken and not isinstance(record, Cancellation)):
                if invocation.frame.invocation is None and self._execution.ending:
                    raise Unwind
                self._withdraw()
                return False
            if not invocation.blocking:
                self._offer()
            self._execution.finished(invocation)
            return True

    def _give_up(self) -> None:
        with self._lock:
            self._invocation.save_spending()
            self._invocation.record = None
            self.release()
            self._execution.finished(self._invocation)
