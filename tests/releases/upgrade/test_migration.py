"""The migration of a store that 0.1.0 filled happens once and whole, whatever interrupts it."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from outlast.state.errors import StoreError
from outlast.store.sql import migrations
from tests.releases.fixture import unpack
from tests.releases.upgrade.migrator import open_the_store
from tests.releases.upgrade.old_stores import OldPostgresStore, OldSQLiteStore
from tests.support.servers import PASSWORD

pytestmark = pytest.mark.long
on_both, on_postgres = pytest.mark.stores, pytest.mark.stores("postgres")

MIDWAY = 40
TOKEN = 11
"""The position of that column in `runs`."""


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return unpack("0.1.0", tmp_path_factory.mktemp("kept")) / "statuses"


@pytest.fixture
def old(world, kept, request):
    if isinstance(world.store, Path):
        yield OldSQLiteStore(world, kept)
    else:
        yield OldPostgresStore(world, kept, server := request.getfixturevalue("postgres"))
        server.revive().empty()


def assert_migrated(before, after):
    """Every row is as it was, but that it may have more columns, and no run has a lease's token."""
    assert (before["format"], after["format"]) == (1, len(migrations("sqlite")))
    expected = before | {"runs": [(*r[:TOKEN], None, *r[TOKEN + 1 :]) for r in before["runs"]]}
    for table in before.keys() - {"schema", "format"}:
        width = max(map(len, before[table]), default=None)
        assert {row[:width] for row in after[table]} == {*expected[table]}, table


def stop_before_each_statement(old, stop):
    """Calls `stop(process)` at each statement, until a migration gets to its end."""
    before, left = old.contents(), []
    for statement in count(1):
        with old.migration_held_before(statement) as process:
            if process is None:
                break
            stop(process)
        left.append(old.contents())

    assert_migrated(before, after := old.contents())
    assert [number for number, each in enumerate(left) if each not in (before, after)] == []
    changes = re.findall(r"^(CREATE|ALTER|UPDATE) ", "".join(migrations(old.dialect)[1:]), re.M)
    assert left.count(before) >= len(changes) > 0


@on_both
def test_a_kill_at_any_statement_loses_nothing(old):
    stop_before_each_statement(old, lambda process: process.kill())


@on_postgres
@pytest.mark.soak
def test_a_kill_of_the_database_server_at_any_statement_loses_nothing(old):
    stop_before_each_statement(old, old.crash_server_under)


@on_postgres
def test_a_kill_of_the_database_server_midway_loses_nothing(old, world):
    before = old.contents()
    with old.migration_held_before(MIDWAY) as process:
        old.crash_server_under(process)
    assert old.contents() == before

    world.process(open_the_store).result()
    assert_migrated(before, old.contents())


@on_postgres
def test_a_server_that_finishes_for_a_killed_process_migrates_the_whole_store(old, world):
    before = old.contents()
    with old.migration_held_before(MIDWAY, server_notices_kill=False) as process:
        process.kill()
    left = old.contents()

    world.process(open_the_store).result()
    assert_migrated(before, after := old.contents())
    assert left in (before, after)


@on_both
@pytest.mark.parametrize("first_is_killed", [False, True])
def test_two_processes_that_open_the_store_at_once_migrate_it_once(old, first_is_killed):
    before = old.contents()
    with old.migration_held_before(MIDWAY) as first:
        second = old.second_migration()
        if first_is_killed:
            first.kill()

    second.result()
    if not first_is_killed:
        first.result()
    assert_migrated(before, old.contents())


@on_postgres
def test_a_migration_that_loses_a_deadlock_with_an_old_process_begins_again(old, world):
    before = old.contents()
    with ThreadPoolExecutor() as pool, old.connect() as reader, old.connect() as delayer:
        reader.execute("SET deadlock_timeout = '1h'")  # The server then aborts the migration.
        reader.execute("SELECT FROM offers")
        delayer.execute("SELECT FROM workers")
        process = world.process(open_the_store)
        process.wait_until(old.waiters, "it had locked `runs`, and waited for `workers`")
        read = pool.submit(reader.execute, "SELECT FROM runs")
        process.wait_until(lambda: old.waiters() == 2, "the reader waited for it")
        delayer.rollback()
        read.result()

    process.result()
    assert_migrated(before, old.contents())


@on_postgres
def test_a_role_that_does_not_own_the_tables_changes_nothing_and_is_told_why(old, world):
    old.server.sql(
        f"DROP ROLE IF EXISTS guest; CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}';"
        "GRANT USAGE ON SCHEMA outlast TO guest; GRANT ALL ON ALL TABLES IN SCHEMA outlast TO guest"
    )
    before = old.contents()

    process = world.process(open_the_store, store=world.store.replace("//outlast:", "//guest:"))
    with pytest.raises(StoreError, match="must be owner of table"):
        process.result()
    assert old.contents() == before
