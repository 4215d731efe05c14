"""What a person can ask of a run, each as the journal entries that answer it."""

import inspect
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal

from outlast.runtime.declaring.arguments import as_seconds, checked_amount
from outlast.runtime.requests import decisions
from outlast.state import failure
from outlast.state.call import Call
from outlast.state.data import freeze
from outlast.state.entries import (
    Cancelled,
    Cancelling,
    ChildChanged,
    Divergence,
    Entry,
    Failed,
    LimitsSet,
    Parked,
    Paused,
    Queued,
    Resolved,
    Rewound,
    Signal,
    call_number,
)
from outlast.state.errors import RunCancelled, UsageError
from outlast.state.history import History
from outlast.state.report import Report
from outlast.state.request import Request
from outlast.state.snapshot import Snapshot

Deadline = datetime | timedelta | float
"""A moment, or a time from now."""

Verdict = Literal["done", "retry", "fail"]

STOPPING = frozenset({"pause", "rewind"})
"""A worker stops executing the run before it answers these verbs."""

_STUCK = ("in_doubt", "diverged", "crash_loop", "store")
"""A run that is parked for these cannot clean up after a cancel: replay would stop again."""


def answer(run: Report, request: Request) -> list[Entry]:
    """The entries that answer a request. Raises `UsageError` if the run is in no state for it."""
    arguments = dict(request.arguments)
    if seen := arguments.pop("seen", None):
        _refuse_if_stale(run.history, request, seen)
    return _VERBS[request.verb](run, request.value, **arguments)


def is_known(request: Request) -> bool:
    """False if the request's verb, or any of its arguments, is one of a newer release."""
    arguments = {name: None for name in request.arguments if name not in ("seen", "flags")}
    try:
        _SIGNATURES[request.verb].bind(None, None, **arguments)
    except (KeyError, TypeError):
        return False
    return True


def limits(
    budget: Mapping[str, float] | None, deadline: Deadline | None, now: float
) -> dict[str, Any]:
    """Checks a caller's limits, and gives them as the arguments of a `limits` request."""
    given: dict[str, Any] = {}
    if budget:
        given["budget"] = {unit: checked_amount(unit, amount) for unit, amount in budget.items()}
    if deadline is not None:
        given["deadline"] = timestamp(deadline, now, "deadline")
    return given


def timestamp(when: Deadline | None, now: float, what: str) -> float | None:
    """Checks a moment, or a duration from `now`. `what` names it in errors."""
    if when is None:
        return None
    if isinstance(when, datetime):
        if not 1970 < when.year < 9000:
            raise UsageError(f"A {what}'s year is from 1971 to 8999. Choose another.")
        return when.timestamp()
    at = now + checked_amount("seconds", as_seconds(when))
    if at > datetime(9000, 1, 1).timestamp():
        raise UsageError(f"That {what} is too far away. Leave it out instead.")
    return at


def _pause(run: Report, _: bytes | None) -> list[Entry]:
    _refuse_if(run, "done", "cancelled", "failed")
    return [] if run.history.status == "paused" else [Paused()]


def _limits(
    run: Report,
    _: bytes | None,
    budget: dict[str, float] | None = None,
    deadline: float | None = None,
    settings: dict[str, Any] | None = None,
    command: str | None = None,
) -> list[Entry]:
    """A finished run takes them too: it may be reopened, and its limits bind its descendants."""
    entry = LimitsSet(budget=budget, deadline=deadline, settings=settings, command=command)
    return [entry, *_wake_if(run, entry.deadline is not None)]


def _resume(run: Report, _: bytes | None, accept: bool = False) -> list[Entry]:
    _refuse_if(run, "done", "cancelled")
    match run.history.status_entry:
        case Parked(unasked=unasked, divergence=Divergence(asked=asked)) if accept:
            return [Queued(accept=unasked or (), accept_in_past=asked.name)]
        case _ if accept:
            raise UsageError(
                f"Run {run.id!r} has not diverged. Repeat the command without --accept."
            )
        case Failed(ended_by=ended_by):
            return [Queued(forget=ended_by)]
        case Paused() | Parked():
            return [Queued()]
    return []


def _cancel(run: Report, _: bytes | None, served: bool, held: bool = False) -> list[Entry]:
    """Tells the task, so that it can clean up, or ends the run at once where that cannot be.

    The task of a run that a limit has `held` back may not get its place for days.
    """
    _refuse_if(run, "done")
    history, status = run.history, run.history.status
    if held and status == "queued":
        return [_without_clean_up("while a limit held it back")]
    task_will_see_it = status == "running" or (status == "queued" and served and history.has_begun)
    if status == "cancelled" or (history.cancelling and task_will_see_it):
        return []
    if task_will_see_it:
        return [Cancelling()]
    parked = history.parked
    stuck = status == "failed" or (parked and parked.reason in _STUCK and not parked.child)
    if served and history.has_begun and not (stuck or history.cancelling):
        return [Cancelling(), Queued()]
    why = "while no worker was up" if not served else f"while it was {status}"
    return [_without_clean_up(why)]


def _without_clean_up(why: str) -> Cancelled:
    error = RunCancelled(f"It was cancelled {why}, so no clean-up ran.")
    return Cancelled(error=failure.summary(error))


def _resolve(
    run: Report,
    value: bytes | None,
    call: str,
    verdict: Verdict,
    by: str | None = None,
    comment: str | None = None,
) -> list[Entry]:
    history, found = run.history, _call(run, call)
    effect = history.ledger.of(found)
    pending = found in history.open and history.status not in ("done", "cancelled")
    if effect and effect.status == "started":
        raise decisions.refusal(run, found, "is an effect that is still running")
    if (effect and effect.status == "done") or not (pending or (effect and not effect.settled)):
        raise decisions.refusal(run, found, "is not pending, or in doubt")
    if pending:
        decisions.refuse_if_late(run, found)
    if verdict == "done":
        decisions.refuse_if_misfit(run, found, value)
    if found.name == "sleep" and found.wait and verdict == "retry":
        verdict, value = "done", freeze(None)
    resolved = Resolved(name=found.name, call=found.number, verdict=verdict, value=value)
    resolved.by, resolved.comment = by, comment
    if effect:
        resolved.key, resolved.effect = effect.key, "done" if verdict == "done" else "not_done"
    entries = [resolved, *_wake_if(run, pending)]
    if history.reason == "in_doubt" and history.doubts() == [effect]:
        entries.append(Queued())
    return entries


def _approve(
    run: Report,
    _: bytes | None,
    call: str,
    granted: bool,
    by: str | None = None,
    comment: str | None = None,
) -> list[Entry]:
    """Answers an approval, or a question that takes true or false."""
    found = _call(run, call)
    if found not in run.history.open.approvals():
        raise decisions.refusal(run, found, "is not an approval that is waiting")
    return _resolve(run, freeze(granted), call, "done", by, comment)


def _may_signal(run: Report, _: bytes | None, name: str, **_rest: Any) -> list[Entry]:
    """Checks that the run can still receive this signal, and writes nothing."""
    if name != run.history.created.reopens_on:
        _refuse_if(run, "done", "cancelled")
    return []


def _signal(run: Report, value: bytes | None, name: str, key: str | None) -> list[Entry]:
    awaited = bool(run.history.open.waiting_for_signal(name))
    return [Signal(name=name, value=value, signal_key=key), *_wake_if(run, awaited)]


def _child(run: Report, _: bytes | None, id: str) -> list[Entry]:
    if run.history.parked and run.history.parked.child == id:
        return [ChildChanged(name=id), Queued()]
    return [ChildChanged(name=id), *_wake_if(run, bool(run.history.open.waiting_for_child(id)))]


def _deadlock(run: Report, _: bytes | None, call: str, message: str) -> list[Entry]:
    """Makes a wait for a child raise, unless it has ended since a worker found the deadlock."""
    found = run.history.calls.get(call_number(call) or 0)
    if found is None or found not in run.history.open.waits():
        return []
    resolved = Resolved(name=found.name, call=found.number, verdict="deadlock", message=message)
    return [resolved, *_wake_if(run, True)]


def _wake_if(run: Report, wanted: bool) -> list[Entry]:
    """Queues the run, if that is wanted and it is waiting."""
    return [Queued()] if wanted and run.history.status == "waiting" else []


def _rewind(
    run: Report,
    events: bytes | None,
    to: int,
    seq: int,
    note: str | None,
    undo: bool,
    snapshot: list[Any] | None = None,
) -> list[Entry]:
    entry = Rewound(to=to, to_seq=seq, base=run.history.base, note=note, undo=undo, value=events)
    entry.seq = run.history.latest.seq + 1
    entry.snapshot = Snapshot(*snapshot) if snapshot else None
    if any(effect.status.startswith("undo") for effect in run.history.ledger.every.values()):
        for call, result in History([*run.history.entries, entry]).ledger.relied_on_but_undone():
            raise UsageError(
                f"At that checkpoint, run {run.id!r} relies on {call.name}({call.preview}), "
                f"which has been undone since. Choose one before {result.checkpoint}."
            )
    return [entry]


def _refuse_if_stale(history: History, request: Request, seen: str) -> None:
    """Refuses a decision whose subject has changed since the person saw it."""
    name = request.arguments.get("name")
    subject = request.arguments.get("call") or (f"signal {name}" if name else request.verb)
    if history.mark(subject) != seen:
        call = history.every_call.get(call_number(subject) or 0)
        decided = decisions.what_was_decided(call) if call else ""
        raise UsageError(
            f"That has changed since you saw it, so nothing was done.{decided} Look again."
        )


def _refuse_if(run: Report, *statuses: str) -> None:
    if run.history.status in statuses:
        raise UsageError(f"Run {run.id!r} is {run.history.status}. See: {run.command('show')}")


def _call(run: Report, call: str) -> Call:
    if found := run.history.every_call.get(call_number(str(call)) or 0):
        return found
    raise UsageError(f"Run {run.id!r} has no call {call!r}. See: {run.command('show')}")


_VERBS: dict[str, Callable[..., list[Entry]]] = {
    "pause": _pause,
    "resume": _resume,
    "limits": _limits,
    "cancel": _cancel,
    "approve": _approve,
    "may_signal": _may_signal,
    "signal": _signal,
    "child": _child,
    "deadlock": _deadlock,
    "resolve": _resolve,
    "rewind": _rewind,
}
_SIGNATURES = {verb: inspect.signature(answer) for verb, answer in _VERBS.items()}
