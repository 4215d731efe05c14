"""Explains a recorded error: its traceback, and the call or the child that it came from."""

from outlast.state import task_state as public
from outlast.state.entries import Failed, Failure, Record, Retrying, call_id
from outlast.state.failure import traceback_in
from outlast.state.history import History


def error_in(entry: Failed | Failure | Retrying, history: History) -> public.Error:
    """The error of one of this history's entries."""
    error = public.Error(type=entry.error.type, message=entry.error.message)
    if traceback := traceback_in(entry):
        error.traceback, error.location = traceback.text, traceback.location
    if origin := _innermost_failure(entry, history):
        call = history.every_call[origin.call]
        error.call = public.CallPreview(
            call=call_id(call.number), name=call.name, arguments=call.preview
        )
        error.checkpoint, error.child = origin.checkpoint, origin.child
    return error


def _innermost_failure(entry: Failed | Failure | Retrying, history: History) -> Failure | None:
    """Follows each failure to the first of those that it names as its causes.

    This reads entries, because a call forgets its failure once the call around it has failed.
    """
    origin = entry if isinstance(entry, Failure) else None
    causes = entry.ended_by if isinstance(entry, Failed) else entry.forget
    for earlier in reversed(history.entries):
        if not causes:
            break
        if isinstance(earlier, Record) and earlier.seq < entry.seq and earlier.call == causes[0]:
            if not isinstance(earlier, Failure):  # The error only had this call cancelled.
                break
            origin, causes = earlier, earlier.forget
    return origin
