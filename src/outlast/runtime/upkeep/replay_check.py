"""Replays unfinished runs on new code, executing no call, to tell which it would break."""

import asyncio
from typing import Literal

from pydantic import BaseModel

from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.execution.execution import Execution
from outlast.runtime.execution.lifecycle import execute
from outlast.runtime.journal import Journal
from outlast.runtime.requests import controls
from outlast.runtime.scheduling.unreplayed import CHANGES
from outlast.runtime.settings import Settings
from outlast.state.call import Call
from outlast.state.entries import Cancelled, Failed, Parked, Queued, Waiting
from outlast.state.errors import OutlastError
from outlast.state.report import Report
from outlast.state.request import Request
from outlast.store.rows import Lease, RunRow
from outlast.store.store import Store

AT_ONCE = 64
PATIENCE_S = 120.0

Outcome = Literal["resumes", "diverges", "fails", "unsure", "unknown_task"]


class ReplayCheck(BaseModel):
    run: str
    outcome: Outcome
    """`unsure`: a new call comes before some of its records, so the rest could not be replayed."""
    message: str = ""

    @property
    def broken(self) -> bool:
        return self.outcome in ("diverges", "fails")


async def replay_unfinished(
    store: Store, settings: Settings, registry: TaskRegistry
) -> list[ReplayCheck]:
    runs = await to_thread(store.runs)
    unfinished = iter([run for run in runs if run.status not in ("done", "cancelled")])
    found: dict[int, ReplayCheck] = {}

    async def work() -> None:
        for run in unfinished:
            try:
                outcome, message = await _check_replay(store, settings, registry, run)
            except OutlastError as error:
                outcome, message = "fails", str(error)
            found[run.key] = ReplayCheck(run=run.id, outcome=outcome, message=message)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    return [found[key] for key in sorted(found)]


async def _check_replay(
    store: Store, settings: Settings, registry: TaskRegistry, run: RunRow
) -> tuple[Outcome, str]:
    journal = await to_thread(Journal, store, Lease(run, "", "", None), dry=True)
    history, error_before = journal.history, journal.history.error
    if (task := registry.task_for(history) or await to_thread(registry.make, history)) is None:
        return "unknown_task", f"The code has no task {history.created.name}."
    report = Report(run.id, history, flags=settings.flags)
    journal.append(*controls.answer(report, Request("resume", {})))
    execution = Execution(journal, task, settings, registry)
    timer = asyncio.get_running_loop().call_later(PATIENCE_S, execution.force)
    try:
        await execute(execution)
    finally:
        timer.cancel()
    assert execution.ending
    ending = execution.ending
    if isinstance(ending, Parked) and ending.reason == "diverged":
        return "diverges", report.why(ending)
    error = ending.error if isinstance(ending, (Failed, Cancelled)) else None
    if execution.error and (error is None or error != error_before):
        return "fails", f"{error.type}: {error.message}" if error else repr(execution.error)
    if isinstance(ending, Queued) and ending.cause == "drain":
        return "unsure", f"Its replay had not come to rest after {PATIENCE_S:g} s."
    if isinstance(ending, Waiting) and (left := _not_reached(execution)):
        return "unsure", f"It comes to a new call before {left.name}({left.preview})."
    return "resumes", ""


def _not_reached(execution: Execution) -> Call | None:
    """The first record that could still hold a new call back. A step that was passed cannot."""
    calls = [call for call in execution.history.calls.values() if call.record and not call.parent]
    calls = [call for call in calls if not call.accepted and call.role not in ("query", "undo")]
    left = execution.scheduler.unreplayed.all()
    reached = max((call.number for call in calls if call not in left), default=0)
    ahead = [call for call in left if call.role in CHANGES or call.number > reached]
    return min(ahead, key=lambda call: call.number, default=None)
