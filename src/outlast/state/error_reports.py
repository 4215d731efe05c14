"""Explains a recorded error: its traceback, and the call or the child that it came from."""

from collections.abc import Iterator, Sequence

from outlast.state import task_state as public
from outlast.state.entries import (
    Doubted,
    Entry,
    ErrorSummary,
    Failed,
    Failure,
    Intent,
    Record,
    Retrying,
    call_id,
)
from outlast.state.failure import traceback_in
from outlast.state.history import History


def error_in(entry: Failed | Failure | Retrying, history: History) -> public.Error:
    """The error of one of this history's entries."""
    error = _with_traceback(entry.error, entry)
    if origin := _innermost_failure(entry, history):
        call = history.every_call[origin.call]
        error.call = public.CallPreview(
            call=call_id(call.number), name=call.name, arguments=call.preview
        )
        error.checkpoint, error.child = origin.checkpoint, origin.child
    return error


def error_behind_doubt(key: str, history: History) -> public.Error | None:
    """The latest error of the effect with this key since it was last sent. A crash leaves none."""
    for entry in reversed(history.entries):
        if isinstance(entry, Intent) and entry.key == key:
            break
        if isinstance(entry, Doubted | Failure) and entry.key == key and entry.error:
            return _with_traceback(entry.error, entry)
    return None


def _with_traceback(summary: ErrorSummary, entry: Entry) -> public.Error:
    error = public.Error(type=summary.type, message=summary.message, traceback=None)
    if traceback := traceback_in(entry):
        error.traceback, error.location = traceback.text, traceback.location
    return error


def failures_behind(entry: Failed | Failure | Retrying, history: History) -> Iterator[Failure]:
    """The failures that an entry names as its causes, and those that they name, newest first.

    This reads entries, because a call forgets its failure once the call around it has failed.
    """
    wanted = {*_causes(entry)}
    for earlier in reversed(history.entries):
        if not wanted:
            return
        if isinstance(earlier, Record) and earlier.seq < entry.seq and earlier.call in wanted:
            wanted.remove(earlier.call)
            if isinstance(earlier, Failure):  # Otherwise the error only had it cancelled.
                wanted.update(earlier.forget)
                yield earlier


def _innermost_failure(entry: Failed | Failure | Retrying, history: History) -> Failure | None:
    """Follows each failure to the first of its causes."""
    behind = {failure.call: failure for failure in failures_behind(entry, history)}
    while (causes := _causes(entry)) and causes[0] in behind:
        entry = behind.pop(causes[0])
    return entry if isinstance(entry, Failure) else None


def _causes(entry: Failed | Failure | Retrying) -> Sequence[int]:
    return entry.ended_by if isinstance(entry, Failed) else entry.forget
