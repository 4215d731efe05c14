import asyncio
import os
import time

import outlast

RATE = 100

one_each = outlast.Limit("customer", concurrency=1, key=("customer",))
roomy = outlast.Limit("roomy", concurrency=1000)
fast = outlast.Limit("fast", rate=1_000_000, per=0.1)
provider = outlast.Limit("provider", rate=RATE)


@outlast.task(limit=one_each)
async def ticket(customer: str, waits: bool = False) -> float:
    began_at = time.time()
    if waits:
        await outlast.receive("never")
    return began_at


async def echo(number: int) -> int:
    return number


STEPS = {
    "plain": outlast.step(echo),
    "concurrency": outlast.step(echo, limit=roomy),
    "rate": outlast.step(echo, limit=fast),
}


@outlast.task
async def steps(kind: str, count: int) -> float:
    """The seconds that one step takes."""
    began = time.perf_counter()
    for number in range(count):
        await STEPS[kind](number)
    return (time.perf_counter() - began) / count


@outlast.step(limit=provider)
async def request(number: int) -> tuple[float, int]:
    began_at = time.time()
    await asyncio.sleep(0.01)
    return began_at, os.getpid()


@outlast.task
async def greedy(count: int) -> list[tuple[float, int]]:
    return [await request(number) for number in range(count)]
