"""Programs that use only the public API, so that the first release runs them too.

Each runs in a process of its own, which prints the function's result as JSON.
"""

import asyncio
import itertools
import json
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

import outlast

SAMPLES = 5
QUIET_S = 0.5  # longer than a worker takes to notice that a run can go on


@asynccontextmanager
async def running(*work: Awaitable) -> AsyncIterator[None]:
    """Does this work in the background for the length of the block."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        yield
        for task in tasks:
            assert not task.done(), f"Background work ended early: {task.result()}"
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def cpu_until_quiet() -> float:
    """Waits until the process is idle. Returns the CPU time used, less what idling takes."""
    windows = []
    while len(windows) < 2 or windows[-1] > 0.04 * QUIET_S:
        began = time.process_time()
        await asyncio.sleep(QUIET_S)
        windows.append(time.process_time() - began)
    return sum(windows) - len(windows) * windows[-1]


async def chat(store: str, early: int, late: int) -> list[float]:
    """Seconds from sending a message until the step that answers it, at two places in a chat."""
    answered: asyncio.Queue[float] = asyncio.Queue()

    @outlast.step
    async def answer(number: int, message: str) -> str:
        answered.put_nowait(time.monotonic())
        return message.upper()

    @outlast.task
    async def converse() -> None:
        for number in itertools.count():
            await answer(number, await outlast.receive("message", type=str))

    # Only the measured messages come a second after the one before.
    delays = {last - back: 0.0 for last in (early, late) for back in range(SAMPLES)}
    async with outlast.connect(store) as client, running(client.work(converse)):
        run = await client.start(converse())
        for number in range(1, late + 1):
            await asyncio.sleep(1 if number in delays else 0)
            sent = time.monotonic()
            await run.signal("message", f"What comes after {number}?")
            delay = await answered.get() - sent
            if number in delays:
                delays[number] = delay
    return [statistics.median(delays[n - back] for back in range(SAMPLES)) for n in (early, late)]


async def children(store: str, count: int) -> float:
    """CPU seconds for one child's end, while the parent waits for all. They end a second apart."""

    @outlast.task
    async def child() -> None:
        await outlast.receive("end")

    @outlast.task
    async def parent() -> None:
        spawned = [await outlast.spawn(child(), id=str(number)) for number in range(count)]
        await asyncio.gather(*(each.result() for each in spawned))

    costs = []
    async with outlast.connect(store) as client, running(client.work(parent, child)):
        await client.start(parent(), id="parent")
        while len(await client.list(status="waiting", parent="parent")) < count:
            await cpu_until_quiet()
        await cpu_until_quiet()
        for number in range(SAMPLES):
            run, began = await client.get(f"parent/{number}"), time.process_time()
            await run.signal("end")
            costs.append(time.process_time() - began + await cpu_until_quiet())
            assert (await run.state()).status == "done"
    return statistics.median(costs)


async def signals(store: str, count: int) -> float:
    """CPU seconds for a signal to a run that no worker holds, and that has `count` unread."""
    busy = asyncio.Event()

    @outlast.step
    async def keep_busy() -> None:
        busy.set()
        await asyncio.Event().wait()

    @outlast.task
    async def never_reads() -> None:
        await keep_busy()

    # A worker holds the run while it is filled. Otherwise the first release takes 20 minutes.
    async with outlast.connect(store, grace=0) as client, running(client.work(never_reads)):
        run = await client.start(never_reads(), id="run")
        await busy.wait()
        for first in range(0, count, 50):
            numbers = range(first, min(first + 50, count))
            await asyncio.gather(*(run.signal("news", number) for number in numbers))
        await cpu_until_quiet()
    costs = []
    async with outlast.connect(store) as client:
        run = await client.get("run")
        for number in range(3 * SAMPLES):
            began = time.process_time()
            await run.signal("news", number)
            costs.append(time.process_time() - began)
    return statistics.median(costs)


async def idle(store: str, server_log: str, listeners: int, seconds: float) -> float:
    """Statements a second from an idle worker, or else from that many listeners to a quiet log."""

    @outlast.task
    async def nothing() -> None:
        pass

    async def listen() -> None:
        async for _ in client.log("queued", follow=True):
            pass

    def statements() -> int:
        with open(server_log) as log:
            return sum("LOG:  statement" in line or "LOG:  execute" in line for line in log)

    # The lease is long, so that no heartbeat is counted as a poll.
    async with outlast.connect(store, lease=3600) as client:
        await client.start(nothing(), id="queued")
        async with running(*[listen() for _ in range(listeners)] or [client.work(nothing)]):
            await asyncio.sleep(2)
            before = statements()
            await asyncio.sleep(seconds)
            return (statements() - before) / seconds


async def agent(store: str, turns: int) -> float:
    """CPU seconds to bring the built-in agent to the end of turn `turns`, leaving it unfinished.

    On an empty store this records those turns. On that store again, it is the cost of a resume.
    """
    from pydantic_ai import ModelResponse, RequestUsage, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from benchmarks.tasks.turns import text_of
    from outlast.agent import coding_agent

    arrived = asyncio.get_running_loop().create_future()

    async def reply(messages: list, _info: object) -> ModelResponse:
        turn = len(messages) // 2
        if turn >= turns:
            arrived.set_result(time.process_time())
            await asyncio.Event().wait()
        parts = [TextPart(text_of(2 * turn)), ToolCallPart("look", {"turn": turn})]
        # With so small a usage the agent never compacts.
        return ModelResponse(parts, usage=RequestUsage(input_tokens=1, output_tokens=1))

    @outlast.step(name="look")
    async def look(turn: int) -> str:
        """Look at some code."""
        return text_of(2 * turn + 1)

    task = coding_agent(FunctionModel(reply, model_name="scripted"), tools=[look])
    async with outlast.connect(store, grace=0) as client:
        began = time.process_time()
        run = asyncio.ensure_future(client.run(task("Read the code."), id="agent"))
        async with running(run):
            await asyncio.wait([run, arrived], return_when=asyncio.FIRST_COMPLETED)
    return arrived.result() - began


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    print(json.dumps(asyncio.run(globals()[name](*arguments))))
