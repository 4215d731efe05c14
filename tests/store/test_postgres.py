"""What only a store in PostgreSQL has to get right."""

import random
import threading
import time

import psycopg
import pytest

import outlast
from outlast.state.entries import Event
from outlast.state.errors import LeaseLost, StoreError
from outlast.state.request import Request
from outlast.state.url import DatabaseURL
from outlast.store.facts import FactChange
from outlast.store.postgres import Postgres as Database
from outlast.store.postgres import messages, schema
from outlast.store.postgres.connections import Server
from outlast.store.rows import Commit
from tests.store.tools import BULK, HOSTILE, add, claim, commit, keep, names, one_batch, send
from tests.support.servers import PASSWORD, Postgres
from tests.support.worker import _fork_server, wait_until

pytestmark = pytest.mark.stores("postgres", "pgbouncer")
direct = pytest.mark.stores("postgres")


def test_a_batch_of_commits_is_one_round_trip_and_one_transaction(store, postgres, monkeypatch):
    leases = [claim(store, "first", id=add(store, f"run{number}")) for number in range(20)]
    sends, sent_messages = Server._send, []
    monkeypatch.setattr(Server, "_send", lambda *a: sent_messages.append(a) or sends(*a))
    with one_batch(store):
        sent = [commit(store, lease, 1) for lease in leases]
    for future in sent:
        future.result()

    assert len(sent_messages) == 2  # The first is the write that held the others up.
    found = "SELECT count(*), count(DISTINCT xmin::text) FROM outlast.journal WHERE seq = 2"
    assert postgres.sql(found) == [(20, 1)]


def append_values(store, values):
    """Commits an entry for each value at once, and gives the values that the journal then has."""
    entries = [Event(name="e", seq=seq, value=value) for seq, value in enumerate(values, 2)]
    assert send(store, Commit(claim(store, "first"), 1, entries, wants_limits=True)).result()
    return [entry.value for entry in store.entries(store.run("r"), 1)]


def test_a_large_commit_goes_in_small_messages_and_one_transaction(store, postgres, monkeypatch):
    limits = {"FIRST_ROOM": 9000, "PART_BYTES": 4000, "MAX_STATEMENT_BYTES": 30_000}
    for name, limit in (limits | {"MAX_MESSAGE_BYTES": 40_000}).items():
        monkeypatch.setattr(messages, name, limit)
    sizes = [0, 5000, 70_000, 10, 4000, *[1500] * 40, 20_000]
    values = [None, *map(random.Random(0).randbytes, sizes)]

    assert append_values(store, values) == values
    found = "SELECT count(DISTINCT xmin::text) FROM outlast.journal WHERE seq > 1"
    assert (postgres.sql(found), postgres.sql("TABLE outlast.uploads")) == ([(1,)], [])

    value = random.Random(1).randbytes(200_000)
    key = store.inbox.post(store.run("r"), Request("signal", {}, value), "a key").result()
    assert store.inbox.requests(store.run("r")) == [Request("signal", {}, value, key)]


def test_a_write_that_cannot_fit_a_message_is_no_outage(store, monkeypatch):
    monkeypatch.setattr(messages, "MAX_MESSAGE_BYTES", 40_000)
    change = FactChange("notes", "long", b"", "word " * 10_000)
    with pytest.raises(StoreError, match="more than PostgreSQL takes"):
        commit(store, claim(store, "first"), 1, attached=[change]).result()


@direct
@pytest.mark.soak
@pytest.mark.parametrize(("count", "mebibytes"), [(9, 66), (1, 256), (17, 66)])
def test_the_largest_results_land(store, count, mebibytes):
    values = [random.Random(seed).randbytes(1 << 20) * mebibytes for seed in range(count)]
    is_same = append_values(store, values) == values
    assert is_same


def test_a_claim_skips_a_locked_run(store, postgres):
    with psycopg.connect(postgres.url) as other:
        other.execute("SELECT FROM outlast.runs FOR UPDATE")
        assert claim(store, "first") is None
    assert claim(store, "first")


def test_a_frozen_workers_open_transaction_does_not_hold_its_run_for_ever(store, open_store):
    stale, locked, thawed = claim(store, "first", lease=-1), threading.Event(), threading.Event()

    def freeze(transaction):
        transaction.execute("lock_run", id="r")
        locked.set()
        thawed.wait()

    frozen, other = store.writer.submit(freeze), open_store()
    locked.wait()
    try:
        wait_until(lambda: claim(other, "second"), "the lock to be freed")
    finally:
        thawed.set()
    with pytest.raises(StoreError):
        frozen.result()
    with pytest.raises(LeaseLost):
        commit(store, stale, 1).result()


@direct
def test_listen_tells_of_news_and_of_nothing_else_even_after_a_drop(store, postgres):
    count, lease = store.database.change_count, claim(store, "first")
    for previous in 1, 2:
        before = wait_until(lambda: max(count(), 0), "it to listen")
        commit(store, lease, previous).result()
        store.inbox.post(lease.run, Request("pause", {})).result()
        wait_until(lambda before=before: count() != before, "the news")
        assert count() == before + 1
        postgres.drop_connections()
        wait_until(lambda before=before: count() > before + 1, "it to listen again")


@pytest.mark.parametrize("error", [-3600, 3600])
def test_the_databases_clock_rules(store, open_store, postgres, monkeypatch, error):
    claim(store, "first")
    right = time.time
    monkeypatch.setattr(time, "time", lambda: right() + error)
    wrong = open_store()

    assert wrong.now() == pytest.approx(right(), abs=5)
    assert claim(wrong, "second") is None
    assert claim(wrong, "second", id=add(wrong, "other"))
    assert claim(store, "first", id="other") is None


def migrate(url, barrier):
    barrier.wait()
    Database(DatabaseURL(url)).close()


def test_ten_processes_migrate_at_once(store_location, open_store):
    context = _fork_server()
    barrier = context.Barrier(10)
    processes = [context.Process(target=migrate, args=(store_location, barrier)) for _ in range(10)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 10
    assert open_store().runs() == []


def test_check_expects_all_that_the_migrations_make(store):
    assert sorted(store.database.read("schema")) == sorted(schema.EXPECTED)


def test_a_store_from_a_newer_release_is_refused(store, sql, open_store):
    sql("UPDATE settings SET value = '999' WHERE name = 'format'")
    with pytest.raises(StoreError, match=r"newer release.*Upgrade"):
        open_store()


@direct
def test_fsync_off_is_refused_at_the_start_and_later(open_store):
    with Postgres() as server:
        store = open_store(location=server.url)
        server.sql("ALTER SYSTEM SET fsync = off")
        server.sql("SELECT pg_reload_conf()")
        wait_until(lambda: server.sql("SHOW fsync") == [("off",)], "the reload")

        for use in lambda: open_store(location=server.url), lambda: add(store, "r"):
            with pytest.raises(StoreError, match="fsync = on"):
                use()


@direct
def test_a_server_that_syncs_in_its_own_way_can_be_trusted(open_store, monkeypatch):
    with Postgres(fsync="off") as server:
        with pytest.raises(StoreError, match="OUTLAST_TRUST_SYNC=1"):
            open_store(location=server.url)

        monkeypatch.setenv("OUTLAST_TRUST_SYNC", "1")
        store = open_store(location=server.url)
        commit(store, claim(store, "first", id=add(store, "r")), 1).result()
        assert names(store) == ["e"]


@direct
def test_rows_can_be_deleted_from_every_table_though_all_are_published(store, postgres):
    tables = postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'outlast'")
    assert ("offers",) in tables
    with psycopg.connect(postgres.url) as connection:
        connection.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        for (table,) in tables:
            connection.execute(f"DELETE FROM outlast.{table}")
        connection.rollback()


@pytest.mark.long
@direct
def test_commits_survive_a_crash_though_synchronous_commit_is_off(open_store):
    with Postgres(synchronous_commit="off", wal_writer_delay="10s") as server:
        store = open_store(location=server.url)
        lease = claim(store, "first", id=add(store, "r"))
        for previous in range(1, 21):
            commit(store, lease, previous).result()
        server.crash()
        server.start()
        assert names(open_store(location=server.url)) == ["e"] * 20


@pytest.mark.long
@direct
def test_a_client_that_was_idle_through_a_restart_gives_workers_time_to_return(open_store):
    with Postgres() as server:
        store = open_store(location=server.url)
        claim(store, "first", lease=3, id=add(store, "r"))
        server.crash()
        time.sleep(3)
        server.start()
        assert claim(store, "second") is None


@direct
def test_a_role_that_only_owns_a_schema_made_for_it_is_enough(postgres, open_store):
    postgres.sql(f"DROP ROLE IF EXISTS humble; CREATE ROLE humble LOGIN PASSWORD '{PASSWORD}'")
    url = postgres.url.replace("//outlast:", "//humble:")
    with pytest.raises(StoreError, match="permission denied"):
        open_store(location=url)

    postgres.sql("CREATE SCHEMA outlast AUTHORIZATION humble")
    store = open_store(location=url)
    commit(store, claim(store, "first", id=add(store, "r")), 1).result()
    keep(store, BULK)
    with outlast.sync.connect(url) as client:
        assert client.gc().blobs == len(BULK)


@direct
@pytest.mark.parametrize(
    "setting", ["standard_conforming_strings%3Doff", "bytea_output%3Descape", "search_path%3Dnone"]
)
def test_a_servers_own_habits_change_nothing(postgres, open_store, setting):
    store = open_store(location=f"{postgres.url}?options=-c{setting}")
    for text in HOSTILE.values():
        commit(store, claim(store, "first", id=add(store, text)), 1, text).result()
        assert names(store, text) == [text]
