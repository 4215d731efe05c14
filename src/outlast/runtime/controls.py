"""What a person can ask of a run, each as the journal entries that answer it."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal

from outlast.runtime.context import checked_amount
from outlast.state.call import Call
from outlast.state.entry import Entry, call_id
from outlast.state.errors import UsageError
from outlast.state.history import History
from outlast.state.report import Report
from outlast.state.request import Request

Deadline = datetime | timedelta | float
"""A moment, or a time from now."""

Verdict = Literal["done", "retry", "fail"]

STOPPING = frozenset({"pause", "rewind"})
"""A worker stops executing the run before it answers these."""


def answer(run: Report, request: Request) -> list[Entry]:
    """Raises `UsageError` if the run is in no state for the request."""
    return _VERBS[request.verb](run, request.value, **request.arguments)


def limits(
    budget: Mapping[str, float] | None, deadline: Deadline | None, now: float
) -> dict[str, Any]:
    meta: dict[str, Any] = {}
    if budget:
        meta["budget"] = {unit: checked_amount(unit, amount) for unit, amount in budget.items()}
    if isinstance(deadline, datetime):
        meta["deadline"] = deadline.timestamp()
    elif deadline is not None:
        seconds = deadline.total_seconds() if isinstance(deadline, timedelta) else deadline
        meta["deadline"] = now + checked_amount("seconds", seconds)
    if meta.get("deadline", 0) > datetime(9000, 1, 1).timestamp():
        raise UsageError("That deadline is too far away. Leave it out instead.")
    return meta


def _pause(run: Report, _: bytes | None) -> list[Entry]:
    _refuse_if(run, "done", "cancelled", "failed")
    return [] if run.history.status == "paused" else [Entry("paused")]


def _resume(run: Report, _: bytes | None, accept: bool = False, **limits: Any) -> list[Entry]:
    _refuse_if(run, "done", "cancelled")
    history, meta = run.history, {}
    last = history.status_entry
    if accept and last.meta.get("reason") != "diverged":
        raise UsageError(f"Run {run.id!r} has not diverged. Repeat the command without --accept.")
    if accept:
        meta["accept"] = last.meta["unasked"]
    if history.status == "failed":
        meta["forget"] = last.meta["ended_by"]
    entries = [Entry("limits", meta=limits)] if limits else []
    at_rest = history.status in ("paused", "parked", "failed")
    return entries + [Entry("queued", meta=meta)] * at_rest


def _resolve(run: Report, value: bytes | None, call: str, verdict: Verdict) -> list[Entry]:
    history, found = run.history, _call(run, call)
    effect = history.ledger.of(found)
    if effect is None or effect.settled:
        raise UsageError(f"{call} of run {run.id!r} is not in doubt. See: {run.command('show')}")
    if effect.status == "started":
        raise UsageError(f"{call} of run {run.id!r} is still running. See: {run.command('show')}")
    meta = {"verdict": verdict, "key": effect.key}
    meta["effect"] = "done" if verdict == "done" else "not_done"
    entries = [Entry("resolved", found.name, found.number, meta, value)]
    if history.status_entry.meta.get("reason") == "in_doubt" and run.doubts() in ([], [effect]):
        entries.append(Entry("queued"))
    return entries


def _rewind(run: Report, events: bytes | None, **meta: Any) -> list[Entry]:
    entry = Entry("rewound", meta=meta, value=events, seq=run.history.latest.seq + 1)
    undone = {e.key for e in run.history.ledger.entries.values() if e.status.startswith("undo")}
    for call in History([*run.history.entries, entry]).calls.values() if undone else ():
        if call.result and call.result.meta.get("key") in undone:
            raise UsageError(
                f"At that checkpoint, run {run.id!r} relies on {call.name}({call.preview}), "
                f"which has been undone since. Choose one before {call.result.checkpoint}."
            )
    return [entry]


def _refuse_if(run: Report, *statuses: str) -> None:
    if run.history.status in statuses:
        raise UsageError(f"Run {run.id!r} is {run.history.status}. See: {run.command('show')}")


def _call(run: Report, call: str) -> Call:
    for found in run.history.every_call.values():
        if call_id(found.number) == call:
            return found
    raise UsageError(f"Run {run.id!r} has no call {call!r}. See: {run.command('show')}")


_VERBS: dict[str, Callable[..., list[Entry]]] = {
    "pause": _pause,
    "resume": _resume,
    "resolve": _resolve,
    "rewind": _rewind,
}
