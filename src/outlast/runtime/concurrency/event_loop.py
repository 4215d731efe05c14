"""All that outlast knows about an event loop: when it has settled, its timers, and its threads.

None of that has a public API, so the adapter wraps a few of the loop's public methods, which works
on uvloop as on asyncio. Where a loop cannot be wrapped or read, the adapter takes the safe side.
"""

import asyncio
import contextvars
import inspect
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial, wraps
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, proxy

from outlast.runtime.concurrency.waiting import running_loop

TURNS = 64
"""Turns of a busy loop that count as settled. Generated programs needed up to 30."""

PUT_OFF_S = 0.002
"""How soon a timeout that may not fire yet asks again."""

_TIMEOUTS = ("asyncio.timeouts", "asyncio.tasks", "anyio._backends._asyncio")
"""The modules whose timers cancel a task. Any other timer is taken to wake one."""


class Timer(NamedTuple):
    """Times are monotonic."""

    since: float
    until: float
    is_timeout: bool
    handle: asyncio.Handle


class Activity:
    """What the code in one context has set going. `current_activity` says whose code runs."""

    # Most bodies set nothing going, so each sets only what differs from these.
    _timers: tuple[()] | list[Timer] = ()
    _prune_at = 16
    jobs: dict[Future[Any], bool] | None = None
    """Unfinished work in pools of threads, and whether each is in the default executor."""

    def timers(self) -> list[Timer]:
        """The pending timers. A timer that is just due may not have fired yet."""
        past = time.monotonic() - 1
        return [t for t in self._timers if t.until > past and not t.handle.cancelled()]

    def create_task(self, loop: Any, create: Any, coroutine: Any, caller: Any, **more: Any) -> Any:
        """Starts a task for the Python frame `caller`. `create` is the loop's own method."""
        return create(coroutine, **more)

    def may_time_out(self) -> bool:
        """Whether one of its timeouts may cancel a task now, or must be put off."""
        return True

    def _add_timer(self, timer: Timer) -> None:
        if isinstance(self._timers, list) and len(self._timers) < self._prune_at:
            self._timers.append(timer)
        else:
            self._timers = [*self.timers(), timer]
            self._prune_at = max(16, 2 * len(self._timers))

    def _add_job(self, job: Future[Any], in_default_executor: bool) -> None:
        jobs: dict[Future[Any], bool] = vars(self).setdefault("jobs", {})
        jobs[job] = in_default_executor
        job.add_done_callback(lambda _: jobs.pop(job, None))


current_activity = contextvars.ContextVar[Activity | None]("outlast_activity", default=None)
os.register_at_fork(after_in_child=partial(current_activity.set, None))


class LoopAdapter:
    """Watches one event loop for all of the runs on it, which share the cost of settling.

    A run waits for the others too, since its reaction may pass through a lock or a task of theirs.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = proxy(loop)
        self._context = contextvars.Context()
        self._arrived: deque[Callable[[], None]] = deque()
        self._due: deque[tuple[int, Callable[[], None]]] = deque()
        self._ticking = threading.Lock()
        self._turn = 0
        self._stirred = False
        """Something has been scheduled behind the next tick."""
        self._ready = getattr(loop, "_ready", None)
        """asyncio shows its queue. On other loops, `call_soon` is watched instead."""
        self.is_wrapped = hasattr(loop, "__dict__")
        if self.is_wrapped:
            self._wrap(loop)

    def when_settled(self, callback: Callable[[], None]) -> None:
        """Calls back once nothing is left to run but what waits for I/O or a timer. Any thread."""
        self._arrived.append(callback)
        if self._ticking.acquire(blocking=False):
            self._schedule_tick()

    def _schedule_tick(self) -> None:
        self._stirred = not self.is_wrapped
        try:
            if running_loop() == self._loop:
                self._loop.call_soon(self._tick, context=self._context)
                self._stirred = not self.is_wrapped  # The tick itself does not count.
            else:
                self._loop.call_soon_threadsafe(self._tick, context=self._context)
        except (RuntimeError, ReferenceError):
            pass  # The loop has closed, so nobody is waiting.

    def _tick(self) -> None:
        idle = not (self._stirred if self._ready is None else self._ready)
        self._turn += 1
        due, last = self._due, math.inf if idle else self._turn
        while self._arrived:
            due.append((self._turn + TURNS, self._arrived.popleft()))
        try:
            while due and due[0][0] <= last:
                due.popleft()[1]()
        finally:
            self._ticking.release()
            if (due or self._arrived) and self._ticking.acquire(blocking=False):
                self._schedule_tick()

    def _wrap(self, loop: Any) -> None:
        if self._ready is None:
            loop.call_soon = partial(self._call_soon, loop.call_soon)
        call_at, call_later = loop.call_at, loop.call_later

        def watched_call_at(when: float, *args: Any, **more: Any) -> Any:
            return _set_timer(call_at, when, when - loop.time(), *args, **more)

        def watched_call_later(delay: float, *args: Any, **more: Any) -> Any:
            return _set_timer(call_later, delay, delay, *args, **more)

        # On any loop, one of the two methods may go through the other.
        loop.call_at, loop.call_later = watched_call_at, watched_call_later
        loop.create_task = partial(_create_task, loop, loop.create_task)
        loop.run_in_executor = partial(_run_in_executor, loop.run_in_executor)

    def _call_soon(self, call_soon: Callable[..., Any], *args: Any, context: Any = None) -> Any:
        handle = call_soon(*args, context=context)
        self._stirred = True
        return handle


_adapters: WeakKeyDictionary[asyncio.AbstractEventLoop, LoopAdapter] = WeakKeyDictionary()
_adapters_lock = threading.Lock()


def adapter_of(loop: asyncio.AbstractEventLoop) -> LoopAdapter:
    if adapter := _adapters.get(loop):
        return adapter
    with _adapters_lock:
        if not _adapters:
            _watch_thread_pools()
        return _adapters.get(loop) or _adapters.setdefault(loop, LoopAdapter(loop))


def _set_timer(
    schedule: Callable[..., Any],
    when: float,
    seconds: float,
    callback: Callable[..., Any],
    *args: Any,
    context: Any = None,
) -> Any:
    if (activity := current_activity.get()) is None or callback is _time_out:
        return schedule(when, callback, *args, context=context)
    if is_timeout := getattr(callback, "__module__", "") in _TIMEOUTS:
        callback, args = _time_out, (activity, lambda: handle, partial(callback, *args))
    handle: asyncio.Handle = schedule(when, callback, *args, context=context)
    now = time.monotonic()
    activity._add_timer(Timer(now, now + seconds, is_timeout, handle))
    return handle


def _time_out(
    activity: Activity, handle: Callable[[], asyncio.Handle], fire: Callable[[], Any]
) -> None:
    if handle().cancelled():  # Its block has ended since it was put off.
        return
    if activity.may_time_out():
        fire()
    else:
        asyncio.get_running_loop().call_later(PUT_OFF_S, _time_out, activity, handle, fire)


def _create_task(loop: Any, create: Callable[..., Any], coro: Any, **more: Any) -> Any:
    if activity := current_activity.get():
        return activity.create_task(loop, create, coro, sys._getframe(1), **more)
    return create(coro, **more)


# A thread goes on when the task that awaits it is cancelled, so its body must wait for it.

_in_default_executor = contextvars.ContextVar("outlast_in_default_executor", default=False)


def _run_in_executor(run: Callable[..., Any], executor: Any, func: Any, *args: Any) -> Any:
    if not (executor is None or isinstance(executor, ThreadPoolExecutor)):
        executor = _WatchedExecutor(executor)
    token = _in_default_executor.set(executor is None)
    try:
        return run(executor, func, *args)
    finally:
        _in_default_executor.reset(token)


def _watched(job: Future[Any]) -> Future[Any]:
    if activity := current_activity.get():
        activity._add_job(job, _in_default_executor.get())
    return job


class _WatchedExecutor(Executor):
    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return _watched(self._executor.submit(fn, *args, **kwargs))


def _watch_thread_pools() -> None:
    """Only the pool sees work that reaches it by `submit`, or that goes to a default executor."""
    submit: Any = ThreadPoolExecutor.submit

    @wraps(submit)
    def watched_submit(*args: Any, **kwargs: Any) -> Future[Any]:
        return _watched(submit(*args, **kwargs))

    if not hasattr(submit, "watched_by_outlast"):
        vars(watched_submit)["watched_by_outlast"] = True
        ThreadPoolExecutor.submit = watched_submit  # type: ignore[method-assign]


def leave_threads(loop: asyncio.AbstractEventLoop) -> None:
    """Lets the loop close without waiting for a `to_thread` call, which nothing can stop."""

    async def leave(*_: object) -> None: ...

    if adapter_of(loop).is_wrapped:
        vars(loop)["shutdown_default_executor"] = leave


class SteadyTask(asyncio.Task[None]):
    """Finishes its work when `asyncio.run` ends by cancelling every task that is left."""

    on_shutdown: Callable[[], None] | None = None

    def cancel(self, msg: Any = None) -> bool:
        """A task that has not started would never learn of it, so it refuses then too."""
        started = inspect.getcoroutinestate(self.get_coro()) != inspect.CORO_CREATED  # type: ignore[arg-type]
        if started and self.get_loop().is_running():
            return super().cancel(msg)
        if self.on_shutdown:
            self.on_shutdown()
        return False


def start_steady_task(work: Any, on_shutdown: Callable[[], None]) -> SteadyTask:
    """Starts a `SteadyTask`, which calls `on_shutdown` in place of a cancel that it refuses."""
    task = SteadyTask(work)
    task.on_shutdown = on_shutdown
    return task
