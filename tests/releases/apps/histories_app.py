"""The same as app.py, for what a journal has held since 0.2.0. Add to it, never edit it."""

import asyncio
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from app import Order, gate, note, pay

import outlast


@outlast.task
async def veteran() -> list[str]:
    paid = []
    for turn in range(3):
        await outlast.receive("word")
        if not Path("old-code").exists() and outlast.patched("fee"):
            paid.append(await pay(Order(id=f"fee {turn}", cents=turn)))
    return paid


@outlast.task
async def payer() -> str:
    return await pay(Order(id="child", cents=1))


@outlast.task
async def sponsor() -> str:
    await outlast.receive("word")
    return await (await outlast.spawn(payer(), id="child")).result()


@outlast.task
async def generations(number: int = 0) -> str:
    await gate(f"generation-{number}")
    await outlast.receive("word")
    if number < 2:
        await outlast.continue_with(generations(number + 1))
    return f"{await pay(Order(id='heir', cents=2))} {await outlast.receive('note')}"


class Refund(Order):
    codes: dict[int | str, datetime]


@outlast.step
async def fetch() -> Order:
    note("fetch")
    noon = datetime(2030, 6, 1, 12, tzinfo=ZoneInfo("Europe/Oslo"))
    return Refund(id="odd", cents=3, codes={404: noon})


@outlast.step
async def draw() -> str:
    note("draw")
    return str(outlast.uuid())


@outlast.task
async def oddities() -> str:
    async def branch(name):
        return name, await draw()

    refund = await fetch()
    drawn = [await each for each in asyncio.as_completed(map(branch, "abc"))]
    await pay(Order(id=str(sorted(drawn)), cents=4))
    await outlast.receive("word")
    return f"{type(refund).__name__} {refund.codes[404].tzinfo}"


def embed(texts):
    for text in texts:
        if "kettle" in text:
            note("embed kettle")
    return [[1.0, 0.1] if "kettle" in text or "tea" in text else [0.1, 1.0] for text in texts]


@outlast.task
async def librarian() -> str:
    facts = outlast.memory("things", embed=embed)
    await facts.put("first", "a ladder")
    await facts.put("second", "a kettle")
    await outlast.receive("word")
    return (await facts.search("tea", 1))[0].value


@outlast.step
async def unwelcome() -> str:
    note("unwelcome")
    return "let in"


@outlast.task
async def refused() -> str:
    return await unwelcome()
