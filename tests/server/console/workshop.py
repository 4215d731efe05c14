"""The tasks that a run's page is tested on. Files in the server's directory steer them."""

import asyncio
from pathlib import Path

import outlast

bench = outlast.Limit("bench", concurrency=1)


async def until(name):
    while not Path(name).exists():
        await asyncio.sleep(0.02)


@outlast.step
async def part(number: int) -> int:
    return number


@outlast.step
async def batch(first: int, calls: int, gate: str) -> str:
    for number in range(first, first + calls):
        await part(number)
    await until(gate)
    return f"made {calls}"


@outlast.task
async def make(calls: int, gates: list[str]) -> None:
    for place, gate in enumerate(gates):
        await batch(place * calls, calls, gate)


@outlast.step
async def charge() -> None:
    outlast.spend(usd=1.5, tokens=20, widgets=3, volts=4)


@outlast.task(limit=bench)
async def buy() -> None:
    await charge()
    await outlast.approval("Buy it?")


@outlast.task
async def build() -> None:
    await outlast.service("watcher", "sleep 600")
    await outlast.shell("echo '<b>compiling'; sleep 600")


@outlast.task
async def check() -> None:
    await outlast.shell("echo one; echo broken >&2; exit 3")


@outlast.task
async def shifts(left: int) -> None:
    await part(left)
    if left:
        await outlast.continue_with(shifts(left - 1))
