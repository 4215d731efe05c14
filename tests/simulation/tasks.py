"""Virtual time, and an event loop that schedules and cancels coroutines as asyncio does."""

import heapq
import itertools
from collections import deque

TURN_S = 0.0001
"""How long one turn of a loop takes."""
PUT_OFF_S = 0.002
"""How soon a timeout that may not fire yet asks again."""


class Cancelled(BaseException):
    """Stands for `asyncio.CancelledError`."""


class Expired(Exception):
    """The time that `within` allowed has run out."""


class Clock:
    def __init__(self):
        self.now = 1000.0
        self._events = []
        self._order = itertools.count()

    def after(self, seconds, callback, process=None):
        """The callback waits while its process is frozen, and is dropped once that is dead."""
        heapq.heappush(self._events, (self.now + seconds, next(self._order), callback, process))

    def step(self):
        """Runs the next event. Returns its process, True if it has none, or None at the end."""
        while self._events:
            time, _, callback, process = heapq.heappop(self._events)
            if process and not process.alive:
                continue
            if process and process.frozen_until > time:
                event = process.frozen_until, next(self._order), callback, process
                heapq.heappush(self._events, event)
                continue
            self.now = max(self.now, time)
            callback()
            return process or True
        return None


class Process:
    def __init__(self, clock):
        self.clock, self.alive, self.frozen_until = clock, True, 0.0
        self.tasks = {}

    def after(self, seconds, callback):
        self.clock.after(seconds, callback, self)

    def close(self):
        """Kills the process."""
        self.alive = False
        for task in [*self.tasks]:
            task.coroutine.close()


class Loop:
    """A thread without a loop is a `Loop` that has one task."""

    def __init__(self, process):
        self.process = process
        self.blocked = False
        self.current = None
        self._ready = deque()
        self._left_in_turn = 0
        self._turning = False

    def call_soon(self, callback):
        self._ready.append(callback)
        if not self._turning:
            self._turning = True
            self.process.after(TURN_S, self._begin_turn)

    def call_later(self, seconds, callback):
        self.process.after(seconds, lambda: self.call_soon(callback))

    def when_settled(self, callback):
        self.call_soon(lambda: self.when_settled(callback) if self._ready else callback())

    def _begin_turn(self):
        self._left_in_turn = len(self._ready)
        self.finish_turn()

    def finish_turn(self):
        while self._left_in_turn and not self.blocked:
            self._left_in_turn -= 1
            self._ready.popleft()()
        if self.blocked:
            return
        self._turning = bool(self._ready)
        if self._turning:
            self.process.after(TURN_S, self._begin_turn)


class Future:
    """While a task awaits a `blocking` one, its whole loop stands still."""

    def __init__(self, loop, blocking=False):
        self.loop, self.blocking = loop, blocking
        self.done, self.value, self.error = False, None, None
        self._callbacks = []

    def settle(self, value=None, error=None):
        if self.done:
            return False
        self.done, self.value, self.error = True, value, error
        for callback in self._callbacks:
            self._schedule(callback)
        return True

    def cancel(self):
        return self.settle(error=Cancelled())

    def then(self, callback):
        if self.done:
            self._schedule(callback)
        else:
            self._callbacks.append(callback)

    def _schedule(self, callback):
        if self.blocking:
            self.loop.process.after(TURN_S, callback)
        else:
            self.loop.call_soon(callback)

    def __await__(self):
        if not self.done:
            yield self
        if self.error:
            raise self.error
        return self.value


class Task(Future):
    def __init__(self, loop, coroutine):
        super().__init__(loop)
        self.coroutine = coroutine
        self.cancels = 0
        self._awaited, self._must_cancel = None, False
        loop.process.tasks[self] = None
        loop.call_soon(self._step)

    def cancel(self):
        if self.done:
            return False
        self.cancels += 1
        if not (self._awaited and self._awaited.cancel()):
            self._must_cancel = True
        return True

    def _step(self):
        loop, was_blocked = self.loop, self.loop.blocked
        loop.current, loop.blocked, self._awaited = self, False, None
        try:
            if self._must_cancel:
                self._must_cancel = False
                awaited = self.coroutine.throw(Cancelled())
            else:
                awaited = self.coroutine.send(None)
        except StopIteration as stop:
            self._end(stop.value, None)
        except Cancelled as error:
            self._end(None, error)
        else:
            self._awaited, loop.blocked = awaited, awaited.blocking
            awaited.then(self._step)
        if was_blocked:
            loop.finish_turn()

    def _end(self, value, error):
        del self.loop.process.tasks[self]
        self.settle(value, error)


async def sleep(loop, seconds, blocking=False):
    future = Future(loop, blocking)
    loop.process.after(seconds, future.settle)
    await future


async def first_done(loop, tasks):
    future = Future(loop)
    for task in tasks:
        task.then(lambda task=task: future.settle(task))
    return await future


async def join(loop, tasks):
    """Waits for every task. A cancellation is passed on to them, and raised once they end."""
    cancelled = None
    while unfinished := [task for task in tasks if not task.done]:
        try:
            await first_done(loop, unfinished)
        except Cancelled as error:
            cancelled = error
            for task in unfinished:
                task.cancel()
    if cancelled:
        raise cancelled


async def within(loop, seconds, work, may_expire):
    """As `asyncio.timeout`: raises `Expired`, unless the work outlasts the cancellation."""
    task, cancels, state = loop.current, loop.current.cancels, "set"

    def expire():
        nonlocal state
        if state != "set":
            return
        if may_expire():
            state = "expired"
            task.cancel()
        else:
            loop.call_later(PUT_OFF_S, expire)

    loop.call_later(seconds, expire)
    try:
        return await work
    except Cancelled:
        if state == "expired" and task.cancels - 1 <= cancels:
            raise Expired from None
        raise
    finally:
        task.cancels -= state == "expired"
        state = "over"
