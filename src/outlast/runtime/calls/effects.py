"""Performs an effect: intent before body, and never a second time blindly."""

from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Any

from outlast.runtime.calls import blame
from outlast.runtime.calls.admission import admit, clear, rest
from outlast.runtime.calls.body import Attempt, attempt, retry_in, retry_or_fail
from outlast.runtime.calls.by_hand import settle_by_hand
from outlast.runtime.calls.invocation import Invocation
from outlast.runtime.declaring import retry
from outlast.runtime.declaring.function import StoredResult
from outlast.state import failure
from outlast.state.entries import (
    Adopted,
    Doubted,
    EffectStatus,
    FoundNotDone,
    Intent,
    Parked,
    Reopened,
    Resolved,
    Result,
)
from outlast.state.errors import BadValue, InDoubt, NotDone
from outlast.state.ledger import LedgerEntry

MIN_TRIES_ON_TIMEOUT = 3
"""An effect that times out is safe to try again if it is idempotent or reconciled, even with no
retry rule. It cannot be for ever."""

_FOR_A_PERSON = ("unstored", "undoing")
"""It did happen, so neither its key nor `reconcile` can say what to do now."""


class EffectInvocation(Invocation):
    _out_of_ways: Exception | None = None
    """Why outlast cannot settle the doubt by itself, though the author gave it a way."""

    @property
    def entry(self) -> LedgerEntry | None:
        entry = self.execution.history.ledger.of(self.call)
        return None if entry is None or entry.status == "undone" else entry

    @property
    def cancellable(self) -> bool:
        """A cancellation waits for an effect to settle."""
        if self.interruptible:
            return False
        backing_off = bool(self.call and self.call.retry)
        entry = self.entry
        return not entry or entry.status == "not_done" or (entry.status == "failed" and backing_off)

    async def perform(self) -> None:
        await clear(self)
        self._take_over()
        while self.record is None:
            entry, resolution = self.entry, self.call and self.call.resolution
            if entry and entry.status == "done":
                await self._return_earlier_result(entry)
            elif resolution and (entry is None or resolution.verdict != "retry"):
                await settle_by_hand(self)
            elif entry is None or entry.status == "not_done":
                await self._run()
            else:
                await self._settle_doubt(entry)

    def _take_over(self) -> None:
        with self.execution.monitor.lock:
            ledger = self.execution.history.ledger
            if entry := self.entry or ledger.free(self.definition.name, self.digest):
                self.write(Adopted, key=entry.key)

    def _status(self, status: EffectStatus) -> dict[str, Any]:
        assert self.entry
        return {"key": self.entry.key, "effect": status}

    async def _return_earlier_result(self, entry: LedgerEntry) -> None:
        assert entry.result
        assert entry.result.value
        try:
            given = self.definition.function.load_result(entry.result)
        except BadValue as error:
            if not isinstance(entry.result, Resolved):
                raise
            await self.commit(Reopened, error=failure.summary(error), **self._status("unstored"))
        else:
            type = entry.result.type if isinstance(entry.result, Result) else None
            await self.succeed(StoredResult(entry.result.value, type, given))

    async def _run(self) -> None:
        resolution = self.call and self.call.resolution
        await admit(self)
        if self.call and self.call.resolution is not resolution:
            return
        async with self._files():
            if not await self._commit_intent():
                return
            self.execution.probe.reach(self, "after-intent")
            outcome = await attempt(self)
            if outcome.error is None:
                await self._keep(outcome.value)
                return
        await self._after_error(outcome.error, outcome.timed_out)

    async def _commit_intent(self) -> bool:
        # The store checks the lease in this commit, so a stale worker stops here.
        if self.entry:
            await self.commit(Intent, **self._status("started"))
            return True
        try:
            arguments = self.definition.store_arguments(self.named)
        except BadValue as error:
            await self.fail(error)
            return False
        meta: dict[str, Any] = {"key": self.execution.probe.new_key(self), "digest": self.digest}
        if self.definition.undo:
            meta["undo"] = self.definition.function.module
        if self.definition.undoes:
            meta["undoes"] = self.definition.undoes
        await self.commit(Intent, arguments, effect="started", **meta)
        return True

    def _files(self) -> AbstractAsyncContextManager[None]:
        needs_turn = self.definition.workspace and not self.frame.has_files()
        return self.execution.files.turn(self) if needs_turn else nullcontext()

    async def _keep(self, value: Any) -> None:
        try:
            result = self.definition.function.store_result(value)
        except BadValue as error:
            await self.fail(error, **self._status("unstored"))
        else:
            await self.succeed(result, **self._status("done"))

    async def _after_error(self, error: Exception, timed_out: bool) -> None:
        definition = self.definition
        if definition.reconcile and not await self._found_not_done():
            return
        not_done = definition.reconcile is not None or _says_not_done(error)
        if timed_out:
            await self._after_timeout(error, not_done)
        elif not_done or definition.idempotent:
            await retry_or_fail(self, error, **self._status("not_done" if not_done else "failed"))
        else:
            await self.fail(error, **self._status("failed"))

    async def _after_timeout(self, error: Exception, not_done: bool) -> None:
        rule = self.definition.retry
        safe = not_done or self.definition.idempotent
        if safe and self.attempt < max(rule.attempts, MIN_TRIES_ON_TIMEOUT):
            wait = retry.backoff(rule, self.attempt) if self.attempt < rule.attempts else 0
            await retry_in(
                self, wait, error, **self._status("not_done" if not_done else "in_doubt")
            )
        elif not_done:
            await self.fail(error, **self._status("not_done"))
        else:
            self._out_of_ways = error

    async def _settle_doubt(self, entry: LedgerEntry) -> None:
        definition = self.definition
        may_settle = entry.status not in _FOR_A_PERSON and self._out_of_ways is None
        if may_settle and definition.reconcile:
            await self._outwait_last_worker()
            await admit(self, costs=False)
            if not entry.settled and await self._found_not_done():
                await self.commit(FoundNotDone, **self._status("not_done"))
        elif may_settle and definition.idempotent:
            await self._run()
        else:
            await self._ask(entry)

    async def _outwait_last_worker(self) -> None:
        """A worker that only went silent may still be sending: looking now would prove nothing."""
        execution = self.execution
        if execution.history.rival_since is not None:
            wait = max(self.definition.timeout or 0, execution.settings.lease)
            until = execution.history.rival_since + wait
            while until > execution.store.now() and not (self.entry and self.entry.settled):
                await rest(self, lambda: False, until)

    async def _found_not_done(self) -> bool:
        """Asks `reconcile`. If the effect happened, this commits its result."""
        outcome, tries = Attempt(), 0
        while True:
            async with self._files():
                outcome = await attempt(self, self.definition.reconcile)
            if outcome.error is None:
                await self._keep(outcome.value)
                return False
            if _says_not_done(outcome.error):
                return True
            tries += 1
            wait = retry.wait_after(self.definition.retry, tries, outcome.error)
            if wait is None:
                self._out_of_ways = outcome.error
                return False
            await self.pause(lambda: False, timeout=wait)

    async def _ask(self, entry: LedgerEntry) -> None:
        meta = self._status(entry.status if entry.status in _FOR_A_PERSON else "in_doubt")
        if self.definition.in_doubt == "raise":
            error = InDoubt(
                f"{self.definition.name} may or may not have happened. "
                "Find out which before you try it again."
            )
            error.__cause__ = self._out_of_ways
            await self.fail(error, **meta)
            return
        if self._out_of_ways:
            meta["error"] = failure.summary(self._out_of_ways)
        self.running_since, self._out_of_ways = None, None
        await self.commit(Doubted, **meta)
        await self.pause(lambda: entry.settled, parking=partial(Parked, reason="in_doubt"))


def _says_not_done(error: Exception) -> bool:
    """A `NotDone` that comes from a call inside the effect speaks only for that call."""
    return isinstance(error, NotDone) and blame.call_of(error) is None
