"""The threads that a client uses for its own work."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import outlast
from outlast.store import sqlite


@outlast.task
async def echo(text: str) -> str:
    return text


def test_a_client_works_while_the_applications_executor_is_full(tmp_path):
    release = threading.Event()

    async def use_a_client():
        async with outlast.connect(tmp_path) as client:
            await client.run(echo("hello"), id="r")
            run = await client.get("r")
            await run.rewind(0, dry_run=True)
            return await run.result(), (await run.state()).status, len(await client.list())

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, release.wait)
        using = asyncio.create_task(use_a_client())
        await asyncio.wait([using], timeout=20)
        release.set()
        assert using.done()
        return using.result()

    assert asyncio.run(main()) == ("hello", "done", 1)


def test_a_burst_of_reads_opens_a_bounded_number_of_connections(tmp_path, monkeypatch):
    execute, used = sqlite.Transaction.execute, set()
    too_many = threading.Event()

    def overlapping(self, query, /, **params):
        used.add(self._connection)
        if len(used) > sqlite.READERS:
            too_many.set()
        too_many.wait(0.05)
        return execute(self, query, **params)

    async def main():
        async with outlast.connect(tmp_path) as client:
            monkeypatch.setattr(sqlite.Transaction, "execute", overlapping)
            await asyncio.gather(*(client.list() for _ in range(5 * sqlite.READERS)))

    asyncio.run(main())
    assert 1 < len(used) <= sqlite.READERS
