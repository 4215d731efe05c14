"""Adapts psycopg's connection pool to a store.

That pool connects in a thread of its own. It only logs why a connection failed, and leaves those
who wait for one to time out. Here they are given the error instead.
"""

import logging
import math
import os
import select
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from copy import copy
from functools import cached_property
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from outlast.store.database import Row
from outlast.store.postgres.literals import Quote

NAME = "outlast-pool"
POLL_S = 0.05
"""How often a thread that waits for a connection looks for a failure to connect."""
NO_LIMIT = 10_000
"""The store limits its own users. Some hold one connection and ask for another, so a limit here
could deadlock them."""


class Connection(psycopg.Connection[Row]):
    """Keeps a cursor and its quoting, which are costly to set up for each message."""

    @cached_property
    def own_cursor(self) -> psycopg.Cursor[Row]:
        return self.cursor()

    @cached_property
    def quote(self) -> Quote:
        return Transformer(self).as_literal

    def was_dropped(self) -> bool:
        """An idle connection has data to read only if it is being closed. This sends nothing."""
        poll = select.poll()
        poll.register(self, select.POLLIN)
        return bool(poll.poll(0))


class _Connector(Connection):
    """psycopg's pool takes a class to connect with. This has it call a function."""

    @classmethod
    def connect(cls, conninfo: str = "", **kwargs: Any) -> Any:
        return kwargs["function"]()


class Pool:
    """Lends connections. It opens one only for a user, and makes no statement of its own but to
    roll back what a user has left open.
    """

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect, self._pid = connect, os.getpid()
        self._lock = threading.Lock()
        self._closed = False
        self._failure: Exception | None = None
        """Why the latest connection that failed did so."""
        self._pool = self._new_pool()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Lends a connection, or raises what `connect` raised."""
        if not (borrowed := self._borrow()):
            with closing(self._connect()) as connection:
                yield connection
            return
        pool, connection = borrowed
        try:
            yield connection
        except (KeyboardInterrupt, SystemExit):
            connection.close()  # The pool's rollback would wait for a frozen server.
            raise
        finally:
            pool.putconn(connection)

    def clear(self) -> None:
        """Closes the idle connections, and each of the others when it comes back.

        The pool's own `drain` would open as many again, and one more for a user who then waits.
        """
        with self._lock:
            if not self._is_usable():
                return
            old, self._pool = self._pool, self._new_pool()
        old.close(POLL_S)

    def close(self) -> None:
        with self._lock:
            if not self._is_usable():
                return
            self._closed = True
        self._pool.close(POLL_S)

    def _is_usable(self) -> bool:
        """A forked child has none of the pool's threads, and must leave its sockets alone."""
        return not self._closed and os.getpid() == self._pid

    def _borrow(self) -> tuple[ConnectionPool[Connection], Connection] | None:
        earlier_failure, checked = self._failure, False
        while self._is_usable():
            with suppress(PoolTimeout, PoolClosed):
                pool = self._pool
                connection = pool.getconn(POLL_S)
                if checked or not connection.was_dropped():
                    return pool, connection
                checked = True
                self.clear()  # The others have most likely been dropped too.
                pool.putconn(connection)
            if (failure := self._failure) and failure is not earlier_failure:
                raise copy(failure)
        return None

    def _new_pool(self) -> ConnectionPool[Connection]:
        return ConnectionPool(
            connection_class=_Connector,
            kwargs={"function": self._connect_and_note_failure},
            name=NAME,
            min_size=0,
            max_size=NO_LIMIT,
            max_lifetime=math.inf,
            reconnect_timeout=0,  # Its own retries would come further and further apart.
            num_workers=1,
            open=True,
        )

    def _connect_and_note_failure(self) -> Connection:
        try:
            return self._connect()
        except Exception as error:
            self._failure = error
            raise


def _is_about_another_pool(record: logging.LogRecord) -> bool:
    """Keeps these pools out of the log, where outlast reports an outage once, in its own words."""
    return not any(
        isinstance(argument, Connection) or (type(argument) is str and argument.startswith(NAME))
        for argument in record.args or ()
    )


logging.getLogger("psycopg.pool").addFilter(_is_about_another_pool)
