"""Tasks that wait. Tests edit this text to make a new release of it."""

import asyncio
from pathlib import Path

from pydantic import BaseModel

import outlast

RELEASE = "first"


def note(what):
    with open("calls.txt", "a") as calls:
        print(what, file=calls)


class Price(BaseModel):
    cents: int


@outlast.step
async def quote(item: str) -> Price:
    note("quote")
    if Path("broken").exists():
        raise ValueError("no prices today")
    return Price(cents=5)


@outlast.effect(idempotent=True)
async def reserve(item: str) -> None:
    note("reserve")


@outlast.step(workspace=True)
async def label() -> None:
    note("label")
    (outlast.workspace() / "label.txt").write_text("tea")


@outlast.step
async def hold() -> None:
    note("holding")
    while not Path("go").exists():
        await asyncio.sleep(0.01)


@outlast.task
async def order() -> str:
    await quote("tea")
    await reserve("tea")
    return RELEASE if await outlast.approval("Buy tea?") else "denied"


@outlast.task
async def slow() -> str:
    await label()
    try:
        await hold()
    except asyncio.CancelledError:
        await reserve("clean-up")
        raise
    await quote("tea")
    return RELEASE


@outlast.task
async def listen():
    await quote("tea")
    try:
        return [await outlast.receive("word", timeout=3600), await outlast.receive("word")]
    finally:
        await reserve("clean-up")


@outlast.task
async def pair() -> list[bool]:
    return list(await asyncio.gather(outlast.approval("One?"), outlast.approval("Two?")))


@outlast.task
async def parent(usd: int | None = None) -> str:
    budget = None if usd is None else {"usd": usd}
    return await (await outlast.spawn(order(), id="kid", budget=budget)).result()


@outlast.task
async def curious() -> str:
    outlast.emit("question", "Which colour?")
    return await outlast.receive("message")


@outlast.task
async def haggle() -> int:
    return await outlast.ask("How much?", type=int)


@outlast.task
async def nap(seconds: float) -> str:
    await outlast.sleep(seconds)
    return "awake"
