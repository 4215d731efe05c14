"""A run has settled once its own code, and any that belongs to no run, has stopped reacting."""

import asyncio
from contextvars import Context, copy_context

import pytest

import outlast
from outlast.runtime.calls.context import current_frame
from outlast.runtime.concurrency.settling import TURNS, when_settled

CHAIN = TURNS // 2


@pytest.mark.parametrize(("whose", "waits"), [("own", True), ("nobody's", True), ("other", False)])
def test_a_run_waits_for_any_code_but_another_runs(tmp_path, whose, waits):
    contexts, turns = {"nobody's": Context()}, []

    async def chain():
        for turn in range(CHAIN):
            turns.append(turn)
            await asyncio.sleep(0)

    @outlast.task
    async def other():
        contexts["other"] = copy_context()

    @outlast.task
    async def own():
        loop, contexts["own"] = asyncio.get_running_loop(), copy_context()
        reacting, seen = loop.create_task(chain(), context=contexts[whose]), loop.create_future()
        when_settled(loop, lambda: seen.set_result(len(turns)), current_frame().execution.monitor)
        await reacting
        return await seen

    async def main():
        async with outlast.connect(tmp_path) as client:
            await client.run(other(), id="other")
            return await client.run(own(), id="own")

    assert (asyncio.run(main()) == CHAIN) is waits
