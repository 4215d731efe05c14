"""Many requests at once, against a server in this process."""

import asyncio
import threading

import httpx

import outlast
from outlast.runtime.service import open_service, run_service
from outlast.runtime.settings import Settings
from outlast.server.app import make_app
from outlast.server.dependencies import READS_AT_ONCE
from outlast.server.guard import Access
from outlast.server.templates import Templates


@outlast.task
async def never_begun() -> None:
    pass


def test_a_burst_of_reads_keeps_few_threads_busy_and_open_logs_hold_none_up(tmp_path, monkeypatch):
    timeline_of, inside, counts = run_service.timeline_of, set(), []
    too_many = threading.Event()

    def overlapping(*arguments):
        inside.add(threading.get_ident())
        counts.append(len(inside))
        if len(inside) > READS_AT_ONCE:
            too_many.set()
        too_many.wait(0.2)
        inside.remove(threading.get_ident())
        return timeline_of(*arguments)

    async def main():
        async with open_service(Settings.load(tmp_path)) as service:
            run = await service.start(never_begun(), "r")
            http = httpx.AsyncClient(
                transport=httpx.ASGITransport(
                    make_app(service, {}, Templates(), Access("a-token"), {})
                ),
                base_url="http://localhost/v1/runs/r",
                headers={"Authorization": "Bearer a-token"},
            )
            logs = asyncio.gather(*(http.get("/log") for _ in range(READS_AT_ONCE)))
            reads = asyncio.gather(*(http.get("/timeline") for _ in range(3 * READS_AT_ONCE)))
            replies = await asyncio.wait_for(reads, 60)
            await run.cancel()
            return [*replies, *await logs]

    monkeypatch.setattr(run_service, "timeline_of", overlapping)
    assert {reply.status_code for reply in asyncio.run(main())} == {200}
    assert 1 < max(counts) <= READS_AT_ONCE
