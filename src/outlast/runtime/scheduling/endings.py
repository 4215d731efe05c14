"""The entries that begin and end an execution."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from outlast._text import brief
from outlast.runtime.encoding.identity import preview, store_arguments
from outlast.runtime.scheduling import failure_origin
from outlast.runtime.scheduling.invocation import Invocation
from outlast.state import failure
from outlast.state.call import Call
from outlast.state.entries import (
    Began,
    CallPreview,
    Cancelled,
    Divergence,
    Failed,
    Parked,
    Queued,
    Recovery,
    Resumed,
    call_id,
)
from outlast.state.errors import BadValue, RunCancelled, StoreError
from outlast.state.history import History
from outlast.state.limits import Limits


def beginning(history: History, now: float, worker: str, **about_task: Any) -> Began:
    kind = Resumed if history.has_begun else Began
    recovery = _recovery(history, now)
    return kind(
        from_checkpoint=history.checkpoint, worker=worker, recovery=recovery, format=2, **about_task
    )


def _recovery(history: History, now: float) -> Recovery | None:
    stop = history.stop
    if not (isinstance(stop, Queued) and stop.cause):
        return None
    stopped_at = stop.time if stop.seen_at is None else stop.seen_at
    interrupted = [call for call in history.open_calls() if call.in_flight]
    began = min((call.since for call in interrupted), default=stopped_at)
    return Recovery(
        checkpoint=history.checkpoint,
        cause=stop.cause,
        restart_delay_s=round(max(0, now - stopped_at), 3),
        redone_s=round(max(0, stopped_at - began), 3),
        interrupted=[call.name for call in interrupted],
    )


def after_error(
    error: BaseException, history: History, secrets: Sequence[bytes] = ()
) -> Queued | Failed:
    if is_crash(error):
        return Queued(cause="crash")
    return Failed(
        error=failure.summary(error, secrets),
        ended_by=_to_forget(error, history),
        value=failure.frozen(error, secrets),
    )


def after_store_error(error: StoreError) -> Parked:
    return Parked(reason="store", error=failure.summary(error))


def is_crash(error: BaseException) -> bool:
    """Whether an error says nothing about the task, and so is never recorded as its failure."""
    crashes = (MemoryError, KeyboardInterrupt, SystemExit)
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(crashes) is not None
    return isinstance(error, crashes)


def _to_forget(error: BaseException, history: History) -> list[int]:
    """The failures that ended the run, and the cancellations that they caused."""
    origins = failure_origin.failed_calls(error, None)
    failed = [call for call in origins if history.calls.get(call.number) is call]
    top = [call for call in history.calls.values() if call.parent is None]
    if failed:
        since = min(call.outcome.seq for call in failed if call.outcome)
    else:
        since = max(
            (call.record.seq for call in top if call.record and not call.cancellation), default=0
        )
    cancelled = [call for call in top if call.cancellation and call.cancellation.seq > since]
    return [call.number for call in (*failed, *cancelled)]


def cancelled(error: BaseException | None) -> Cancelled:
    message = "It was cancelled, and its clean-up ran."
    if isinstance(error, Exception):
        message = f"It was cancelled, and its clean-up raised {type(error).__name__}: {error}"
    return Cancelled(error=failure.summary(RunCancelled(message)))


def over_limit(limits: Limits, now: float, *, budgets: bool) -> Parked | None:
    """The entry that parks a run at a limit, with the command that lifts the limit."""
    if budgets and limits.exhausted:
        owner = limits.exhausted[0].owner
        own = (budget for budget in limits.exhausted if budget.owner == owner)
        doubled = (f"{budget.unit}={2 * budget.spent or 1:.10g}" for budget in own)
        flags = [word for total in doubled for word in ("--budget", total)]
        return Parked(reason="budget", fix=["resume", owner, *flags])
    if limits.deadline and now >= limits.deadline.at:
        return Parked(reason="deadline", fix=["resume", limits.deadline.owner, "--deadline", "1h"])
    return None


def divergence(history: History, asked: Invocation, recorded: Sequence[Call]) -> Parked:
    """The entry that parks a run which asks for a call in place of these recorded ones."""
    parked = _diverged(asked, recorded[0])
    parked.unasked = [call.number for call in recorded]
    parked.compared = _whole_arguments(history, asked, recorded[0])
    return parked


def effect_in_past(asked: Invocation, next_recorded: Call) -> Parked:
    """The entry that parks a run which asks for a new effect at a point that it has gone past."""
    parked = _diverged(asked, next_recorded)
    parked.in_past = True
    return parked


def _diverged(asked: Invocation, recorded: Call) -> Parked:
    return Parked(
        reason="diverged",
        divergence=Divergence(
            recorded=CallPreview(call_id(recorded.number), recorded.name, recorded.preview),
            asked=CallPreview(None, asked.definition.name, preview(asked.matched)),
        ),
        unordered=bool(recorded.branch or (asked.branch and asked.branch.shuffled)),
    )


def lost_records(
    history: History, recorded: Sequence[Call], message: str, asked: Invocation | None = None
) -> Parked:
    """The entry that parks a run which goes on to `asked`, or in its task, without these calls."""
    first = recorded[0]
    instead = asked.definition.name if asked else history.created.name
    return Parked(
        reason="diverged",
        divergence=Divergence(
            recorded=CallPreview(call_id(first.number), first.name, first.preview),
            asked=CallPreview(None, instead, preview(asked.matched) if asked else ""),
        ),
        unasked=[call.number for call in recorded],
        message=message,
    )


def missed_approvals(
    history: History, approvals: Sequence[Call], asked: Invocation | None = None
) -> Parked:
    """As `lost_records`, for the approvals of tool calls that the code no longer comes to."""
    first = approvals[0]
    state = "has granted" if first.result or first.resolution else "is being asked for"
    message = (
        f"A person {state} the approval {call_id(first.number)} "
        f"({brief(first.question or '', 300)}), but the code no longer comes to it. Its tool was "
        "renamed or removed, takes other arguments, or needs no approval now. Put the tool back as "
        "it was, or accept the change to go on without that approval."
    )
    return lost_records(history, approvals, message, asked)


def _whole_arguments(
    history: History, asked: Invocation, recorded: Call
) -> list[bytes | None] | None:
    """Two effects may differ only where their previews are cut short."""
    with suppress(BadValue):
        if asked.definition.effect and (effect := history.ledger.of(recorded)):
            return [effect.intent.value, store_arguments(asked.definition, asked.named)]
    return None
