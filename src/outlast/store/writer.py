"""The one thread that writes to a store. Writes that arrive together share one sync."""

import logging
import os
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from outlast.state.errors import (
    StoreAway,
    StoreBusy,
    StoreError,
    StoreMaybeAway,
    UsageError,
    is_transient,
)
from outlast.store.database import Database, Transaction
from outlast.store.failures import Patience
from outlast.store.receipt import Receipt

T = TypeVar("T")

RETRY_S = 0.25
MAX_BATCH_BYTES = 32 << 20

BUSY_RATE = 2000
"""Writes a second above which batches are spaced out."""
MAX_SPACING_S = 0.004
PACING_WINDOW_S = 0.05

log = logging.getLogger("outlast")


Then = Callable[[Any, BaseException | None], object]
"""Is given a write's result, once that is on stable storage, or else its error."""


@dataclass(slots=True, eq=False)
class WriteKind:
    """Writes that can share a transaction, and its statements too."""

    commit: Callable[[list[Any]], Sequence[Any]]
    """Gives each item's result. If it raises, nothing is kept and the items are tried apart."""
    confirm: Callable[[Any, Exception], Any] | None = None
    """Gives the result of a refused write that had only lost its reply, or raises its refusal."""


@dataclass(slots=True, eq=False)
class Write:
    """An item for its kind's `commit`. A `persistent` write is retried through an outage."""

    kind: WriteKind
    item: Any
    then: Then
    persistent: bool
    size: int
    since: float
    sender: int | None = None
    """The run that waits for this write before it sends another."""
    ended: bool = False
    patience: Patience | None = None

    def lasting(self, error: Exception) -> BaseException | None:
        """Gives the error that this write is to end with, or None if it is to be sent again."""
        if not (self.persistent or isinstance(error, StoreBusy)):
            return error
        self.patience = self.patience or Patience()
        return self.patience.lasting(error)

    def end(self, result: Any, error: BaseException | None) -> None:
        self.ended = True
        try:
            self.then(result, error)
        except Exception:
            log.exception("A commit's callback failed.")


class _Pacing:
    """Spaces a busy worker's batches out, since a batch costs the CPU of some twenty writes.

    The spacing is the time in which half of the active runs send a write. The other half works
    while that batch is synced, so the waiting costs no throughput.
    """

    def __init__(self) -> None:
        self.spacing = 0.0
        self._senders: set[int | None] = set()
        self._writes, self._since = 0, time.monotonic()

    def count(self, writes: list[Write], now: float) -> None:
        self._senders.update([write.sender for write in writes])
        self._writes += len(writes)
        if now - self._since > PACING_WINDOW_S:
            rate, senders = self._writes / (now - self._since), len(self._senders)
            is_busy = rate > BUSY_RATE and senders > 4
            self.spacing = min(MAX_SPACING_S, senders / 2 / rate) if is_busy else 0.0
            self._senders, self._writes, self._since = set(), 0, now


class Writer:
    """Commits writes in batches, and retries them while the store is unavailable."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._queue: queue.SimpleQueue[Write | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._functions = WriteKind(self._apply_all)
        self._warned = self._stopped = False
        self.on_commit: Callable[[float], None] | None = None
        """Is told how many seconds each write took to become durable."""
        self._taken: list[Write] = []
        self._pid = os.getpid()
        self._thread = database.background.start("outlast-writer", self._work)

    def submit(self, apply: Callable[[Transaction], T], *, persistent: bool = False) -> Future[T]:
        """Runs `apply` in a transaction. The future is set once that is on stable storage.

        `apply` may be rolled back and run again. A `persistent` write is sent again for as long as
        an outage lasts, so it must be safe to repeat even if it has landed.
        """
        receipt = Receipt[T]()
        self.put(Write(self._functions, apply, receipt.settle, persistent, 0, time.monotonic()))
        return receipt

    def put(self, write: Write) -> None:
        if os.getpid() != self._pid:  # A forked process has no thread to take the write.
            raise UsageError(
                "This client was opened before the process forked, and cannot write from the "
                "child. Open a client after the fork, in each process."
            )
        self._queue.put(write)
        if self._stopped:
            self._refuse_queued()

    def close(self) -> None:
        self._closing.set()
        self._queue.put(None)
        self._thread.join()

    def _refuse_queued(self) -> None:
        with suppress(queue.Empty):
            while True:
                _refuse_as_closed([self._queue.get_nowait()])

    def _apply_all(self, functions: list[Callable[[Transaction], Any]]) -> list[Any]:
        with self._database.transaction() as transaction:
            return [apply(transaction) for apply in functions]

    def _work(self) -> None:
        try:
            self._commit_until_closed()
        except BaseException as error:
            self._database.background.report(error)  # First, so that refused writers can see why.
        finally:  # Even if this thread dies, nobody is left waiting for it.
            self._stopped = True
            _refuse_as_closed(self._taken)
            self._refuse_queued()

    def _commit_until_closed(self) -> None:
        pacing = _Pacing()
        while True:
            arrived = [] if self._taken else [self._queue.get()]
            arrived += [self._queue.get() for _ in range(self._queue.qsize())]
            began = time.monotonic()
            self._taken += filter(None, arrived)
            pacing.count(self._taken, began)
            self._taken = self._commit_by_kind(self._taken)  # What is left is to be sent again.
            if None in arrived:
                return
            if self._taken:
                self._closing.wait(RETRY_S)
                continue
            self._warned = False
            if (early := began + pacing.spacing - time.monotonic()) > 0:
                time.sleep(early)

    def _commit_by_kind(self, writes: Iterable[Write]) -> list[Write]:
        kinds: dict[WriteKind, list[Write]] = defaultdict(list)
        for write in writes:
            kinds[write.kind].append(write)
        return [write for batch in kinds.values() for write in self._commit(batch)]

    def _commit(self, batch: list[Write]) -> list[Write]:
        """Commits a batch, in halves if it is refused. Returns the writes that are to be sent
        again.
        """
        if len(batch) > 1 and sum([write.size for write in batch]) > MAX_BATCH_BYTES:
            return self._commit_apart(batch)
        try:
            results = batch[0].kind.commit([write.item for write in batch])
        except Exception as error:
            if len(batch) > 1 and not _would_fail_each_write(error):
                return self._commit_apart(batch)
            return (
                self._fail(batch, error) if is_transient(error) else self._refuse(batch[0], error)
            )
        for write, result in zip(batch, results, strict=True):
            if self.on_commit:
                self.on_commit(time.monotonic() - write.since)
            write.end(result, None)
        return []

    def _commit_apart(self, batch: list[Write]) -> list[Write]:
        half = len(batch) // 2
        return self._commit(batch[:half]) + self._commit(batch[half:])

    def _refuse(self, write: Write, refusal: Exception) -> list[Write]:
        if write.kind.confirm is None:
            return self._fail([write], refusal)
        try:
            result = write.kind.confirm(write.item, refusal)
        except Exception as error:
            return self._fail([write], error if is_transient(error) else refusal)
        write.end(result, None)
        return []

    def _fail(self, batch: list[Write], error: Exception) -> list[Write]:
        held = []
        for write in batch:
            if lasting := error if self._closing.is_set() else write.lasting(error):
                write.end(None, lasting)
            else:
                held.append(write)
        if held and not (isinstance(error, StoreBusy) or self._warned):
            self._warned = True
            log.warning("%s Results are held, and the run goes on once they can be saved.", error)
        return held


def _would_fail_each_write(error: Exception) -> bool:
    """Whether splitting the batch is useless: each half would only wait for the same lock again."""
    return isinstance(error, StoreAway | StoreBusy) and not isinstance(error, StoreMaybeAway)


def _refuse_as_closed(writes: Iterable[Write | None]) -> None:
    for write in writes:
        if write and not write.ended:
            write.end(None, StoreError("The store has been closed."))
