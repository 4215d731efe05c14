"""Turns journal entries into the lines of a run's log."""

from collections.abc import Sequence
from typing import Any

from outlast.state import task_state as public
from outlast.state.entries import (
    Began,
    CallEntry,
    CallHeader,
    Cancellation,
    Doubted,
    Entry,
    Event,
    Failed,
    Failure,
    HalfDone,
    Inherited,
    Resolved,
    Retrying,
    StatusEntry,
    call_id,
)
from outlast.state.failure import traceback_in
from outlast.state.report import json_value, moment
from outlast.state.stored_entries import to_meta

_LOGGED = (
    "cause",
    "reason",
    "error",
    "verdict",
    "divergence",
    "at",
    "wake_at",
    "to",
    "note",
    "message",
    "wait",
    "limit",
    "answer",
    "change",
    "by",
    "comment",
    "signal_key",
)
"""The stored keys that a log line shows as they are."""


def log_line(entry: Entry) -> public.LogLine:
    name, value = (entry.name, json_value(entry)) if isinstance(entry, Event) else _own_line(entry)
    call, attempt = None, None
    if isinstance(entry, (CallEntry, Event)) and entry.call:
        call, attempt = call_id(entry.call), entry.attempt
    return public.LogLine(
        seq=entry.seq,
        time=moment(entry.time),
        name=name,
        call=call,
        attempt=attempt,
        value=value,
        emitted=isinstance(entry, Event),
    )


def _own_line(entry: Entry) -> tuple[str, dict[str, Any]]:
    """The name and the value of the log line for any entry but an event."""
    stored = to_meta(entry)
    value = {key: stored[key] for key in _LOGGED if key in stored}
    if entry.is_checkpoint:
        name = "checkpoint"
        value |= {"checkpoint": entry.checkpoint, "name": entry.name, "kind": entry.kind}
    elif isinstance(entry, StatusEntry):
        name = entry.kind
    else:
        name = f"call.{entry.kind}" if isinstance(entry, CallEntry) else f"run.{entry.kind}"
        value["name"] = entry.name
    if void := _void_calls(entry):
        value["void"] = [*map(call_id, void)]
    if isinstance(entry, (Failure, Failed, Retrying, Doubted)) and (found := traceback_in(entry)):
        value |= {"traceback": found.text, "location": found.location}
    match entry:
        case Resolved(verdict="done"):
            value["result"] = json_value(entry)
        case Began(recovery=recovery):
            value |= recovery._asdict() if recovery else {}
            value["checkpoint"] = entry.from_checkpoint
        case Inherited():
            value |= {"name": entry.effect_name, "arguments": entry.preview}
        case HalfDone():
            value["of"] = call_id(entry.of) if entry.of else None
        case CallEntry(header=CallHeader() as header):
            value["role"], value["arguments"] = header.role, header.preview
    return name, value


def _void_calls(entry: Entry) -> Sequence[int]:
    """The calls whose attempts this entry ends with no result, so that their tokens are void."""
    if isinstance(entry, (Retrying, Failure, Cancellation, Doubted)):
        return [entry.call]
    return entry.void if isinstance(entry, StatusEntry) else ()
