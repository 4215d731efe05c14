"""Records some calls, then stays in one more until it is killed."""

import asyncio
import os
import time
from pathlib import Path

import outlast


@outlast.step
async def reply(turn: int) -> str:
    return "x" * 500


@outlast.step
async def wait_to_be_killed() -> None:
    Path(f"{os.getpid()}.began").write_text(str(time.time()))
    await asyncio.sleep(600)


@outlast.task
async def stall(calls: int) -> None:
    for turn in range(calls):
        await reply(turn)
    await wait_to_be_killed()


Path(f"{os.getpid()}.loaded").touch()
