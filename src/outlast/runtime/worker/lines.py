"""Keeps the lines of calls and runs that wait for a limit moving, from a worker's thread."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import Future

from outlast.runtime.declaring.limit import declared_limits
from outlast.runtime.execution.execution import Execution
from outlast.runtime.worker.deadlocks import Deadlocks
from outlast.store.changes import ChangePoller
from outlast.store.liveness import Beat
from outlast.store.store import Store

SWEEP_S = 0.5
LOOK_AGAIN_S = 0.25
"""A call can be told of its turn just before it hears that it is held, so it is told again."""


class Lines:
    """Tells held calls of their turn, frees the places of dead workers, and breaks deadlocks."""

    def __init__(self, store: Store, worker: str) -> None:
        self._store, self._worker = store, worker
        self._changes, self._looked_at = ChangePoller(store.database), -math.inf
        self._swept_at = -math.inf
        self._sweep: Future[None] | None = None
        self._changes_since_sweep = ChangePoller(store.database)
        self._gone: frozenset[Beat] = frozenset()
        self._keep_sweeping = False
        self._deadlocks = Deadlocks(store)
        self.has_calls_in_line = False

    def look_now(self) -> None:
        self._looked_at = -math.inf

    def catch_up(self, executions: Sequence[Execution]) -> None:
        """Does at once all that the next ticks would, for an owner that moves the clock itself."""
        if not declared_limits():
            return
        for execution in executions:
            execution.tick()
        if reported := self._store.places.report_starts():
            reported.result()
        self._offer_places(executions)
        Deadlocks(self._store).break_all()
        self._store.writer.submit(lambda _: None).result()  # What that has posted is durable.

    def _offer_places(self, executions: Sequence[Execution]) -> None:
        if called := self._store.places.called_calls(self._worker):
            for execution in executions:
                execution.offer_places(called)

    def tick(self, executions: Sequence[Execution]) -> None:
        now = time.monotonic()
        waiting = [execution for execution in executions if execution.admissions.in_line]
        self.has_calls_in_line = bool(waiting)
        if waiting and (self._changes.changed() or now > self._looked_at + LOOK_AGAIN_S):
            self._looked_at = now
            self._offer_places(waiting)
        if now > self._swept_at + SWEEP_S and (self._sweep is None or self._sweep.done()):
            self._swept_at = now
            if declared_limits():
                self._sweep_unless_idle(is_busy=bool(executions))

    def _sweep_unless_idle(self, *, is_busy: bool) -> None:
        """An idle worker makes no query while no line is in use."""
        places, gone = self._store.places, self._store.liveness.gone()
        has_changed = self._changes_since_sweep.changed() or gone != self._gone
        if has_changed or is_busy or self._keep_sweeping:
            self._gone, self._keep_sweeping = gone, True  # Also if one of these reads fails.
            self._sweep = places.sweep(gone)
            self._deadlocks.break_all()
            self._keep_sweeping = is_busy or places.may_need_sweeping()
