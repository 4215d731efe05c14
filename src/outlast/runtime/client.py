"""A connection to a store: starts runs, runs them here, and finds them again."""

from __future__ import annotations

import asyncio
import builtins
import logging
import secrets
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from outlast.runtime import controls
from outlast.runtime.controls import Deadline
from outlast.runtime.function import checked_name
from outlast.runtime.handle import AT_REST, POLL_S, Handle
from outlast.runtime.settings import Place, Settings
from outlast.runtime.task import Job, Task
from outlast.runtime.upkeep.archive import Archived
from outlast.runtime.upkeep.gc import Collected, collect
from outlast.runtime.upkeep.import_ import import_archive
from outlast.runtime.upkeep.meter import Progress, metered
from outlast.runtime.waiting import in_thread, result_of
from outlast.runtime.worker import Worker
from outlast.state.data import freeze, thaw
from outlast.state.entry import Entry, Status
from outlast.state.errors import BadValue, BlobsDropped, UsageError
from outlast.state.report import Report, moment
from outlast.state.request import Request
from outlast.state.task_state import LogLine, RunSummary
from outlast.store.rows import RunRow
from outlast.store.store import Store
from outlast.workspace import capture_source

R = TypeVar("R")

log = logging.getLogger("outlast")


class Options(TypedDict, total=False):
    """What applies when a run is created, and is ignored when it is resumed."""

    goal: str | None
    constraints: Sequence[str] | None
    budget: Mapping[str, float] | None
    deadline: Deadline | None
    source: Place | None
    with_ignored: bool


def connect(
    store: Place | None = None,
    *,
    workdir: Place | None = None,
    sandbox: str | None = None,
    lease: float | None = None,
    grace: float | None = None,
) -> AbstractAsyncContextManager[Client]:
    """Opens a store, and makes it if it is new. What is not given comes from the environment."""
    return opened(Settings.load(store, workdir, sandbox, lease, grace))


@asynccontextmanager
async def opened(settings: Settings) -> AsyncIterator[Client]:
    store = await asyncio.to_thread(Store, settings.store)
    worker = Worker(store, settings)
    try:
        yield Client(worker)
    finally:
        try:
            await worker.close()
        finally:
            await asyncio.to_thread(store.close)


class Client:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._store = worker, worker.store

    async def run(self, job: Job[R], id: str | None = None, **options: Unpack[Options]) -> R:
        """Runs or resumes here, and returns the result. Follows while another worker has it."""
        return await self._attend(await self.start(job, id, **options), job.task)

    async def start(
        self, job: Job[R], id: str | None = None, **options: Unpack[Options]
    ) -> Handle[R]:
        """Queues a run, or returns the handle of the run that has this ID."""
        if not isinstance(job, Job):
            raise UsageError(
                f"Expected a call to a function marked with @outlast.task, not {job!r}."
            )
        id = secrets.token_hex(6) if id is None else checked_name("A run's ID", id)
        handle, data = Handle(self._worker, id, job.task), job.task.encode_input(job.input)
        if not await asyncio.to_thread(self._store.run, id):
            await self._create(id, job.task, data, options)
        await self._check_same(handle, job.task, data)
        return handle

    async def get(self, id: str) -> Handle[Any]:
        handle: Handle[Any] = Handle(self._worker, checked_name("A run's ID", id))
        await handle._row()
        return handle

    async def list(
        self, status: Status | None = None, parent: str | None = None
    ) -> builtins.list[RunSummary]:
        """Runs, oldest first."""
        runs = partial(self._store.runs, status, parent)
        return await asyncio.to_thread(lambda: [self._summary(run) for run in runs()])

    async def log(self, id: str, after: int = 0, follow: bool = False) -> AsyncIterator[LogLine]:
        async for line in (await self.get(id)).log(after, follow):
            yield line

    async def import_(self, file: Place, *, progress: Progress | None = None) -> Handle[Any]:
        """Adds the run in an archive, with its descendants."""
        return Handle(self._worker, (await self._import(file, progress)).runs[0])

    async def gc(self, keep: int | None = None, *, progress: Progress | None = None) -> Collected:
        """Frees space. `keep` prunes the files of all but each run's last checkpoints."""
        return await metered(partial(collect, self._store, self._worker.settings, keep), progress)

    async def _import(self, file: Place, progress: Progress | None) -> Archived:
        work = partial(import_archive, self._store, self._worker.settings, Path(file))
        return await metered(work, progress)

    async def _rerun(self, id: str, task: Task[..., R]) -> R:
        """Resumes a run with the input that it has."""
        handle = Handle(self._worker, id, task)
        await self._check_same(handle, task, None)
        return await self._attend(handle, task)

    def _summary(self, run: RunRow) -> RunSummary:
        return RunSummary(
            id=run.id,
            task=run.task,
            parent=run.parent,
            status=run.status,
            reason=run.reason,
            abandoned=run.status == "running" and self._store.is_free(run),
            checkpoint=run.checkpoint,
            created_at=moment(run.created_at),
            updated_at=moment(run.updated_at),
        )

    async def _create(
        self, id: str, task: Task[..., Any], data: dict[str, Any], options: Options
    ) -> None:
        if unknown := set(options) - set(Options.__annotations__):
            raise TypeError(f"Unknown option {min(unknown)!r}.")
        _ = task.function.returns
        constraints = options.get("constraints") or ()
        meta = {
            "uid": secrets.token_hex(16),
            "command": task.command,
            "goal": None if options.get("goal") is None else str(options["goal"]),
            "constraints": [constraints]
            if isinstance(constraints, str)
            else [*map(str, constraints)],
            **controls.limits(options.get("budget"), options.get("deadline"), self._store.now()),
        }
        try:
            created = Entry("created", task.name, meta=meta, value=freeze(data))
        except BadValue as error:
            raise UsageError(f"The input cannot be stored: {error}.") from None
        staged = None
        if (source := options.get("source")) is not None:
            settings = self._worker.settings
            capture = partial(
                capture_source,
                Path(source),
                self._store.blobs,
                with_ignored=options.get("with_ignored", False),
                exclude=(settings.store, settings.workdir),
            )
            snapshot, staged, skipped = await result_of(in_thread(capture))
            meta["snapshot"] = [*snapshot]
            for name in skipped:
                log.warning("Not copied from the source: %s", name)
        try:
            await result_of(self._store.create(id, created, staged))
        except BlobsDropped:
            await self._create(id, task, data, options)

    async def _check_same(
        self, handle: Handle[Any], task: Task[..., Any], data: dict[str, Any] | None
    ) -> None:
        run = await handle._row()
        advice = f"Choose another ID, or see what it has: outlast show {shlex.quote(run.id)}"
        if run.task != task.name:
            raise UsageError(
                f"Run {run.id!r} belongs to the task {run.task}, not {task.name}. {advice}"
            )
        [created] = await asyncio.to_thread(self._store.entries, run, 0, 1)
        stored = thaw(created.value)
        if not task.same_input(stored, stored if data is None else data):
            raise UsageError(f"Run {run.id!r} was started with other input. {advice}")

    async def _attend(self, handle: Handle[R], task: Task[..., R]) -> R:
        # The same command resumes a run that had failed or parked before it was typed.
        statuses: set[Status] = {"queued", "running", "failed", "parked"}
        while True:
            run = await handle._row()
            if run.status in AT_REST and run.status not in statuses:
                return await asyncio.to_thread(handle._conclusion, run)
            if self._store.is_free(run):
                await self._execute(run.id, task, statuses)
            else:
                await asyncio.sleep(POLL_S)
            if run.status not in AT_REST or self._store.is_free(run):
                statuses -= set(AT_REST)

    async def _execute(self, id: str, task: Task[..., Any], statuses: set[Status]) -> None:
        async with self._worker.holding(id, statuses) as journal:
            if journal is None or journal.history.status not in statuses:
                return
            if journal.history.status in AT_REST:
                journal.append(*controls.answer(Report(id, journal.history), Request("resume", {})))
            execution = await self._worker.execute(journal, task)
        if execution.error:
            raise execution.error
