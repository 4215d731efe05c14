"""Watches for the moment when nothing in a run can move, and then parks or suspends it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from outlast.runtime.calls.context import frame_in
from outlast.runtime.calls.invocation import Invocation
from outlast.runtime.concurrency.settling import settled
from outlast.runtime.concurrency.waiting import WATCH, wake
from outlast.state.entries import Idle, StatusEntry, Waiting

if TYPE_CHECKING:
    from outlast.runtime.execution.execution import Execution

LINGER_S = 0.1
"""The task may be between two calls in a way that outlast cannot see."""

SHORT_WAIT_S, PER_CALL_S = 1.0, 0.002
"""A wait is sat out if that is cheaper than the replay after it."""

OWN_TIMER_S = 60.0
"""One of the task's own asyncio timers keeps the run on its worker, if it is due this soon."""


class Stillness:
    def __init__(self, execution: Execution) -> None:
        self._execution, self._monitor = execution, execution.monitor

    async def watch(self) -> None:
        """Returns once the execution has an ending."""
        execution, monitor = self._execution, self._monitor
        while execution.ending is None:
            await monitor.until(WATCH, lambda: execution.ending or self._parking() or self.idle())
            await settled()
            with monitor.lock:
                if parking := self._parking():
                    execution.end(parking())
                idle = self.idle()
            if idle and execution.ending is None:
                await self._linger()

    def busy(self) -> bool:
        """Whether any body is running. One that only waits for calls inside it is not."""
        monitor = self._monitor
        for call in self._execution.live:
            if call not in monitor.waiting and call not in monitor.resting:
                if not call.children:
                    return True
            elif not call.parking and call.inside_effect:
                return True
        return False

    def _parking(self) -> Callable[[], StatusEntry] | None:
        """The reason to park, if there is one and nothing else can move."""
        waiting = (call for call in self._monitor.waiting if isinstance(call, Invocation))
        parking = next((call.parking for call in waiting if call.parking), None)
        return parking if parking and self._still() else None

    def idle(self) -> bool:
        with self._monitor.lock:
            return bool(self._monitor.resting) and not self._execution.held and self._still()

    def wake_at(self) -> float | None:
        with self._monitor.lock:
            calls = (call for call in self._monitor.resting if isinstance(call, Invocation))
            return min((call.wake_at for call in calls if call.wake_at), default=None)

    def is_soon(self, wake_at: float | None) -> bool:
        short = SHORT_WAIT_S + PER_CALL_S * len(self._execution.history.calls)
        return wake_at is not None and wake_at - self._execution.store.now() < short

    def _still(self) -> bool:
        execution = self._execution
        return not (execution.delivery.recipients or execution.cancelling.holding or self.busy())

    async def _linger(self) -> None:
        execution, history = self._execution, self._execution.history
        with self._monitor.lock:
            if history.suspect and not history.idle and self.idle():
                execution.journal.append(Idle())
        if await self._monitor.until(
            self, lambda: execution.ending or self._parking() or not self.idle(), LINGER_S
        ):
            return
        with self._monitor.lock:
            wake_at = self.wake_at()
            soon = self.is_soon(wake_at)
            self._monitor.notify(resting=soon)  # The store's clock may have jumped ahead.
            if self.idle() and not soon and not self._has_own_timer():
                # New code may have dropped a wait. Nobody should be asked to answer that one.
                live = {invocation.call for invocation in execution.live}
                stale = [c.number for c in history.open_calls() if c.wait and c not in live]
                execution.end(Waiting(wake_at=wake_at, accept=stale))

    def _has_own_timer(self) -> bool:
        # Only a courtesy: on a loop that does not show its timers, they are simply not durable.
        loop = self._execution.loop
        for timer in getattr(loop, "_scheduled", ()):
            frame = frame_in(timer._context)
            ours = frame and frame.execution is self._execution and not frame.closed
            pending = not timer.cancelled() and timer.when() < loop.time() + OWN_TIMER_S
            if ours and pending and timer._callback is not wake:
                return True
        return False
