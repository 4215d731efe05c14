"""Outlast's own threads. Its work never waits in the application's default executor."""

import asyncio
import contextvars
import heapq
import itertools
import logging
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

IDLE_S = 10.0
"""How long a thread with no work waits for more before it exits."""


class _ThreadPool:
    """Daemon threads, as many as there is work for, so that no job waits behind a stuck one.

    `ThreadPoolExecutor` has a limit, and the interpreter waits for its threads at exit.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="outlast", daemon=True).start()

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=IDLE_S)()
            except queue.Empty:
                if self._idle.acquire(blocking=False):  # Otherwise a job is counting on it.
                    return
            else:
                self._idle.release()


class _TimerThread:
    """Timers that fire even while a `def` step holds the event loop. Callbacks must be quick."""

    def __init__(self) -> None:
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._tie_breaks = itertools.count()
        self._changed = threading.Condition()
        self._started = False

    def call_later(self, seconds: float, callback: Callable[[], object]) -> None:
        timer = time.monotonic() + seconds, next(self._tie_breaks), callback
        with self._changed:
            heapq.heappush(self._timers, timer)
            if not self._started:
                self._started = True
                threading.Thread(target=self._work, name="outlast-timers", daemon=True).start()
            elif self._timers[0] is timer:
                self._changed.notify()

    def _work(self) -> None:
        while True:
            try:
                self._next_due()()
            except Exception:
                logging.getLogger("outlast").exception("A timer's callback failed.")

    def _next_due(self) -> Callable[[], object]:
        with self._changed:
            while not self._timers or self._timers[0][0] > time.monotonic():
                self._changed.wait(self._timers[0][0] - time.monotonic() if self._timers else None)
            return heapq.heappop(self._timers)[2]


_pool, _timers = _ThreadPool(), _TimerThread()
os.register_at_fork(after_in_child=partial(_TimerThread.__init__, _timers))
os.register_at_fork(after_in_child=partial(_ThreadPool.__init__, _pool))


call_later = _timers.call_later


def submit(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
    """Starts `fn` at once on one of outlast's threads, in a copy of the current context."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def job() -> None:
        try:
            future.set_result(fn(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    _pool.submit(partial(contextvars.copy_context().run, job))
    return future


async def to_thread(fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but on one of outlast's threads."""
    return await asyncio.wrap_future(submit(fn, *args, **kwargs))


class JobQueue:
    """Runs jobs on outlast's threads, one at a time and in order. A job must not raise."""

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._jobs.append(job)
            if len(self._jobs) == 1:
                submit(self._work)

    def _work(self) -> None:
        while True:
            self._jobs[0]()  # It stays in the queue meanwhile, so that no second thread starts.
            with self._lock:
                self._jobs.popleft()
                if not self._jobs:
                    return
