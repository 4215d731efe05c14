"""The tasks that the command line's tests run. Files in the current directory steer them."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
import zlib
from datetime import date
from pathlib import Path

from pydantic import BaseModel

import outlast
from outlast.state.errors import UsageError


def note(what):
    with open("calls.txt", "a") as calls:
        print(what, file=calls)


@outlast.step
async def square(n: int) -> int:
    note(n)
    if n == 2 and Path("broken").exists():
        raise ValueError("two is broken")
    outlast.spend(usd=1)
    return n * n


@outlast.task
async def squares(count: int = 3) -> int:
    return sum([await square(n) for n in range(count)])


@outlast.step
async def same(value):
    return value


@outlast.task
async def echo(value):
    outlast.emit("done", value)
    return await same(value)


@outlast.task
async def complain(text: str):
    raise RuntimeError(text)


class Invoice(BaseModel):
    due: date
    cents: int


@outlast.task
def doubled(invoice: Invoice) -> Invoice:
    print("from print")
    subprocess.run(["echo", "from a child"], check=True)
    return Invoice(due=invoice.due, cents=2 * invoice.cents)


@outlast.step(workspace=True)
async def write(path: str, text: str) -> None:
    (outlast.workspace() / path).write_text(text)


@outlast.task
async def edit(text: str = "two\n") -> str:
    await write("old.txt", "one\n")
    await write("new.txt", text)
    return "edited"


@outlast.effect
async def send(to: str) -> str:
    note("sent")
    if Path("crash").exists():
        Path("crash").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return "receipt"


@outlast.task
async def mail() -> str:
    await square(1)
    return await send("ann")


@outlast.step
def hold() -> None:
    note("holding")
    while not Path("go").exists():
        time.sleep(0.01)


@outlast.task
async def held() -> str:
    await square(1)
    hold()  # On the event loop's own thread.
    return "let go"


@outlast.step
async def hang() -> None:
    note("holding")
    await asyncio.to_thread(threading.Event().wait)


@outlast.task
async def hung() -> None:
    await hang()


@outlast.step(retry=outlast.Retry(attempts=2, delay=0))
async def flaky() -> None:
    if not Path("calls.txt").exists():
        note("flaky")
        raise ConnectionError("try later")


@outlast.task
async def retried() -> None:
    await flaky()


@outlast.task
async def unstorable():
    return threading.Lock()


@outlast.task
async def misused():
    raise UsageError("Raised inside the task.")


@outlast.task
async def leaves():
    sys.exit(0)


@outlast.step
async def noise(n: int) -> bytes:
    note(n)
    return os.urandom(500_000)


@outlast.task
async def bulky() -> int:
    return sum([len(await noise(n)) for n in range(6)])


@outlast.step(workspace=True)
def checksum() -> int:
    return zlib.crc32((outlast.workspace() / "data").read_bytes())


@outlast.step(workspace=True)
def crowd_out(ballast: str) -> None:
    """Fails, after giving the room that its rollback needs to a file outside the workspace."""
    (outlast.workspace() / "data").rename(ballast)
    raise ValueError("crowded out")


@outlast.task
async def reads_data(ballast: str | None = None) -> int:
    if ballast:
        with contextlib.suppress(ValueError):
            await crowd_out(ballast)
    return checksum()
