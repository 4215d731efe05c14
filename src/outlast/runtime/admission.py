"""What a call must wait for before its body may start."""

import time
from functools import partial

from outlast.runtime.definition import preview
from outlast.runtime.invocation import Invocation
from outlast.state.call import Call
from outlast.state.entry import Entry, Reason, call_id

STANDSTILL_S = 3.0
"""How long replay stands still, with a new call held back, before the run counts as diverged."""


def parked(reason: Reason, **meta: object) -> Entry:
    return Entry("parked", meta={"reason": reason, **meta})


async def clear(invocation: Invocation) -> None:
    """Holds a new call back while a record that it might duplicate is still unasked for."""
    call = invocation.call
    if call and call.cleared and not call.record:
        return
    execution, delivery = invocation.execution, invocation.execution.delivery
    with execution.monitor.lock:
        held = bool(_holding(invocation))
    while held:
        with execution.monitor.lock:
            moved_at = delivery.moved_at
            left = delivery.still_since() + STANDSTILL_S - time.monotonic()
        if left > 0:
            held = not await invocation.pause(lambda: not _holding(invocation), timeout=left)
        else:
            await _diverge(invocation, moved_at)
    if execution.diverging and not _inside_effect(invocation):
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


def _divergence(invocation: Invocation) -> Entry:
    holding = _holding(invocation)
    first = holding[0]
    recorded = {"call": call_id(first.number), "name": first.name, "arguments": first.preview}
    asked = {
        "call": None,
        "name": invocation.definition.name,
        "arguments": preview(invocation.matched),
    }
    return parked(
        "diverged",
        divergence={"recorded": recorded, "asked": asked},
        unasked=[call.number for call in holding],
    )


async def admit(invocation: Invocation, *, costs: bool = True) -> None:
    """Waits for the time of the next attempt, and for a run that is allowed to go on."""
    execution, call = invocation.execution, invocation.call
    while call and call.retry and (left := call.retry.meta["at"] - execution.store.now()) > 0:
        await invocation.pause(lambda: call.retry is None, timeout=left)
    # An effect that has begun is helped to its end, or it would be left in doubt.
    exempt = _inside_effect(invocation)
    if costs and not exempt and not invocation.definition.query and (reason := execution.over()):
        await invocation.pause(lambda: not execution.over(), parking=partial(parked, reason))
    await invocation.pause(lambda: exempt or execution.ending is None)
    invocation.running_since = time.monotonic()
    execution.admitted(invocation)


def _inside_effect(invocation: Invocation) -> bool:
    return any(outer.definition.effect for outer in invocation.frame.outwards())
