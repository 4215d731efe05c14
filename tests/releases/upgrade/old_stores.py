"""A store that 0.1.0 filled, on each database, whose migration can be held before any statement."""

import shutil
import tempfile
from contextlib import closing, contextmanager

import apsw
import psycopg
import pytest

from outlast.state.errors import StoreError
from tests.releases.fixture import restore
from tests.releases.upgrade.migrator import open_the_store, report_sqlite_statements
from tests.support.worker import wait_until


def _contents(cursor, schema_query, tables_query):
    """The schema, and each table's rows."""
    found = {"schema": sorted(cursor.execute(schema_query).fetchall(), key=repr)}
    for (table,) in cursor.execute(tables_query).fetchall():
        found[table] = sorted(cursor.execute(f"SELECT * FROM {table}").fetchall(), key=repr)
    return found


class OldSQLiteStore:
    dialect = "sqlite"

    def __init__(self, world, kept):
        self._world = world
        shutil.copytree(kept / "store", world.store)

    def contents(self):
        """Reads a copy, so that the next process finds the store as the last process left it."""
        with tempfile.TemporaryDirectory() as copy:
            shutil.copytree(self._world.store, copy, dirs_exist_ok=True)
            with closing(apsw.Connection(f"{copy}/store.db")) as database:
                assert database.pragma("integrity_check") == "ok"
                tables = "SELECT name FROM sqlite_schema WHERE type = 'table'"
                found = _contents(database.cursor(), "SELECT name, sql FROM sqlite_schema", tables)
                return found | {"format": database.pragma("user_version")}

    @contextmanager
    def migration_held_before(self, statement):
        """Gives the process that migrates, or None if the migration has fewer statements."""
        process = self._start(hold_at=(point := f"statement {statement}"))
        wait_until(lambda: not process.is_alive() or point in process.points, point)
        yield process if point in process.points else process.result()
        process.release()

    def second_migration(self):
        """Gives another process, once that has seen the old format."""
        return self._start().wait_at("read the format")

    def _start(self, **options):
        return self._world.process(open_the_store, prepare=report_sqlite_statements, **options)


# The migration is one message, so only the server can hold it between two statements. Before its
# Nth statement, a transaction asks for the advisory lock N.
_PAUSES = """
    SET search_path = outlast;
    CREATE FUNCTION pause() RETURNS VOID LANGUAGE sql AS $$
        SELECT pg_advisory_xact_lock(CAST(set_config('test.statement', CAST(
            1 + CAST('0' || coalesce(current_setting('test.statement', true), '') AS INTEGER)
        AS TEXT), true) AS BIGINT))
    $$;
    CREATE FUNCTION pause_update() RETURNS TRIGGER LANGUAGE plpgsql
        AS 'BEGIN PERFORM outlast.pause(); RETURN NULL; END';
    CREATE FUNCTION pause_ddl() RETURNS EVENT_TRIGGER LANGUAGE plpgsql
        AS 'BEGIN PERFORM outlast.pause(); END';
    CREATE TRIGGER pause BEFORE UPDATE ON workers EXECUTE FUNCTION pause_update();
    CREATE TRIGGER pause BEFORE UPDATE ON runs EXECUTE FUNCTION pause_update();
    CREATE TRIGGER pause BEFORE UPDATE ON settings EXECUTE FUNCTION pause_update();
    CREATE TRIGGER pause_commit AFTER UPDATE ON settings EXECUTE FUNCTION pause_update();
    CREATE EVENT TRIGGER pause ON ddl_command_start EXECUTE FUNCTION pause_ddl()
"""
_SCHEMA = """
    WITH ours AS (SELECT * FROM pg_class WHERE relnamespace = CAST('outlast' AS REGNAMESPACE))
    SELECT relname, attname FROM ours JOIN pg_attribute ON attrelid = ours.oid
    UNION SELECT relname, tgname FROM ours JOIN pg_trigger ON tgrelid = ours.oid
    UNION SELECT proname, NULL FROM pg_proc WHERE pronamespace = CAST('outlast' AS REGNAMESPACE)
"""


class OldPostgresStore:
    dialect = "postgres"

    def __init__(self, world, kept, server):
        self._world, self.server = world, server
        restore(kept / "postgres.sql", server)
        server.sql(_PAUSES)

    def connect(self):
        return psycopg.connect(self.server.url, options="-c search_path=outlast")

    def contents(self):
        with self.connect() as connection:
            connection.execute("LOCK TABLE runs")  # This waits until a migration has ended.
            tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'outlast'"
            found = _contents(connection.cursor(), _SCHEMA, tables)
        settings = dict(found["settings"])
        return found | {"format": int(settings.pop("format")), "settings": [*settings.items()]}

    @contextmanager
    def migration_held_before(self, statement, *, server_notices_kill=True):
        """Gives the process that migrates, or None if the migration has fewer statements.

        By default a server finishes the message of a client that has died.
        """
        watch = "?options=-cclient_connection_check_interval%3D5" if server_notices_kill else ""
        with closing(self.connect()) as holder:
            holder.execute("SELECT pg_advisory_lock(%s)", [statement])
            process = self._world.process(open_the_store, store=self.server.url + watch)
            wait_until(lambda: not process.is_alive() or self.waiters(), f"statement {statement}")
            yield process if process.is_alive() else process.result()
            if server_notices_kill and not process.is_alive():
                wait_until(lambda: not self.waiters(statement), "the server to notice")

    def crash_server_under(self, process):
        self.server.crash()
        with pytest.raises(StoreError):
            process.result()
        self.server.start()

    def second_migration(self):
        """Gives another process, once that has seen the old format."""
        process = self._world.process(open_the_store)
        return process.wait_until(lambda: self.waiters() == 2, "it waited for the first")

    def waiters(self, statement=None):
        """How many transactions are waiting for a lock, or are held before that statement."""
        locks = self.server.sql("SELECT classid, objid FROM pg_locks WHERE NOT granted")
        return locks.count((0, statement)) if statement else len(locks)
