"""Keeps SQLite's connections open between uses, and closes them before the process forks.

SQLite notes, for the whole process, which file locks it holds. A forked child gets those notes and
not the locks, so even its new connections would go unseen, and others could delete its commits.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import apsw

from outlast.state.errors import StoreError

FORK_WAIT_S = 15.0
"""How long a fork waits for connections that are in use. It is longer than a wait for a lock."""


class Pool:
    """Lends connections, and closes any whose user raised an error.

    A borrower holds `gate`, which is a lock or a semaphore. It is never held at a fork.
    """

    def __init__(
        self,
        connect: Callable[[], apsw.Connection],
        gate: AbstractContextManager[object] | None = None,
    ) -> None:
        self._connect, self._gate = connect, gate or nullcontext()
        self.idle: list[apsw.Connection] = []
        self._closed = False
        _loans.add(self)

    @contextmanager
    def connection(self) -> Iterator[apsw.Connection]:
        with _loans, self._gate:
            connection = self._take()
            try:
                yield connection
            except BaseException:
                connection.close()
                raise
            with _loans.changed:
                self.idle.append(connection)
            if self._closed:
                self.clear()

    def _take(self) -> apsw.Connection:
        with _loans.changed:
            if self.idle:
                return self.idle.pop()
        return self._connect()

    def clear(self) -> None:
        with _loans.changed:
            while self.idle:
                self.idle.pop().close()

    def close(self) -> None:
        self._closed = True
        self.clear()


class _Loans:
    """Knows which threads have a connection from any pool, so that a fork can wait for them."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        """Guards this object, and every pool's `idle`. A thread holds it while it forks."""
        self._pools = weakref.WeakSet[Pool]()
        self._borrowers: list[int] = []
        self._waiting_forks = 0
        self._inherited_a_connection = False

    def add(self, pool: Pool) -> None:
        with self.changed:
            self._pools.add(pool)

    def __enter__(self) -> None:
        """Notes a loan to this thread, once no fork is waiting."""
        if self._inherited_a_connection:
            raise StoreError(
                "This process was forked in the middle of a SQLite transaction, so it cannot use "
                "SQLite safely. Start it with multiprocessing's `spawn` method, or as a subprocess."
            )
        thread = threading.get_ident()
        with self.changed:
            # A thread that has a connection may need a second before it can return the first.
            while self._waiting_forks and thread not in self._borrowers:
                self.changed.wait()
            self._borrowers.append(thread)

    def __exit__(self, *_: object) -> None:
        with self.changed:
            self._borrowers.remove(threading.get_ident())
            if self._waiting_forks:
                self.changed.notify_all()

    def before_fork(self) -> None:
        self.changed.acquire()
        self._waiting_forks += 1
        self.changed.wait_for(lambda: not self._borrowers, FORK_WAIT_S)
        for pool in self._pools:
            pool.clear()

    def after_fork_in_parent(self) -> None:
        self._waiting_forks -= 1
        self.changed.notify_all()
        self.changed.release()

    def after_fork_in_child(self) -> None:
        self.changed, self._waiting_forks = threading.Condition(), 0
        self._inherited_a_connection |= any([self._borrowers, *(p.idle for p in self._pools)])


_loans = _Loans()
os.register_at_fork(
    before=_loans.before_fork,
    after_in_parent=_loans.after_fork_in_parent,
    after_in_child=_loans.after_fork_in_child,
)
