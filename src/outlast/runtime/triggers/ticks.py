"""Turns a schedule's ticks into runs, and pauses, resumes, triggers and describes schedules.

Each change is worked out from what was read, and commits only if that is still so. So however
many workers see a tick, it gets one run. These functions block.
"""

import logging
import math
from collections.abc import Callable, Sequence
from datetime import datetime

from pydantic import BaseModel

from outlast.runtime.requests.creation import checked_id
from outlast.runtime.requests.reports import summary
from outlast.runtime.settings import Settings
from outlast.runtime.triggers.schedules import MOST_OWED, Overlap, Schedule, run_id
from outlast.state.entries import ENDED
from outlast.state.errors import BlobsDropped, UsageError
from outlast.state.report import moment
from outlast.state.task_state import RunSummary
from outlast.store.schedules import Progress, StoredSchedule
from outlast.store.store import Store

ON_TIME_S = 10.0
"""A tick that is seen within this time was not missed, so it runs even with `catch_up=0`."""

log = logging.getLogger("outlast")

Change = tuple[Progress, Sequence[float]]
"""A schedule's new progress, and the ticks that get their runs with it."""


class ScheduleSummary(BaseModel, defer_build=True):
    id: str
    task: str
    cron: str | None
    every: float | None
    timezone: str
    overlap: Overlap
    catch_up: int
    paused: bool
    queued: int
    """How many ticks wait for the run before them to end."""
    last_run: RunSummary | None
    next_at: datetime | None


class Ticks:
    """The schedules of one store."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings

    def fire(self, stored: StoredSchedule) -> float:
        """Starts the runs that are due, and returns the time of the next tick."""
        schedule, progress = Schedule.of(stored.declaration), _progress(stored)
        now = self._store.now()
        if progress.paused:
            return math.inf
        if progress.owed or schedule.timing.next_after(progress.seen_until) <= now:
            progress, ticks = _decide(schedule, progress, self._unfinished(progress), now)
        else:
            ticks = ()
        if (ticks or progress != stored.progress) and not self._commit(stored, progress, ticks):
            return now
        return schedule.timing.next_after(progress.seen_until)

    def pause(self, id: str) -> None:
        self._change(id, lambda progress: (progress._replace(paused=True), ()))

    def resume(self, id: str) -> None:
        """The ticks that came during the pause are skipped."""

        def resumed(progress: Progress) -> Change:
            if progress.paused:
                progress = progress._replace(seen_until=max(progress.seen_until, self._store.now()))
            return progress._replace(paused=False), ()

        self._change(id, resumed)

    def trigger(self, id: str) -> None:
        """Queues a run now, even if the schedule is paused or its last run has not ended."""

        def triggered(progress: Progress) -> Change:
            tick = self._store.now() + 1e-6  # On a clock that stands still, now may be a tick.
            while self._store.run(run_id(id, tick)):
                tick += 1e-6
            return progress._replace(runs=self._unfinished(progress)), [tick]

        self._change(id, triggered)

    def trigger_once(self, id: str, key: str) -> ScheduleSummary:
        """Like `trigger`, unless this key has its run already. That run is the `last_run`."""
        new_id = checked_id(f"{id}@{key}")
        while True:
            # The schedule is read first, so a rival's commit is either seen here or fails ours.
            stored = self._find(id)
            if run := self._store.run(new_id):
                last = summary(self._store, run)
                return self._summary(stored).model_copy(update={"last_run": last})
            progress = _progress(stored)
            progress = progress._replace(runs=self._unfinished(progress))
            self._commit(stored, progress, [self._store.now()], new_id)

    def summaries(self) -> list[ScheduleSummary]:
        return [*map(self._summary, self._store.schedules.in_force().values())]

    def summary(self, id: str) -> ScheduleSummary:
        return self._summary(self._find(id))

    def _summary(self, stored: StoredSchedule) -> ScheduleSummary:
        schedule, progress = Schedule.of(stored.declaration), stored.progress
        last = self._store.run(progress.runs[-1]) if progress.runs else None
        next_at = schedule.timing.next_after(max(progress.seen_until, self._store.now()))
        return ScheduleSummary(
            id=schedule.id,
            task=schedule.task,
            **schedule.timing._asdict(),
            overlap=schedule.overlap,
            catch_up=schedule.catch_up,
            paused=progress.paused,
            queued=len(progress.owed),
            last_run=summary(self._store, last) if last else None,
            next_at=None if progress.paused or next_at == math.inf else moment(next_at),
        )

    def _unfinished(self, progress: Progress) -> list[str]:
        runs = filter(None, map(self._store.run, progress.runs))
        return [run.id for run in runs if run.status not in ENDED]

    def _find(self, id: str) -> StoredSchedule:
        if stored := self._store.schedules.in_force().get(id):
            return stored
        raise UsageError(
            f"There is no schedule {id!r}. A worker registers those of its app when it starts. "
            f"See what there is: outlast schedules{self._settings.flags}"
        )

    def _change(self, id: str, change: Callable[[Progress], Change]) -> None:
        while True:
            stored = self._find(id)
            if self._commit(stored, *change(_progress(stored))):
                return

    def _commit(
        self,
        stored: StoredSchedule,
        progress: Progress,
        ticks: Sequence[float],
        new_id: str | None = None,
    ) -> bool:
        schedule = Schedule.of(stored.declaration)
        runs = [schedule.run_for(tick, self._store, self._settings, new_id) for tick in ticks]
        progress = progress._replace(runs=[*progress.runs, *(run.id for run, _ in runs[-1:])])
        try:
            return self._store.schedules.move(stored, progress, runs).result()
        except BlobsDropped:
            return False


def _progress(stored: StoredSchedule) -> Progress:
    """The stored progress, moved past the times at which this timing was not in force."""
    progress, timing = stored.progress, stored.declaration.data["timing"]
    start = stored.since if progress.timing == timing else stored.changed_at
    return progress._replace(timing=timing, seen_until=max(progress.seen_until, start))


def _decide(schedule: Schedule, progress: Progress, unfinished: list[str], now: float) -> Change:
    new = schedule.timing.latest(schedule.catch_up or 1, progress.seen_until, now)
    if new:
        progress = progress._replace(seen_until=new[-1])
    if schedule.catch_up == 0:
        new = [tick for tick in new if now - tick <= ON_TIME_S]
    if new and schedule.overlap == "skip" and (unfinished or progress.owed):
        log.info("Schedule %r skips a tick, since its last run has not ended.", schedule.id)
        new = []
    owed = [*progress.owed, *new]
    if len(owed) > MOST_OWED:
        log.warning(
            "Schedule %r has %d ticks waiting, and skips the oldest.", schedule.id, MOST_OWED
        )
        owed = owed[-MOST_OWED:]
    starting = len(owed) if schedule.overlap == "allow" else 0 if unfinished else 1
    if ticks := owed[:starting]:
        progress = progress._replace(runs=[])
    return progress._replace(owed=owed[starting:]), ticks
