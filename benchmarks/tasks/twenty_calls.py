"""Ten steps, five workspace steps and five effects, none of which takes any time."""

import contextlib
import os
import tempfile
from pathlib import Path

import outlast


@contextlib.contextmanager
def world():
    with tempfile.TemporaryDirectory() as directory:
        os.environ["BANK"] = directory
        yield lambda: [path.read_text() for path in Path(directory).iterdir()]


@outlast.step
async def think(about: int) -> int:
    return about + 1


@outlast.step(workspace=True)
async def note(number: int) -> None:
    with (outlast.workspace() / "notes").open("a") as notes:
        notes.write(f"{number}\n")


@outlast.effect(idempotent=True)
async def pay(amount: int) -> None:
    Path(os.environ["BANK"], outlast.idempotency_key()).write_text(str(amount))


@outlast.task
async def work() -> int:
    number = 0
    for _ in range(5):
        number = await think(number)
        await note(number)
        number = await think(number)
        await pay(number)
    return number
