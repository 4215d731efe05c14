"""Calls that only read the clock or the run, and give the same answer on every replay."""

import uuid as uuids
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from outlast.runtime.calls.current import current_frame, required_frame
from outlast.runtime.calls.decorators import wrap
from outlast.runtime.declaring.definition import Definition
from outlast.runtime.declaring.function import Function
from outlast.state.report import Report, moment
from outlast.state.task_state import TaskState

F = TypeVar("F", bound=Callable[..., Any])


def query(fn: F) -> F:
    return wrap(fn, Definition(Function(fn, f"outlast.{fn.__name__}"), query=True))


@query
def now() -> datetime:
    """The time in UTC: the same on every replay."""
    frame = current_frame()
    return moment(frame.execution.store.now()) if frame else datetime.now(UTC)


@query
def uuid() -> uuids.UUID:
    """A random UUID: the same on every replay."""
    return uuids.uuid4()


@query
async def state() -> TaskState:
    """The run's task state without its outputs, as a recorded call."""
    execution = required_frame("state()").execution
    run, store = execution.journal.lease.run, execution.store
    spent = await execution.use_store(partial(store.families.spent, run.key))
    with execution.lock:
        report = Report(run.id, execution.history, spent=spent, now=store.now(), parent=run.parent)
        return report.task_state(outputs=False)
