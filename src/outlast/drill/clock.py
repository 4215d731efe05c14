"""Skips a drilled run's waits: when nothing can move, the store's clock jumps to the next wake."""

import time
from collections.abc import Callable
from typing import TypeVar

from outlast.drill.plan import RUN
from outlast.drill.trace import Trace
from outlast.runtime.client.handle import AT_REST
from outlast.runtime.execution.execution import Execution
from outlast.runtime.requests.reports import report_on
from outlast.runtime.scheduling.scheduler import Scheduler
from outlast.runtime.worker.worker import Worker

T = TypeVar("T")

POLLS_BEFORE_SKIP = 3
"""How many polls in a row must find the runs idle. A task may be between calls for one or two."""
POLLS_WITH_OWN_TIMER = 80
"""The same, while a task waits on one of asyncio's timers, which are not skipped."""
POLLS_BEFORE_STUCK = 20
"""How many polls in a row must find a run waiting with no time to wake, before it is stuck."""


def _ask(execution: Execution, question: Callable[[Scheduler], T]) -> T:
    with execution.lock:
        return question(execution.scheduler)


class Clock:
    """Replaces the store's clock with one that can jump ahead."""

    def __init__(self, worker: Worker, trace: Trace, on_stuck: Callable[[str], None]) -> None:
        self._worker, self._store, self._trace = worker, worker.store, trace
        self._on_stuck = on_stuck
        self._ahead = trace.skipped_s()
        self._idle_at: tuple[int | None, bool] | None = None
        self._idle_polls = 0
        self._store.clock = lambda: time.time() + self._ahead

    def poll(self) -> None:
        """Skip ahead if the runs have been idle for long enough. The worker's thread calls this."""
        position, executions = self._idle_position(), list(self._worker.executions)
        has_timer = any(_ask(execution, Scheduler.has_own_timer) for execution in executions)
        # A timer that has just fired is a move too, though its task has yet to make a call.
        is_idle = position is not None and (position, has_timer) == self._idle_at
        self._idle_polls = self._idle_polls + 1 if is_idle else 0
        self._idle_at = position, has_timer
        needed = POLLS_WITH_OWN_TIMER if has_timer else POLLS_BEFORE_SKIP if executions else 1
        if self._idle_polls < needed:
            return
        times = [self._store.queue.next_wake(), *(_ask(e, Scheduler.wake_at) for e in executions)]
        if wake_at := min(filter(None, times), default=None):
            self._skip_to(wake_at)
        elif self._idle_polls >= POLLS_BEFORE_STUCK and not executions:
            self._report_stuck()

    def _idle_position(self) -> int | None:
        """Return the total length of the journals, or None if any run has something to do."""
        store, executions = self._store, list(self._worker.executions)
        if not all(_ask(execution, Scheduler.is_idle) for execution in executions):
            return None
        runs = store.runs()
        held = [run for run in runs if run.worker == self._worker.id]
        due = any(store.queue.is_due(run) for run in runs if run not in held)
        if due or len(held) != len(executions) or store.inbox.requested(self._worker.id):
            return None
        return sum(run.seq for run in runs)

    def _skip_to(self, wake_at: float) -> None:
        ahead = max(self._ahead, wake_at - time.time())
        self._trace.add("skipped", detail=str(ahead))  # First, so that no later worker goes back.
        self._ahead, self._idle_at = ahead, None
        for execution in list(self._worker.executions):
            execution.report(execution.scheduler.tick)

    def _report_stuck(self) -> None:
        root = self._store.run(RUN)
        if root and root.status not in AT_REST:
            waits = (
                c.wait for run in self._store.runs() for c in report_on(self._store, run).waits()
            )
            names = sorted({wait.signal for wait in waits if wait and wait.signal})
            self._on_stuck(f"It waits for the signal {' or '.join(map(repr, names))}, for ever.")
