"""The connections to PostgreSQL: how many there are, and what happens when none can be had."""

import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from outlast.state.errors import LeaseLost, StoreAway, StoreError
from outlast.store.postgres.pool import NAME, Connection, Pool
from tests.store.tools import claim, commit
from tests.support.worker import wait_until

pytestmark = pytest.mark.stores("postgres")


@pytest.fixture
def opened():
    return []


@pytest.fixture
def pool(store_location, opened):
    def connect():
        opened.append(Connection.connect(store_location, autocommit=True))
        return opened[-1]

    with closing(Pool(connect)) as pool:
        yield pool


def backend(pool):
    with pool.connection() as connection:
        return connection.execute("SELECT pg_backend_pid()").fetchone()[0]


def test_all_who_wait_are_told_why_there_is_no_connection_and_nothing_is_logged(caplog):
    def connect():
        raise StoreAway("It is down.")

    with closing(Pool(connect)) as pool, ThreadPoolExecutor(4) as threads:
        errors = [user.exception() for user in [threads.submit(backend, pool) for _ in range(4)]]
    assert [(type(error), str(error)) for error in errors] == [(StoreAway, "It is down.")] * 4
    assert caplog.messages == []


def test_the_apps_own_pools_still_log(caplog):
    logging.getLogger("psycopg.pool").warning("error connecting in %r: %s", "pool-1", "down")
    assert caplog.messages == ["error connecting in 'pool-1': down"]


def test_an_earlier_failure_is_not_given_to_a_later_user(store_location):
    is_up = threading.Event()

    def connect():
        if not is_up.is_set():
            raise StoreError("Wrong password.")
        return Connection.connect(store_location, autocommit=True)

    with closing(Pool(connect)) as pool:
        with pytest.raises(StoreError, match="Wrong password"):
            backend(pool)
        wait_until(lambda: not pool._pool.get_stats()["pool_size"], "it to stop trying")
        is_up.set()
        assert backend(pool)


def test_dropped_connections_are_not_lent_and_only_those_in_use_are_replaced(
    pool, opened, postgres
):
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(pool.connection())
    postgres.drop_connections()
    wait_until(lambda: all(one.was_dropped() for one in opened), "them to be dropped")

    assert backend(pool) == backend(pool)
    assert [one.closed for one in opened] == [True, True, True, False]


def test_refused_commits_roll_back_and_keep_their_connection(store, postgres, caplog):
    stale = claim(store, "first")._replace(token="stale")
    ours = "SELECT pid, state FROM pg_stat_activity WHERE application_name = 'outlast' ORDER BY 1"
    before = postgres.sql(ours)
    for _ in range(5):
        with pytest.raises(LeaseLost):
            commit(store, stale, 1).result()
    assert {*before} <= {*postgres.sql(ours)}
    assert caplog.messages == []


def test_a_forked_child_leaves_its_parents_connections_alone(pool):
    ours = backend(pool)
    if not (child := os.fork()):
        try:
            is_own = backend(pool) != ours
            pool.close()
            os._exit(0 if is_own else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert backend(pool) == ours


def test_a_closed_pool_keeps_no_thread_or_connection_but_still_serves_a_late_read(pool, opened):
    backend(pool)
    threads = [*pool._pool._workers]
    assert all(thread.name.startswith(NAME) for thread in threads)
    pool.close()

    assert backend(pool)
    assert [one.closed for one in opened] == [True, True]
    wait_until(lambda: not any(thread.is_alive() for thread in threads), "its threads to end")


@pytest.mark.long
def test_a_program_that_never_closes_its_store_ends_quietly(store_location, tmp_path):
    program = (
        "import sys, pathlib; from outlast.state.url import DatabaseURL;"
        "from outlast.store.store import Store;"
        "store = Store(DatabaseURL(sys.argv[1]), None, pathlib.Path(sys.argv[2]))"
    )
    ended = subprocess.run(
        [sys.executable, "-c", program, store_location, tmp_path], capture_output=True, text=True
    )
    assert (ended.returncode, ended.stderr) == (0, "")
