"""A client with the further operations on a whole store that the outer layers need."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from outlast.runtime.client.client import Client, open_worker
from outlast.runtime.client.process import Stopper, as_main
from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.declaring.arguments import checked_name
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.declaring.task import Job, Task
from outlast.runtime.requests.creation import Options
from outlast.runtime.requests.reports import summary
from outlast.runtime.service.executions import is_draining
from outlast.runtime.service.limits import limit_states
from outlast.runtime.service.run_service import RunService
from outlast.runtime.settings import Place, Settings
from outlast.runtime.triggers.ticks import ScheduleSummary, Ticks
from outlast.runtime.upkeep import rm
from outlast.runtime.upkeep.archive import Archived
from outlast.runtime.upkeep.export import export
from outlast.runtime.upkeep.progress import Progress, run_with_progress
from outlast.state.task_state import LimitState, RunSummary
from outlast.store.rows import Filter

if TYPE_CHECKING:
    from outlast.runtime.telemetry.endpoints import Endpoints

T = TypeVar("T")


class Service(Client):
    """A `Client` for outlast's own command line, server and drill."""

    @property
    def settings(self) -> Settings:
        return self._worker.settings

    @property
    def worker_id(self) -> str:
        return self._worker.id

    def is_draining(self) -> bool:
        """Whether a run in this process is finishing its calls in flight, so as to stop."""
        return any(map(is_draining, list(self._worker.executions)))

    async def get(self, id: str) -> RunService:
        return RunService(self._worker, (await super().get(id)).id)

    async def start_task(
        self, task: Task[..., Any], input: Mapping[str, Any], id: str, **options: Unpack[Options]
    ) -> RunService:
        """Like `start`, for keyword arguments that came as JSON."""
        return RunService(self._worker, (await self.start(Job(task, input), id, **options)).id)

    async def check_task(self, id: str, task: Task[..., Any]) -> None:
        """Raises `UsageError` unless the run belongs to this task, and its input still fits."""
        await self._check_same(id, task, None)

    async def run_existing(self, id: str, task: Task[..., T], *, resume: bool = True) -> T:
        """Like `run`, with the input that the run already has.

        Without `resume`, a failed or parked run is left as it is, and its error is raised.
        """
        await self.check_task(id, task)
        return await self._run_here(id, task, resume)

    async def work_on(
        self,
        registry: TaskRegistry,
        concurrency: int,
        endpoints: Endpoints | None,
        on_ready: Callable[[], None],
    ) -> None:
        """Like `work`. Reports to the endpoints, and calls `on_ready` once it is taking runs."""
        if endpoints:
            endpoints.watch(self._worker, registry)
        await self._work(registry, concurrency, on_ready)

    async def trigger_schedule_once(self, id: str, key: str) -> ScheduleSummary:
        """Like `trigger_schedule`, but a key has only one run, which is the result's `last_run`."""
        return await to_thread(Ticks(self._store, self.settings).trigger_once, id, key)

    async def import_archive(self, file: Place, progress: Progress | None) -> Archived:
        """Like `import_`, but returns all that was imported."""
        return await self._import(file, progress, needs_run=False)

    async def export_all(self, file: Place, progress: Progress | None) -> Archived:
        """Writes every run, thread and fact to an archive."""
        work = partial(export, self._store, self.settings, None, Path(file))
        return await run_with_progress(work, progress)

    async def remove_thread(self, name: str) -> None:
        await run_with_progress(partial(rm.remove_thread, self._store, name), None)

    async def remove_memory(self, namespace: str) -> None:
        await run_with_progress(partial(rm.remove_memory, self._store, namespace), None)

    async def list_page(
        self, wanted: Filter, before: int, limit: int
    ) -> tuple[list[RunSummary], int | None]:
        """A page of runs, newest first, and the `before` of the next page if there is one."""
        for text in filter(None, (wanted.parent, wanted.task, wanted.search)):
            checked_name("A filter", text)
        wanted = wanted._replace(search=wanted.search or None)

        def read() -> tuple[list[RunSummary], int | None]:
            runs = self._store.page(wanted, before, limit + 1)
            following = runs[limit - 1].key if len(runs) > limit else None
            return [summary(self._store, run) for run in runs[:limit]], following

        return await to_thread(read)

    async def count_needing_attention(self) -> int:
        """How many runs need a person, or have failed."""
        return await to_thread(self._store.count_needing_attention)

    async def limits(self, waiters: int) -> list[LimitState]:
        """The limits that are declared or in use, each with so many of its first waiters."""
        return await to_thread(limit_states, self._store, waiters)

    async def count_needing_person(self) -> int:
        """How many runs are parked, or are waiting for a person's answer."""
        return await to_thread(self._store.count_needing_person)


@asynccontextmanager
async def open_service(settings: Settings) -> AsyncIterator[Service]:
    """Like `connect`, for a program that has an event loop."""
    async with open_worker(settings) as worker:
        yield Service(worker)


def run_as_main(
    settings: Settings, main: Callable[[Service], Awaitable[T]], stopper: Stopper | None = None
) -> T:
    """Runs `main` on a new event loop, and drains its runs on SIGTERM or Ctrl-C."""
    return as_main(settings, lambda worker: main(Service(worker)), stopper)
