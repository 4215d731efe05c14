"""Builds the console's timeline: a row for each call of a run, and for each notable event."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ValidationError

from outlast.runtime.client.view import RunView
from outlast.runtime.declaring.definition import digest
from outlast.runtime.requests.reports import with_child_fix
from outlast.state.branches import Branch
from outlast.state.call import Call
from outlast.state.conversation import MODEL_TURN, Message
from outlast.state.data import as_json, thaw
from outlast.state.entries import (
    Began,
    CallEntry,
    Cancellation,
    ChildChanged,
    Done,
    Entry,
    Failure,
    FirstEntry,
    HalfDone,
    Idle,
    Inherited,
    Intent,
    Patched,
    Queued,
    Record,
    Refused,
    Resolved,
    Result,
    Resumed,
    Retrying,
    Rewound,
    Signal,
    Started,
    WaitBegan,
    Waiting,
    call_id,
    call_of,
)
from outlast.state.history import History
from outlast.state.json_text import as_json_text
from outlast.state.ledger import LedgerEntry
from outlast.state.questions import questions
from outlast.state.report import Report, moment
from outlast.state.stored_entries import to_meta
from outlast.state.task_state import Effect, TaskState
from outlast.store.store import Store

BRIEF = 200
"""The most characters in a row's `outcome`."""

_STATUS_OF_RECORD = {Result: "done", Failure: "failed", Cancellation: "cancelled"}
_WITHOUT_ROW = (Queued, Waiting, Resumed, Idle, ChildChanged, Refused, HalfDone, Patched, Inherited)
_RUN_DETAILS = ("cause", "reason", "error", "to", "note", "fork_of", "budget", "recovery")
_CALL_DETAILS = ("wait", "verdict", "key")
"""The stored keys that a row's `details` shows as they are."""


class Row(BaseModel, defer_build=True):
    seq: int
    time: datetime
    kind: str
    """For a call, `model` or its role. Otherwise `stopped`, `recovered`, or the entry's kind."""
    name: str
    left_behind: bool
    checkpoint: int | None = None
    call: str | None = None
    status: str | None = None
    depth: int = 0
    arguments: str = ""
    outcome: str = ""
    """The start of the call's result or error."""
    seconds: float | None = None
    """The duration. None for a quick step, which is recorded only as it ends."""
    attempts: int = 1
    spent: dict[str, float] = {}
    details: dict[str, Any] = {}


class Asked(BaseModel, defer_build=True):
    call: str
    text: str
    is_approval: bool


class Doubt(BaseModel, defer_build=True):
    effect: Effect
    sent: list[datetime]
    """Each time at which the effect's body began."""


class Timeline(BaseModel, defer_build=True):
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
    rows: list[Row]
    earlier: int | None
    """The `before` that gives the rows ahead of these."""


def version_of(view: RunView) -> str:
    """A tag that changes whenever the timeline does. Reads no history."""
    store, run = view.store, view.row_now()
    facts = store.is_free(run), store.queue.is_served(run), store.families.spent(run.key)
    below = (
        list(_resting_descendants(store, run.id)) if run.status in ("running", "waiting") else []
    )
    return f"{run.key}-{run.seq}-{digest([facts, below]).hex()[:8]}"


def _resting_descendants(store: Store, id: str) -> Iterator[tuple[int, int]]:
    """The descendants whose needs may be the run's `next`, and how far each has got."""
    for child in map(store.run, store.families.children(id)):
        if child and child.status in ("waiting", "paused"):
            yield child.key, child.seq
            yield from _resting_descendants(store, child.id)


def timeline_of(view: RunView, before: int, limit: int) -> Timeline:
    """The last `limit` rows before the `seq` `before`, with the run's present state."""
    store, run = view.store, view.row_now()
    report = with_child_fix(store, view.report(run))
    older = 1 < before <= report.history.base  # These rows precede a `continue_with`.
    shown = History(store.history(run, before - 1)) if older else report.history
    # Those rows may have been left behind by a rewind that is in neither history.
    branch = Branch(store.rewinds(run) if older else shown.entries)
    return _timeline(report, shown, branch, before, limit)


def _timeline(report: Report, shown: History, branch: Branch, before: int, limit: int) -> Timeline:
    history, state = report.history, report.task_state(outputs=False, effects=False)
    every = [group for group in _group_by_row(shown.entries) if not _is_query(group[0], shown)]
    page = [group for group in every if group[0].seq < before][-limit:] if limit else []
    pending = {call.call: call.status for call in state.pending}
    latest = {call_of(group[0]): group for group in every}
    signals = [f"signal {call.signal}" for call in state.pending if call.signal]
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
        doubts=[_doubt(report, effect) for effect in history.doubts()],
        compared=[as_json(thaw(arguments)) for arguments in compared] if compared else None,
        seen={
            subject: history.mark(subject) for subject in (*pending, *signals, "resume", "rewind")
        },
        calls=len(history.calls),
        rows=[
            _row(g, shown, pending if latest[call_of(g[0])] is g else {}, not branch.has(g[0]))
            for g in page
        ],
        earlier=page[0][0].seq if page and page[0][0].seq > 1 else None,
    )


def _blocker(report: Report) -> str | None:
    if not (parked := report.history.parked):
        return None
    owner = parked.fix[1] if parked.fix else None
    return None if owner == report.id else parked.child or owner


def _doubt(report: Report, effect: LedgerEntry) -> Doubt:
    intents = (entry for entry in report.history.entries if isinstance(entry, Intent))
    sent = [moment(entry.time) for entry in intents if entry.key == effect.key]
    return Doubt(effect=report.effect(effect), sent=sent)


def _is_query(entry: Entry, history: History) -> bool:
    """Whether the entry is of a call that only reads the clock or the run, and so gets no row."""
    return isinstance(entry, CallEntry) and history.every_call[entry.call].role == "query"


def _group_by_row(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """Yields each row's entries, by first entry. The lists grow until iteration ends.

    A call that a stop or a rewind cut short gets another row when it goes on.
    """
    begun: dict[int, list[Entry]] = {}
    for entry in entries:
        if not isinstance(entry, CallEntry):
            if isinstance(entry, Rewound):
                begun = {}
            elif _kind_of_row(entry) == "stopped":
                begun = {n: g for n, g in begun.items() if isinstance(g[-1], WaitBegan)}
            if _kind_of_row(entry):
                yield [entry]
        elif group := begun.get(entry.call):
            group.append(entry)
        else:
            yield begun.setdefault(entry.call, [entry])


def _kind_of_row(entry: Entry) -> str | None:
    """The `kind` of the row for an entry that belongs to no call, or None if it gets no row."""
    if isinstance(entry, Queued) and entry.cause:
        return "stopped"
    if isinstance(entry, Began) and entry.recovery:
        return "recovered"
    return None if isinstance(entry, _WITHOUT_ROW) else entry.kind


def _details(entry: Entry, keys: Sequence[str]) -> dict[str, Any]:
    stored = to_meta(entry)
    return {key: stored[key] for key in keys if stored.get(key) is not None}


def _row(group: list[Entry], history: History, pending: dict[str, Any], left_behind: bool) -> Row:
    first = group[0]
    row = Row(
        seq=first.seq, time=moment(first.time), kind="", name=first.name, left_behind=left_behind
    )
    if isinstance(first, CallEntry):
        entries = [entry for entry in group if isinstance(entry, CallEntry)]
        _describe_call(row, entries, history.every_call[first.call], pending)
        return row
    row.kind, row.checkpoint = _kind_of_row(first) or "", first.checkpoint
    if isinstance(first, Queued) and first.seen_at is not None:
        row.time = moment(first.seen_at)
    row.details = _details(first, _RUN_DETAILS)
    if isinstance(first, (FirstEntry, Signal, Done)):
        row.outcome = _excerpt(thaw(first.value))
    return row


def _describe_call(row: Row, group: list[CallEntry], call: Call, pending: dict[str, Any]) -> None:
    first, last = group[0], group[-1]
    row.call, row.kind, row.arguments = call_id(call.number), call.role, call.preview
    row.depth = sum(1 for _ in call.ancestors())
    for entry in group:
        row.attempts = max(row.attempts, entry.attempt)
        row.details |= _details(entry, _CALL_DETAILS)
        for unit, amount in (entry.spent or {}).items():
            row.spent[unit] = round(row.spent.get(unit, 0) + amount, 9)
    if call.role == "effect" and isinstance(last, Result):
        row.details["sent"] = any(isinstance(entry, Intent) for entry in group)
    if not isinstance(last, Record):
        if isinstance(last, Retrying):
            row.outcome = _excerpt(f"{last.error.type}: {last.error.message}")
        row.status = (
            "resolved" if isinstance(last, Resolved) else pending.get(row.call, "interrupted")
        )
        return
    row.status, row.checkpoint = _STATUS_OF_RECORD[type(last)], last.checkpoint
    if first is not last:
        ago = first.ago if isinstance(first, Started) else 0
        row.seconds = round(last.time - first.time + ago, 3)
    if isinstance(last, Failure) and last.missed:
        row.status = "timed_out"
    elif isinstance(last, Failure):
        row.outcome = _excerpt(f"{last.error.type}: {last.error.message}")
    elif reply := _model_reply(last):
        tools = ", ".join(asked.name for asked in reply.tool_calls)
        row.kind, row.outcome = "model", _excerpt(reply.text or (tools and f"Asks for {tools}"))
    elif isinstance(last, Result):
        row.outcome = _excerpt(thaw(last.value))


def _model_reply(record: Entry) -> Message | None:
    """The model's message, if the record is the result of a model call."""
    if not isinstance(record, Result) or record.type != MODEL_TURN:
        return None
    try:
        return Message.model_validate(thaw(record.value)["reply"])
    except (ValidationError, LookupError, TypeError):  # A user's own class may have that name.
        return None


def _excerpt(data: Any) -> str:
    text = "" if data is None else data if isinstance(data, str) else as_json_text(as_json(data))
    return text if len(text) <= BRIEF else text[: BRIEF - 1] + "…"
