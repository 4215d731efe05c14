"""Replays unfinished runs on new code, executing no call, to tell which it would break."""

import asyncio
from typing import Literal

from pydantic import BaseModel

from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.declaring.definition import defined_names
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

_NO_TASK = (
    "The code has no task {name}, so no worker that loads only this code will take the run. "
    "If the task was renamed, keep its old name with @outlast.task(name={name!r})."
)


class ReplayCheck(BaseModel):
    run: str
    outcome: Outcome
    """`unsure`: a new call comes before some of its records, so the rest could not be replayed."""
    message: str = ""

    def passes(self, *, strict: bool) -> bool:
        return self.outcome == "resumes" or not (strict or self.outcome in ("diverges", "fails"))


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
        return "unknown_task", _NO_TASK.format(name=history.created.name)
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
        return "unsure", _what_is_at_stake(left)
    return "resumes", ""


def _not_reached(execution: Execution) -> list[Call]:
    """The records that could still hold a new call back, oldest first. A passed step cannot."""
    calls = [call for call in execution.history.calls.values() if call.record and not call.parent]
    calls = [call for call in calls if not call.accepted and call.role not in ("query", "undo")]
    left = execution.scheduler.unreplayed.all()
    reached = max((call.number for call in calls if call not in left), default=0)
    ahead = [call for call in left if call.role in CHANGES or call.number > reached]
    return sorted(ahead, key=lambda call: call.number)


def _what_is_at_stake(left: list[Call]) -> str:
    """Tells a change that looks harmless from one that does not, by the records beyond it."""
    stop = f"It comes to a new call before {_shown(left[0])}"
    changes, defined = [call for call in left if call.role in CHANGES], defined_names()
    if gone := [call for call in changes if call.name not in defined]:
        return (
            f"{stop}. This looks harmful: the run has made {_shown(gone[0])}, and the code has no "
            f"{gone[0].name}. The run will park at its next new effect or workspace call. "
            f"Keep the old name, with name={gone[0].name!r}."
        )
    if changes:
        return (
            f"{stop}, so whether it still asks for {_shown(changes[0])} is not known. "
            "If it does not, the run will park."
        )
    return f"{stop}. This looks harmless: it has recorded no effect or change of files after that."


def _shown(call: Call) -> str:
    return f"{call.name}({call.preview})"
