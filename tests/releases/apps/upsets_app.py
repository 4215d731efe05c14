"""The same as app.py, for runs that things have happened to. Add to it, never edit it."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from app import Order, bulk, gate, note, pay
from pydantic import AfterValidator

import outlast


@outlast.step
async def dawdle() -> None:
    note("dawdle")
    await asyncio.Event().wait()


@outlast.step(workspace=True)
async def spoil() -> None:
    note("spoil")
    (outlast.workspace() / "spoilt").write_text("Half.")
    raise ValueError("Half done.")


async def find_nothing() -> str:
    raise outlast.NotDone


@outlast.effect(reconcile=find_nothing)
async def post() -> str:
    note("post")
    await gate("post")
    return "posted"


@outlast.step
async def ponder() -> str:
    return await outlast.receive("word")


@outlast.task
async def mishaps() -> str:
    with suppress(TimeoutError):
        await asyncio.wait_for(dawdle(), 0.1)
    with suppress(ValueError):
        await spoil()
    return f"{await post()} {await ponder()}"


async def release(receipt: str, seat: str) -> None:
    note(f"release {receipt}")


@outlast.effect(undo=release)
async def book(seat: str) -> str:
    note(f"book {seat}")
    return f"booked {seat}"


@outlast.task
async def trip(seat: str) -> str:
    return f"{await book(seat)} {await outlast.receive('word')}"


@outlast.task
async def tidy() -> None:
    try:
        await outlast.receive("never")
    finally:
        await pay(Order(id="tidy", cents=1))
        note(f"tidied {await outlast.receive('word')}")


@outlast.task
async def guardian() -> str:
    child = await outlast.spawn(trip("child"), id="child")
    return f"{await child.result()} {await outlast.receive('word')}"


@outlast.task
async def fickle() -> str:
    paid = await pay(Order(id="fickle", cents=1 if Path("at-first").exists() else 2))
    return f"{paid} {await outlast.receive('word')}"


@outlast.step
async def crash() -> str:
    if Path("poison").exists():
        os._exit(1)
    return "survived"


@outlast.task
async def poisoned() -> str:
    return await crash()


@outlast.effect
async def count() -> int:
    note("count")
    await gate("count")
    return 1


@outlast.task
async def stocktake() -> int:
    return await count()


@outlast.step
async def linger() -> None:
    outlast.spend(tokens=3)
    await gate("linger")


@outlast.task
async def busy() -> str:
    await linger()
    return await outlast.receive("word")


@outlast.task
async def doze() -> str:
    await gate("doze")
    return await outlast.receive("word")


@outlast.step(workspace=True)
async def stock(full: bool) -> None:
    for name, content in bulk().items():
        (outlast.workspace() / name).write_bytes(content if full else b"")


@outlast.task
async def hoard() -> str:
    await stock(True)
    await stock(False)
    return await outlast.receive("word")


def odd(number: int) -> int:
    assert number % 2
    return number


@outlast.effect
async def count_odd() -> Annotated[int, AfterValidator(odd)]:
    """No schema says that its result is odd, so `resolve` takes a result that does not fit."""
    note("count")
    await gate("count")
    return 1


@outlast.task
async def odd_stocktake() -> int:
    return await count_odd()
