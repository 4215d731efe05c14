"""One worker's time with one run: from the lease taken to the lease let go."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from outlast.runtime.calls.context import Frame, inside
from outlast.runtime.calls.invocation import Invocation
from outlast.runtime.calls.probe import Probe
from outlast.runtime.concurrency.loops import steadily
from outlast.runtime.concurrency.settling import settled
from outlast.runtime.concurrency.waiting import Monitor, alarm_of, in_thread, ready, result_of
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.declaring.task import Task
from outlast.runtime.execution import endings
from outlast.runtime.execution.cancelling import Cancelling
from outlast.runtime.execution.delivery import Delivery
from outlast.runtime.execution.events import Events
from outlast.runtime.execution.files import Files
from outlast.runtime.execution.journal import Journal
from outlast.runtime.execution.outages import in_order, patiently
from outlast.runtime.execution.stillness import Stillness
from outlast.runtime.execution.unasked import Unasked
from outlast.runtime.execution.undoing import undo_effects
from outlast.runtime.requests.answering import answer_requests
from outlast.runtime.settings import Settings
from outlast.runtime.telemetry.tracing import trace_of
from outlast.state.call import Call
from outlast.state.entries import (
    Cancellation,
    Cancelled,
    Continued,
    Done,
    Failed,
    Parked,
    Queued,
    Recovery,
    StatusEntry,
)
from outlast.state.errors import LeaseLost, StoreError
from outlast.state.request import Request

if TYPE_CHECKING:
    from outlast.runtime.telemetry.spans import Trace

UNWIND_S = 1.0
"""How long a task has to unwind before its run is released without it."""

ANNOUNCE_AFTER_S = 0.02

log = logging.getLogger("outlast")


class Execution:
    """Once `ending` is set no call starts, and those in flight may still commit.
    Once `unwinding` is set nothing is recorded either.
    """

    def __init__(
        self,
        journal: Journal,
        task: Task[..., Any],
        settings: Settings,
        roster: TaskRegistry,
        probe: Probe | None = None,
    ) -> None:
        self.probe = probe or Probe()
        self.trace: Trace | None = None
        self.journal, self.task, self.settings, self.roster = journal, task, settings, roster
        self.store, self.history = journal.store, journal.history
        self.loop = asyncio.get_running_loop()
        self.alarm = alarm_of(self.loop)
        self.monitor = Monitor()
        calls = (call for call in self.history.calls.values() if call.role != "undo")
        records = (call.record for call in calls if not call.parent and not call.accepted)
        self.delivery = Delivery(self.monitor, (r.checkpoint or 0 for r in records if r))
        self.unasked = Unasked(self.history)
        self.files = Files(self)
        self.events = Events(self)
        self.cancelling = Cancelling(self)
        self.stillness = Stillness(self)
        self.spawned: dict[str, bytes] = {}
        self.held: set[Invocation] = set()
        self.live: set[Invocation] = set()
        self.diverging: set[Invocation] = set()
        self.ending: StatusEntry | None = None
        self.error: BaseException | None = None
        self.unwinding = False
        self._begun = False
        self.began_at = time.monotonic()
        self._first_call = self.history.has_begun
        self._give_up_at: float | None = None
        self._cancel_at: float | None = None
        journal.on_error = self.abort

    async def run(self) -> None:
        """Executes the task until it ends, parks or is stopped, then lets the lease go."""
        self.trace = await trace_of(self.journal)
        await (self.trace.execution(self, self._run) if self.trace else self._run())

    async def _run(self) -> None:
        await self._begin()
        await self.stillness.watch()
        await self._let_calls_commit()
        ending = self._final_ending()
        await self._unwind()
        if any(call.definition.effect and call.running_since for call in self.live):
            ending.may_act = True
        await self.files.close(delete=endings.frees_files(ending, self.store.now()))
        requests = await self._last_requests()
        with suppress(LeaseLost):
            await result_of(self._release(ending, requests))

    async def _begin(self) -> None:
        # The start is durable before the task's code runs, or a crash at once would go uncounted.
        with self.monitor.lock:
            beginning = endings.beginning(self.journal, self.task)
            begun = self.journal.append(beginning)
        await ready(begun)  # If it fails, the journal aborts this execution.
        if beginning.recovery and not begun.exception():
            self._report(beginning.recovery)
        with self.monitor.lock:
            self.root, self._begun = steadily(self._run_task(), self.drain), True
            self.cancelling.notice()

    def _report(self, recovery: Recovery) -> None:
        self.probe.recovered(recovery)
        facts = self.journal.lease.run.id, recovery.checkpoint, recovery.cause
        log.info("Run %r resumes at checkpoint %d (%s).", *facts, extra={"outlast_execution": self})

    def _final_ending(self) -> StatusEntry:
        assert self.ending
        with self.monitor.lock:
            doubted = any(live.call and live.call.asks for live in self.live)
            if doubted and isinstance(self.ending, (Done, Continued)):
                # The task did not wait for it, but someone must.
                self.ending = Parked(reason="in_doubt")
            if isinstance(self.ending, (Done, Continued)):
                self._give_back_signals()
            return self.ending

    def _give_back_signals(self) -> None:
        """One that was taken for the task, but never reached it, is still unread."""
        for call in self.history.calls.values():
            record = None if call.parent else call.record
            if call.signal and record and (record.checkpoint or 0) > self.delivery.position:
                self.journal.append(Cancellation(name=call.name, call=call.number))

    async def _last_requests(self) -> list[Request]:
        """What is left out stays in the inbox, for the next holder."""
        with suppress(StoreError):
            requests = await in_order(self.store, self._read_inbox)
            # Answering a rewind reads the store, which must not happen on the loop.
            return [*takewhile(lambda request: request.verb != "rewind", requests)]
        return []

    def _read_inbox(self) -> list[Request]:
        return self.store.inbox.requests(self.journal.lease.run)

    def _release(self, ending: StatusEntry, requests: list[Request]) -> Future[None]:
        with self.monitor.lock, self.journal.together():
            if isinstance(ending, Continued):
                self.history.carry_over(ending)
            self.journal.append(ending)
            answer_requests(self.journal, requests)
            return self.journal.append(release=True)

    async def _run_task(self) -> None:
        function = self.task._function
        try:
            with inside(Frame(self)):
                if not self.journal.dry:
                    await undo_effects(self)
                call = self.task._bound_to(self.history.created)
                value = await (call() if function.is_async else result_of(in_thread(call)))
            result = function.store_result(value)
            self.finish(Done(type=result.type, value=result.frozen))
        except BaseException as error:
            from_outside = self.root.cancelling() and not self.cancelling.reached_task
            if from_outside and isinstance(error, asyncio.CancelledError):
                self.drain()
            else:
                self.finish(endings.after_error(error, self.history), error)

    def finish(self, ending: StatusEntry, error: BaseException | None = None) -> None:
        """The task has come to its end. After a cancel, any end but a crash is that cancel's."""
        if self.cancelling.reached_task and not isinstance(ending, Queued):
            self.end(endings.cancelled(error))
        else:
            self.end(ending, error)

    async def _let_calls_commit(self) -> None:
        assert self.ending
        if isinstance(self.ending, (Done, Failed, Cancelled, Continued)):
            self._cancel_calls()
        while not self.unwinding and self._locked(self.stillness.busy):
            limit = self._give_up_at
            left = None if limit is None else limit - time.monotonic()
            if left is not None and left <= 0:
                return

            def changed(limit: float | None = limit) -> bool:
                return self.unwinding or not self.stillness.busy() or self._give_up_at != limit

            await self.monitor.until(self, changed, left)
            await settled()

    def _cancel_calls(self) -> None:
        with self.monitor.lock:
            for call in list(self.live):
                if call.frame.invocation is None:
                    call.cancel()

    def _locked(self, test: Callable[[], bool]) -> bool:
        with self.monitor.lock:
            return test()

    async def _unwind(self) -> None:
        self.force()
        self.root.cancel()
        await asyncio.wait([self.root], timeout=UNWIND_S)
        await self.monitor.until(self, lambda: not self.live, UNWIND_S)

    # Ways to end, from any thread.

    def end(self, ending: StatusEntry, error: BaseException | None = None) -> None:
        with self.monitor.lock:
            if self.ending is None:
                self.ending, self.error, self.delivery.stopped = ending, error, True
                if isinstance(ending, Queued) and ending.cause == "crash":
                    self.force()
                self.monitor.notify(resting=True)

    def abort(self, error: BaseException) -> None:
        """Ends the run for a fault of the machine, the store or outlast, not of the task."""
        if isinstance(error, LeaseLost):
            self.end(Queued())
            self.force()
        else:
            self.end(endings.after_error(error, self.history), error)

    def drain(self) -> None:
        """Gives calls in flight the grace period to commit, then hands the run on."""
        with self.monitor.lock:
            self._give_up_at = self._give_up_at or time.monotonic() + self.settings.grace
            self.end(Queued(cause="drain"))
            self.monitor.notify()

    async def catch_up(self) -> None:
        """Answers whatever was sent before now."""
        if not self.journal.dry:
            self.answer(await patiently(self, self._read_inbox))

    def answer(self, requests: list[Request]) -> None:
        with self.monitor.lock:
            # Once it has an ending, an answer must follow that entry, or a wake-up could be lost.
            if self.history.status != "running" or self.ending or self.journal.dry:
                return
            if not self._begun:  # There is no task yet to give a cancel to.
                return
            answered = len(self.journal.answered)
            if not answer_requests(self.journal, requests):
                # Unlike a drain this has time for effects, so only steps are ever cut short.
                self._cancel_at = time.monotonic() + self.settings.grace
                self.end(Queued())
            if len(self.journal.answered) != answered:
                self.cancelling.notice()
                for live in [live for live in self.live if live.call and live.call.resolution]:
                    live.interrupt()
                self.monitor.notify(resting=True)

    def force(self) -> None:
        with self.monitor.lock:
            self.drain()
            for call in list(self.live):
                call.save_spending()
            self.unwinding = True
            self.files.stop_commands()
            for call in list(self.live):
                call.interrupt()
            for recipient in self.delivery.recipients.values():
                recipient.release()
            self.monitor.notify()

    # What calls report.

    def asked(self, call: Call) -> None:
        self.unasked.asked(call)
        self.delivery.moved_at = time.monotonic()
        if self.held:
            self.monitor.notify()

    def started(self, invocation: Invocation) -> None:
        self.live.add(invocation)
        if outer := invocation.frame.invocation:
            outer.children.add(invocation)

    def admitted(self, invocation: Invocation) -> None:
        invocation.running_since = time.monotonic()
        if self._first_call and not invocation.definition.query:
            self._first_call = False
            invocation.announce()

    def finished(self, invocation: Invocation) -> None:
        self.live.discard(invocation)
        if outer := invocation.frame.invocation:
            outer.children.discard(invocation)
        self.monitor.notify()

    def tick(self) -> None:
        """Called often, from the worker's thread."""
        with self.monitor.lock:
            if self._cancel_at and time.monotonic() > self._cancel_at:
                self._cancel_calls()
            before = time.monotonic() - ANNOUNCE_AFTER_S
            for call in list(self.live):
                if call.running_since and call.running_since < before:
                    call.announce()
