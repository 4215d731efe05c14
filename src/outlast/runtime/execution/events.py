"""Writes what a task emits, once."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from outlast.state.entries import Event

if TYPE_CHECKING:
    from outlast.runtime.calls.invocation import Invocation
    from outlast.runtime.execution.execution import Execution


class Events:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._position = 0
        self._counts: Counter[str] = Counter()

    def emit(self, invocation: Invocation | None, name: str, value: bytes) -> None:
        execution = self._execution
        with execution.monitor.lock:
            if execution.unwinding:
                return
            if invocation:
                invocation.announce()
                call = invocation.call.number if invocation.call else None
                event = Event(name=name, call=call, attempt=invocation.attempt, value=value)
                execution.journal.append(event)
            elif execution.ending is None and (place := self._new_place(name)):
                execution.journal.append(Event(name=name, place=place, value=value))

    def _new_place(self, name: str) -> tuple[int, int] | None:
        """Where in the task's progress an event falls, unless it was emitted there before."""
        delivery, history = self._execution.delivery, self._execution.history
        position = max(delivery.position, history.created.checkpoint or 0)
        if self._position != position:
            self._position, self._counts = position, Counter()
        self._counts[name] += 1
        place, latest = (position, self._counts[name]), history.events.get(name)
        repeated = latest is not None and place <= (latest.place or ())
        return None if delivery.replaying or repeated else place
