"""Replays unfinished runs on new code, executing no call, to tell which it would break."""

import asyncio
from concurrent.futures import Future
from typing import Literal

from pydantic import BaseModel

from outlast.runtime import controls
from outlast.runtime.execution import Execution
from outlast.runtime.journal import Journal
from outlast.runtime.roster import Roster
from outlast.runtime.settings import Settings
from outlast.state.errors import OutlastError
from outlast.state.report import Report
from outlast.state.request import Request
from outlast.store.rows import Commit, Lease, RunRow
from outlast.store.store import Store

AT_ONCE = 64
PATIENCE_S = 120.0

Outcome = Literal["resumes", "diverges", "fails", "unsure", "unknown_task"]


class Rehearsed(BaseModel):
    run: str
    outcome: Outcome
    """`unsure`: a new call comes before some of its records, so the rest could not be replayed."""
    message: str = ""

    @property
    def broken(self) -> bool:
        return self.outcome in ("diverges", "fails")


class _DryJournal(Journal):
    dry = True

    def _submit(self, commit: Commit, future: Future[None]) -> None:
        self._settle(future, None)


async def rehearse(store: Store, settings: Settings, roster: Roster) -> list[Rehearsed]:
    runs = await asyncio.to_thread(store.runs)
    unfinished = iter([run for run in runs if run.status not in ("done", "cancelled")])
    found: dict[int, Rehearsed] = {}

    async def work() -> None:
        for run in unfinished:
            try:
                outcome, message = await _rehearse(store, settings, roster, run)
            except OutlastError as error:
                outcome, message = "fails", str(error)
            found[run.key] = Rehearsed(run=run.id, outcome=outcome, message=message)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    return [found[key] for key in sorted(found)]


async def _rehearse(
    store: Store, settings: Settings, roster: Roster, run: RunRow
) -> tuple[Outcome, str]:
    journal = await asyncio.to_thread(_DryJournal, store, Lease(run, "", None))
    history, before = journal.history, journal.history.status_entry
    if (task := roster.task_for(history) or roster.make(history)) is None:
        return "unknown_task", f"The code has no task {history.created.name}."
    report = Report(run.id, history, flags=settings.flags)
    journal.append(*controls.answer(report, Request("resume", {})))
    execution = Execution(journal, task, settings, roster)
    timer = asyncio.get_running_loop().call_later(PATIENCE_S, execution.force)
    try:
        await execution.run()
    finally:
        timer.cancel()
    assert execution.ending
    meta = execution.ending.meta
    if meta.get("reason") == "diverged":
        return "diverges", report.why(execution.ending)
    if execution.error and (error := meta.get("error")) != before.meta.get("error", ()):
        return "fails", f"{error['type']}: {error['message']}" if error else repr(execution.error)
    if execution.ending.kind not in ("done", "failed") and (left := execution.unasked.changes()):
        return (
            "unsure",
            f"It makes a new call before it asks for {left[0].name}({left[0].preview}).",
        )
    return "resumes", ""
