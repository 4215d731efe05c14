"""Finds the moment when an event loop has finished reacting to whatever last happened."""

import asyncio
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

from outlast.runtime.concurrency.waiting import running_loop, soon, wake

TURNS = 64
"""Turns of a busy loop that count as enough. Generated programs needed up to 30."""


class Settler:
    """One for each loop, so that all of the runs on it share the cost of the turns.

    A run waits for the others too, since its reaction may pass through a lock or a task of theirs.
    """

    def __init__(self) -> None:
        self.turn = 0
        self.due: dict[Callable[[], None], int] = {}

    def add(self, loop: asyncio.AbstractEventLoop, callback: Callable[[], None]) -> None:
        if not self.due:
            loop.call_soon(self.tick, loop)
        self.due[callback] = self.turn + TURNS

    def tick(self, loop: asyncio.AbstractEventLoop) -> None:
        self.turn += 1
        # Only a shortcut: on a loop that does not show its queue, all of the turns are taken.
        idle = not getattr(loop, "_ready", True)
        callbacks = [*self.due] if idle else self._overdue()
        if len(callbacks) == len(self.due):
            self.due = {}
        else:
            for callback in callbacks:
                del self.due[callback]
            loop.call_soon(self.tick, loop)
        for callback in callbacks:
            callback()

    def _overdue(self) -> list[Callable[[], None]]:
        if min(self.due.values()) > self.turn:
            return []
        return [callback for callback, turn in self.due.items() if turn <= self.turn]


_settlers: WeakKeyDictionary[asyncio.AbstractEventLoop, Settler] = WeakKeyDictionary()


def settler_of(loop: asyncio.AbstractEventLoop) -> Settler:
    return _settlers.get(loop) or _settlers.setdefault(loop, Settler())


def when_settled(loop: asyncio.AbstractEventLoop, callback: Callable[[], None]) -> None:
    if loop is not running_loop():
        soon(loop, when_settled, loop, callback)
    else:
        settler_of(loop).add(loop, callback)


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
