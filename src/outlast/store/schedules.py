"""How far each schedule has got. Its progress and its new runs commit together, or not at all."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from outlast.store.database import Database, Transaction
from outlast.store.declarations import Declaration
from outlast.store.new_runs import NewRun
from outlast.store.staging import Staged, commit_files
from outlast.store.writer import Writer

KIND = "schedule"


class Progress(NamedTuple):
    """What the store keeps about a schedule, from one deploy to the next."""

    timing: list[Any] | None = None
    """The timing that `seen_until` was reached with."""
    seen_until: float = 0.0
    """Each tick up to this time has a run, is owed one, or has been skipped."""
    owed: Sequence[float] = ()
    """The ticks that wait for the run before them to end."""
    runs: Sequence[str] = ()
    """The latest run, after any earlier ones that the next tick must not overlap."""
    paused: bool = False


class StoredSchedule(NamedTuple):
    """A schedule that is in force."""

    declaration: Declaration
    since: float
    """When it came into force."""
    changed_at: float
    version: int
    """Goes up with each change of `progress`."""
    progress: Progress


class Schedules:
    """Reads schedules, and moves them on."""

    def __init__(self, database: Database, writer: Writer, now: Callable[[], float]) -> None:
        self._database, self._writer, self._now = database, writer, now

    def in_force(self) -> dict[str, StoredSchedule]:
        return {
            id: StoredSchedule(
                Declaration(KIND, id, json.loads(data)),
                since,
                changed_at,
                version or 0,
                Progress(**json.loads(progress or "{}")),
            )
            for id, data, since, changed_at, version, progress in self._database.read("schedules")
        }

    def move(
        self,
        schedule: StoredSchedule,
        progress: Progress,
        runs: Sequence[tuple[NewRun, Staged | None]] = (),
    ) -> Future[bool]:
        """Saves the progress and adds the runs. Gives False, and does neither, if the schedule is
        no longer as it was read.
        """
        declared, text = schedule.declaration, json.dumps(progress._asdict())
        as_read = {"id": declared.name, "data": declared.text, "version": schedule.version}
        snapshots = [run.created.snapshot.digest for run, _ in runs if run.created.snapshot]

        def apply(transaction: Transaction) -> bool:
            commit_files(transaction, [staged for _, staged in runs if staged], snapshots)
            if not transaction.execute("move_schedule", **as_read, progress=text):
                return False
            for run, _ in runs:
                run.commit(transaction, self._now())
            return True

        return self._writer.submit(apply)
