"""One call in one execution: which call it is, and how it writes to the journal and waits."""

from __future__ import annotations

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from typing import Any

from outlast.runtime.calls import blame
from outlast.runtime.calls.context import Frame, current_scope
from outlast.runtime.concurrency.waiting import Unwind, ready, running_loop, soon
from outlast.runtime.declaring.definition import Definition, digest, preview
from outlast.runtime.declaring.function import StoredResult
from outlast.state import failure
from outlast.state.call import Call
from outlast.state.data import freeze
from outlast.state.entries import (
    CallEntry,
    CallHeader,
    Entry,
    Failure,
    Record,
    Result,
    Spent,
    Started,
    StatusEntry,
)
from outlast.state.errors import UsageError
from outlast.store.blobs import Staged
from outlast.store.rows import AttachedWrite


class Cancelled(BaseException):
    """The task no longer wants this call, and it can stop here."""


class Invocation(ABC):
    # Few calls ever touch these. Python reads the rest faster for their having no default here.
    parking: Callable[[], StatusEntry] | None = None
    wake_at: float | None = None
    by_cancel = False
    """Its cancellation is how the task learns that its run is cancelled."""
    gave_cancel = False
    """For a `def` body: a call inside it has been cancelled, so that it can unwind."""

    def __init__(
        self,
        frame: Frame,
        definition: Definition,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        blocking: bool,
    ) -> None:
        _ = definition.function.returns  # A bad annotation is refused before the body can run.
        self.frame = frame
        self.execution = frame.execution
        self.definition = definition
        self.args = args
        self.kwargs = kwargs
        self.named = definition.function.named(args, kwargs)
        self.matched = definition.matched(self.named)
        self.scope = current_scope()
        self.loop = running_loop()
        self.blocking = blocking
        self.queued = not blocking and frame.invocation is None
        """Whether its record reaches the task through the delivery queue."""
        self.address = b""
        self.call: Call | None = None
        self.record: Record | None = None
        self.fresh: StoredResult | Exception | None = None
        """What its body gave in this execution."""
        self.landing: tuple[Entry, Future[None]] | None = None
        """Its record and that one's commit, if nothing is left to do but wait for it."""
        self.running_since: float | None = None
        self.announced = self.unwound = self.cancel_requested = False
        self.interruptible: asyncio.Task[Any] | None = None
        """The task that is inside its body. Nowhere else is it safe to cancel that task."""
        self.children: set[Invocation] = set()
        self.spent: dict[str, float] = {}
        self.notes: dict[str, Any] = {}
        """Further `meta` for its result."""
        self.riders: list[AttachedWrite] = []
        self.staged: Staged | None = None

    @abstractmethod
    async def perform(self) -> None:
        """Does the work, and commits a record or leaves it `landing`."""

    @cached_property
    def digest(self) -> bytes:
        return digest(self.matched)

    @property
    def cancellable(self) -> bool:
        return True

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

        Returns the line that they stand in. Called with the monitor's lock held.
        """
        frame, definition, execution = self.frame, self.definition, self.execution
        line, new = frame.place(self.scope, definition.name, self.matched)
        self.address = frame.readdress(line, new, True) if frame.readdress else new
        if definition.by_order:
            if line in frame.by_order:
                raise UsageError(
                    f"Two calls to {definition.name} overlap, and with match=() only their order "
                    "tells them apart. Put each branch in its own `with outlast.scope(name)`."
                )
            frame.by_order.add(line)
        if self.address is new:
            frame.counts[line] = frame.counts.get(line, 0) + 1
        if call := execution.history.by_address.get(self.address):
            self._find_again(call)
        if self.record is None:
            execution.started(self)
        execution.probe.asked(self)
        return line

    def _find_again(self, call: Call) -> None:
        self.call = call
        self.execution.asked(call)
        if self.frame.invocation:
            self.record = call.reusable
        else:
            # Nothing but a cancel of the whole run can cancel a thread's call again.
            stands = not self.blocking or (call.cancellation and call.cancellation.by_cancel)
            self.record = call.record if stands else call.outcome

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
        self,
        kind: type[CallEntry],
        value: bytes | None = None,
        staged: Staged | None = None,
        **meta: Any,
    ) -> tuple[Entry, Future[None]]:
        return self._append(kind, value, staged, meta)

    def _append(
        self,
        kind: type[CallEntry],
        value: bytes | None,
        staged: Staged | None,
        meta: dict[str, Any],
    ) -> tuple[Entry, Future[None]]:
        """Appends an entry about this call, with whatever it has spent since its last."""
        execution = self.execution
        with execution.monitor.lock:
            if execution.unwinding or (self.unwound and kind is not Spent):
                raise Unwind
            if self.call is None:
                self._introduce(meta)
            elif self.call.attempts:
                meta.setdefault("attempt", self.attempt)
            if self.spent:
                meta["spent"], self.spent = self.spent, {}
            entry = kind(name=self.definition.name, value=value, **meta)
            entry.call = self.call.number if self.call else 0
            riders = self.riders if kind is Result else ()
            committed = execution.journal.append(entry, staged=staged, riders=riders)
            if entry.call:
                self.call = execution.history.calls[entry.call]
            if kind is not Spent:
                self.announced = True
            if self.queued and entry.checkpoint:
                execution.delivery.reserve(entry.checkpoint)
            return entry, committed

    def _introduce(self, meta: dict[str, Any]) -> None:
        outer = self.frame.invocation
        if outer and outer.call is None:
            outer.announce()
        parent = outer.call.number if outer and outer.call else None
        role: Any = self.definition.role
        meta["header"] = CallHeader(self.address, role, preview(self.matched), parent, self.scope)

    def announce(self) -> None:
        """Shows it as in flight. Quick steps are spared the write, and nothing waits for it."""
        if not self.announced and self.running_since:
            with suppress(Unwind):
                self.write(Started, ago=time.monotonic() - self.running_since)

    def save_spending(self) -> Future[None] | None:
        """For a body that is not about to end in a record: its spending counts all the same."""
        with suppress(Unwind):
            return self.write(Spent)[1] if self.spent else None
        return None

    def commit(
        self,
        kind: type[CallEntry],
        value: bytes | None = None,
        staged: Staged | None = None,
        **meta: Any,
    ) -> Awaitable[None]:
        """Appends the entry at once. Await this to see it on stable storage."""
        return self.committed(*self._append(kind, value, staged, meta))

    async def committed(self, entry: Entry, commit: Future[None]) -> None:
        await ready(commit)
        self.landed(entry, commit)

    def landed(self, entry: Entry, commit: Future[None]) -> None:
        if error := commit.exception():
            raise error
        if isinstance(entry, Record):
            self.record = entry
            self.execution.probe.reach(self, "after-commit")

    def write_result(
        self, result: StoredResult, staged: Staged | None, meta: dict[str, Any]
    ) -> tuple[Entry, Future[None]]:
        self.fresh = result
        meta |= {"type": result.type, **self.notes}
        return self._append(Result, result.frozen, staged or self.staged, meta)

    def succeed(
        self, result: StoredResult, staged: Staged | None = None, **meta: Any
    ) -> Awaitable[None]:
        return self.committed(*self.write_result(result, staged, meta))

    def write_failure(self, error: Exception, meta: dict[str, Any]) -> tuple[Entry, Future[None]]:
        self.fresh = error
        frozen = freeze(failure.describe(error))
        return self._append(Failure, frozen, None, self.blamed(error) | meta)

    def fail(self, error: Exception, **meta: Any) -> Awaitable[None]:
        return self.committed(*self.write_failure(error, meta))

    def blamed(self, error: Exception) -> dict[str, Any]:
        """The `meta` of a failed attempt. The next one reruns the inner calls that ended it."""
        inner = blame.failed_calls(error, self.call) if self.call else []
        forget = {"forget": [call.number for call in inner]} if inner else {}
        return {"error": failure.summary(error), **forget}

    async def pause(
        self,
        until: Callable[[], object],
        timeout: float | None = None,
        parking: Callable[[], StatusEntry] | None = None,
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
