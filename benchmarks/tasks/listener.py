"""Tasks that say when their next step began, for a worker in another process."""

import time

import outlast


@outlast.step
async def clock() -> float:
    return time.time()


@outlast.task
async def listen(waits: bool) -> float:
    if waits:
        try:
            await outlast.receive("go", timeout=30 * 86_400)
        except TimeoutError:
            return 0
    return await clock()
