"""A handle with the further operations on one run that the outer layers need."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from outlast.runtime.client.handle import Handle
from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.declaring.task import Task
from outlast.runtime.requests.reports import summary
from outlast.runtime.service import previews
from outlast.runtime.service.call_details import CallDetails, latest_call
from outlast.runtime.service.family import FamilyMonitor
from outlast.runtime.service.timeline import Timeline, rows_of, timeline_of, version_of
from outlast.runtime.service.timeline_rows import Rows, Window
from outlast.runtime.settings import Place
from outlast.state.data import thaw
from outlast.state.entries import Done, HalfDone, Status
from outlast.state.report import Report
from outlast.state.request import Request
from outlast.state.snapshot import Snapshot
from outlast.state.task_state import RunSummary, TaskState
from outlast.store.blobs import Blobs
from outlast.store.rows import RunRow
from outlast.workspace.browse import ListedFile, content, listing
from outlast.workspace.bundle import bundle, head_moved
from outlast.workspace.patch import FileHunks, readable_hunks

T = TypeVar("T")


class RunService(Handle[Any]):
    """A `Handle` for outlast's own command line and server.

    It knows no task, so `result` gives the stored data and not the task's return type.
    """

    def _result_in(self, done: Done, run: RunRow) -> Any:
        return thaw(done.value)

    async def row(self) -> RunRow:
        """The run's status and position. Unlike a report, this reads no history."""
        return await self._view.row()

    async def summary(self) -> RunSummary:
        """The run as `Client.list` shows it."""
        return await to_thread(lambda: summary(self._store, self._view.row_now()))

    async def is_held(self) -> bool:
        """Whether a live worker holds the run's lease."""
        return await to_thread(lambda: not self._store.is_free(self._view.row_now()))

    async def report(self, row: RunRow) -> Report:
        """The run's history as far as `row`, with the words and commands that explain it."""
        return await to_thread(self._view.report, row)

    async def full_report(self, at: int | None, generation: int | None = None) -> Report:
        """The report behind `state(at)`, in which the next command may be one for a child."""
        return await to_thread(self._view.full_report, await self._view.checkpoint(at, generation))

    async def state(
        self, at: int | None = None, *, generation: int | None = None, outputs: bool = True
    ) -> TaskState:
        """The task state. Leaving out the `outputs` spares decoding every result."""
        return await self._view.state(await self._view.checkpoint(at, generation), outputs=outputs)

    async def bundle(self, a: int = 0, b: int | None = None) -> bytes:
        """The commits that the workspace's repository gained between checkpoints, for git fetch."""
        return await self._view.compare(bundle, a, b)

    async def has_committed(self) -> bool:
        """Whether the workspace has another commit checked out than it began with."""
        return await self._view.compare(head_moved, 0, None)

    async def timeline(self, window: Window) -> Timeline:
        """What the console draws: a page of rows, and the run's state."""
        return await to_thread(timeline_of, self._view, window)

    async def timeline_rows(self, window: Window) -> Rows:
        """The rows alone, which are as quick to read in a long run as in a short one."""
        return await to_thread(rows_of, self._view, window)

    async def timeline_version(self) -> str:
        """A tag that changes whenever the timeline does, and is cheap to read."""
        return await to_thread(version_of, self._view)

    def monitor_family(self) -> FamilyMonitor:
        return FamilyMonitor(self._view)

    async def list_directory(self, path: str, at: int | None) -> list[ListedFile]:
        """The entries of one directory in the workspace."""
        return await self._browse(listing, path, at)

    async def read_file(self, path: str, at: int | None) -> tuple[int, Iterator[bytes]]:
        """A workspace file's size, and a blocking iterator over its bytes."""
        return await self._browse(content, path, at)

    async def stream_patch(self, a: int, b: int | None) -> Iterator[bytes]:
        """Like `patch`, as a blocking iterator."""
        return await self._view.take_patch(a, b, iter)

    async def hunks(self, a: int, b: int | None) -> list[FileHunks]:
        """The start of the changed lines in each of the first files of `patch`."""
        return await self._view.compare(partial(readable_hunks, files=100, size=20_000), a, b)

    async def call_at(self, at: int) -> CallDetails | None:
        """The call that ended at a checkpoint, if one did."""
        return await to_thread(latest_call, await self._view.history(at))

    async def count_children(self) -> dict[Status, int]:
        """How many of the run's children have each status."""
        return await to_thread(self._store.families.count_children, self.id)

    async def write_half_done(self, directory: Place, at: int | None) -> HalfDone:
        """Like `files(half_done=True)`. Returns the entry that saved the files."""
        return await self._view.write_half_done(directory, at)

    def require_unchanged(self, mark: str) -> None:
        """Later decisions are refused if their subject has changed since the timeline's mark."""
        self._precondition = {"seen": previews.own_mark(mark)}

    async def preview(self, checkpoint: int) -> previews.Preview:
        """What a rewind or a fork would change, with a mark for `refuse_if_stale`."""
        return await to_thread(previews.preview_of, self._view, checkpoint)

    async def refuse_if_stale(self, checkpoint: int, mark: str) -> None:
        """Raises if the preview with this mark no longer holds."""
        await to_thread(previews.refuse_if_stale, self._view, checkpoint, mark)

    async def fork_warning(self) -> str | None:
        """What a person who forks the run should be told, if anything."""
        report = await self.report(await self.row())
        return await to_thread(previews.fork_warning, self._store, report)

    async def update_task_settings(self, task: Task[..., Any]) -> bool:
        """Records the settings from which the next worker will make the run's task.

        Returns whether they changed. Only a task that is made for each run, such as the built-in
        agent, has any.
        """
        row, settings = await self.row(), task._settings
        if not settings or row.status in ("done", "cancelled"):
            return False
        if settings == (await self.report(row)).history.settings:
            return False
        await self._ask(Request("limits", {"settings": settings, "command": task._command}))
        return True

    async def _browse(
        self, read: Callable[[Blobs, Snapshot | None, str], T], path: str, at: int | None
    ) -> T:
        snapshot = (await self._view.history(at)).snapshot
        work = partial(read, self._store.blobs, snapshot, path)
        return await self._view.read_files(work, snapshot)
