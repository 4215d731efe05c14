"""Reads one run from the store, for a handle and for the service."""

import asyncio
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.requests.reports import no_such_run, present_report, report_on, with_child_fix
from outlast.runtime.settings import Place, Settings
from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.runtime.upkeep.pruned import refuse_if_pruned
from outlast.state.entries import HalfDone
from outlast.state.errors import UsageError
from outlast.state.history import History
from outlast.state.report import Report
from outlast.state.snapshot import Snapshot
from outlast.state.task_state import TaskState
from outlast.store.blobs import Blobs
from outlast.store.rows import RunRow
from outlast.store.store import Store
from outlast.workspace import patch, write_files

T = TypeVar("T")


class RunView:
    """Read-only access to a run. The `def` methods block; the `async` ones read on a thread.

    Wherever a method takes `at`, that is a checkpoint, and None means the present.
    """

    def __init__(self, store: Store, settings: Settings, id: str) -> None:
        self.store, self.id, self._settings = store, id, settings

    def row_now(self) -> RunRow:
        """The run's row in the store. Raises `RunNotFound` if it has none."""
        if run := self.store.run(self.id):
            return run
        raise no_such_run(self.id, self._settings)

    async def row(self) -> RunRow:
        return await to_thread(self.row_now)

    async def wait_for_entries(self, seen: RunRow) -> None:
        """Waits until the run may have entries after `seen`. The caller must read it again."""
        await asyncio.wrap_future(self.store.watcher.new_entries(seen))

    async def wait_for_status(self, seen: RunRow) -> None:
        """Waits until the run may have come to rest. The caller must read it again."""
        await asyncio.wrap_future(self.store.watcher.new_status(seen))

    def report(self, run: RunRow, at: int | None = None) -> Report:
        return report_on(self.store, run, self._settings.flags, at)

    def report_from(self, run: RunRow, history: History) -> Report:
        return present_report(self.store, run, history, self._settings.flags)

    def full_report(self, at: int | None) -> Report:
        """A report that also covers the children being waited for, which may need a command."""
        report = self.report(self.row_now(), at)
        if at is not None:
            return report
        report.children = self.store.families.count_children(self.id)
        return with_child_fix(self.store, report)

    async def history(self, at: int | None) -> History:
        return await to_thread(lambda: self.report(self.row_now(), at).history)

    async def checkpoint(self, at: int | None, generation: int | None) -> int | None:
        """The `at` that a reader means: as given, or the last checkpoint of a generation."""
        if generation is None:
            return at
        if at is not None:
            raise UsageError("Give a checkpoint or a generation, not both.")
        history = await self.history(None)
        if not 0 <= generation <= history.epoch:
            raise UsageError(
                f"Run {self.id!r} has generations 0 to {history.epoch}, not {generation}."
            )
        # One at a time, since a rewind may have left generations of the same number behind.
        while history.epoch > generation:
            at = (history.created.checkpoint or 0) - 1
            history = await self.history(at)
        return at

    async def state(self, at: int | None, *, outputs: bool = True) -> TaskState:
        return await to_thread(lambda: self.full_report(at).task_state(outputs=outputs))

    async def read_files(self, read: Callable[[], T], *snapshots: Snapshot | None) -> T:
        """Calls `read`, which uses these snapshots. If `gc` has pruned one, the error says so."""

        def work() -> T:
            with refuse_if_pruned(self.store, self.row_now(), self._settings.flags, *snapshots):
                return read()

        return await to_thread(work)

    async def patch(self, a: int, b: int | None) -> bytes:
        """The patch between two checkpoints. A cancellation ends the work on it."""
        with _stopped_if_cancelled() as check:

            def join(parts: Iterator[bytes]) -> bytes:
                whole = io.BytesIO()
                for part in parts:
                    check()
                    whole.write(part)
                return whole.getvalue()

            return await self.take_patch(a, b, join)

    async def take_patch(self, a: int, b: int | None, take: Callable[[Iterator[bytes]], T]) -> T:
        """Passes the parts of the patch between two checkpoints to `take`."""
        return await self.compare(lambda *ends: take(patch(*ends)), a, b)

    async def compare(
        self, read: Callable[[Blobs, Snapshot | None, Snapshot | None], T], a: int, b: int | None
    ) -> T:
        """Calls `read` on the snapshots of two checkpoints."""
        ends = (await self.history(a)).snapshot, (await self.history(b)).snapshot
        return await self.read_files(partial(read, self.store.blobs, *ends), *ends)

    async def write_files(self, directory: Place, snapshot: Snapshot | None) -> None:
        with _stopped_if_cancelled() as check:
            write = partial(write_files, self.store.blobs, snapshot, Path(directory), check)
            await self.read_files(write, snapshot)

    async def write_half_done(self, directory: Place, at: int | None) -> HalfDone:
        """Writes the files that the latest rolled-back call left, and returns their entry."""
        if entry := (await self.history(at)).half_done:
            await self.write_files(directory, entry.snapshot)
            return entry
        when = "" if at is None else f" by checkpoint {at}"
        raise UsageError(
            f"Run {self.id!r} has no half-done files{when}. "
            "They are saved when a call is rolled back: after a crash, once the run has resumed. "
            "For a checkpoint's files, leave out --half-done."
        )


@contextmanager
def _stopped_if_cancelled() -> Iterator[Callable[[], None]]:
    """Gives a function for a thread to call as it works, which raises once nobody awaits it."""
    meter = ProgressMeter()
    try:
        yield meter.advance
    finally:
        meter.stop()
