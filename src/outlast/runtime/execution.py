"""One worker's time with one run: from the lease taken to the lease let go."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from outlast.runtime import endings
from outlast.runtime.admission import parked
from outlast.runtime.context import Frame, inside
from outlast.runtime.delivery import Delivery
from outlast.runtime.files import Files
from outlast.runtime.invocation import Invocation
from outlast.runtime.journal import Journal
from outlast.runtime.loops import SteadyTask
from outlast.runtime.requests import answer_requests
from outlast.runtime.settings import Settings
from outlast.runtime.settling import settled
from outlast.runtime.task import Task
from outlast.runtime.unasked import Unasked
from outlast.runtime.undoing import undo_effects
from outlast.runtime.waiting import Monitor, in_thread, result_of
from outlast.state.call import Call
from outlast.state.entry import Entry, Reason
from outlast.state.errors import LeaseLost, StoreError

UNWIND_S = 1.0
"""How long a task has to unwind before its run is released without it."""

ANNOUNCE_AFTER_S = 0.02


class Execution:
    """Once `ending` is set no call starts, and those in flight may still commit.
    Once `unwinding` is set nothing is recorded either.
    """

    def __init__(self, journal: Journal, task: Task[..., Any], settings: Settings) -> None:
        self.journal, self.task, self.settings = journal, task, settings
        self.store, self.history = journal.store, journal.history
        self.loop = asyncio.get_running_loop()
        self.monitor = Monitor()
        calls = (call for call in self.history.calls.values() if call.role != "undo")
        records = (call.record for call in calls if not call.parent and not call.accepted)
        self.delivery = Delivery(self.monitor, (r.checkpoint or 0 for r in records if r))
        self.unasked = Unasked(self.history)
        self.files = Files(self)
        self.live: set[Invocation] = set()
        self.diverging: set[Invocation] = set()
        self.ending: Entry | None = None
        self.error: BaseException | None = None
        self.unwinding = False
        self.began_at = time.monotonic()
        self._first_call = self.history.has_begun
        self._give_up_at: float | None = None
        self._cancel_at: float | None = None
        self._emitted: tuple[int, Counter[str]] = 0, Counter()
        self._root: asyncio.Task[None] | None = None
        journal.on_error = self.abort

    async def run(self) -> None:
        """Executes the task until it ends, parks or is stopped, then lets the lease go."""
        self.journal.append(endings.beginning(self.history, self.task, self.store.now()))
        self._root = SteadyTask(self._run_task(), self.drain)
        await self._watch()
        await self._let_calls_commit()
        assert self.ending
        with self.monitor.lock:
            if self.ending.kind == "done" and any(call.asks for call in self._live_calls()):
                self.ending = parked("in_doubt")  # The task did not wait for it, but someone must.
        await self._unwind()
        if any(call.definition.effect and call.running_since for call in self.live):
            self.ending.meta["may_act"] = True
        await self.files.close(delete=self.ending.kind == "done")
        with suppress(LeaseLost):
            await result_of(self._release(self.ending))

    def _release(self, ending: Entry) -> Future[None]:
        with self.monitor.lock, self.journal.together():
            self.journal.append(ending)
            with suppress(StoreError):  # They stay in the inbox, for the next holder.
                answer_requests(self.journal)
            return self.journal.append(release=True)

    def _live_calls(self) -> list[Call]:
        return [invocation.call for invocation in self.live if invocation.call]

    async def _run_task(self) -> None:
        function = self.task.function
        try:
            with inside(Frame(self)):
                await undo_effects(self)
                call = self.task.bound_to(self.history.created)
                value = await (call() if function.is_async else result_of(in_thread(call)))
            result = function.store_result(value)
            self.end(Entry("done", meta=result.meta, value=result.frozen))
        except BaseException as error:
            if self._root and self._root.cancelling() and isinstance(error, asyncio.CancelledError):
                self.drain()
            else:
                self.end(endings.after_error(error, self.history), error)

    async def _watch(self) -> None:
        while self.ending is None:
            await self.monitor.until(self, lambda: self.ending or self._parking())
            await settled()
            with self.monitor.lock:
                if parking := self._parking():
                    self.end(parking())

    def _parking(self) -> Callable[[], Entry] | None:
        """The reason to park, if there is one and nothing else can move."""
        waiting = (call for call in self.monitor.waiting if isinstance(call, Invocation))
        parking = next((call.parking for call in waiting if call.parking), None)
        return parking if parking and not self.delivery.recipients and not self._busy() else None

    def _busy(self) -> bool:
        """Whether any body is running. One that only waits for calls inside it is not."""
        for call in self.live:
            if call not in self.monitor.waiting:
                if not call.children:
                    return True
            elif not call.parking and any(o.definition.effect for o in call.frame.outwards()):
                return True
        return False

    async def _let_calls_commit(self) -> None:
        assert self.ending
        if self.ending.kind in ("done", "failed"):
            self._cancel_calls()
        while not self.unwinding and self._locked(self._busy):
            limit = self._give_up_at
            left = None if limit is None else limit - time.monotonic()
            if left is not None and left <= 0:
                return

            def changed(limit: float | None = limit) -> bool:
                return self.unwinding or not self._busy() or self._give_up_at != limit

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
        assert self._root
        self.force()
        self._root.cancel()
        await asyncio.wait([self._root], timeout=UNWIND_S)
        await self.monitor.until(self, lambda: not self.live, UNWIND_S)

    # Ways to end, from any thread.

    def end(self, ending: Entry, error: BaseException | None = None) -> None:
        with self.monitor.lock:
            if self.ending is None:
                self.ending, self.error, self.delivery.stopped = ending, error, True
                if ending.meta.get("cause") == "crash":
                    self.force()
                self.monitor.notify()

    def abort(self, error: BaseException) -> None:
        """Ends the run for a fault of the machine, the store or outlast, not of the task."""
        if isinstance(error, LeaseLost):
            self.end(Entry("queued"))
            self.force()
        else:
            self.end(endings.after_error(error, self.history), error)

    def drain(self) -> None:
        """Gives calls in flight the grace period to commit, then hands the run on."""
        with self.monitor.lock:
            self._give_up_at = self._give_up_at or time.monotonic() + self.settings.grace
            self.end(Entry("queued", meta={"cause": "drain"}))
            self.monitor.notify()

    def answer_requests(self) -> None:
        with self.monitor.lock:
            if self.history.status == "running" and not answer_requests(self.journal):
                # Unlike a drain this has time for effects, so only steps are ever cut short.
                self._cancel_at = self._cancel_at or time.monotonic() + self.settings.grace
                self.end(Entry("queued"))
            self.monitor.notify()

    def force(self) -> None:
        with self.monitor.lock:
            self.drain()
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
        self.monitor.notify()

    def started(self, invocation: Invocation) -> None:
        self.live.add(invocation)
        if outer := invocation.frame.invocation:
            outer.children.add(invocation)

    def admitted(self, invocation: Invocation) -> None:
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

    def over(self) -> Reason | None:
        history = self.history
        if any(history.spent.get(unit, 0) >= limit for unit, limit in history.budget.items()):
            return "budget"
        return "deadline" if history.deadline and self.store.now() >= history.deadline else None

    def emit(self, invocation: Invocation | None, name: str, value: bytes) -> None:
        with self.monitor.lock:
            if self.unwinding:
                return
            if invocation:
                invocation.announce()
                call = invocation.call.number if invocation.call else None
                meta = {"attempt": invocation.attempt} if invocation.attempt > 1 else {}
                self.journal.append(Entry("event", name, call, meta, value))
            elif self.ending is None and (place := self._new_place(name)):
                self.journal.append(Entry("event", name, None, {"place": place}, value))

    def _new_place(self, name: str) -> list[int] | None:
        """Where in the task's progress an event falls, unless it was emitted there before."""
        position = self.delivery.position
        if self._emitted[0] != position:
            self._emitted = position, Counter()
        self._emitted[1][name] += 1
        place, latest = [position, self._emitted[1][name]], self.history.events.get(name)
        repeated = latest is not None and place <= latest.meta.get("place", [])
        return None if self.delivery.replaying or repeated else place
