"""Notices changes to a store without querying it over and over."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import NamedTuple

from outlast.state.errors import StoreError
from outlast.store.database import Database, Topic
from outlast.store.rows import RunRow

TICK_S = 0.02
RETRY_S = 0.25


class ChangePoller:
    """Remembers whether the store has announced a change that its owner has yet to read."""

    def __init__(self, database: Database, topic: Topic = "work") -> None:
        self._database, self._topic = database, topic
        self._count: int | None = None

    def changed(self) -> bool:
        """Whether there has been a change since the previous call. The first call says True."""
        count = self._database.change_count(self._topic)
        before, self._count = self._count, count
        return before != count

    def reset(self) -> None:
        """Makes the next `changed` say True, as after a read that failed."""
        self._count = None


class _Wait(NamedTuple):
    run: RunRow
    for_entries: bool
    condition: Callable[[], bool] | None


class RunWatcher:
    """Wakes those who wait for a run to change. However many wait, one thread looks for all.

    Each wait is a future, which may be cancelled. It is also set when the store fails or closes,
    so the waiter reads the run again, and meets any error for itself.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._pollers = ChangePoller(database, "work"), ChangePoller(database, "entries")
        self._waits: dict[Future[None], _Wait] = {}
        self._lock = threading.Condition()
        self._unchecked = False
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None

    def new_entries(self, run: RunRow) -> Future[None]:
        """Waits until the run has entries after `run.seq`, or has been removed."""
        return self._add(_Wait(run, True, None))

    def new_status(self, run: RunRow, unless: Callable[[], bool] | None = None) -> Future[None]:
        """Waits until the run's status or worker differs, or until `unless` is true.

        A change may go unnoticed until the run's worker lets it go. `unless` is called often.
        """
        return self._add(_Wait(run, False, unless))

    def close(self) -> None:
        with self._lock:
            self._closing.set()
            self._lock.notify()

    def _add(self, wait: _Wait) -> Future[None]:
        self._database.background.raise_if_any_died()
        future: Future[None] = Future()
        future.add_done_callback(self._remove)
        with self._lock:
            if self._closing.is_set():
                raise StoreError("The store has been closed.")
            self._waits[future], self._unchecked = wait, True
            self._lock.notify()
            if self._thread is None:
                self._thread = self._database.background.start("outlast-watcher", self._work)
        return future

    def _remove(self, future: Future[None]) -> None:
        with self._lock:
            del self._waits[future]

    def _work(self) -> None:
        try:
            while not self._closing.wait(TICK_S):
                with self._lock:
                    self._lock.wait_for(lambda: self._waits or self._closing.is_set())
                    waits, unchecked, self._unchecked = self._waits.copy(), self._unchecked, False
                try:
                    self._check(waits, unchecked)
                except StoreError:
                    self._closing.wait(RETRY_S)
                    _wake(waits)
        finally:
            self.close()
            _wake([*self._waits])

    def _check(self, waits: dict[Future[None], _Wait], unchecked: bool) -> None:
        _wake([future for future, wait in waits.items() if wait.condition and wait.condition()])
        if not any([unchecked, *(poller.changed() for poller in self._pollers)]):
            return
        rows = self._database.read("watched_runs", runs=[*{w.run.key for w in waits.values()}])
        found = {key: rest for key, *rest in rows}
        unannounced = set()
        for future, (run, for_entries, _) in waits.items():
            seq, status, worker, announces = found.get(run.key, [None] * 4)
            if seq != run.seq if for_entries else (status, worker) != (run.status, run.worker):
                _wake([future])
            elif for_entries and not announces:
                unannounced.add(run.key)
        # A commit may slip in before the request to announce it, so the rows are read once more.
        if unannounced and self._database.announce_next_entries([*unannounced]):
            self._unchecked = True


def _wake(futures: Iterable[Future[None]]) -> None:
    for future in futures:
        with suppress(InvalidStateError):  # It has been cancelled, or woken already.
            future.set_result(None)
