import os

import outlast
from tests.support.outside import reach_async

one_call = outlast.Limit("one crashing call", concurrency=1)
daily = outlast.Limit("daily", rate=2, per=86_400)
one_each = outlast.Limit(
    "crashing customer", concurrency=int(os.environ.get("OUTLAST_PLACES", "1")), key="customer"
)


@outlast.step(limit=one_call)
async def exclusive(name: str) -> str:
    await reach_async(f"inside {name}")
    return name


@outlast.task
async def calls_once(name: str) -> str:
    return await exclusive(name)


@outlast.step(limit=daily)
async def rationed(number: int) -> None:
    await reach_async("rationed", number)


@outlast.task
async def calls_twice() -> None:
    await rationed(1)
    await rationed(2)


@outlast.step
async def answer(name: str) -> str:
    await reach_async(f"answer {name}")
    return name


@outlast.task(limit=one_each)
async def limited_ticket(customer: str, name: str, waits: bool = False) -> str:
    answered = await answer(name)
    if waits:
        await outlast.receive("go")
    return answered
