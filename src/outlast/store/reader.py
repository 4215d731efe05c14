"""A thread that reads for event loops, in the order that it is asked."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from outlast.state.errors import StoreError
from outlast.store.background import BackgroundThreads

T = TypeVar("T")


class Reader:
    """Runs reads in turn. Unlike an executor, it lets the process exit during a stuck read."""

    def __init__(self, background: BackgroundThreads) -> None:
        self._queue: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._queue = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._closed = False
        background.start("outlast-reader", self._work)

    def submit(self, read: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self._closed:
                future.set_exception(StoreError("The store has been closed."))
            else:
                self._queue.put((read, future))
        return future

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._queue.put(None)

    def _work(self) -> None:
        for read, future in iter(self._queue.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(read())
                except BaseException as error:
                    future.set_exception(error)
