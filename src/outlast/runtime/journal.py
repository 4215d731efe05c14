"""Appends to the journal of a run whose lease this worker holds."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager

from outlast.runtime.concurrency import threads
from outlast.runtime.concurrency.outages import RETRY_S
from outlast.state.entries import Began, Entry, Queued
from outlast.state.errors import BlobsDropped, LeaseLost
from outlast.state.history import History
from outlast.state.limits import Limits
from outlast.state.run_events import EventFinder
from outlast.store.blobs import Staged
from outlast.store.events import RaisedEvent
from outlast.store.failures import Patience
from outlast.store.receipt import Receipt
from outlast.store.rows import AttachedWrite, Commit, Lease, RunStatusRow
from outlast.store.store import Store


class Journal:
    """Sends a run's entries, one commit at a time. What comes meanwhile joins the next."""

    def __init__(self, store: Store, lease: Lease, *, dry: bool = False) -> None:
        self.store, self.lease = store, lease
        self.dry = dry
        """Nothing reaches the store, so no call may run."""
        self.history = History(store.history(lease.run))
        self.lock = threading.RLock()
        """Guards the history, and all else of the execution that uses this journal."""
        self.on_commit: Callable[[int, Limits | None], None] = lambda _seq, _limits: None
        self.wants_limits: Callable[[], bool] = lambda: False
        self.on_error: Callable[[BaseException], None] = lambda _: None
        self.answered: set[int] = set()
        """The keys of the requests that have been answered. They may arrive out of order."""
        self.unsaved: list[Commit] = []
        """After a refusal, the parts of what was still to commit, in order."""
        self._seq = self.history.latest.seq
        self._in_row = self.history.status_entry, self.history.crashes, bool(lease.run.needs_person)
        """The status, crashes and need of a person that the run's row shows."""
        self._events = EventFinder(lease.run.id, self.history, bool(lease.run.needs_person))
        self._gathering = False
        self.next_commit: Commit | None = None
        self._sending: Commit | None = None
        self._receipts: list[tuple[Commit, Receipt[None]]] = []
        self._closed: BaseException | None = None
        if isinstance(began := self.history.status_entry, Began):  # Its worker has gone.
            self.append(_how_it_stopped(lease, began))

    def append(
        self,
        *entries: Entry,
        staged: Staged | None = None,
        attached: Iterable[AttachedWrite] = (),
        answers: int = 0,
        release: bool = False,
    ) -> Future[None]:
        """Adds entries to the history, and commits them together with the rest that is given.

        The future is set once they are on stable storage.
        """
        receipt = Receipt[None]()
        with self.lock:
            if self._closed:
                receipt.set_exception(self._closed)
                return receipt
            for entry in entries:
                self.history.append(entry, self.store.now())
                self.write(entry)
            commit = self.attach([staged] if staged else (), attached)
            if answers:
                commit.answers = [*commit.answers, answers]
                self.answered.add(answers)
            if release:
                commit.release = True
                self._closed = LeaseLost(f"Run {self.lease.run.id!r} has been released.")
            self._receipts.append((commit, receipt))
            self.flush()
        return receipt

    def write(self, entry: Entry) -> None:
        """Puts an entry that is in the history already into the next commit. Needs the lock."""
        if not self._closed:
            (self.next_commit or self._open_commit()).entries.append(entry)
            self._seq = entry.seq

    def attach(self, staged: Sequence[Staged], attached: Iterable[AttachedWrite]) -> Commit:
        """Puts further writes into the next commit. Needs the lock."""
        commit = (
            Commit(self.lease, 0, []) if self._closed else self.next_commit or self._open_commit()
        )
        if staged:
            commit.staged = [*commit.staged, *staged]
        if attached:
            commit.attached = [*commit.attached, *attached]
        return commit

    def flush(self) -> None:
        """Sends the next commit, unless one is on its way. Needs the lock."""
        if (commit := self.next_commit) is None or self._gathering:
            return
        if self._sending:
            commit.mark_cut()
            return
        history, self._sending, self.next_commit = self.history, commit, None
        status, crashes, needs_person = self._in_row
        moved = history.status_entry is not status or history.crashes != crashes
        if moved or history.asking or needs_person:
            row = RunStatusRow.of(history)
            if events := [*self._events.find(commit.entries, row.needs_person)]:
                commit.attached = [*commit.attached, *map(RaisedEvent, events)]
            if moved or row.needs_person != needs_person:
                commit.status = row
                self._in_row = history.status_entry, history.crashes, row.needs_person
        commit.wants_limits = self.wants_limits()
        if self.dry:
            self._sent(None, None)
        else:
            self.store.commit(commit, self._sent)

    @contextmanager
    def together(self) -> Iterator[None]:
        """What is appended inside goes in one commit."""
        with self.lock:
            self._gathering = True
            try:
                yield
            finally:
                self._gathering = False
                self.flush()

    def note_limited(self) -> Lease:
        """Call this before asking for a place, so that later commits give up those that end."""
        with self.lock:
            if not self.lease.run.limited:
                self.lease = self.lease._replace(run=self.lease.run._replace(limited=True))
                if self.next_commit:
                    self.next_commit.lease = self.lease
            return self.lease

    def abandon(self) -> None:
        """Writes no more. To the next worker this looks like a crash."""
        with self.lock:
            self._closed = self._closed or LeaseLost(f"Run {self.lease.run.id!r} was abandoned.")

    def _open_commit(self) -> Commit:
        self.next_commit = Commit(self.lease, self._seq, [])
        return self.next_commit

    def _sent(self, limits: Limits | None, error: BaseException | None) -> None:
        """The store has made the commit that was on its way durable, or has refused it."""
        commit = self._sending
        assert commit
        if isinstance(error, BlobsDropped) and all(staged.again for staged in commit.staged):
            threads.submit(self._stage_again, commit)
            return
        with self.lock:
            self._sending = None
            if error:
                failed = filter(None, (commit, self.next_commit))
                self.unsaved = [part for whole in failed for part in whole.parts()]
                self._closed, self.next_commit = error, None
                self.on_error(error)
            else:
                self.on_commit(commit.previous + len(commit.entries), limits)
            while self._receipts and (error or self._receipts[0][0] is commit):
                self._receipts.pop(0)[1].settle(None, error)
            self.flush()

    def _stage_again(self, commit: Commit) -> None:
        """`gc` dropped a blob that the commit counted on. The files have not changed since."""
        patience = Patience()
        while True:
            try:
                commit.staged = [s.again() if s.again else s for s in commit.staged]
            except Exception as error:
                if lasting := error if self._closed else patience.lasting(error):
                    return self._sent(None, lasting)
                time.sleep(RETRY_S)
            else:
                return self.store.commit(commit, self._sent)


def _how_it_stopped(lease: Lease, began: Began) -> Queued:
    """The entry that ends an execution which its worker never ended.

    It puts the effects that were in flight in doubt. That worker may still act, unless it is known
    to be dead.
    """
    cause, seen_at = lease.interruption or ("crash", lease.run.updated_at)
    is_dead = cause == "crash" and lease.run.worker == began.worker
    return Queued(cause=cause, seen_at=seen_at, may_act=not is_dead)
