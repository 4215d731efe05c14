"""Holds leases, and looks after their runs from a thread that no task can hold up."""

import asyncio
import math
import secrets
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import get_args

from outlast.runtime.concurrency.event_loop import start_steady_task
from outlast.runtime.concurrency.threads import call_later, to_thread
from outlast.runtime.concurrency.waiting import ready, result_of, wait_despite_cancel
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.execution.execution import Execution, Probe, Slots
from outlast.runtime.execution.lifecycle import UNWIND_S, execute
from outlast.runtime.journal import Journal
from outlast.runtime.requests.answering import answer_inbox
from outlast.runtime.settings import Settings
from outlast.runtime.worker.heartbeat import Heartbeat
from outlast.runtime.worker.isolation import Isolation
from outlast.runtime.worker.lines import Lines
from outlast.runtime.worker.refusals import save_and_park
from outlast.state.entries import Status
from outlast.state.errors import LeaseLost, StoreError, UsageError, is_transient
from outlast.store.changes import ChangePoller
from outlast.store.queue import Due
from outlast.store.rows import Lease, RunRow
from outlast.store.store import Store

TICK_S = 0.025
IDLE_TICK_S = 0.075
RELEASE_AGAIN_S = 1.0
DISCOVER_S = 0.4
"""A busy store changes all the time, and is searched for new workers only this often."""


class Worker:
    """A process's identity in a store. It executes the runs that are given to `advance`."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store, self.settings = store, settings
        self.id = secrets.token_hex(8)
        self.executions: dict[Execution, asyncio.Task[None]] = {}
        self.draining = False
        self.isolation = Isolation(settings)
        self.probe: Probe | None = None
        self.heartbeat = Heartbeat(store, self.id, settings.lease, self._executions_to_renew)
        self._new_requests = ChangePoller(store.database)
        self._new_workers, self._discovered_at = ChangePoller(store.database), -math.inf
        self.lines = Lines(store, self.id)
        store.places.on_change = self._look_at_lines
        self._polls: tuple[Callable[[], None], ...] = ()
        self._claims = 0
        """How many leases the worker holds or is asking for."""
        self._closed = False
        self._stop_ticking = False
        """Set after `_closed`, once the runs have drained, to end the worker's thread."""
        self._wakeup = threading.Event()
        self._thread: threading.Thread | None = None

    @asynccontextmanager
    async def holding(self, id: str) -> AsyncIterator[Journal | None]:
        """The run's journal under its lease, or None if that cannot be had now."""
        self._start()
        self._claims += 1
        claim = self.store.claim(id, self.id, self.settings.lease, get_args(Status))
        journal, refusal = None, None
        try:
            if lease := await wait_despite_cancel(claim):
                journal = await to_thread(Journal, self.store, lease)
                await to_thread(answer_inbox, journal)
            yield journal
        except StoreError as error:
            refusal = _if_lasting(error)
            raise
        finally:
            try:
                if not claim.exception() and (lease := claim.result()):
                    await self._release(lease, journal, refusal)
            finally:
                self._claims -= 1

    async def _release(
        self, lease: Lease, journal: Journal | None, refusal: StoreError | None
    ) -> None:
        """`refusal` is a lasting error that was met while the lease was held."""
        if journal is None:
            await ready(self._let_go(lease, refusal))
            return
        try:
            await result_of(journal.append(release=True))
        except LeaseLost:
            pass
        except Exception as error:
            # A refused commit closes the journal, but heartbeats would keep the lease for ever.
            # Unless the run is parked here, its next holder counts a crash.
            refusal = _if_lasting(error)
            try:
                if refusal:
                    unsaved = journal.unsaved
                    await save_and_park(self.store, lease, unsaved, refusal, lambda: self.draining)
            finally:
                released = self._let_go(lease, refusal)
            await ready(released)
            self.store.background.raise_if_any_died()
            raise

    def _let_go(self, lease: Lease, refusal: StoreError | None) -> Future[None]:
        """Releases a lease, and tries again in the background if the store refuses that too."""

        def sent(released: Future[None]) -> None:
            if released.exception() and not self._closed:
                call_later(RELEASE_AGAIN_S, partial(self._let_go, lease, refusal))

        released = self.store.release(lease, str(refusal) if refusal else None)
        released.add_done_callback(sent)
        return released

    async def advance(
        self, run: Due | RunRow, registry: TaskRegistry, slots: Slots | None = None
    ) -> Execution | None:
        """Answers the run's requests and then, if it is due, executes it until it stops.

        Raises `SandboxError` if this worker cannot give the run the isolation that it needs.
        """
        await self.require_isolation(run.isolation)
        async with self.holding(run.id) as journal:
            if journal is None or self.draining or not await _has_reason_to_run(journal):
                return None
            task = registry.task_for(journal.history) or await to_thread(
                registry.make, journal.history
            )
            # It may have been taken only for its requests.
            if task is None or not self.isolation.is_known(journal.lease.run.isolation):
                return None
            execution = Execution(journal, task, self.settings, registry, self.probe, slots)
            if not await execution.admissions.admit_run(task):
                return None
            execution.scheduler.run_needs = execution.admissions.run_needs
            await self._execute(execution)
            return execution

    async def require_isolation(self, needed: int) -> None:
        if not self.isolation.is_known(needed):
            await to_thread(self.isolation.require, needed)

    def watch(self, poll: Callable[[], None]) -> None:
        """Calls `poll` at each tick of the worker's thread, and keeps the heartbeat going."""
        self._start()
        self._polls = (*self._polls, poll)

    def check_requests(self) -> None:
        """Wakes the worker's thread to read its runs' requests now, and not at its next tick."""
        self._new_requests.reset()
        self._wakeup.set()

    def _look_at_lines(self) -> None:
        if self.lines.has_calls_in_line:
            self.lines.look_now()
            self._wakeup.set()

    def unwatch(self, poll: Callable[[], None]) -> None:
        self._polls = tuple(other for other in self._polls if other != poll)

    async def _execute(self, execution: Execution) -> None:
        """Cancelling this drains the run; cancelling it again cuts the grace period short."""
        running = self.executions[execution] = start_steady_task(
            execute(execution), execution.drain
        )
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError:
            await _stop(execution, running)
            raise
        finally:
            del self.executions[execution]
        running.result()

    async def close(self) -> None:
        """Drains whatever is still running, and leaves."""
        self._closed = self.draining = True
        await asyncio.gather(*(_stop(*running) for running in self.executions.items()))
        if self._thread:
            self._stop_ticking = True
            self._wakeup.set()
            self._thread.join()
            self.heartbeat.stop()
            self.store.places.report_starts()
            with suppress(StoreError):
                await result_of(self.store.retire(self.id))

    def _start(self) -> None:
        if self._closed:
            raise UsageError("This client is closed. Use it inside its `async with` block.")
        self.store.background.raise_if_any_died()
        if self._thread is None:
            self.store.presence.enter(self.id)
            self.heartbeat.start()
            self._thread = self.store.background.start("outlast-worker", self._tick_until_closed)
            self.store.background.failure.add_done_callback(lambda _: self._hand_runs_on())

    def _hand_runs_on(self) -> None:
        """A worker that has lost a thread cannot look after its runs."""
        self.draining = True
        for execution in list(self.executions):
            execution.drain()

    def _executions_to_renew(self) -> list[Execution] | None:
        return list(self.executions) if self._claims or self._polls else None

    def _tick_until_closed(self) -> None:
        while True:
            self._wakeup.wait(TICK_S if self._claims else IDLE_TICK_S)
            self._wakeup.clear()
            if self._stop_ticking:
                return
            try:
                self._tick(list(self.executions))
            except StoreError:
                self._new_requests.reset()
                self._new_workers.reset()

    def _tick(self, executions: list[Execution]) -> None:
        if executions:
            self.store.presence.touch(self.id)
        for execution in executions:
            execution.tick()
        if self._polls:
            self._discover_workers()
        for poll in self._polls:
            poll()
        if self._claims and self._new_requests.changed():
            self._pass_on_requests(executions)
        self.store.places.report_starts()
        if self._claims or self._polls:
            self.lines.tick(executions)

    def _discover_workers(self) -> None:
        if time.monotonic() - self._discovered_at > DISCOVER_S and self._new_workers.changed():
            self._discovered_at = time.monotonic()
            self.store.liveness.discover()

    def _pass_on_requests(self, executions: list[Execution]) -> None:
        if requested := self.store.inbox.requested(self.id):
            # A request that cannot be answered yet is not announced a second time.
            self._new_requests.reset()
        for execution in executions:
            if (run := execution.journal.lease.run).key in requested:
                execution.answer(self.store.inbox.requests(run))


def _if_lasting(error: Exception) -> StoreError | None:
    return error if isinstance(error, StoreError) and not is_transient(error) else None


async def _has_reason_to_run(journal: Journal) -> bool:
    """Whether the run is due, or one of its calls has been called from a limit's line."""
    store, run = journal.store, journal.lease.run
    if _is_due(journal):
        return True
    if journal.history.status != "waiting":
        return False
    if not run.limited:  # An imported run's held calls have yet to join this store's lines.
        return journal.history.has_held_call()
    return await to_thread(store.places.called_at, run) <= store.now()


def _is_due(journal: Journal) -> bool:
    if (wake_at := journal.history.wake_at) is None:
        return journal.history.status == "queued"
    return wake_at <= journal.store.now()


async def _stop(execution: Execution, running: asyncio.Task[None]) -> None:
    execution.drain()
    try:
        # Past the grace period and the unwinding, only a store that is away keeps it.
        await asyncio.wait([running], timeout=execution.settings.grace + 3 * UNWIND_S)
    except asyncio.CancelledError:
        execution.force()
        await asyncio.wait([running], timeout=3 * UNWIND_S)
    finally:
        execution.force()
        if not running.done():
            execution.journal.abandon()
            running.cancel()
            execution.store.release(execution.journal.lease)  # This worker may live on.
