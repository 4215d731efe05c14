"""What a person can do to a run, each as the journal entries that it adds."""

import shlex
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal

from outlast.runtime.context import checked_amount
from outlast.state.call import Call
from outlast.state.entry import Entry, call_id
from outlast.state.errors import UsageError
from outlast.state.history import History

Deadline = datetime | timedelta | float
"""A moment, or a time from now."""

Verdict = Literal["done", "retry", "fail"]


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


def resume(id: str, history: History, accept: bool = False, **meta: Any) -> list[Entry]:
    last = history.status_entry
    if history.status in ("done", "cancelled"):
        raise UsageError(f"Run {id!r} is {history.status}. See: outlast show {shlex.quote(id)}")
    if accept and last.meta.get("reason") != "diverged":
        raise UsageError(f"Run {id!r} has not diverged. Repeat the command without --accept.")
    if accept:
        meta["accept"] = last.meta["unasked"]
    if history.status == "failed":
        meta["forget"] = last.meta["ended_by"]
    return [Entry("queued", meta=meta)] if meta or history.status != "queued" else []


def resolve(
    id: str, history: History, call: str, verdict: Verdict, value: bytes | None
) -> list[Entry]:
    found = _call(id, history, call)
    effect = history.ledger.of(found)
    if effect is None or effect.settled:
        raise UsageError(
            f"{call} of run {id!r} is not in doubt. See: outlast show {shlex.quote(id)}"
        )
    status = "done" if verdict == "done" else "not_done"
    meta = {"verdict": verdict, "key": effect.key, "effect": status}
    entries = [Entry("resolved", found.name, found.number, meta, value)]
    if history.status_entry.meta.get("reason") == "in_doubt":
        others = (history.ledger.of(other) for other in history.open_calls() if other.asks)
        if all(other in (None, effect) or other.settled for other in others if other):
            entries.append(Entry("queued"))
    return entries


def _call(id: str, history: History, call: str) -> Call:
    for found in history.calls.values():
        if call_id(found.number) == call:
            return found
    raise UsageError(f"Run {id!r} has no call {call!r}. See: outlast show {shlex.quote(id)}")
