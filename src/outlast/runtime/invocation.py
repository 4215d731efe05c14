"""One call in one execution: which call it is, and how it writes to the journal and waits."""

from __future__ import annotations

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from outlast.runtime import blame
from outlast.runtime.context import Frame, current_scope
from outlast.runtime.definition import Definition, digest, preview
from outlast.runtime.function import Result
from outlast.runtime.waiting import Unwind, ready, running_loop, soon
from outlast.state import failure
from outlast.state.call import Call
from outlast.state.data import freeze
from outlast.state.entry import RECORDS, Entry
from outlast.state.errors import UsageError
from outlast.store.blobs import Staged
from outlast.store.rows import Rider


class Cancelled(BaseException):
    """The task no longer wants this call, and it can stop here."""


class Invocation(ABC):
    # Most calls never change these, so they cost nothing to make.
    blocking = False
    address = b""
    call: Call | None = None
    record: Entry | None = None
    fresh_result: Result | None = None
    fresh_error: Exception | None = None
    parking: Callable[[], Entry] | None = None
    staged: Staged | None = None
    wake_at: float | None = None
    by_cancel = False
    """Its cancellation is how the task learns that its run is cancelled."""
    gave_cancel = False
    """For a `def` body: a call inside it has been cancelled, so that it can unwind."""
    running_since: float | None = None
    announced = False
    unwound = False
    cancel_requested = False
    interruptible: asyncio.Task[Any] | None = None
    """The task that is inside its body. Nowhere else is it safe to cancel that task."""

    def __init__(
        self, frame: Frame, definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        _ = definition.function.returns  # A bad annotation is refused before the body can run.
        self.frame, self.execution, self.definition = frame, frame.execution, definition
        self.args, self.kwargs = args, kwargs
        self.named = definition.function.named(args, kwargs)
        self.matched = definition.matched(self.named)
        self.digest = digest(self.matched)
        self.scope = current_scope()
        self.loop = running_loop()
        self.children: set[Invocation] = set()
        self.spent: dict[str, float] = {}
        self.notes: dict[str, Any] = {}
        """Further `meta` for its result."""
        self.riders: list[Rider] = []

    @abstractmethod
    async def perform(self) -> None:
        """Does the work, and commits a record."""

    @property
    def cancellable(self) -> bool:
        return True

    @property
    def queued(self) -> bool:
        """Whether its record reaches the task through the delivery queue."""
        return not self.blocking and self.frame.invocation is None

    @property
    def blocks_loop(self) -> bool:
        return self.blocking and self.loop is not None

    @property
    def inside_effect(self) -> bool:
        outer = self.frame.invocation
        return outer is not None and (outer.definition.effect or outer.inside_effect)

    def needs(self, loop: asyncio.AbstractEventLoop | None) -> bool:
        return self.loop is loop or any(child.needs(loop) for child in self.children)

    @property
    def attempt(self) -> int:
        return (self.call.attempts if self.call else 0) + 1

    def take_place(self) -> bytes:
        """Takes the next place among its equals, and finds what the history has at that address.

        Returns the line that they stand in.
        """
        frame, definition = self.frame, self.definition
        with self.execution.monitor.lock:
            line, self.address = frame.place(self.scope, definition.name, self.digest)
            if definition.by_order and line in frame.by_order:
                raise UsageError(
                    f"Two calls to {definition.name} overlap, and with match=() only their order "
                    "tells them apart. Put each branch in its own `with outlast.scope(name)`."
                )
            if definition.by_order:
                frame.by_order.add(line)
            frame.counts[line] = frame.counts.get(line, 0) + 1
            self._look_up()
            self.execution.probe.asked(self)
        return line

    def _look_up(self) -> None:
        self.call = call = self.execution.history.by_address.get(self.address)
        if call:
            self.execution.asked(call)
            if self.frame.invocation:
                self.record = call.reusable
            else:
                # Nothing but a cancel of the whole run can cancel a thread's call again.
                stands = not self.blocking or (call.record and call.record.meta.get("by_cancel"))
                self.record = call.record if stands else call.outcome
        if self.record is None:
            self.execution.started(self)

    def cancel(self) -> None:
        with self.execution.monitor.lock:
            if not self.cancel_requested:
                self.cancel_requested = True
                self.by_cancel |= self.execution.cancelling.falls_on(self)
                if self.blocking and self.cancellable and not self.definition.effect:
                    self._stop_what_it_blocks_on()
                self.interrupt()

    def _stop_what_it_blocks_on(self) -> None:
        self.gave_cancel = bool(self.children)
        for child in list(self.children):
            child.cancel()
        self.execution.files.stop_commands_of(self)

    def interrupt(self) -> None:
        if self.loop and self.interruptible:
            soon(self.loop, self._interrupt_body, self.interruptible)
        self.execution.monitor.notify(resting=self in self.execution.monitor.resting)

    def _interrupt_body(self, body: asyncio.Task[Any]) -> None:
        wanted = self.cancel_requested or (self.call and self.call.resolution)
        if self.interruptible and (self.execution.unwinding or (wanted and self.cancellable)):
            body.cancel()

    def unwind(self) -> Unwind:
        """Whatever the bodies around this call make of the exception, it is not their result."""
        for invocation in self.frame.outwards():
            invocation.unwound = True
        return Unwind()

    def write(
        self, kind: str, value: bytes | None = None, staged: Staged | None = None, **meta: Any
    ) -> tuple[Entry, Future[None]]:
        """Appends an entry about this call, with whatever it has spent since its last."""
        execution = self.execution
        with execution.monitor.lock:
            if execution.unwinding or (self.unwound and kind != "spent"):
                raise Unwind
            if self.call is None:
                meta["call"] = self._introduction()
                if self.scope:
                    meta["scope"] = self.scope
            elif self.attempt > 1:
                meta.setdefault("attempt", self.attempt)
            if self.spent:
                meta["spent"], self.spent = self.spent, {}
            riders = self.riders if kind == "result" else []
            number = self.call.number if self.call else 0
            entry = Entry(kind, self.definition.name, number, meta, value)
            committed = execution.journal.append(entry, staged=staged, riders=riders)
            if entry.call:
                self.call = execution.history.calls[entry.call]
            self.announced |= kind != "spent"
            if kind in RECORDS and self.queued and entry.checkpoint:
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
        if not self.announced and self.running_since:
            with suppress(Unwind):
                self.write("started", ago=time.monotonic() - self.running_since)

    def save_spending(self) -> Future[None] | None:
        """For a body that is not about to end in a record: its spending counts all the same."""
        with suppress(Unwind):
            return self.write("spent")[1] if self.spent else None
        return None

    def commit(
        self, kind: str, value: bytes | None = None, staged: Staged | None = None, **meta: Any
    ) -> Awaitable[None]:
        """Appends the entry at once. Await this to see it on stable storage."""
        return self._committed(*self.write(kind, value, staged, **meta))

    async def _committed(self, entry: Entry, committed: Future[None]) -> None:
        await ready(committed)
        committed.result()
        if entry.kind in RECORDS:
            self.record = entry
            self.execution.probe.reach(self, "after-commit")

    def succeed(self, result: Result, staged: Staged | None = None, **meta: Any) -> Awaitable[None]:
        self.fresh_result = result
        meta |= result.meta | self.notes
        return self.commit("result", result.frozen, staged or self.staged, **meta)

    def fail(self, error: Exception, **meta: Any) -> Awaitable[None]:
        self.fresh_error = error
        return self.commit("failure", freeze(failure.describe(error)), **self.blamed(error), **meta)

    def blamed(self, error: Exception) -> dict[str, Any]:
        """The `meta` of a failed attempt. The next one reruns the inner calls that ended it."""
        inner = blame.failed_calls(error, self.call) if self.call else []
        forget = {"forget": [call.number for call in inner]} if inner else {}
        return {"error": failure.summary(error), **forget}

    async def pause(
        self,
        until: Callable[[], object],
        timeout: float | None = None,
        parking: Callable[[], Entry] | None = None,
        rests: bool = False,
    ) -> bool:
        """Waits with no body running. Once nothing else can move, the run is parked if there is
        a `parking`, and may be suspended if this `rests`.
        """
        execution = self.execution

        def must_unwind() -> bool:
            stuck = self.blocks_loop and execution.ending is not None and not until()
            return execution.unwinding or self.unwound or stuck

        def must_cancel() -> bool:
            return self.cancel_requested and self.cancellable

        with execution.monitor.lock:
            if parking and self.blocks_loop and not until():
                execution.end(parking())  # Nothing else can move while this thread waits.
            self.parking = parking
        try:
            reached = await execution.monitor.until(
                self, lambda: must_unwind() or must_cancel() or until(), timeout, rests
            )
        finally:
            self.parking = None
        with execution.monitor.lock:
            if must_unwind():
                raise Unwind
            if must_cancel():
                raise Cancelled
        return reached
