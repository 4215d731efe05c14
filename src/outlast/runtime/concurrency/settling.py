"""Finds the moment when an event loop has finished reacting to whatever last happened."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from functools import partial
from weakref import WeakKeyDictionary

from outlast.runtime.calls.context import frame_in
from outlast.runtime.concurrency.waiting import Monitor, running_loop, soon, wake

TURNS = 64
"""Turns of a busy loop that count as enough. Generated programs needed up to 30."""


class Settler:
    """One for each loop, so that all of the runs on it share the cost of the turns."""

    def __init__(self) -> None:
        self._no_run = Context()
        self.turn = 0
        self.due: dict[Callable[[], None], tuple[int, Monitor | None]] = {}

    def add(
        self, loop: asyncio.AbstractEventLoop, callback: Callable[[], None], of: Monitor | None
    ) -> None:
        if not self.due:
            loop.call_soon(self.tick, loop, context=self._no_run)
        self.due[callback] = self.turn + TURNS, of

    def tick(self, loop: asyncio.AbstractEventLoop) -> None:
        self.turn += 1
        stirring = _stirring(loop)
        callbacks = self._settled_despite(stirring) if stirring else [*self.due]
        if len(callbacks) == len(self.due):
            self.due = {}
        else:
            for callback in callbacks:
                del self.due[callback]
            loop.call_soon(self.tick, loop, context=self._no_run)
        for callback in callbacks:
            callback()

    def _settled_despite(self, stirring: set[Monitor | None]) -> list[Callable[[], None]]:
        return [
            callback
            for callback, (turn, of) in self.due.items()
            if turn <= self.turn or (of and stirring.isdisjoint((of, None)))
        ]


def _stirring(loop: asyncio.AbstractEventLoop) -> set[Monitor | None]:
    """The executions that have something ready to run. None stands for any other code."""
    # Only a shortcut: on a loop that does not show its queue, all of the turns are taken.
    if (ready := getattr(loop, "_ready", None)) is None:
        return {None}
    frames = [frame_in(handle._context) for handle in [*ready]]
    return {frame.execution.monitor if frame else None for frame in frames}


_settlers: WeakKeyDictionary[asyncio.AbstractEventLoop, Settler] = WeakKeyDictionary()


def settler_of(loop: asyncio.AbstractEventLoop) -> Settler:
    return _settlers.get(loop) or _settlers.setdefault(loop, Settler())


def when_settled(
    loop: asyncio.AbstractEventLoop, callback: Callable[[], None], of: Monitor | None = None
) -> None:
    """Given an execution's monitor, it waits for no other: on a busy worker they never all rest."""
    if loop is not running_loop():
        soon(loop, when_settled, loop, callback, of)
    else:
        settler_of(loop).add(loop, callback, of)


def is_settled(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether nothing else would run if the current task were to wait now."""
    ready, settler = getattr(loop, "_ready", None), _settlers.get(loop)
    ticks = 1 if settler and settler.due else 0
    # A task that was started eagerly has its creator still to run, outside the queue.
    return ready is not None and len(ready) == ticks and loop.get_task_factory() is None


async def settled() -> None:
    loop = asyncio.get_running_loop()
    waiter = loop.create_future()
    when_settled(loop, partial(wake, waiter))
    await waiter
