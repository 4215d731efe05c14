"""What the sandbox service needs to know and do about runs, wherever they are executed."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.concurrency.waiting import result_of
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.declaring.task import Job
from outlast.runtime.requests.creation import first_entry, input_of, new_run
from outlast.runtime.requests.reports import history_at
from outlast.runtime.service.service import Service
from outlast.runtime.worker.dispatcher import Dispatcher
from outlast.sandbox import sandbox_problem
from outlast.state.data import thaw
from outlast.state.entries import Created, Status
from outlast.state.errors import SandboxError
from outlast.state.request import Request
from outlast.state.sandbox import NAMESPACES
from outlast.store.listing import EVERY_RUN
from outlast.store.rows import Filter, RunRow


class StoredRun(NamedTuple):
    row: RunRow
    input: dict[str, Any]
    deadline: float | None


class SandboxRuns:
    def __init__(self, service: Service) -> None:
        self._service, self._worker, self._store = service, service._worker, service._store
        self.dispatcher: Dispatcher | None = None

    async def check_worker(self) -> None:
        """Raises an error that says why, if this worker could execute no sandbox."""
        await self._service._verify_blobs()
        await self._worker.require_isolation(NAMESPACES)
        if problem := await to_thread(sandbox_problem, self._worker.settings.sandbox):
            raise SandboxError(problem)

    async def work(self, registry: TaskRegistry, concurrency: int, address: str) -> None:
        """Executes these tasks' runs until cancelled. Other servers reach this one at `address`."""
        async with Dispatcher(self._worker, registry, concurrency, address=address) as dispatcher:
            self.dispatcher = dispatcher
            await dispatcher.serve_forever()

    def take_runs_now(self) -> None:
        if self.dispatcher:
            self.dispatcher.search_soon()

    async def row(self, id: str) -> RunRow | None:
        return await to_thread(self._store.run, id)

    async def rows(self, task: str, statuses: Collection[Status]) -> list[RunRow]:
        """Newest first."""

        def read() -> list[RunRow]:
            filters = (Filter(status=status, task=task) for status in statuses)
            rows = (row for one in filters for row in self._store.page(one, EVERY_RUN, EVERY_RUN))
            return sorted({row.key: row for row in rows}.values(), reverse=True)

        return await to_thread(read)

    async def read(self, row: RunRow) -> StoredRun | None:
        """None if it has just been removed. This reads no history."""

        def read() -> StoredRun | None:
            deadline = self._store.families.limits(row.key).deadline
            for created in self._store.entries(row, 0, 1):
                return StoredRun(row, thaw(created.value), deadline.at if deadline else None)
            return None

        return await to_thread(read)

    async def address_of_holder(self, row: RunRow) -> str | None:
        """The address of the other server that holds the run, unless it is known to have gone."""
        if row.worker is None or row.worker == self._worker.id:
            return None
        gone = await to_thread(self._store.is_claimable, row)
        return None if gone else await to_thread(self._store.queue.address_of, row.worker)

    async def start_copy(
        self, job: Job[Any], id: str, source: RunRow, timeout: float | None
    ) -> None:
        """Queues a run that begins with another's latest files, and has its kind of sandbox."""

        def make() -> Any:
            history = history_at(self._store, source, source.checkpoint)
            created = first_entry(Created, job._task, input_of(job))
            run, _ = new_run(self._store, self._worker.settings, id, created, {"deadline": timeout})
            created.snapshot, created.sandbox = history.snapshot, history.created.sandbox
            return run

        await result_of(self._store.create(await to_thread(make)))

    async def change(
        self, id: str, *, timeout: float | None = None, settings: Mapping[str, Any] | None = None
    ) -> None:
        """Sets the run's deadline, or some of the settings that its task reads."""
        run, changes = await self._service.get(id), dict[str, Any]()
        if timeout is not None:
            changes["deadline"] = self._store.now() + timeout
        if settings:
            changes["settings"] = {**await self.settings(id), **settings}
        await run._ask(Request("limits", changes))

    async def settings(self, id: str) -> Mapping[str, Any]:
        run = await self._service.get(id)
        return (await run.report(await run.row())).history.settings

    def now(self) -> float:
        return self._store.now()
