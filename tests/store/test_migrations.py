"""A store of format 1 is upgraded under a worker of the first release that is still running."""

from contextlib import closing
from pathlib import Path

import apsw
import psycopg
import pytest

from outlast.state.errors import LeaseLost
from outlast.state.url import DatabaseURL
from outlast.store import postgres, sqlite
from outlast.store.rows import Lease
from outlast.store.sql import migrations
from tests.store.tools import claim, commit, names
from tests.support.worker import wait_until

pytestmark = pytest.mark.stores

OLD_RENEWAL = """
    INSERT INTO workers (id, seen_at, lease) VALUES ('old', 1e10, 0.05)
    ON CONFLICT (id) DO UPDATE SET seen_at = 1e10
"""
"""The first release sends this with every heartbeat, offer and claim."""

HELD_RUN = """
    INSERT INTO runs (id, task, status, worker, token, seq, checkpoint, created_at, updated_at)
    VALUES ('r', 'task', 'running', 'old', 'old token', 1, 0, 0, 0)
"""


@pytest.fixture
def upgraded(store_location, open_store, sql, monkeypatch):
    with monkeypatch.context() as patch:
        for module in sqlite, postgres:
            patch.setattr(module, "migrations", lambda dialect: migrations(dialect)[:1])
        local = isinstance(store_location, Path)
        old = (
            sqlite.SQLite(store_location)
            if local
            else postgres.Postgres(DatabaseURL(store_location))
        )
    with closing(old):
        sql(OLD_RENEWAL)
        sql(HELD_RUN)
    return open_store()


def test_an_old_worker_can_neither_renew_its_leases_nor_claim_a_run(upgraded, sql):
    with pytest.raises((apsw.Error, psycopg.Error), match="upgrade this worker"):
        sql(OLD_RENEWAL)


def test_an_old_worker_commits_nothing_more(upgraded):
    with pytest.raises(LeaseLost):
        commit(upgraded, Lease(upgraded.run("r"), "old", "old token", None), 1).result()
    assert names(upgraded) == []


def test_an_old_workers_run_is_taken_as_from_a_worker_that_may_still_act(upgraded):
    lease = wait_until(lambda: claim(upgraded, "new"), "the old worker's lease to run out")
    assert lease.interruption.cause == "lease_expired"
