"""Finds runs that need a worker, and executes them here, a few at a time."""

import asyncio
import logging
import math
import secrets
import textwrap
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import NoReturn

from outlast.runtime.concurrency.outages import read_once_store_is_up
from outlast.runtime.concurrency.waiting import result_of, soon
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.execution.execution import Execution
from outlast.runtime.worker.worker import Worker
from outlast.state.entries import Failed
from outlast.state.errors import OutlastError, StoreError, is_transient
from outlast.state.failure import traceback_in
from outlast.state.history import MAX_CRASHES
from outlast.store.changes import ChangePoller
from outlast.store.failures import Patience
from outlast.store.liveness import Beat
from outlast.store.queue import Due, Offer
from outlast.store.rows import RunRow

CONCURRENCY = 32
SET_ASIDE_S = 30.0
"""How long a run that could not be opened is left alone."""

RETRY_S = 0.025
"""The same for a run that could not be claimed, or had nothing to execute."""

MAX_SUSPENDED = 256
"""How many suspended runs may stay in memory. They take no slot."""

SUSPECT_RETRY_S = 0.4

SUSPECT_CRASHES = 2
"""A worker takes one run at a time that has crashed this often, to tell which is at fault."""

log = logging.getLogger("outlast")


class Dispatcher:
    """Gives a worker the runs that are due, up to its concurrency.

    It reads the queue only when there is a reason to: the store has announced a change, a run's
    time has come, a worker has gone, or a slot has come free.
    """

    def __init__(
        self,
        worker: Worker,
        registry: TaskRegistry,
        concurrency: int,
        family: str | None = None,
        address: str | None = None,
    ) -> None:
        """With `family`, it executes only the descendants of that run.

        `address` is where others may send the requests that are for its runs.
        """
        self._worker, self._queue, self._registry = worker, worker.store.queue, registry
        self._store, self._concurrency = worker.store, concurrency
        self._loop = asyncio.get_running_loop()
        self._offer = Offer(secrets.token_hex(8), (), family, worker.isolation.level, address)
        self._active: dict[str, asyncio.Task[None]] = {}
        self._suspended: set[str] = set()
        """The active runs that are suspended in memory."""
        self._waking: set[str] = set()
        """The suspended runs that are due. The next free slots are theirs."""
        self._slots_lock = threading.Lock()
        self._crashes: dict[str, int] = {}
        """For each active run, how often it has crashed."""
        self._set_aside: dict[str, float] = {}
        """When each run that could not be executed is to be tried again."""
        self._abandoned: list[Due] = []
        self._gone: frozenset[Beat] = frozenset()
        self._searched_for = self._offer
        self._changes = ChangePoller(worker.store.database)
        self._next_due = math.inf
        """By the store's clock."""
        self._retry_at = math.inf
        """By the monotonic clock."""
        self._search_lock = threading.Lock()
        self._fill_pending = self._search_pending = False
        self._served_count = 0
        self._family_state: object = None
        self._open = True
        self._patience = Patience()
        self._failure = Future[OutlastError]()
        self.looking = family is None
        """A run with no children need not pay for looking for them."""

    async def __aenter__(self) -> "Dispatcher":
        self._worker.watch(self._poll)
        self._make_offer(self._registry.names)
        return self

    async def __aexit__(self, *_: object) -> None:
        """Drains its runs."""
        self._open = False
        self._make_offer(frozenset())
        try:
            await self._drain()
        except asyncio.CancelledError:
            await self._drain()  # A second cancellation cuts the grace period short.
            raise
        finally:
            self._worker.unwatch(self._poll)

    async def _drain(self) -> None:
        for task in self._active.values():
            task.cancel()
        if self._active:
            await asyncio.wait(self._active.values())

    async def serve_forever(self) -> NoReturn:
        """Ends only when it is cancelled, or when the worker has lost a thread or its store."""
        self._store.background.failure.add_done_callback(lambda died: self._fail(died.result()))
        raise await result_of(self._failure)

    def _fail(self, error: OutlastError | None) -> None:
        """A worker that the store keeps refusing would look alive, and do nothing."""
        if error:
            with suppress(InvalidStateError):
                self._failure.set_result(error)

    async def wait_for_change(self, root: RunRow) -> None:
        """Waits until the family's root run may be due or at rest, or `has_work` may differ."""
        store, wake_at = self._store, root.wake_at or math.inf
        if root.limited:
            wake_at = min(
                wake_at, await read_once_store_is_up(partial(store.places.called_at, root))
            )

        def has_changed() -> bool:
            # The caller read the store after the previous state was taken, so nothing is missed.
            before = self._family_state
            self._family_state = (
                (store.database.change_count(), store.background.failure.done()),
                (root.token, store.is_claimable(root), store.liveness.gone()),
                (wake_at, store.now() >= wake_at),
                self._served_count,
            )
            return self._family_state != before

        await asyncio.wrap_future(store.watcher.new_status(root, unless=has_changed))

    def has_work(self) -> bool:
        """Whether any descendant is queued or running."""
        return self._slots_in_use() > 0 or (
            self._wanted() and self._queue.has_busy_descendant(self._offer)
        )

    def free_slot(self, id: str) -> bool:
        with self._slots_lock:
            if len(self._suspended) >= MAX_SUSPENDED:
                return False
            self._suspended.add(id)
        self.search_soon()
        return True

    def claim_slot(self, id: str) -> bool:
        with self._slots_lock:
            if self._slots_in_use() >= self._concurrency:
                self._waking.add(id)
                return False
            self._suspended.remove(id)
            self._waking.discard(id)
        return True

    def _slots_in_use(self) -> int:
        return len(self._active) - len(self._suspended)

    def _is_full(self) -> bool:
        return self._slots_in_use() + len(self._waking) >= self._concurrency

    def _wanted(self) -> bool:
        """Whether the dispatcher should look for runs at all."""
        return (
            self._open
            and not self._worker.draining
            and (self.looking or self._registry.has_learned)
        )

    def _make_offer(self, tasks: frozenset[str]) -> None:
        """Tells the store which tasks this worker executes, so that their runs count as served."""
        self._offer = self._offer._replace(tasks=tasks, isolation=self._worker.isolation.level)
        self.offered = self._queue.offer(self._worker.id, self._worker.settings.lease, self._offer)

    def _offer_is_stale(self) -> bool:
        offer = self._offer
        return (
            offer.tasks != self._registry.names or offer.isolation != self._worker.isolation.level
        )

    def _poll(self) -> None:
        """On the worker's thread, so that an idle worker never wakes the event loop."""
        self._fail(self._worker.heartbeat.refusal)
        if not self._wanted() or self._fill_pending or self._is_full():
            return
        if (
            self._changes.changed()
            or self._store.now() >= self._next_due
            or time.monotonic() >= self._retry_at
            or self._store.liveness.gone() != self._gone
            or self._offer_is_stale()
        ):
            self._search()

    def search_soon(self) -> None:
        """Searches without waiting for the next poll. Slots that come free together share it."""
        if self._wanted() and not self._search_pending:
            self._search_pending = True
            self._store.reader.submit(self._search)

    def _search(self) -> None:
        self._search_pending = False
        try:
            with self._search_lock:
                found = self._candidates()
        except StoreError as error:
            self._changes.reset()
            self._fail(self._patience.exhausted(error))
            return
        self._patience.reset()
        if found or self._offer_is_stale():
            self._fill_pending = True
            soon(self._loop, self._fill, found)

    def _candidates(self) -> list[Due]:
        """Abandoned runs come first, or a long queue would keep them waiting."""
        offer, gone, now = self._offer, self._store.liveness.gone(), time.monotonic()
        if offer.tasks != self._searched_for.tasks and offer.family is None:
            self._store.places.call_first_waiters(offer.tasks, None)
        if gone != self._gone or offer != self._searched_for or self._abandoned:
            self._abandoned = self._queue.abandoned(offer, gone)
            self._gone, self._searched_for = gone, offer
        # One reading of the clock for both, so that no run's time falls between the two.
        store_time = self._store.now()
        self._next_due = self._queue.next_due(offer, after=store_time)
        retries = [until for until in self._set_aside.copy().values() if until > now]
        self._retry_at = min(retries, default=math.inf)
        due = self._queue.due(offer, 2 * self._concurrency + len(retries), store_time)
        return [*filter(self._is_new, self._abandoned + due)]

    def _is_new(self, run: Due) -> bool:
        return run.id not in self._active and self._set_aside.get(run.id, 0) < time.monotonic()

    def _fill(self, found: list[Due]) -> None:
        """Starts the runs that a search found, as far as there are slots. On the event loop."""
        self._fill_pending = False
        if not self._wanted():
            return
        if self._offer_is_stale():
            self._make_offer(self._registry.names)
            self.search_soon()
        for run in found:
            with self._slots_lock:
                if self._is_full():
                    return
                if not self._is_new(run):
                    continue
                if self._may_start(run):
                    self._start(run)
                else:
                    self._set_aside_for(run.id, SUSPECT_RETRY_S)
                    self.search_soon()

    def _set_aside_for(self, id: str, seconds: float) -> None:
        """The next search sets the time at which the run is tried again."""
        now = time.monotonic()
        kept = {other: until for other, until in self._set_aside.items() if until > now}
        self._set_aside = kept | {id: now + seconds}

    def _start(self, run: Due) -> None:
        self._crashes[run.id] = run.crashes
        self._active[run.id] = task = asyncio.create_task(self._serve(run))
        task.add_done_callback(partial(self._served, run.id))

    def _may_start(self, run: Due) -> bool:
        """A crash takes down every run on the worker, and only the guilty one should be parked."""
        if max(self._crashes.values(), default=0) < SUSPECT_CRASHES:
            return True
        for execution in self._worker.executions:
            if (id := execution.journal.lease.run.id) in self._crashes:
                self._crashes[id] = execution.history.crashes
        worst = max(self._crashes.values())
        return worst < SUSPECT_CRASHES or (
            run.crashes < SUSPECT_CRASHES and worst < MAX_CRASHES - 1
        )

    async def _serve(self, run: Due) -> None:
        id = run.id
        try:
            execution = await self._worker.advance(run, self._registry, self)
        except Exception as error:
            self._set_aside_for(id, 1.0 if is_transient(error) else SET_ASIDE_S)
            log.warning("Run %r cannot be executed here for now: %s", id, error)
        else:
            _report(id, execution)
            if execution is None:
                self._set_aside_for(id, RETRY_S)

    def _served(self, id: str, _: object) -> None:
        self._served_count += 1
        with self._slots_lock:
            del self._active[id], self._crashes[id]
            self._suspended.discard(id)
            self._waking.discard(id)
        self.search_soon()


def _report(id: str, execution: Execution | None) -> None:
    if execution:
        history = execution.history
        why = history.reason or execution.error
        ending = f": {why!r}" if why else "."
        if isinstance(last := history.status_entry, Failed):
            # As it was stored, with its secrets masked.
            ending = f": {last.error.type}({last.error.message!r})"
            if traceback := traceback_in(last):
                ending += "\n" + textwrap.indent(traceback.text, "    ")
        facts = id, history.status, ending
        log.info("Run %r is %s%s", *facts, extra={"outlast_execution": execution})
