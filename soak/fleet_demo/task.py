"""The demo's run: it edits files and pays. On its first machine it stalls at the worst moment."""

import asyncio
import os
import random
from pathlib import Path

import outlast
from soak.machine import PROCESS

OUTSIDE = "DEMO_OUTSIDE"
"""The variable that names a directory which is on none of the machines."""
SCAN = random.Random(0).randbytes(2_000_000)
STAGES = ("checked", "approved", "paid", "filed")


def lines(name: str) -> list[list[str]]:
    path = Path(os.environ[OUTSIDE], name)
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def _add(name: str, word: str) -> None:
    with Path(os.environ[OUTSIDE], name).open("a") as file:
        file.write(f"{os.environ[PROCESS]} {word}\n")


@outlast.step(workspace=True)
async def download() -> None:
    _add("steps", "download")
    (outlast.workspace() / "invoice.scan").write_bytes(SCAN)


@outlast.step(workspace=True)
async def note(stage: str) -> None:
    _add("steps", stage)
    with (outlast.workspace() / "notes.txt").open("a") as file:
        file.write(f"{stage}\n")


async def find_payment(amount: int) -> str:
    if any(key == outlast.idempotency_key() for _, key in lines("bank")):
        return "paid"
    raise outlast.NotDone


@outlast.effect(reconcile=find_payment)
async def pay(amount: int) -> str:
    """This bank pays as often as it is asked, whatever the key."""
    _add("bank", outlast.idempotency_key())
    if len(lines("bank")) == 1:
        await asyncio.Event().wait()  # The money has gone, and the reply never comes.
    return "paid"


@outlast.task
async def settle(amount: int) -> None:
    await download()
    await note("checked")
    await note("approved")
    await note(await pay(amount))
    await note("filed")
