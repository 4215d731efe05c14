"""What a call must wait for before its body may start."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from outlast.runtime.calls.invocation import Invocation
from outlast.runtime.concurrency.waiting import result_of
from outlast.runtime.declaring.definition import preview
from outlast.runtime.execution.limits import has_limits, limits_of, over_limit
from outlast.runtime.execution.outages import patiently
from outlast.state.call import Call
from outlast.state.entries import CallPreview, Divergence, Parked, Waiting, call_id
from outlast.state.errors import BadValue

STANDSTILL_S = 3.0
"""How long replay stands still, with a new call held back, before the run counts as diverged."""


def admit_at_once(invocation: Invocation) -> bool:
    """For the usual step, which is new, and for which `clear` and `admit` would find nothing."""
    execution, journal = invocation.execution, invocation.execution.journal
    if invocation.call or invocation.frame.invocation or invocation.cancel_requested:
        return False
    if execution.ending or execution.cancelling.requested or execution.diverging or journal.dry:
        return False
    if execution.unasked.has_any() or has_limits(journal):
        return False
    execution.admitted(invocation)
    return True


async def clear(invocation: Invocation) -> None:
    """Holds a new call back while a record that it might duplicate is still unasked for."""
    call, execution = invocation.call, invocation.execution
    if not (call and call.cleared and not call.record):
        await _hold_back(invocation)
    if execution.journal.dry and not invocation.definition.query:
        await invocation.pause(lambda: False, rests=True)


async def _hold_back(invocation: Invocation) -> None:
    execution, delivery = invocation.execution, invocation.execution.delivery
    with execution.monitor.lock:
        if held := bool(_holding(invocation)):
            execution.held.add(invocation)
    try:
        while held:
            with execution.monitor.lock:
                moved_at = delivery.moved_at
                left = delivery.still_since() + STANDSTILL_S - time.monotonic()
            if left > 0:
                held = not await invocation.pause(lambda: not _holding(invocation), timeout=left)
            else:
                await _diverge(invocation, moved_at)
    finally:
        execution.held.discard(invocation)
    if execution.diverging and not invocation.inside_effect:
        # A branch that polls would otherwise keep the run from ever parking.
        await invocation.pause(lambda: not execution.diverging)


async def _diverge(invocation: Invocation, moved_at: float) -> None:
    execution = invocation.execution
    execution.diverging.add(invocation)
    try:
        await invocation.pause(
            lambda: execution.delivery.moved_at != moved_at or not _holding(invocation),
            parking=partial(_divergence, invocation),
        )
    finally:
        execution.diverging.discard(invocation)
        execution.monitor.notify()
    if not _holding(invocation):
        execution.delivery.moved_at = time.monotonic()


def _holding(invocation: Invocation) -> list[Call]:
    definition, outer = invocation.definition, [call.call for call in invocation.frame.outwards()]
    holding = invocation.execution.unasked.holding(definition.name, definition.role, outer)
    return holding or _left_behind(invocation)


def _left_behind(invocation: Invocation) -> list[Call]:
    """After a rewind, an effect asked for with other arguments may be the same one again."""
    ledger, name = invocation.execution.history.ledger, invocation.definition.name
    if invocation.definition.role != "effect" or ledger.free(name, invocation.digest):
        return []
    return [e.call for e in ledger.left_behind() if e.call.name == name and not e.held]


def _divergence(invocation: Invocation) -> Parked:
    holding = _holding(invocation)
    first = holding[0]
    recorded = CallPreview(call_id(first.number), first.name, first.preview)
    asked = CallPreview(None, invocation.definition.name, preview(invocation.matched))
    return Parked(
        reason="diverged",
        divergence=Divergence(recorded, asked),
        unasked=[call.number for call in holding],
        compared=_whole_arguments(invocation, first),
    )


def _whole_arguments(invocation: Invocation, recorded: Call) -> list[bytes | None] | None:
    """Two effects may differ only where their previews are cut short."""
    with suppress(BadValue):
        if invocation.definition.effect and (
            entry := invocation.execution.history.ledger.of(recorded)
        ):
            asked = invocation.definition.store_arguments(invocation.named)
            return [entry.intent.value, asked]
    return None


async def admit(invocation: Invocation, *, costs: bool = True, runs_a_body: bool = True) -> None:
    """Waits for the time of the next attempt, and for a run that is allowed to go on."""
    execution, call = invocation.execution, invocation.call
    while call and call.retry and call.retry.at > execution.store.now():
        await rest(invocation, lambda: call.retry is None, call.retry.at)
    # An effect that has begun is helped to its end, or it would be left in doubt.
    exempt = invocation.inside_effect
    if costs and not exempt and not invocation.definition.query:
        for outer in invocation.frame.outwards():
            if saved := outer.save_spending():
                await result_of(saved)
        await _within_limits(invocation, lambda: False, budgets=True)
    if execution.cancelling.requested:
        await _meet_cancel(invocation)
    await invocation.pause(lambda: exempt or execution.ending is None)
    if runs_a_body:
        execution.admitted(invocation)


async def _meet_cancel(invocation: Invocation) -> None:
    cancelling = invocation.execution.cancelling
    if not invocation.blocks_loop and not invocation.inside_effect:
        await invocation.pause(lambda: not cancelling.holding)
    if cancelling.falls_on(invocation):
        invocation.cancel()
    outer = [] if invocation.inside_effect else [*invocation.frame.outwards()]
    # Once only, so that a `finally` block in a `def` step can make calls.
    if (
        outer
        and outer[-1].blocking
        and cancelling.falls_on(outer[-1])
        and not outer[-1].gave_cancel
    ):
        for call in (*reversed(outer), invocation):
            call.cancel()
        outer[-1].gave_cancel = True


async def _within_limits(invocation: Invocation, done: Callable[[], object], budgets: bool) -> bool:
    """Returns whether it had to wait."""
    call, waited = invocation.call, False

    def moot() -> object:
        return done() or (call and call.resolution)

    while await _wait_at_limit(invocation, moot, budgets):
        waited = True
        if moot():
            break
    return waited


async def _wait_at_limit(invocation: Invocation, done: Callable[[], object], budgets: bool) -> bool:
    """A condition must not read the store, so any move in the run is cause for another look."""
    execution, journal = invocation.execution, invocation.execution.journal

    def moves() -> int:
        return journal.history.latest.seq + len(journal.answered)

    before = moves()
    if entry := await patiently(execution, partial(over_limit, journal, budgets=budgets)):
        await invocation.pause(lambda: done() or moves() != before, parking=lambda: entry)
    return entry is not None


async def rest(invocation: Invocation, done: Callable[[], object], until: float | None) -> None:
    """Waits in a way that lets the run leave its worker. It may return early."""
    execution, call = invocation.execution, invocation.call
    limits = partial(limits_of, execution.journal)
    limited = has_limits(execution.journal) and not invocation.inside_effect
    if limited and (deadline := (await patiently(execution, limits)).deadline):
        if await _within_limits(invocation, done, budgets=False):
            return
        until = min(deadline[0], until or deadline[0])
    invocation.wake_at = until
    execution.probe.rests(invocation)
    left = None if until is None else max(0.0, until - execution.store.now())

    def over() -> object:
        due = until is not None and until <= execution.store.now()
        return due or done() or (call and call.resolution)

    if invocation.blocks_loop and not invocation.inside_effect:
        with execution.monitor.lock:
            # The supervisor needs the loop that this thread is holding, so it decides here.
            if not over() and not execution.stillness.is_soon(until):
                execution.end(Waiting(wake_at=until))
    await invocation.pause(over, left, rests=True)
