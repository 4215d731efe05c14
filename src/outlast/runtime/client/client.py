"""The public client, which starts runs, executes them in this process, and looks them up."""

from __future__ import annotations

import asyncio
import builtins
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar, Unpack

from outlast.runtime.client.handle import AT_REST, Handle
from outlast.runtime.client.view import RunView
from outlast.runtime.concurrency.outages import read_once_store_is_up
from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.concurrency.waiting import in_thread, result_of
from outlast.runtime.declaring.arguments import checked_name
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.declaring.task import Job, Task, defined_tasks
from outlast.runtime.encoding.allowances import needs_of_run
from outlast.runtime.requests.creation import (
    Options,
    check_same,
    checked_id,
    first_entry,
    input_of,
    new_run,
)
from outlast.runtime.requests.reports import summary
from outlast.runtime.settings import Place, Settings
from outlast.runtime.triggers.declared import declared_set
from outlast.runtime.triggers.ticks import ScheduleSummary, Ticks
from outlast.runtime.upkeep.archive import Archived
from outlast.runtime.upkeep.gc import Collected, collect
from outlast.runtime.upkeep.import_ import import_archive
from outlast.runtime.upkeep.progress import Progress, run_with_progress
from outlast.runtime.worker.dispatcher import CONCURRENCY, RETRY_S, Dispatcher
from outlast.runtime.worker.registration import Registration
from outlast.runtime.worker.starter import Starter
from outlast.runtime.worker.worker import Worker
from outlast.state.entries import Created, Status
from outlast.state.errors import BlobsDropped, StoreAway, UsageError
from outlast.state.labels import checked_labels
from outlast.state.sandbox import GVISOR
from outlast.state.task_state import LogLine, RunSummary
from outlast.state.values import Encoded
from outlast.store.failures import Patience
from outlast.store.listing import EVERY_RUN
from outlast.store.rows import Filter, RunRow
from outlast.store.store import Store

R = TypeVar("R")


def connect(
    store: Place | None = None,
    *,
    blobs: Place | None = None,
    workdir: Place | None = None,
    sandbox: str | None = None,
    lease: float | None = None,
    grace: float | None = None,
) -> AbstractAsyncContextManager[Client]:
    """Opens a store, and makes it if it is new. What is not given comes from the environment."""
    return _connect(Settings.load(store, workdir, sandbox, lease, grace, blobs))


@asynccontextmanager
async def _connect(settings: Settings) -> AsyncIterator[Client]:
    async with open_worker(settings) as worker:
        yield Client(worker)


@asynccontextmanager
async def open_worker(settings: Settings) -> AsyncIterator[Worker]:
    """Opens the store, with a worker that is idle until it is given a run. Drains it on exit."""
    store = await to_thread(Store, settings.store, settings.blobs, settings.workdir)
    worker = Worker(store, settings)
    try:
        yield worker
    finally:
        try:
            await worker.close()
        finally:
            await to_thread(store.close)


class Client:
    """An open store. `outlast.connect` returns one."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._store = worker, worker.store

    async def run(self, job: Job[R], id: str | None = None, **options: Unpack[Options]) -> R:
        """Runs or resumes the job in this process, and returns its result.

        While another worker holds the run, this waits, and takes over if that worker dies.
        """
        return await self._run_here((await self.start(job, id, **options)).id, job._task)

    async def start(
        self, job: Job[R], id: str | None = None, **options: Unpack[Options]
    ) -> Handle[R]:
        """Queues a run, or returns the handle of the run that has this ID."""
        data = input_of(job)
        id = secrets.token_hex(6) if id is None else checked_id(id)
        if not await to_thread(self._store.run, id):
            await self._create(id, job._task, data, options)
        await self._check_same(id, job._task, data)
        return Handle(self._worker, id, job._task)

    async def work(
        self, *tasks: Task[..., Any] | Iterable[Task[..., Any]], concurrency: int = CONCURRENCY
    ) -> NoReturn:
        """Executes queued runs of these tasks, or of every task defined so far, until cancelled.

        Cancelling this drains the runs, as SIGTERM would.
        """
        known = [task for one in tasks for task in ([one] if isinstance(one, Task) else one)]
        await self._work(TaskRegistry(known if tasks else defined_tasks()), concurrency)

    async def _work(
        self, registry: TaskRegistry, concurrency: int, on_ready: Callable[[], None] = lambda: None
    ) -> NoReturn:
        if concurrency < 1:
            raise UsageError(f"--concurrency is 1 or more, not {concurrency}.")
        await self._verify_blobs()
        if self._worker.settings.sandbox == "gvisor":
            await self._worker.require_isolation(GVISOR)
        declared = declared_set(registry.names)
        async with (
            Registration(self._worker, declared) as registration,
            Dispatcher(self._worker, registry, concurrency) as dispatcher,
            Starter(self._worker, declared),
        ):
            try:
                await result_of(dispatcher.offered)
                on_ready()
                await dispatcher.serve_forever()
            finally:
                registration.withdraw()  # Before the drain, which may take long.

    async def _verify_blobs(self) -> None:
        """Refuses to take runs if this worker would look for blobs in the wrong place."""
        with suppress(StoreAway):  # The place is checked again before each upload.
            await to_thread(self._store.blobs.placement.verify)

    async def get(self, id: str) -> Handle[Any]:
        """The handle of the run that has this ID. Raises `RunNotFound` if there is none."""
        handle: Handle[Any] = Handle(self._worker, checked_name("A run's ID", id))
        await handle._view.row()
        return handle

    async def list(
        self,
        status: Status | None = None,
        parent: str | None = None,
        *,
        task: Task[..., Any] | str | None = None,
        labels: Mapping[str, str] | None = None,
        needs_attention: bool | None = None,
        count: int | None = None,
        before: str | None = None,
    ) -> builtins.list[RunSummary]:
        """Lists the runs that match, oldest first. With `count`, lists the newest, newest first.

        `before` is a run's ID, and leaves out that run and all that were made after it.
        """
        if count is not None and not (type(count) is int and 0 < count <= EVERY_RUN):
            raise UsageError(f"A count is a whole number, 1 or more, not {count!r}.")
        name = task.name if isinstance(task, Task) else task
        for what, text in (("A run's ID", parent), ("A task's name", name)):
            if text:
                checked_name(what, text)
        labels = checked_labels(labels)
        wanted = Filter(status, parent, name, needs_attention=needs_attention, labels=labels)
        end = EVERY_RUN if before is None else (await (await self.get(before))._view.row()).key

        def read() -> builtins.list[RunSummary]:
            runs = self._store.page(wanted, end, count or EVERY_RUN)
            return [summary(self._store, run) for run in (runs if count else reversed(runs))]

        return await to_thread(read)

    async def schedules(self) -> builtins.list[ScheduleSummary]:
        """Lists the schedules that workers have registered, with their last run and next time."""
        return await to_thread(Ticks(self._store, self._worker.settings).summaries)

    async def pause_schedule(self, id: str) -> ScheduleSummary:
        """Skips a schedule's ticks until it is resumed. A deploy does not end the pause."""
        return await self._steer_schedule(Ticks.pause, id)

    async def resume_schedule(self, id: str) -> ScheduleSummary:
        """Ends a schedule's pause."""
        return await self._steer_schedule(Ticks.resume, id)

    async def trigger_schedule(self, id: str) -> ScheduleSummary:
        """Queues a run of a schedule now, which becomes its `last_run`."""
        return await self._steer_schedule(Ticks.trigger, id)

    async def _steer_schedule(
        self, steer: Callable[[Ticks, str], None], id: str
    ) -> ScheduleSummary:
        ticks = Ticks(self._store, self._worker.settings)
        await to_thread(steer, ticks, id)
        return await to_thread(ticks.summary, id)

    async def log(self, id: str, after: int = 0, follow: bool = False) -> AsyncIterator[LogLine]:
        """Like `Handle.log`, for the run that has this ID."""
        async for line in (await self.get(id)).log(after, follow):
            yield line

    async def import_(self, file: Place, *, progress: Progress | None = None) -> Handle[Any]:
        """Adds the run in an archive, with its descendants."""
        archived = await self._import(file, progress, needs_run=True)
        return Handle(self._worker, archived.runs[0])

    async def gc(
        self,
        keep: int | None = None,
        *,
        older_than: timedelta | float | None = None,
        progress: Progress | None = None,
    ) -> Collected:
        """Frees space. `keep` prunes the files of all but each run's last checkpoints.

        `older_than` removes the families that ended that long ago. Their IDs can then run again.
        """
        return await run_with_progress(
            partial(collect, self._store, self._worker.settings, keep, older_than), progress
        )

    async def _import(self, file: Place, progress: Progress | None, *, needs_run: bool) -> Archived:
        work = partial(import_archive, self._store, self._worker.settings, Path(file), needs_run)
        return await run_with_progress(work, progress)

    async def _create(self, id: str, task: Task[..., Any], data: Encoded, options: Options) -> None:
        created = first_entry(Created, task, data)
        make = partial(new_run, self._store, self._worker.settings, id, created, options)
        run, staged = await result_of(in_thread(make))
        try:
            await result_of(
                self._store.create(run._replace(needs=needs_of_run(task, created)), staged)
            )
        except BlobsDropped:
            await self._create(id, task, data, options)

    async def _check_same(self, id: str, task: Task[..., Any], data: Encoded | None) -> None:
        settings = self._worker.settings
        run = await RunView(self._store, settings, id).row()
        await to_thread(check_same, self._store, settings.flags, run, task, data)

    async def _run_here(self, id: str, task: Task[..., R], resume: bool = True) -> R:
        """Executes a run and its descendants whenever they are due, until the run is at rest."""
        handle = Handle(self._worker, id, task)
        store, run = self._store, await handle._view.row()
        await self._verify_blobs()
        if resume and run.status in ("failed", "parked") and run.reason != "crash_loop":
            await handle.resume()
        registry = TaskRegistry.for_one_run(task)
        if run.limited or run.seq > 1:
            await to_thread(store.places.call_first_waiters, registry.names, run.id)
        async with Dispatcher(self._worker, registry, CONCURRENCY, family=run.id) as children:

            def look() -> tuple[bool, RunRow, bool]:
                children.looking = children.looking or bool(store.families.children(handle.id))
                busy = children.has_work()  # Before the row: a child's end can queue its parent.
                run = handle._view.row_now()
                return busy, run, store.is_claimable(run) and store.queue.is_due(run)

            patience = Patience()
            while True:
                store.background.raise_if_any_died()
                busy, run, due = await read_once_store_is_up(look)
                if due and not self._worker.draining:
                    await self._advance(run, registry, patience)
                elif run.status in AT_REST and (run.status == "failed" or not busy):
                    return await handle._outcome(run)
                else:
                    await children.wait_for_change(run)

    async def _advance(self, run: RunRow, registry: TaskRegistry, patience: Patience) -> None:
        """Executes the run once, if its lease can be had, and raises the task's error if any."""
        if run.task not in registry.names:
            raise UsageError(
                f"Run {run.id!r} has continued with the task {run.task}, which is not loaded. "
                "Import it, then repeat the command."
            )
        try:
            execution = await self._worker.advance(run, registry)
            patience.reset()
        except StoreAway as error:
            patience.raise_if_lasting(error)
            execution = None
        if execution is None:
            await asyncio.sleep(RETRY_S)
        elif execution.error:
            raise execution.error
