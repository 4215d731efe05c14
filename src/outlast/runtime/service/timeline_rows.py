"""The rows of the console's timeline: one for each call of a run, and for each notable event.

A page is made from its own part of the journal, so it costs the same in a run of any length.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from outlast.runtime.requests.reports import seq_of_checkpoint
from outlast.state.branches import Branch
from outlast.state.conversation import MODEL_TURN, Message
from outlast.state.data import as_json, thaw
from outlast.state.entries import (
    Began,
    CallEntry,
    CallHeader,
    Cancellation,
    ChildChanged,
    Done,
    Entry,
    Failed,
    Failure,
    FirstEntry,
    HalfDone,
    Idle,
    Inherited,
    Intent,
    Parked,
    Patched,
    Paused,
    Queued,
    Record,
    Refused,
    Resolved,
    Result,
    Resumed,
    Retrying,
    Rewound,
    Signal,
    Spent,
    Started,
    StatusEntry,
    Uncancelled,
    WaitBegan,
    Waiting,
    call_id,
    call_of,
)
from outlast.state.json_text import as_json_text
from outlast.state.report import moment
from outlast.state.sandbox import OUTPUT
from outlast.state.shell import ShellResult
from outlast.state.stored_entries import to_meta
from outlast.store.journal_parts import JournalParts
from outlast.store.rows import RunRow
from outlast.store.store import Store

BRIEF = 200
"""The most characters in a row's `outcome`."""

OUTPUT_EVENTS, OUTPUT_CHARACTERS = 50, 4000
"""The most that a row's `output` is made from, and the most that it holds."""

_BATCH = 256
"""How many entries are read at a time."""

_AFTERMATH = (Spent, Uncancelled)
"""The entries that may follow a call's record without a new attempt."""

_STATUS_OF_RECORD = {Result: "done", Failure: "failed", Cancellation: "cancelled"}
_WITHOUT_ROW = (Queued, Waiting, Resumed, Idle, ChildChanged, Refused, HalfDone, Patched, Inherited)
_RUN_DETAILS = (
    *("cause", "reason", "error", "to", "note", "fork_of", "budget", "deadline", "recovery"),
    *("change", "message"),
)
_CALL_DETAILS = ("wait", "verdict", "key", "by", "comment", "limit")
"""The stored keys that a row's `details` shows as they are."""


Group = list[Entry]
"""The entries of one row. The first gives the row its `seq` and its place."""


class Window(NamedTuple):
    """Which rows to read: those around a checkpoint, or else after a `seq`, or else before one."""

    before: int
    limit: int
    after: int | None = None
    around: int | None = None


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
    """How the call ended, or its status in `pending`. `open` if the run's state was not read."""
    depth: int = 0
    arguments: str = ""
    outcome: str = ""
    """The start of the call's result or error."""
    seconds: float | None = None
    """The duration. None for a quick step, which is recorded only as it ends."""
    attempts: int = 1
    spent: dict[str, float] = {}
    details: dict[str, Any] = {}
    output: str = ""
    """The end of what a running command has printed so far."""


class Rows(BaseModel, defer_build=True):
    rows: list[Row]
    earlier: int | None
    """The `before` that gives the rows ahead of these."""
    later: int | None
    """The `after` that gives the rows that follow these."""


class RowReader:
    """Reads pages of one run's timeline, as far as the run's row has got.

    `pending` has the status of each pending call, if the caller has read the run's state.
    """

    def __init__(self, store: Store, run: RunRow, pending: Mapping[str, str] | None) -> None:
        self._store, self._run, self._pending = store, run, pending
        self._journal = JournalParts(store.database, run)
        self._rewinds = store.rewinds(run)
        self._first_entries: dict[int, Entry] = {}
        self._latest_groups: dict[int, int] = {}
        """For each call that was read, the `seq` of its latest row."""

    def page(self, window: Window) -> Rows:
        groups = self._groups_in(window) if window.limit else []
        if not groups:
            return Rows(rows=[], earlier=None, later=None)
        first, last, branch = groups[0][0].seq, groups[-1][0].seq, Branch(self._rewinds)
        return Rows(
            rows=[self._row(group, not branch.has(group[0])) for group in groups],
            earlier=first if first > 1 else None,
            later=last if next(self._forward(last), None) else None,
        )

    def _groups_in(self, window: Window) -> list[Group]:
        before, limit, after, around = window
        if around is not None:
            seq = self._row_of_checkpoint(around)
            ahead = [*islice(self._backward(seq), limit // 2)][::-1]
            return [*ahead, *islice(self._forward(seq - 1), limit - len(ahead))]
        if after is not None:
            return [*islice(self._forward(after), limit)]
        return [*islice(self._backward(before), limit)][::-1]

    def _row_of_checkpoint(self, checkpoint: int) -> int:
        """The `seq` of the row that a checkpoint ends, which may be long before the checkpoint."""
        seq = seq_of_checkpoint(self._store, self._run, checkpoint)
        groups = self._groups_touching(self._journal.after(seq - 1, 1))
        return next((g[0].seq for g in groups if any(entry.seq == seq for entry in g)), seq)

    def _backward(self, before: int) -> Iterator[Group]:
        while entries := self._journal.before(before, _BATCH):
            yield from reversed(self._groups_begun_by(entries))
            before = entries[0].seq

    def _forward(self, after: int) -> Iterator[Group]:
        while entries := self._journal.after(after, _BATCH):
            yield from self._groups_begun_by(entries)
            after = entries[-1].seq

    def _groups_begun_by(self, entries: Sequence[Entry]) -> list[Group]:
        first, last = entries[0].seq, entries[-1].seq
        groups = (g for g in self._groups_touching(entries) if first <= g[0].seq <= last)
        return [group for group in groups if not self._is_query(group[0])]

    def _groups_touching(self, entries: Sequence[Entry]) -> list[Group]:
        """The whole groups of these adjacent entries, and the other groups of the same calls."""
        of_calls = self._journal.of_calls_between(entries[0].seq, entries[-1].seq)
        stops = self._journal.stops_between(of_calls[0].seq, of_calls[-1].seq) if of_calls else []
        known = {entry.seq: entry for entry in (*entries, *of_calls, *stops, *self._rewinds)}
        self._first_entries |= {e.seq: e for e in of_calls if call_of(e) in (e.seq, None)}
        groups = list(_group_by_row([known[seq] for seq in sorted(known)]))
        self._latest_groups |= {n: g[0].seq for g in groups if (n := call_of(g[0]))}
        return groups

    def _is_query(self, entry: Entry) -> bool:
        """Whether the entry's call only reads the clock or the run, and so gets no row."""
        return isinstance(entry, CallEntry) and self._header(entry.call).role == "query"

    def _header(self, call: int) -> CallHeader:
        if call not in self._first_entries:
            [self._first_entries[call]] = self._journal.after(call - 1, 1)
        first = self._first_entries[call]
        if isinstance(first, Inherited):
            return CallHeader(b"", "effect", first.preview, None)
        assert isinstance(first, CallEntry)
        assert first.header
        return first.header

    def _depth(self, header: CallHeader) -> int:
        return 1 + self._depth(self._header(header.parent)) if header.parent else 0

    def _row(self, group: Group, left_behind: bool) -> Row:
        first = group[0]
        time = moment(first.time)
        row = Row(seq=first.seq, time=time, kind="", name=first.name, left_behind=left_behind)
        if not isinstance(first, CallEntry):
            _describe_run_entry(row, first)
            return row
        header = self._header(first.call)
        row.call, row.kind, row.arguments = call_id(first.call), header.role, header.preview
        row.depth, row.status = self._depth(header), self._status_if_unended(first)
        _describe_call(row, [entry for entry in group if isinstance(entry, CallEntry)])
        if row.status == "running" and header.role == "workspace":
            row.output = self._output(first.call, group[-1].seq)
        return row

    def _status_if_unended(self, first: CallEntry) -> str:
        if self._latest_groups[first.call] != first.seq:
            return "interrupted"
        if self._pending is None:
            return "open"
        return self._pending.get(call_id(first.call), "interrupted")

    def _output(self, call: int, after: int) -> str:
        events = self._journal.last_events(call, OUTPUT, after, OUTPUT_EVENTS)
        # A task may emit anything under that name.
        parts = (part for event in events if isinstance(part := thaw(event.value), dict))
        return "".join(str(part.get("text", "")) for part in parts)[-OUTPUT_CHARACTERS:]


def _group_by_row(entries: Sequence[Entry]) -> Iterator[Group]:
    """Yields each row's entries, by first entry. The lists grow until iteration ends.

    A call gets another row when it goes on after it has ended, or after it was cut short.
    """
    unended: dict[int, Group] = {}
    ended: dict[int, Group] = {}
    for entry in entries:
        if not isinstance(entry, CallEntry):
            if isinstance(entry, StatusEntry):
                unended = {n: g for n, g in unended.items() if not _cuts_short(entry, n, g)}
            if _kind_of_row(entry):
                yield [entry]
            continue
        if group := unended.get(entry.call):
            group.append(entry)
        elif isinstance(entry, _AFTERMATH) and entry.call in ended:
            ended[entry.call].append(entry)
        else:
            yield unended.setdefault(entry.call, [entry])
        if isinstance(entry, Record):
            ended[entry.call] = unended.pop(entry.call)


def _cuts_short(entry: StatusEntry, call: int, group: Group) -> bool:
    if isinstance(entry, Rewound):
        return True
    if isinstance(entry, Failed) or _kind_of_row(entry) == "stopped":
        return not isinstance(group[-1], WaitBegan)
    return isinstance(entry, (Queued, Paused, Parked)) and call in entry.void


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


def _describe_run_entry(row: Row, entry: Entry) -> None:
    row.kind, row.checkpoint = _kind_of_row(entry) or "", entry.checkpoint
    if isinstance(entry, Queued) and entry.seen_at is not None:
        row.time = moment(entry.seen_at)
    row.details = _details(entry, _RUN_DETAILS)
    if isinstance(entry, (FirstEntry, Signal, Done)):
        row.outcome = _excerpt(thaw(entry.value))


def _describe_call(row: Row, group: list[CallEntry]) -> None:
    for entry in group:
        row.attempts = max(row.attempts, entry.attempt)
        row.details |= _details(entry, _CALL_DETAILS)
        for unit, amount in (entry.spent or {}).items():
            row.spent[unit] = round(row.spent.get(unit, 0) + amount, 9)
    last = next((entry for entry in group if isinstance(entry, Record)), group[-1])
    if row.kind == "effect" and isinstance(last, Result):
        row.details["sent"] = any(isinstance(entry, Intent) for entry in group)
    if isinstance(last, Record):
        _describe_end(row, group[0], last)
    elif isinstance(last, Retrying):
        row.outcome = _excerpt(f"{last.error.type}: {last.error.message}")
    elif isinstance(last, Resolved):
        row.status = "resolved"
    if isinstance(group[-1], Uncancelled):
        row.status = "uncancelled"


def _describe_end(row: Row, first: CallEntry, last: Record) -> None:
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
    elif ended := _shell_result(last):
        row.outcome = _excerpt(ended)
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


def _shell_result(record: Entry) -> str | None:
    """How a command ended, and its last line, if the record is the result of `shell`."""
    if not isinstance(record, Result) or record.name != "shell":
        return None
    try:
        result = ShellResult.model_validate(thaw(record.value))
    except ValidationError:  # A user's own step may have that name.
        return None
    how = "Timed out" if result.timed_out else f"Exit {result.exit_code}"
    lines = ((result.exit_code and result.stderr) or result.stdout).strip().splitlines()
    return ": ".join([how, *lines[-1:]])


def _excerpt(data: Any) -> str:
    text = "" if data is None else data if isinstance(data, str) else as_json_text(as_json(data))
    return text if len(text) <= BRIEF else text[: BRIEF - 1] + "…"
