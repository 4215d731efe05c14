"""Keeps SQLite's connections open between uses, and closes them before the process forks.

SQLite notes, for the whole process, which file locks it holds. A forked child gets those notes and
not the locks, so even its new connections would go unseen, and others could delete its commits.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import apsw

from outlast.state.errors import StoreError

FORK_WAIT_S = 15.0
"""How long a fork waits for connections that are in use. It is longer than a wait for a lock."""


class Pool:
    """Lends connections, and closes any whose user raised an error."""

    def __init__(self, connect: Callable[[], apsw.Connection]) -> None:
        self._connect = connect
        self.idle: list[apsw.Connection] = []
        self._closed = False
        _loans.add(self)

    @contextmanager
    def connection(self) -> Iterator[apsw.Connection]:
        connection = _loans.begin(self)
        try:
            connection = connection or self._connect()
            yield connection
        except BaseException:
            if connection:
                connection.close()
            raise
        else:
            with _loans.changed:
                self.idle.append(connection)
            if self._closed:
                self.clear()
        finally:
            _loans.end()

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

    def begin(self, pool: Pool) -> apsw.Connection | None:
        """Notes a loan to this thread, and gives it an idle connection if there is one."""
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
            return pool.idle.pop() if pool.idle else None

    def end(self) -> None:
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
