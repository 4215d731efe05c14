"""An error of the store that will not pass stops the run, which says why."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import apsw
import pytest

import outlast
from outlast.runtime.calls.current import current_frame
from outlast.runtime.worker import refusals
from outlast.state.errors import StoreError, is_transient
from outlast.store import failures
from tests.support.servers import PASSWORD
from tests.support.worker import wait_until

on_postgres = pytest.mark.stores("postgres")


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setattr(failures, "PATIENCE_S", 0.3)
    monkeypatch.setattr(refusals, "HOLD_S", 0)


@pytest.fixture
def humble(here, postgres):
    """Makes `here` use a role that has been granted the tables, and gives it."""
    with outlast.sync.connect(here.store):
        pass
    postgres.sql(
        f"DROP ROLE IF EXISTS app; CREATE ROLE app LOGIN PASSWORD '{PASSWORD}';"
        "GRANT USAGE ON SCHEMA outlast TO app; GRANT ALL ON ALL TABLES IN SCHEMA outlast TO app"
    )
    here.store = postgres.url.replace("//outlast:", "//app:")
    return here


def after(harm):
    """A task whose one step does `harm` the first time, and the list of that step's executions."""
    executions = []

    @outlast.step
    def think():
        executions.append(1)
        if len(executions) == 1:
            harm()
        return "thought"

    return outlast.task(lambda: think(), name="thinker")(), executions


def stops(here, job, why):
    with pytest.raises(StoreError, match=why) as raised:
        here.run(job)
    assert not is_transient(raised.value)


@pytest.mark.stores
def test_a_refused_result_parks_the_run_and_the_results_before_it_are_kept(
    here, request, store_location
):
    if isinstance(store_location, str):
        sql = request.getfixturevalue("postgres").sql
        rule = "ALTER TABLE outlast.journal ADD CONSTRAINT picky CHECK (name <> 'unwelcome')"
        no_rule = "ALTER TABLE outlast.journal DROP CONSTRAINT picky"
    else:
        sql = lambda text: apsw.Connection(f"{store_location}/store.db").execute(text)  # noqa: E731
        rule = (
            "CREATE TRIGGER picky BEFORE INSERT ON journal WHEN new.name = 'unwelcome' "
            "BEGIN SELECT RAISE(ABORT, 'picky'); END"
        )
        no_rule = "DROP TRIGGER picky"
    executions, all_ended = [], threading.Event()

    async def work(number):
        executions.append(number)
        return number

    welcome, unwelcome = (outlast.step(work, name=name) for name in ("welcome", "unwelcome"))

    @outlast.task
    async def task():
        execution = current_frame().execution
        if not executions:
            sql(rule)
            # The writer is held up, so that the later results share one commit.
            execution.store.writer.submit(lambda _: all_ended.wait())
        calls = asyncio.gather(welcome(0), welcome(1), welcome(2), unwelcome(3))
        await asyncio.to_thread(wait_until, lambda: len(execution.history.calls) == 4, "results")
        all_ended.set()
        return await calls

    stops(here, task(), "picky")
    state = here.state()
    assert (state.status, state.reason, "picky" in state.error.message) == ("parked", "store", True)
    assert state.next.startswith("outlast resume r")

    sql(no_rule)
    assert here.run(task()) == [0, 1, 2, 3]
    assert executions == [0, 1, 2, 3, 3]


@on_postgres
def test_a_run_whose_journal_takes_nothing_still_shows_why(humble, postgres):
    job, _ = after(lambda: postgres.sql("REVOKE INSERT ON outlast.journal FROM app"))
    stops(humble, job, "permission denied for table journal")
    assert "permission denied for table journal" in humble.state().error.message

    postgres.sql("GRANT INSERT ON outlast.journal TO app")
    assert humble.run(job) == "thought"
    assert humble.state().error is None


@on_postgres
def test_a_held_result_is_saved_if_the_cause_is_put_right_soon(
    humble, postgres, monkeypatch, caplog
):
    monkeypatch.setattr(refusals, "HOLD_S", 600)
    job, executions = after(lambda: postgres.sql("REVOKE INSERT ON outlast.journal FROM app"))
    with ThreadPoolExecutor() as pool:
        stopped = pool.submit(stops, humble, job, "permission denied")
        wait_until(lambda: "has stopped" in caplog.text, "it to say so")
        postgres.sql("GRANT INSERT ON outlast.journal TO app")
        stopped.result()
    assert (humble.run(job), executions) == ("thought", [1])


@on_postgres
def test_a_refused_read_is_not_the_tasks_to_catch_and_other_calls_finish(humble, postgres):
    executions = []

    @outlast.step
    async def slow():
        executions.append(1)
        execution = current_frame().execution
        await asyncio.to_thread(wait_until, lambda: execution.ending, "the refusal")

    @outlast.task
    async def task():
        other = asyncio.create_task(slow())
        try:
            colour = await outlast.memory("notes").get("colour", "none")
        except Exception:
            colour = "caught"
        await other
        return colour

    postgres.sql("REVOKE SELECT ON outlast.facts FROM app")
    stops(humble, task(), "permission denied for table facts")
    assert humble.state().reason == "store"

    postgres.sql("GRANT SELECT ON outlast.facts TO app")
    assert (humble.run(task()), executions) == ("none", [1])


LASTING = {
    "password authentication failed": "ALTER ROLE app PASSWORD 'another'",
    "not permitted to log in": "ALTER ROLE app NOLOGIN",
    "is read-only.*did not pass": "ALTER ROLE app SET default_transaction_read_only = on",
    "is damaged.*journal": "DROP TABLE outlast.journal",
    "never heard of.*did not pass": """
        CREATE FUNCTION outlast.odd() RETURNS TRIGGER LANGUAGE plpgsql AS $$
        BEGIN RAISE 'never heard of' USING ERRCODE = 'ZZ123'; END $$;
        CREATE TRIGGER odd BEFORE INSERT ON outlast.journal EXECUTE FUNCTION outlast.odd()""",
}


@on_postgres
@pytest.mark.parametrize("why", LASTING)
def test_a_run_does_not_wait_for_what_will_not_pass(humble, postgres, why):
    job, _ = after(lambda: (postgres.sql(LASTING[why]), postgres.drop_connections()))
    stops(humble, job, why)


@on_postgres
def test_a_run_does_not_wait_for_a_database_that_was_dropped(here, postgres):
    postgres.sql("CREATE DATABASE doomed")
    here.store = postgres.url.removesuffix("postgres") + "doomed"
    job, _ = after(lambda: postgres.sql("DROP DATABASE doomed WITH (FORCE)"))
    stops(here, job, '"doomed" does not exist')


@on_postgres
def test_a_full_disk_is_waited_out_for_longer_than_an_unknown_error(here, postgres):
    full_for_a_while = """
        CREATE SEQUENCE outlast.tries;
        CREATE FUNCTION outlast.full() RETURNS TRIGGER LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('outlast.tries') < 6 THEN RAISE disk_full; END IF; RETURN NULL;
        END $$;
        CREATE TRIGGER no_room BEFORE INSERT ON outlast.journal EXECUTE FUNCTION outlast.full()"""
    job, executions = after(lambda: postgres.sql(full_for_a_while))
    assert (here.run(job), executions) == ("thought", [1])


@on_postgres
def test_a_roles_statement_timeout_does_not_apply(humble, postgres):
    postgres.sql(
        """ALTER ROLE app SET statement_timeout = '300ms';
        CREATE FUNCTION outlast.slow() RETURNS TRIGGER LANGUAGE plpgsql AS $$
        BEGIN PERFORM pg_sleep(0.4); RETURN NEW; END $$;
        CREATE TRIGGER slow BEFORE INSERT ON outlast.journal FOR EACH ROW
        WHEN (NEW.kind = 'result') EXECUTE FUNCTION outlast.slow()"""
    )
    job, executions = after(lambda: None)
    assert (humble.run(job), executions) == ("thought", [1])


@on_postgres
@pytest.mark.parametrize("right", ["SELECT ON outlast.inbox", "UPDATE ON outlast.workers"])
def test_a_worker_that_the_store_keeps_refusing_ends_and_says_why(humble, postgres, right):
    async def main():
        async with outlast.connect(humble.store, lease=0.5) as client:
            working = asyncio.create_task(client.work(after(None)[0]._task))
            await asyncio.to_thread(wait_until, lambda: postgres.sql("TABLE outlast.offers"), "it")
            postgres.sql(f"REVOKE {right} FROM app; NOTIFY outlast")
            await working

    with pytest.raises(StoreError, match="permission denied"):
        asyncio.run(main())


def test_a_table_that_sqlite_has_lost_is_damage(here):
    drop = "DROP TABLE spending"
    job, _ = after(
        lambda: (apsw.Connection(f"{here.store}/store.db").execute(drop), outlast.spend(usd=1))
    )
    stops(here, job, "is damaged .no such table: spending")
