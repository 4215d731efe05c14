"""Writes 1 MB of files, then edits one for ever. Each worker notes when its first edit begins."""

import asyncio
import os
import time
from pathlib import Path

import outlast

NOTE = Path(f"{os.getpid()}.began").absolute()


@outlast.step(workspace=True)
async def fill() -> None:
    for number in range(200):
        (outlast.workspace() / f"{number}.bin").write_bytes(os.urandom(5000))


@outlast.step(workspace=True)
async def edit(turn: int) -> None:
    if not NOTE.exists():
        NOTE.write_text(str(time.time()))
    (outlast.workspace() / "turn").write_text(str(turn))
    await asyncio.sleep(0.05)


@outlast.task
async def ticks() -> None:
    await fill()
    for turn in range(10**6):
        await edit(turn)
