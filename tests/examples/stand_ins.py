"""Run in a worker, these put points for kills into the examples' stand-ins."""

import os

from examples import monitor, research
from tests.support.outside import here, reach_async


def watch_the_pager(clock):
    clock.install()
    os.environ["no_proxy"] = "127.0.0.1"
    pager = monitor.pager

    async def watched(text, key):
        await reach_async("paging", key)
        number = len(set(here.trace.values("paging")))
        await reach_async(f"before page {number}")
        await pager(text, key)
        await reach_async(f"after page {number}")

    monitor.pager = watched


def watch_the_model():
    model = research.model

    async def watched(prompt):
        await reach_async(prompt.partition(":")[0], prompt)
        return await model(prompt)

    research.model = watched
