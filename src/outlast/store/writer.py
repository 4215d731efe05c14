"""The one thread that writes to a store. Writes that arrive together share one sync."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from outlast.state.errors import OutlastError, StoreDamaged, StoreError
from outlast.store.sqlite import SQLite, Transaction

T = TypeVar("T")

RETRY_S = 0.25

log = logging.getLogger("outlast")


class Write(NamedTuple):
    apply: Callable[[Transaction], Any]
    patient: bool
    future: Future[Any]
    submitted_at: float


class Writer:
    def __init__(self, database: SQLite) -> None:
        self.on_commit: Callable[[float], None] | None = None
        self._database = database
        self._queue: queue.SimpleQueue[Write | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._work, name="outlast-writer", daemon=True)
        self._thread.start()

    def submit(self, apply: Callable[[Transaction], T], *, patient: bool = False) -> Future[T]:
        """Runs `apply` in a transaction. The future is set once that is on stable storage.

        `apply` refuses by raising an `OutlastError` before it has changed anything. A `patient`
        write is sent again for as long as the store fails, so it must be safe to repeat.
        """
        future: Future[T] = Future()
        with self._lock:
            if self._closing.is_set():
                future.set_exception(StoreError("The store has been closed."))
            else:
                self._queue.put(Write(apply, patient, future, time.monotonic()))
        return future

    def close(self) -> None:
        with self._lock:
            self._closing.set()
            self._queue.put(None)
        self._thread.join()

    def _work(self) -> None:
        held: list[Write] = []
        while True:
            arrived = [] if held else [self._queue.get()]
            while not self._queue.empty():
                arrived.append(self._queue.get())
            batch = held + [write for write in arrived if write is not None]
            held = self._commit(batch, first_try=not held) if batch else []
            if None in arrived:
                return
            if held:
                self._closing.wait(RETRY_S)

    def _commit(self, batch: list[Write], *, first_try: bool) -> list[Write]:
        """Returns the writes that are to be sent again."""
        try:
            with self._database.transaction() as transaction:
                outcomes = [_attempt(write, transaction) for write in batch]
        except Exception as error:
            return self._fail(batch, error, warn=first_try)
        for write, outcome in zip(batch, outcomes, strict=True):
            if self.on_commit:
                self.on_commit(time.monotonic() - write.submitted_at)
            if isinstance(outcome, OutlastError):
                write.future.set_exception(outcome)
            else:
                write.future.set_result(outcome)
        return []

    def _fail(self, batch: list[Write], error: Exception, *, warn: bool) -> list[Write]:
        may_pass = isinstance(error, StoreError) and not isinstance(error, StoreDamaged)
        retry = may_pass and not self._closing.is_set()
        held = []
        for write in batch:
            if retry and write.patient:
                held.append(write)
            else:
                write.future.set_exception(error)
        if held and warn:
            log.warning("%s Results are held, and the run goes on once they can be saved.", error)
        return held


def _attempt(write: Write, transaction: Transaction) -> Any:
    try:
        return write.apply(transaction)
    except OutlastError as refusal:
        return refusal
