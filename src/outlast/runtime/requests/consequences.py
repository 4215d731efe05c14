"""What follows by itself from the state that a run is in, when no worker is executing it."""

from outlast.state.entries import Entry, Failure, Parked, Queued, Resolved
from outlast.state.history import MAX_CRASHES, History


def consequences(history: History) -> list[Entry]:
    """The entries that park a run in a crash loop, or reopen a finished one for a new signal."""
    if history.status == "queued" and history.crashes >= MAX_CRASHES:
        return [Parked(reason="crash_loop")]
    name = history.created.reopens_on
    if not name or history.status not in ("done", "cancelled"):
        return []
    if (newest := history.signals.newest(name)) is None:
        return []
    if history.status == "done":
        return _reopen_after_answer(history, name)
    cancelled_at = (history.cancelling or history.status_entry).seq
    return _reopen_after_cancel(history) if newest.seq > cancelled_at else []


def _reopen_after_answer(history: History, name: str) -> list[Entry]:
    """Queues a run that ended on an empty poll, and forgets that poll so that it is made again."""
    last = next((call for call in reversed(history.calls.values()) if call.parent is None), None)
    if last and isinstance(last.outcome, Failure) and last.outcome.missed == name:
        return [Queued(forget=[last.number], reopened=True)]
    return []


def _reopen_after_cancel(history: History) -> list[Entry]:
    """Queues a cancelled run. The calls that the cancel cut off will raise `Interrupted`."""
    since = history.cancelling.seq if history.cancelling else history.latest.seq
    top = [call for call in history.calls.values() if call.parent is None]
    forget = [call for call in top if call.cancellation and call.cancellation.seq > since]
    # Forgetting a cancellation also forgets a failure that it overtook, but not a result.
    cut_off = [call for call in top if not call.result and (call in forget or not call.record)]
    entries: list[Entry] = [Queued(forget=[call.number for call in forget], reopened=True)]
    for call in cut_off:
        effect = history.ledger.of(call)
        if (
            call.role != "query"
            and not call.accepted
            and (not effect or effect.status == "not_done")
        ):
            entries.append(Resolved(name=call.name, call=call.number, verdict="interrupt"))
    return entries
