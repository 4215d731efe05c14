"""Reads one run for its handle, the command line and the server. None of this is public."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.requests.reports import no_such_run, report_on, summary, with_childs_fix
from outlast.runtime.settings import Place, Settings
from outlast.runtime.upkeep.pruned import unless_pruned
from outlast.state.entries import HalfDone
from outlast.state.errors import UsageError
from outlast.state.history import History
from outlast.state.report import Report
from outlast.state.snapshot import Snapshot
from outlast.state.task_state import RunSummary, TaskState
from outlast.store.blobs import Blobs
from outlast.store.rows import RunRow
from outlast.store.store import Store
from outlast.workspace import patch, write_files

T = TypeVar("T")


class RunView:
    def __init__(self, store: Store, settings: Settings, id: str) -> None:
        self.store, self.id, self._settings = store, id, settings

    def row_now(self) -> RunRow:
        if run := self.store.run(self.id):
            return run
        raise no_such_run(self.id, self._settings)

    async def row(self) -> RunRow:
        return await to_thread(self.row_now)

    def report(self, run: RunRow, at: int | None = None) -> Report:
        return report_on(self.store, run, self._settings.flags, at)

    def report_to_show(self, at: int | None) -> Report:
        """Also reads the children that it waits for, since its next command may be theirs."""
        report = self.report(self.row_now(), at)
        return with_childs_fix(self.store, report) if at is None else report

    async def history(self, at: int | None) -> History:
        return await to_thread(lambda: self.report(self.row_now(), at).history)

    async def summary(self) -> RunSummary:
        return await to_thread(lambda: summary(self.store, self.row_now()))

    async def state(self, at: int | None, *, outputs: bool = True) -> TaskState:
        return await to_thread(lambda: self.report_to_show(at).task_state(outputs=outputs))

    async def half_done(self, at: int | None) -> HalfDone:
        if entry := (await self.history(at)).half_done:
            return entry
        when = "" if at is None else f" by checkpoint {at}"
        raise UsageError(
            f"Run {self.id!r} has no half-done files{when}. "
            "They are saved when a call is rolled back: after a crash, once the run has resumed. "
            "For a checkpoint's files, leave out --half-done."
        )

    async def with_files(self, read: Callable[[], T], *snapshots: Snapshot | None) -> T:
        def work() -> T:
            with unless_pruned(self.store, self.row_now(), self._settings.flags, *snapshots):
                return read()

        return await to_thread(work)

    async def in_snapshot(
        self, at: int | None, read: Callable[[Blobs, Snapshot | None, str], T], path: str
    ) -> T:
        snapshot = (await self.history(at)).snapshot
        return await self.with_files(partial(read, self.store.blobs, snapshot, path), snapshot)

    async def patch(self, a: int, b: int | None, take: Callable[[Iterator[bytes]], T]) -> T:
        ends = (await self.history(a)).snapshot, (await self.history(b)).snapshot
        return await self.with_files(lambda: take(patch(self.store.blobs, *ends)), *ends)

    async def write(self, snapshot: Snapshot | None, directory: Place) -> None:
        write = partial(write_files, self.store.blobs, snapshot, Path(directory))
        await self.with_files(write, snapshot)
