"""What the console's page of a run is drawn from: how the run stands, and a page of its rows."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from outlast.runtime.client.view import RunView
from outlast.runtime.encoding.identity import digest
from outlast.runtime.requests.reports import with_child_fix
from outlast.runtime.service.latest_history import latest_history
from outlast.runtime.service.timeline_rows import RowReader, Rows, Window
from outlast.state.data import as_json, thaw
from outlast.state.entries import ENDED, Intent, call_id
from outlast.state.error_reports import error_behind_doubt
from outlast.state.ledger import LedgerEntry
from outlast.state.questions import questions
from outlast.state.report import Report, moment
from outlast.state.task_state import Effect, Error, TaskState
from outlast.store.rows import RunRow
from outlast.store.store import Store


class Asked(BaseModel, defer_build=True):
    call: str
    text: str
    is_approval: bool


class Doubt(BaseModel, defer_build=True):
    effect: Effect
    sent: list[datetime]
    """Each time at which the effect's body began."""
    result_schema: dict[str, Any] | None
    error: Error | None
    """What left it in doubt, such as a timeout or an error of its `reconcile`."""


class Timeline(Rows, defer_build=True):
    state: TaskState
    """Without `outputs` and `effects`."""
    abandoned: bool
    why: str
    """What stopped the run, if it is parked, failed or cancelled."""
    blocker: str | None
    """The child, or the owner of a limit, that the run is parked for."""
    questions: list[Asked]
    doubts: list[Doubt]
    compared: list[Any] | None
    """The whole arguments of two effects that diverge: the recorded one's, then the new one's."""
    seen: dict[str, str]
    """For `If-Match`: the mark of each pending call, `signal NAME`, `resume` and `rewind`."""
    calls: int
    requested: list[str]
    """`pause` and `cancel`, if they were asked for and have yet to stop the run."""


def version_of(view: RunView) -> str:
    """A tag that changes whenever the timeline does. Reads no history."""
    store, run = view.store, view.row_now()
    facts = store.is_free(run), store.queue.is_served(run), store.families.spent(run.key)
    awaited = _requested(store, run), store.places.holding_back(run)
    below = (
        list(_resting_descendants(store, run.id)) if run.status in ("running", "waiting") else []
    )
    return f"{run.key}-{run.seq}-{digest([facts, below, awaited]).hex()[:8]}"


def _resting_descendants(store: Store, id: str) -> Iterator[tuple[int, int]]:
    """The descendants whose needs may be the run's `next`, and how far each has got."""
    for child in map(store.run, store.families.children(id)):
        if child and child.status in ("waiting", "paused"):
            yield child.key, child.seq
            yield from _resting_descendants(store, child.id)


def _requested(store: Store, run: RunRow) -> list[str]:
    verbs = {request.verb for request in store.inbox.requests(run)}
    return sorted(verbs & {"pause", "cancel"})


def rows_of(view: RunView, window: Window) -> Rows:
    """A page of rows alone. Reads no history."""
    return RowReader(view.store, view.row_now(), None).page(window)


def timeline_of(view: RunView, window: Window) -> Timeline:
    """A page of rows, with the run's present state."""
    store = view.store
    with latest_history(view) as (run, history):
        report = with_child_fix(store, view.report_from(run, history))
        return _timeline(store, run, report, window)


def _timeline(store: Store, run: RunRow, report: Report, window: Window) -> Timeline:
    history, state = report.history, report.task_state(outputs=False, effects=False)
    pending = {call.call: call.status for call in state.pending}
    page = RowReader(store, run, pending).page(window)
    cancelling = history.cancelling and history.status not in ENDED
    signals = [f"signal {call.signal}" for call in state.pending if call.signal]
    doubts = [_doubt(report, effect) for effect in report.doubts()]
    subjects = *pending, *(one.effect.call for one in doubts), *signals, "resume", "rewind"
    compared = history.parked.compared if history.parked else None
    return Timeline(
        state=state,
        abandoned=report.abandoned and history.status == "running",
        why=report.why(history.status_entry),
        questions=[
            Asked(call=call_id(call.number), text=text, is_approval=schema is None)
            for call, text, schema in questions(history)
        ],
        blocker=_blocker(report),
        doubts=doubts,
        compared=[as_json(thaw(arguments)) for arguments in compared] if compared else None,
        seen={subject: history.mark(subject) for subject in subjects},
        calls=len(history.calls),
        requested=["cancel"] if cancelling else _requested(store, run),
        **dict(page),
    )


def _blocker(report: Report) -> str | None:
    if not (parked := report.history.parked):
        return None
    owner = parked.fix[1] if parked.fix else None
    return None if owner == report.id else parked.child or owner


def _doubt(report: Report, effect: LedgerEntry) -> Doubt:
    intents = (entry for entry in report.history.entries if isinstance(entry, Intent))
    sent = [moment(entry.time) for entry in intents if entry.key == effect.key]
    schema = report.history.schema_for(effect.call)
    error = error_behind_doubt(effect.key, report.history)
    return Doubt(effect=report.effect(effect), sent=sent, result_schema=schema, error=error)
