"""Finds the moment when an event loop has finished reacting to whatever last happened."""

import asyncio
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

from outlast.runtime.waiting import running_loop, soon, wake

TURNS = 64
"""Turns of a busy loop that count as enough. Generated programs needed up to 30."""


class _Settler:
    """One for each loop, so that all of the runs on it share the cost of the turns."""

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
        callbacks = [callback for callback, turn in self.due.items() if idle or turn <= self.turn]
        for callback in callbacks:
            del self.due[callback]
        if self.due:
            loop.call_soon(self.tick, loop)
        for callback in callbacks:
            callback()


_settlers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Settler] = WeakKeyDictionary()


def when_settled(loop: asyncio.AbstractEventLoop, callback: Callable[[], None]) -> None:
    if loop is not running_loop():
        soon(loop, when_settled, loop, callback)
        return
    (_settlers.get(loop) or _settlers.setdefault(loop, _Settler())).add(loop, callback)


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
