"""A worker's heartbeat, on a thread that neither a task nor a slow read can hold up."""

import math
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial

from outlast.runtime.execution.execution import Execution
from outlast.state.errors import LeaseLost, StoreError
from outlast.store.database import Row
from outlast.store.failures import Patience
from outlast.store.store import Store

BEATS_PER_LEASE = 5
RETRY_S = 0.25
MIN_GAP_S = 0.01


class Heartbeat:
    """Renews the worker's leases, and aborts the executions that have lost theirs.

    It also times the silence of other workers, so it keeps pace with the store's shortest lease.
    """

    def __init__(
        self,
        store: Store,
        worker: str,
        lease: float,
        executions: Callable[[], Collection[Execution] | None],
    ) -> None:
        """`executions` gives None while the worker holds no run and wants none."""
        self._store, self._worker, self._lease, self._executions = store, worker, lease, executions
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self.answered_at = -math.inf
        """The monotonic time at which a heartbeat last reached the store."""
        self.refusal: StoreError | None = None
        """Set while the store has long been refusing heartbeats, for a reason that is no outage."""
        self._patience = Patience()

    def start(self) -> None:
        self._thread = self._store.background.start("outlast-heartbeat", self._work)

    def stop(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join()

    def _work(self) -> None:
        beat: Future[list[Row]] | None = None
        sent_at, store_time = time.monotonic(), self._store.now()
        interval = self._lease / BEATS_PER_LEASE
        pause = longest_pause = min(RETRY_S, interval / 2)
        while not self._closing.wait(pause):
            executions, now, pause = self._executions(), time.monotonic(), longest_pause
            if executions is None or (beat and not beat.done()):
                continue
            due_at = min(sent_at + interval, self._store.liveness.next_check_at(BEATS_PER_LEASE))
            # After the clock has stepped, reports would call this worker gone until its next beat.
            clock_stepped = self._store.now() - store_time > interval + RETRY_S
            if now >= due_at or clock_stepped or (beat and beat.exception()):
                sent_at, store_time = now, self._store.now()
                beat = self._store.heartbeat(self._worker, self._lease)
                beat.add_done_callback(partial(self._answered, executions))
            else:
                pause = min(longest_pause, max(due_at - now, MIN_GAP_S))

    def _answered(self, executions: Collection[Execution], beat: Future[list[Row]]) -> None:
        if error := beat.exception():
            self.refusal = self._patience.exhausted(error)
            return
        self._patience.reset()
        self.answered_at, self.refusal = time.monotonic(), None
        tokens = {token for (token,) in beat.result()}
        for execution in executions:
            if execution.journal.lease.token not in tokens:
                execution.abort(LeaseLost())
