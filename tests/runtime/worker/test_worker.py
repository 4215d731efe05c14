"""An idle worker, and a worker that loses a thread."""

import asyncio
from functools import partial

import pytest

import outlast
from outlast.runtime.worker.worker import Worker
from outlast.store.background import ThreadDied
from outlast.store.postgres import Postgres
from outlast.store.store import Store
from outlast.store.writer import Writer
from tests.store.tools import record_queries, wait_for_calls
from tests.support.worker import wait_until


@outlast.task(limit=outlast.Limit("naps", concurrency=10))
async def nap():
    await outlast.sleep(3600)
    return "awake"


def wait_until_quiet(queries):
    def is_quiet():
        queries.clear()
        wait_for_calls(Worker, "_tick", 20)
        return not queries

    wait_until(is_quiet, "the queries to stop")


@pytest.mark.stores("postgres")
def test_an_idle_worker_makes_no_query_and_still_wakes_a_run_on_time(fleet, monkeypatch):
    run = fleet.start(nap())
    fleet.until(run, "waiting")
    wait_until_quiet(record_queries(Postgres, monkeypatch))
    fleet.advance(3600)
    assert run.result() == "awake"


@pytest.mark.stores("postgres")
def test_those_who_wait_for_a_run_make_no_query_until_it_moves(fleet, monkeypatch):
    queries = record_queries(Postgres, monkeypatch)

    async def follow(run):
        return [line.name async for line in run.log(follow=True)]

    async def main():
        async with outlast.connect(fleet.store, lease=10**9) as client:
            run = await client.start(nap(), id="r")
            waiting = asyncio.gather(client.run(nap(), "r"), run.result(), follow(run))
            await asyncio.to_thread(wait_until_quiet, queries)
            assert (await run.state()).status == "waiting"
            fleet.advance(3600)
            assert await waiting == ["awake", "awake", await follow(run)]

    asyncio.run(main())


@pytest.mark.stores("pgbouncer")
def test_a_worker_that_cannot_listen_polls(fleet):
    fleet.work(nap)
    wait_for_calls(Worker, "_tick", 5)
    run = fleet.queue(nap())
    fleet.until(run, "waiting")
    fleet.advance(3600)
    assert run.result() == "awake"


def broken(*_):
    raise ZeroDivisionError("a defect")


@pytest.mark.parametrize("verb", ["work", "run"])
@pytest.mark.parametrize(
    ("thread", "place"),
    [
        ("worker", (Worker, "_tick")),
        ("heartbeat", (Store, "heartbeat")),
        ("writer", (Writer, "_commit")),
    ],
)
def test_a_worker_that_loses_a_thread_stops_with_an_error(
    tmp_path, monkeypatch, verb, thread, place
):
    @outlast.task
    async def endless():
        monkeypatch.setattr(*place, broken)
        await asyncio.Event().wait()

    async def main():
        async with outlast.connect(tmp_path, lease=0.5, grace=0) as client:
            await client.start(endless(), id="r")
            serve = {
                "work": partial(client.work, endless),
                "run": partial(client.run, endless(), "r"),
            }
            await serve[verb]()

    with pytest.raises(ThreadDied, match=f"{thread} thread has died.*a defect"):
        asyncio.run(main())
