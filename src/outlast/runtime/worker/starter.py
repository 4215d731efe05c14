"""Starts the runs that no client asks for: those of schedules' ticks, and those of events."""

import logging
import math
import secrets
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from outlast.runtime.concurrency import threads
from outlast.runtime.declaring.task import defined_tasks
from outlast.runtime.requests.creation import first_entry, input_of, new_run
from outlast.runtime.triggers.ticks import Ticks
from outlast.runtime.worker.worker import Worker
from outlast.state.entries import Created
from outlast.state.errors import is_transient
from outlast.store.changes import ChangePoller
from outlast.store.declarations import DeclaredSet
from outlast.store.events import WaitingEvent, handlers_in
from outlast.store.new_runs import NewRun
from outlast.store.schedules import KIND as SCHEDULE
from outlast.store.schedules import StoredSchedule

LOOK_S = 0.1
"""A busy store changes all the time, and is read only this often for that reason."""
RETRY_S = 1.0
SET_ASIDE_S = 30.0
"""How long a schedule or an event is left alone after an error that may last."""

log = logging.getLogger("outlast")


class Starter:
    """Inside `async with`, looks whenever a tick is due or the store has changed."""

    def __init__(self, worker: Worker, declared: DeclaredSet) -> None:
        self._worker, self._store = worker, worker.store
        self._ticks = Ticks(worker.store, worker.settings)
        self._schedules = [one.name for one in declared.declarations if one.kind == SCHEDULE]
        handlers = handlers_in(declared)
        self._handlers = {task.name: task for task in defined_tasks() if task.name in handlers}
        self._changes = ChangePoller(worker.store.database)
        self._looking: Future[None] | None = None
        self._looked_at = -math.inf
        self._set_aside: dict[str, float] = {}
        """For each thing that has failed, when to try it again, by the monotonic clock."""
        self.next_tick = math.inf
        """By the store's clock."""

    async def __aenter__(self) -> None:
        if self._schedules or self._handlers:
            self._worker.watch(self._poll)

    async def __aexit__(self, *_: object) -> None:
        self._worker.unwatch(self._poll)

    def start_due(self) -> None:
        """Starts the runs that are due now, and sets `next_tick`. This blocks."""
        self.next_tick = math.inf
        if self._schedules:
            self._attempt("The schedules", self._fire_schedules)
        if self._handlers:
            self._attempt("Events", self._hand_over_events)

    def _poll(self) -> None:
        """On the worker's thread, which must not wait for a commit."""
        if self._worker.draining or (self._looking and not self._looking.done()):
            return
        now = time.monotonic()
        if (
            self._store.now() >= self.next_tick
            or now >= min(self._set_aside.values(), default=math.inf)
            or (now - self._looked_at >= LOOK_S and self._changes.changed())
        ):
            self._looked_at = now
            self._set_aside = {what: at for what, at in self._set_aside.items() if at > now}
            self._looking = threads.submit(self.start_due)

    def _attempt(self, what: str, work: Callable[[], None]) -> None:
        """One schedule's error must not stop the others. Nothing is lost by trying again."""
        if what in self._set_aside:
            return
        try:
            work()
        except Exception as error:
            self._set_aside[what] = time.monotonic() + (
                RETRY_S if is_transient(error) else SET_ASIDE_S
            )
            if not (is_transient(error) or self._worker.draining):
                log.warning("%s cannot start runs for now: %s", what, error)

    def _fire_schedules(self) -> None:
        for id, stored in self._store.schedules.in_force().items():
            if id in self._schedules:
                self._attempt(f"Schedule {id!r}", partial(self._fire, stored))

    def _fire(self, stored: StoredSchedule) -> None:
        self.next_tick = min(self.next_tick, self._ticks.fire(stored))

    def _hand_over_events(self) -> None:
        events = self._store.events
        while not self._worker.draining and (waiting := events.waiting_for(self._handlers)):
            runs = {one.key: self._run_for(one) for one in waiting}
            events.hand_over(runs, self._store.now()).result()

    def _run_for(self, waiting: WaitingEvent) -> NewRun:
        handler = self._handlers[waiting.handler]
        created = first_entry(Created, handler, input_of(handler(waiting.event)))
        created.silent = True
        id = f"{handler.name[:100]}@{secrets.token_hex(10)}"
        # It has no files to stage.
        return new_run(self._store, self._worker.settings, id, created, {})[0]
