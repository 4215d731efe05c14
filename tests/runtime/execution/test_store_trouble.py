"""Commits that are refused, and reads that fail or hang."""

import asyncio
import os
import threading
from contextlib import suppress

import pytest

import outlast
from outlast.runtime.builtins import children
from outlast.runtime.calls.current import current_frame
from outlast.runtime.concurrency.waiting import running_loop
from outlast.runtime.execution import lifecycle
from outlast.runtime.settings import Settings
from outlast.runtime.worker import dispatcher
from outlast.state.errors import OutlastError, StoreAway, UsageError
from outlast.store import sqlite
from outlast.store.inbox import Inbox
from outlast.store.store import Store
from tests.store.tools import one_batch
from tests.support.worker import wait_until


@outlast.step
async def nothing(label=None): ...


@outlast.task
async def child():
    return (await outlast.state()).workspace.files


def test_a_run_whose_commit_is_always_refused_is_parked(fleet, monkeypatch):
    commit = Store.commit

    def refusing(store, sent, then):
        if all(entry.kind != "result" for entry in sent.entries):
            return commit(store, sent, then)
        return then(None, OutlastError("The database cannot store that."))

    monkeypatch.setattr(Store, "commit", refusing)
    monkeypatch.setattr(dispatcher, "SET_ASIDE_S", 0)
    run = fleet.start(outlast.task(nothing)())
    assert fleet.until(run, "parked").reason == "crash_loop"


def test_a_childs_source_is_staged_again_after_gc(here, tmp_path, monkeypatch):
    (source := tmp_path / "source").mkdir()
    (source / "bulk").write_bytes(os.urandom(600_000))
    new_run = children.new_run

    def overtaken(*arguments):
        made = new_run(*arguments)
        with outlast.sync.connect(here.store) as client:
            client.gc()
        (source / "late").write_text("added meanwhile")
        return made

    @outlast.task
    async def parent():
        return await (await outlast.spawn(child(), source=source)).result()

    monkeypatch.setattr(children, "new_run", overtaken)
    assert here.run(parent()) == 2
    assert here.state().recoveries == []


def test_a_run_that_was_abandoned_is_let_go_though_its_worker_lives(here, monkeypatch):
    async def main():
        entered = asyncio.Event()

        async def stuck(_):
            entered.set()
            await asyncio.Event().wait()

        monkeypatch.setattr(lifecycle, "_last_requests", stuck)
        monkeypatch.setattr("outlast.runtime.worker.worker.UNWIND_S", 0.01)
        async with outlast.connect(here.store, grace=0) as client:
            running = asyncio.create_task(client.run(outlast.task(nothing)(), id="r"))
            await entered.wait()
            running.cancel()
            await asyncio.wait([running])
            wait_until(lambda: client._store.run("r").worker is None, "its release")

    asyncio.run(main())


def test_nothing_reads_the_store_on_the_loop_or_under_a_runs_lock(fleet, monkeypatch):
    read, locks, wrong = sqlite.SQLite.read, [], set()

    def watched(database, query, /, **params):
        if running_loop() or any(lock._is_owned() for lock in locks):
            wrong.add(query)
        return read(database, query, **params)

    @outlast.step
    async def costly():
        outlast.spend(usd=1)

    @outlast.task
    async def everything():
        locks.append(current_frame().execution.lock)
        await outlast.memory("notes").get("colour")
        await (await outlast.spawn(child())).result()
        with suppress(TimeoutError):
            await outlast.receive("other", timeout=0)
        await costly()
        await nothing()
        return await outlast.receive("word")

    monkeypatch.setattr(sqlite.SQLite, "read", watched)
    run = fleet.start(everything(), budget={"usd": 1})
    fleet.until(run, "parked")
    run.resume(budget={"usd": 9})
    run.signal("word", "hello")
    assert run.result() == "hello"
    run.rewind(1)
    assert run.result() == "hello"
    assert wrong == set()


def test_a_budget_that_is_raised_while_another_branch_is_busy_parks_nothing(fleet):
    held, raised = threading.Event(), threading.Event()

    @outlast.step
    async def slow():
        await asyncio.to_thread(raised.wait)

    @outlast.step
    async def costly():
        outlast.spend(usd=1)

    @outlast.task
    async def task():
        busy = asyncio.create_task(slow())
        await costly()
        late = asyncio.create_task(nothing())
        live = current_frame().calls
        await asyncio.to_thread(wait_until, lambda: any(c.parking for c in [*live]), "the limit")
        held.set()
        await asyncio.gather(busy, late)

    run = fleet.start(task(), budget={"usd": 1})
    wait_until(held.is_set, "the limit")
    run.resume(budget={"usd": 2})
    raised.set()
    run.result()
    assert "parked" not in [line.name for line in run.log()]


def test_a_signal_reopens_a_run_though_the_inbox_cannot_be_read_as_it_ends(
    fleet, here, monkeypatch
):
    requests, away = Inbox.requests, []

    def failing(inbox, run):
        if away:
            raise away.pop()
        return requests(inbox, run)

    @outlast.task
    async def chat():
        with suppress(TimeoutError):
            return await outlast.receive("word", timeout=0)
        await asyncio.to_thread(here.do, "signal", "word", "late")
        signals = current_frame().execution.history.signals
        await asyncio.to_thread(wait_until, lambda: signals.next("word"), "the signal")
        await asyncio.to_thread(wait_until, lambda: not requests(inbox, row), "an empty inbox")
        away.append(StoreAway("The database is away."))
        return None

    chat.reopens_on = "word"
    monkeypatch.setattr(Inbox, "requests", failing)
    run = fleet.queue(chat())
    store = Store(fleet.store)
    fleet.callback(store.close)
    inbox, row = store.inbox, store.run("r")
    fleet.work(chat)
    assert run.result() == "late"


def test_a_batch_waits_only_once_for_a_locked_sqlite_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_TIMEOUT_MS", 10)
    store, other = Store(tmp_path), Store(tmp_path)
    transaction, tries = store.database.transaction, []

    def locked():
        tries.append(1)
        with other.database.transaction(), transaction():
            raise AssertionError("the file was not locked")

    with one_batch(store):
        monkeypatch.setattr(store.database, "transaction", locked)
        writes = [store.writer.submit(lambda _: None) for _ in range(8)]
    assert all("locked by another process" in str(write.exception()) for write in writes)
    assert len(tries) == 1
    store.close()
    other.close()


@pytest.mark.parametrize("place", ["host=db dbname=x", "dbname = x", "sslmode=require host=db"])
def test_a_connection_string_is_not_taken_for_a_directory(place):
    with pytest.raises(UsageError, match="postgresql://"):
        Settings.load(place)
    assert Settings.load("data/host=db").store.name == "host=db"
