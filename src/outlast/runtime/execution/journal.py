"""Appends to the journal of a run whose lease this worker holds."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from outlast.runtime.concurrency.waiting import in_thread
from outlast.runtime.execution.outages import RETRY_S
from outlast.state.entries import Began, CallEntry, Entry, Queued
from outlast.state.errors import BlobsDropped, LeaseLost, is_transient
from outlast.state.history import History
from outlast.store.blobs import Staged
from outlast.store.receipt import Receipt
from outlast.store.rows import AttachedWrite, Commit, Lease, RunStatusRow
from outlast.store.store import Store

_Pending = tuple[Commit, Receipt[None]]


class Journal:
    """One commit is on its way at a time, and what is appended meanwhile joins the next."""

    def __init__(self, store: Store, lease: Lease, *, dry: bool = False) -> None:
        self.dry = dry
        """Nothing reaches the store, so no call may run."""
        self.store = store
        self.lease = lease
        self.history = History(store.history(lease.run))
        self.on_error: Callable[[BaseException], None] = lambda _: None
        self.answered: set[int] = set()
        """The keys of the requests that it has answered. They may arrive out of order."""
        self._lock = threading.RLock()
        self._needs_person = bool(lease.run.needs_person)
        self._gathering = False
        self._next: _Pending | None = None
        self._sending: _Pending | None = None
        self._closed: BaseException | None = None
        if self.history.status == "running":
            self.append(_how_it_stopped(lease, self.history))

    def append(
        self,
        *entries: Entry,
        staged: Staged | None = None,
        riders: Iterable[AttachedWrite] = (),
        answers: int = 0,
        release: bool = False,
    ) -> Future[None]:
        """Numbers the entries and adds them to the history at once; they commit together.

        An entry with `call=0` opens a new call. The future is set once they are on stable storage.
        """
        with self._lock:
            if self._closed:
                refused: Future[None] = Receipt()
                refused.set_exception(self._closed)
                return refused
            history = self.history
            if self._next is None:
                self._next = Commit(self.lease, history.latest.seq, []), Receipt()
            (commit, receipt), status, crashes = self._next, history.status_entry, history.crashes
            for entry in entries:
                entry.seq, entry.time = history.latest.seq + 1, self.store.now()
                if isinstance(entry, CallEntry) and entry.call == 0:
                    entry.call = entry.seq
                if entry.is_checkpoint:
                    entry.checkpoint = history.checkpoint + 1
                history.apply(entry)
            commit.entries += entries
            moved = history.status_entry is not status or history.crashes != crashes
            if moved or history.asking or self._needs_person:
                self._restate(commit, moved)
            if riders or staged or answers or release:
                self._add_to(commit, staged, riders, answers, release)
        self._send()
        return receipt

    def _restate(self, commit: Commit, moved: bool) -> None:
        standing = RunStatusRow.of(self.history)
        if moved or standing.needs_person != self._needs_person:
            commit.status, self._needs_person = standing, standing.needs_person

    def _add_to(
        self,
        commit: Commit,
        staged: Staged | None,
        riders: Iterable[AttachedWrite],
        answers: int,
        release: bool,
    ) -> None:
        commit.attached = [*commit.attached, *riders]
        if staged:
            commit.staged = [*commit.staged, staged]
        if answers:
            commit.answers = [*commit.answers, answers]
            self.answered.add(answers)
        if release:
            commit.release = True
            self._closed = LeaseLost(f"Run {self.lease.run.id!r} has been released.")

    @contextmanager
    def together(self) -> Iterator[None]:
        """What is appended inside goes in one commit."""
        self._gathering = True
        try:
            yield
        finally:
            self._gathering = False
            self._send()

    def abandon(self) -> None:
        """Writes no more. To the next worker this looks like a crash."""
        with self._lock:
            self._closed = self._closed or LeaseLost(f"Run {self.lease.run.id!r} was abandoned.")

    def _send(self) -> None:
        with self._lock:
            if self._sending or self._gathering or self._next is None:
                return
            commit, self._sending, self._next = self._next[0], self._next, None
        if self.dry:
            self._sent(None, None)
        else:
            self.store.commit(commit, self._sent)

    def _sent(self, _: None, error: BaseException | None) -> None:
        assert self._sending
        commit, receipt = self._sending
        if error is None:
            with self._lock:
                self._sending = None
            receipt.settle(None, None)
            if self._next:
                self._send()
        elif isinstance(error, BlobsDropped) and all(staged.again for staged in commit.staged):
            in_thread(partial(self._stage_again, commit, receipt))
        else:
            self._fail(receipt, error)

    def _stage_again(self, commit: Commit, receipt: Receipt[None]) -> None:
        """`gc` dropped a blob that the commit counted on. The files have not changed since."""
        while True:
            try:
                commit.staged = [s.again() if s.again else s for s in commit.staged]
            except Exception as error:
                if self._closed or not is_transient(error):
                    return self._fail(receipt, error)
                time.sleep(RETRY_S)
            else:
                return self.store.commit(commit, self._sent)

    def _fail(self, receipt: Receipt[None], error: BaseException) -> None:
        with self._lock:
            self._closed, behind, self._sending, self._next = error, self._next, None, None
        self.on_error(error)
        receipt.set_exception(error)
        if behind:
            behind[1].set_exception(error)


def _how_it_stopped(lease: Lease, history: History) -> Queued:
    """Its worker may still act, unless that very worker is known to be dead."""
    cause, seen_at = lease.interruption or ("crash", lease.run.updated_at)
    holder, last = lease.run.worker, history.status_entry
    executor = last.worker if isinstance(last, Began) else None
    is_dead = cause == "crash" and holder is not None and holder == executor
    return Queued(cause=cause, seen_at=seen_at, may_act=not is_dead)
