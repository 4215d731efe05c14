"""One call, from the moment that a task asks for it to the moment that it gets the record."""

from __future__ import annotations

import asyncio
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from outlast.runtime.context import Frame, current_scope
from outlast.runtime.definition import Definition, digest, preview
from outlast.runtime.waiting import Unwind, blocking, result_of, running_loop, soon, wake
from outlast.state import failure
from outlast.state.call import Call
from outlast.state.data import freeze, thaw
from outlast.state.entry import RECORDS, Entry
from outlast.state.errors import BadValue, StoreError, UsageError
from outlast.store.blobs import Staged

FROM_CALL = "__outlast_call__"
"""On an exception, the top-level call whose recorded failure it is."""


class Cancelled(BaseException):
    """The task no longer wants this call, and it can stop here."""


class Invocation(ABC):
    def __init__(
        self, frame: Frame, definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.frame, self.execution, self.definition = frame, frame.execution, definition
        self.args, self.kwargs = args, kwargs
        self.named = definition.function.named(args, kwargs)
        self.matched = definition.matched(self.named)
        self.digest = digest(self.matched)
        self.scope = current_scope()
        self.address = b""
        self.call: Call | None = None
        self.record: Entry | None = None
        self.children: set[Invocation] = set()
        self.spent: Counter[str] = Counter()
        self.notes: dict[str, Any] = {}
        """Further `meta` for its result."""
        self.parking: Callable[[], Entry] | None = None
        self.running_since: float | None = None
        self.announced = False
        self.unwound = False
        self.cancel_requested = False
        self.interruptible: asyncio.Task[Any] | None = None
        self.blocking = False
        self._loop = running_loop()
        self._cancelled_after = 0.0
        self._replayed = False
        self._given: tuple[Any] | None = None
        self._cause: BaseException | None = None
        self._offered = False
        self._delivered = False
        self._waiter: asyncio.Future[None] | None = None
        self._task: asyncio.Task[None] | None = None
        _ = definition.function.returns  # A bad annotation is refused before the body can run.

    @abstractmethod
    async def perform(self) -> None:
        """Does the work, and commits a record."""

    @property
    def cancellable(self) -> bool:
        return True

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        assert self._loop
        return self._loop

    @property
    def blocks_loop(self) -> bool:
        return self.blocking and self._loop is not None

    def needs(self, loop: asyncio.AbstractEventLoop) -> bool:
        return self._loop is loop or any(child.needs(loop) for child in self.children)

    @property
    def attempt(self) -> int:
        return (self.call.attempts if self.call else 0) + 1

    @property
    def _queued(self) -> bool:
        return not self.blocking and self.frame.invocation is None

    # The caller's side.

    async def outcome(self) -> Any:
        self.blocking = blocking.get()
        with self.execution.monitor.lock:
            line = self._take_place()
        try:
            if self.blocking:
                await self._in_this_thread()
            else:
                await self._in_its_turn()
        finally:
            self.frame.by_order.discard(line)
        return self._unwrap()

    def _take_place(self) -> bytes:
        frame, definition, outer = self.frame, self.definition, self.frame.invocation
        line = digest([outer and outer.address, list(self.scope), definition.name, self.digest])
        if definition.match is not None and not definition.match and not definition.effect:
            if line in frame.by_order:
                raise UsageError(
                    f"Two calls to {definition.name} overlap, and with match=() only their order "
                    "tells them apart. Put each branch in its own `with outlast.scope(name)`."
                )
            frame.by_order.add(line)
        self.address = digest([line, frame.counts[line]])
        frame.counts[line] += 1
        self.call = call = self.execution.history.by_address.get(self.address)
        if call:
            self.execution.asked(call)
            self.record = call.result if outer else call.outcome if self.blocking else call.record
            self._replayed = self.record is not None
        if self.record is None:
            self.execution.started(self)
        return line

    async def _in_this_thread(self) -> None:
        if self.record is None:
            await self._perform()
        if self.record is None or self.execution.unwinding:
            raise self.unwind()
        if self.frame.invocation is None:
            with self.execution.monitor.lock:
                self.execution.delivery.bypass(self.record.checkpoint or 0)

    async def _in_its_turn(self) -> None:
        with self.execution.monitor.lock:
            if self.execution.unwinding:
                self.execution.finished(self)
                raise self.unwind()
            if self.record is None:
                self._start()
            else:
                self._offer()
        while not self._delivered:
            self._waiter = self.loop.create_future()
            try:
                await self._waiter
            except asyncio.CancelledError:
                if self.execution.unwinding or (self._queued and self.execution.ending):
                    raise
                self._cancel_from_caller()
        if self.record is None or self.execution.unwinding:
            raise self.unwind()

    def _unwrap(self) -> Any:
        assert self.record
        if self.record.kind == "cancellation":
            raise asyncio.CancelledError
        try:
            if self.record.kind == "result":
                return self._given[0] if self._given else self._load(self.record)
            error = failure.rebuild(thaw(self.record.value))
        except (BadValue, StoreError) as unreadable:
            # Not the task's to catch: it would go down a path that it did not take before.
            self.execution.abort(unreadable)
            raise self.unwind() from None
        if self.frame.invocation is None:
            vars(error)[FROM_CALL] = self.call
        raise error from self._cause

    def _load(self, record: Entry) -> Any:
        return self.definition.function.load_result(record)

    def unwind(self) -> Unwind:
        """Whatever the bodies around this call make of the exception, it is not their result."""
        for invocation in self.frame.outwards():
            invocation.unwound = True
        return Unwind()

    # Delivery and cancellation. These run with the monitor's lock held, or take it.

    def _start(self) -> None:
        self._task = self.loop.create_task(self._perform())

    def _offer(self) -> None:
        assert self.record
        self._offered = True
        if self._queued:
            self.execution.delivery.offer(self.record.checkpoint or 0, self)
        else:
            self.release_caller()

    def cancellation_due_in(self) -> float | None:
        if self.record and self.record.kind == "cancellation" and not self.cancel_requested:
            return float(self.record.meta["after"])
        return None

    def deliver(self) -> None:
        if self.cancellation_due_in() is None:
            self.release_caller()
            return
        # The task has had the time to cancel it again and has not, so it wants the call after all.
        assert self.call
        self._offered, self._replayed, self.record = False, False, self.call.outcome
        if self.record:
            self.write("started")
            self._offer()
        else:
            self.execution.started(self)
            self._start()

    def release_caller(self) -> None:
        self._delivered = True
        if self._loop is running_loop():
            self._wake_caller()
        elif self._loop:
            soon(self._loop, self._wake_caller)

    def _wake_caller(self) -> None:
        if self._waiter:
            wake(self._waiter)

    def _cancel_from_caller(self) -> None:
        with self.execution.monitor.lock:
            delivery = self.execution.delivery
            if self.record and self.record.kind == "cancellation":
                self.cancel_requested = True
                delivery.look()
            elif self._replayed and self._queued and delivery.quiet:
                pass  # A timer fired while replay itself was waiting: the recorded result wins.
            else:
                if delivery.quiet and not self.cancel_requested:
                    self._cancelled_after = time.monotonic() - self.execution.began_at
                self.cancel()

    def cancel(self) -> None:
        with self.execution.monitor.lock:
            if self.cancel_requested:
                return
            self.cancel_requested = True
            if self._offered:
                # Its outcome is committed, but the task will see a cancellation: say so too.
                self._offered = self._delivered = False
                self.execution.started(self)
                self._start()
            self.interrupt()

    def interrupt(self) -> None:
        if self._loop and self.interruptible:
            soon(self._loop, self._interrupt_body)
        self.execution.monitor.notify()

    def _interrupt_body(self) -> None:
        if self.interruptible and (self.cancellable or self.execution.unwinding):
            self.interruptible.cancel()

    # The performer's side.

    async def _perform(self) -> None:
        execution = self.execution
        try:
            with suppress(Cancelled):
                if self.record is None:
                    await self.perform()
            while not self._finish():
                await self._commit_cancellation()
        except Unwind:
            self._give_up(None)
        except asyncio.CancelledError:
            self._give_up(None)
            execution.drain()  # Someone is cancelling all of the loop's tasks.
        except BaseException as error:
            self._give_up(error)

    def _finish(self) -> bool:
        with self.execution.monitor.lock:
            ended = self.record is not None and self.record.kind == "cancellation"
            if self.record is None or (self.cancel_requested and not ended and not self.blocking):
                return False
            if not self.blocking:
                self._offer()
            self.execution.finished(self)
            return True

    def _give_up(self, error: BaseException | None) -> None:
        with self.execution.monitor.lock:
            if error:
                self.execution.abort(error)
            self.record = None
            self.release_caller()
            self.execution.finished(self)

    async def _commit_cancellation(self) -> None:
        with self.execution.monitor.lock:
            if self._queued and self.execution.ending:
                raise Unwind
            if self.record and self._queued:
                self.execution.delivery.withdraw(self.record.checkpoint or 0)
        await self.commit("cancellation", after=self._cancelled_after)

    def write(
        self, kind: str, value: bytes | None = None, staged: Staged | None = None, **meta: Any
    ) -> tuple[Entry, Future[None]]:
        """Appends an entry about this call, with whatever it has spent since its last."""
        execution = self.execution
        with execution.monitor.lock:
            if execution.unwinding or self.unwound:
                raise Unwind
            if self.call is None:
                meta["call"] = self._introduction()
            if self.attempt > 1:
                meta.setdefault("attempt", self.attempt)
            if self.spent:
                meta["spent"], self.spent = dict(self.spent), Counter()
            entry = Entry(
                kind, self.definition.name, self.call.number if self.call else 0, meta, value
            )
            committed = execution.journal.append(entry, staged=staged)
            if entry.call:
                self.call = execution.history.calls[entry.call]
            self.announced = True
            if kind in RECORDS and self._queued and entry.checkpoint:
                execution.delivery.reserve(entry.checkpoint)
            return entry, committed

    def _introduction(self) -> list[Any]:
        outer = self.frame.invocation
        if outer and outer.call is None:
            outer.announce()
        parent = outer.call.number if outer and outer.call else None
        return [self.address, self.definition.role, preview(self.matched), parent]

    def announce(self) -> None:
        """Shows it as in flight. Quick steps are spared the write, and nothing waits for it."""
        if not self.announced:
            with suppress(Unwind):
                self.write(
                    "started", ago=time.monotonic() - (self.running_since or time.monotonic())
                )

    async def commit(
        self, kind: str, value: bytes | None = None, staged: Staged | None = None, **meta: Any
    ) -> None:
        entry, committed = self.write(kind, value, staged, **meta)
        await result_of(committed)
        if kind in RECORDS:
            self.record = entry

    async def succeed(
        self, frozen: bytes, given: Any, staged: Staged | None = None, **meta: Any
    ) -> None:
        self._given = (given,)
        meta |= self.definition.function.result_meta() | self.notes
        await self.commit("result", frozen, staged, **meta)

    async def fail(self, error: Exception, **meta: Any) -> None:
        self._cause, described = error, failure.describe(error)
        await self.commit("failure", freeze(described), error=failure.summary(error), **meta)

    async def pause(
        self,
        until: Callable[[], object],
        timeout: float | None = None,
        parking: Callable[[], Entry] | None = None,
    ) -> bool:
        """Waits with no body running. With `parking`, the run parks once nothing else can move."""
        execution = self.execution
        if parking and self.blocks_loop and not until():
            execution.end(parking())  # Nothing else can move while this thread waits.

        def must_unwind() -> bool:
            stuck = self.blocks_loop and execution.ending is not None and not until()
            return execution.unwinding or self.unwound or stuck

        def must_cancel() -> bool:
            return self.cancel_requested and self.cancellable

        self.parking = parking
        try:
            reached = await execution.monitor.until(
                self, lambda: must_unwind() or must_cancel() or until(), timeout
            )
        finally:
            self.parking = None
        with execution.monitor.lock:
            if must_unwind():
                raise Unwind
            if must_cancel():
                raise Cancelled
        return reached
