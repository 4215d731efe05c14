"""The journal entries that begin and end an execution."""

import math
from typing import Any

from outlast.runtime.calls import blame
from outlast.runtime.declaring.task import Task
from outlast.runtime.execution.journal import Journal
from outlast.state import failure
from outlast.state.data import freeze
from outlast.state.entries import (
    Began,
    Cancelled,
    Done,
    Entry,
    Failed,
    Queued,
    Recovery,
    Resumed,
    StatusEntry,
    Waiting,
)
from outlast.state.errors import RunCancelled
from outlast.state.history import History

KEEP_FILES_S = 10.0


def beginning(journal: Journal, task: Task[..., Any]) -> Began:
    history, worker, now = journal.history, journal.lease.worker, journal.store.now()
    cls = Resumed if history.has_begun else Began
    entry = cls(from_checkpoint=history.checkpoint, worker=worker, **task._describe())
    if isinstance(history.stop, Queued) and history.stop.cause:
        entry.recovery = _recovery(history, history.stop, now)
    return entry


def _recovery(history: History, stop: Queued, now: float) -> Recovery:
    assert stop.cause
    stopped_at = stop.time if stop.seen_at is None else stop.seen_at
    interrupted = [call for call in history.open_calls() if call.in_flight]
    began = min((call.since for call in interrupted), default=stopped_at)
    return Recovery(
        checkpoint=history.checkpoint,
        cause=stop.cause,
        restart_delay_s=round(max(0, now - stopped_at), 3),
        redone_s=round(max(0, stopped_at - began), 3),
        interrupted=[call.name for call in interrupted],
    )


def after_error(error: BaseException, history: History) -> StatusEntry:
    if is_crash(error):
        return Queued(cause="crash")
    value = freeze(failure.describe(error))
    return Failed(error=failure.summary(error), ended_by=_to_forget(error, history), value=value)


def is_crash(error: BaseException) -> bool:
    """These say nothing about the task, so they are never recorded as its failure."""
    crashes = (MemoryError, KeyboardInterrupt, SystemExit)
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(crashes) is not None
    return isinstance(error, crashes)


def _to_forget(error: BaseException, history: History) -> list[int]:
    """The failures that ended the run, and the cancellations that they caused."""
    failed = [c for c in blame.failed_calls(error, None) if history.calls.get(c.number) is c]
    top = [call for call in history.calls.values() if call.parent is None]
    if failed:
        since = min(call.outcome.seq for call in failed if call.outcome)
    else:
        since = max(
            (call.record.seq for call in top if call.record and not call.cancellation), default=0
        )
    cancelled = [call for call in top if call.cancellation and call.cancellation.seq > since]
    return [call.number for call in (*failed, *cancelled)]


def cancelled(error: BaseException | None) -> StatusEntry:
    message = "It was cancelled, and its clean-up ran."
    if isinstance(error, Exception):
        message = f"It was cancelled, and its clean-up raised {type(error).__name__}: {error}"
    return Cancelled(error=failure.summary(RunCancelled(message)))


def frees_files(ending: Entry, now: float) -> bool:
    """Whether the working copy is to go: nobody is coming back to it soon."""
    if isinstance(ending, Waiting):
        return (ending.wake_at or math.inf) - now > KEEP_FILES_S
    return isinstance(ending, (Done, Cancelled))
