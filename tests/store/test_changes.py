"""Waiting for a run to change."""

import pytest

from outlast.store import changes
from outlast.store.upkeep import upkeep_of
from tests.store.tools import add, claim, commit, record_queries, wait_for_calls
from tests.support.worker import PATIENCE_S, wait_until

pytestmark = pytest.mark.stores("sqlite", "postgres", "pgbouncer")


def test_a_commit_wakes_the_waiters_of_its_own_run_each_time(store, open_store):
    watcher, lease = open_store().watcher, claim(store, "first")
    other = watcher.new_entries(store.run(add(store, "other")))
    for previous in 1, 2, 3:
        waits = [watcher.new_entries(store.run("r")) for _ in range(2)]
        commit(store, lease, previous).result()
        for wait in waits:
            wait.result(PATIENCE_S)
    assert not other.done()


def test_a_change_that_came_before_the_wait_is_not_missed(store):
    lease = claim(store, "first")
    commit(store, lease, 1).result()
    store.watcher.new_entries(lease.run).result(PATIENCE_S)
    store.watcher.new_status(lease.run).result(PATIENCE_S)


@pytest.mark.parametrize("wait", ["new_entries", "new_status"])
def test_removing_the_run_or_closing_the_store_ends_a_wait(store, open_store, wait):
    other = open_store()
    removed, kept = (getattr(other.watcher, wait)(store.run(id)) for id in ("r", add(store, "k")))
    with upkeep_of(store, drops=True, waiting=lambda: None) as upkeep:
        upkeep.drop_family("r", lambda _: None)
    removed.result(PATIENCE_S)
    assert not kept.done()

    other.watcher.close()
    kept.result(PATIENCE_S)


@pytest.mark.stores("sqlite", "postgres")
def test_idle_waiters_cost_no_queries(store, monkeypatch):
    lease, queries = claim(store, "first"), record_queries(type(store.database), monkeypatch)
    run = store.run("r")
    waits = [store.watcher.new_entries(run) for _ in range(200)]

    def is_quiet():
        queries.clear()
        wait_for_calls(changes.RunWatcher, "_check", 10)
        return not queries

    wait_until(is_quiet, "the queries to stop")
    commit(store, lease, 1).result()
    for wait in waits:
        wait.result(PATIENCE_S)


@pytest.mark.stores("postgres")
def test_only_the_next_commit_of_a_followed_run_notifies(store, open_store, postgres):
    follower, lease = open_store(), claim(store, "first")
    count = follower.database.change_count
    before = wait_until(lambda: max(count("entries"), 0), "it to listen")
    commit(store, lease, 1).result()
    wait = follower.watcher.new_entries(store.run("r"))
    wait_until(lambda: postgres.sql("SELECT 1 FROM outlast.runs WHERE announces"), "the request")
    for previous in range(2, 12):
        commit(store, lease, previous).result()
    wait.result(PATIENCE_S)

    work = count("work")
    store.release(lease).result()  # Notifications arrive in order, so this one is the last.
    wait_until(lambda: count("work") != work, "the release")
    assert count("entries") == before + 1
