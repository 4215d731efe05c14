"""A run's journal as a person reads it: a row for each call, and for each turn in its fortunes."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ValidationError

from outlast.runtime.client.view import RunView
from outlast.runtime.declaring.definition import digest
from outlast.runtime.requests.reports import with_childs_fix
from outlast.runtime.requests.seen import marks
from outlast.state.branches import Branch
from outlast.state.call import Call
from outlast.state.conversation import MODEL_TURN, Message
from outlast.state.data import as_json, thaw
from outlast.state.entry import RECORDS, Entry, call_id
from outlast.state.history import History
from outlast.state.json_text import as_json_text
from outlast.state.ledger import LedgerEntry
from outlast.state.questions import questions
from outlast.state.report import Report, moment
from outlast.state.task_state import Effect, TaskState
from outlast.store.store import Store

BRIEF = 200

_ENDS = {"result": "done", "failure": "failed", "cancellation": "cancelled"}
_UNREMARKABLE = frozenset({"queued", "waiting", "resumed", "idle", "child", "refused", "half_done"})
_TOLD = ("cause", "reason", "error", "to", "note", "fork_of", "budget", "recovery")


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
    """The start of its result or its error."""
    seconds: float | None = None
    """A quick step is recorded only as it ends, so it has none."""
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
    """Each time that its body was begun."""


class Timeline(BaseModel, defer_build=True):
    state: TaskState
    """Without `outputs` and `effects`."""
    abandoned: bool
    why: str
    """What stopped it, if it is parked, failed or cancelled."""
    blocker: str | None
    """The child, or the owner of a limit, that it is parked for."""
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
    """Changes whenever the timeline would, and needs no history."""
    store, run = view.store, view.row_now()
    facts = store.is_free(run), store.queue.is_served(run), store.families.spent(run.key)
    below = list(_resting_below(store, run.id)) if run.status in ("running", "waiting") else []
    return f"{run.key}-{run.seq}-{digest([facts, below]).hex()[:8]}"


def _resting_below(store: Store, id: str) -> Iterator[tuple[int, int]]:
    """The descendants whose needs may be the run's `next`, and how far each has got."""
    for child in map(store.run, store.families.children(id)):
        if child and child.status in ("waiting", "paused"):
            yield child.key, child.seq
            yield from _resting_below(store, child.id)


def timeline_of(view: RunView, before: int, limit: int) -> Timeline:
    store, run = view.store, view.row_now()
    report = with_childs_fix(store, view.report(run))
    older = 1 < before <= report.history.base  # These rows precede a `continue_with`.
    shown = History(store.history(run, before - 1)) if older else report.history
    # They may have been left behind by a rewind that is in neither history.
    branch = Branch(store.rewinds(run) if older else shown.entries)
    return _timeline(report, shown, branch, before, limit)


def _timeline(report: Report, shown: History, branch: Branch, before: int, limit: int) -> Timeline:
    history, state = report.history, report.task_state(outputs=False, effects=False)
    every = [group for group in _groups(shown.entries) if not _is_query(group[0], shown)]
    page = [group for group in every if group[0].seq < before][-limit:] if limit else []
    pending = {call.call: call.status for call in state.pending}
    latest = {group[0].call: group for group in every}
    signals = [f"signal {call.signal}" for call in state.pending if call.signal]
    mark, compared = marks(history), history.status_entry.meta.get("compared")
    return Timeline(
        state=state,
        abandoned=report.abandoned and history.status == "running",
        why=report.why(history.status_entry),
        questions=[
            Asked(call=call_id(call.number), text=text, is_approval=is_approval)
            for call, text, is_approval in questions(history)
        ],
        blocker=_blocker(report),
        doubts=[_doubt(report, effect) for effect in history.doubts()],
        compared=compared and [as_json(thaw(arguments)) for arguments in compared],
        seen={subject: mark(subject) for subject in (*pending, *signals, "resume", "rewind")},
        calls=len(history.calls),
        rows=[
            _row(g, shown, pending if latest[g[0].call] is g else {}, not branch.has(g[0]))
            for g in page
        ],
        earlier=page[0][0].seq if page and page[0][0].seq > 1 else None,
    )


def _blocker(report: Report) -> str | None:
    meta = report.history.status_entry.meta
    owner = meta["fix"][1] if meta.get("fix") else None
    return None if owner == report.id else meta.get("child", owner)


def _doubt(report: Report, effect: LedgerEntry) -> Doubt:
    intents = (entry for entry in report.history.entries if entry.kind == "intent")
    sent = [moment(entry.time) for entry in intents if entry.meta.get("key") == effect.key]
    return Doubt(effect=report.effect(effect), sent=sent)


def _is_query(entry: Entry, history: History) -> bool:
    """Reading the clock or the run is no part of its story."""
    return entry.call is not None and history.every_call[entry.call].role == "query"


def _groups(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """The entries of each row, in the order of their first. They are whole only at the end.

    A call that a stop or a rewind cut short gets another row when it goes on.
    """
    begun: dict[int, list[Entry]] = {}
    for entry in entries:
        if entry.call is None:
            if "cause" in entry.meta or entry.kind == "rewound":
                waits = {n: g for n, g in begun.items() if g[-1].kind == "wait"}
                begun = {} if entry.kind == "rewound" else waits
            if entry.kind not in _UNREMARKABLE or {"cause", "recovery"} & entry.meta.keys():
                yield [entry]
        elif group := begun.get(entry.call):
            group.append(entry)
        else:
            yield begun.setdefault(entry.call, [entry])


def _row(group: list[Entry], history: History, pending: dict[str, Any], left: bool) -> Row:
    first = group[0]
    row = Row(seq=first.seq, time=moment(first.time), kind="", name=first.name, left_behind=left)
    if first.call:
        _describe_call(row, group, history.every_call[first.call], pending)
        return row
    meta = first.meta
    row.kind = "stopped" if "cause" in meta else "recovered" if "recovery" in meta else first.kind
    row.time = moment(meta.get("seen_at", first.time))
    row.checkpoint = first.checkpoint
    row.details = {name: meta[name] for name in _TOLD if meta.get(name) is not None}
    if first.kind in ("created", "continued", "signal", "done"):
        row.outcome = _briefly(thaw(first.value))
    return row


def _describe_call(row: Row, group: list[Entry], call: Call, pending: dict[str, Any]) -> None:
    first, last = group[0], group[-1]
    row.call, row.kind, row.arguments = call_id(call.number), call.role, call.preview
    row.depth = sum(1 for _ in call.ancestors())
    for entry in group:
        row.attempts = max(row.attempts, entry.meta.get("attempt", 1))
        row.details |= {n: entry.meta[n] for n in ("wait", "verdict", "key") if n in entry.meta}
        for unit, amount in entry.meta.get("spent", {}).items():
            row.spent[unit] = round(row.spent.get(unit, 0) + amount, 9)
    if call.role == "effect" and last.kind == "result":
        row.details["sent"] = any(entry.kind == "intent" for entry in group)
    if last.kind not in RECORDS:
        if last.kind == "retrying":
            row.outcome = _briefly("{type}: {message}".format(**last.meta["error"]))
        row.status = "resolved" if last.kind == "resolved" else pending.get(row.call, "interrupted")
        return
    row.status, row.checkpoint = _ENDS[last.kind], last.checkpoint
    if first is not last:
        row.seconds = round(last.time - first.time + first.meta.get("ago", 0), 3)
    if "missed" in last.meta:
        row.status = "timed_out"
    elif last.kind == "failure":
        row.outcome = _briefly("{type}: {message}".format(**last.meta["error"]))
    elif reply := _reply_in(last):
        tools = ", ".join(asked.name for asked in reply.tool_calls)
        row.kind, row.outcome = "model", _briefly(reply.text or (tools and f"Asks for {tools}"))
    elif last.kind == "result":
        row.outcome = _briefly(thaw(last.value))


def _reply_in(record: Entry) -> Message | None:
    if record.meta.get("type") != MODEL_TURN:
        return None
    try:
        return Message.model_validate(thaw(record.value)["reply"])
    except (ValidationError, LookupError, TypeError):  # A user's own class may have that name.
        return None


def _briefly(data: Any) -> str:
    text = "" if data is None else data if isinstance(data, str) else as_json_text(as_json(data))
    return text if len(text) <= BRIEF else text[: BRIEF - 1] + "…"
