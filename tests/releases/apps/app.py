"""A program that made the fixtures. It must keep working as it stands: add to it, never edit it.

It notes each body that runs in the file `trace`, and stops at a gate while `gate-NAME` exists.
"""

import asyncio
import random
from pathlib import Path

from pydantic import BaseModel

import outlast


class Order(BaseModel):
    id: str
    cents: int


def note(words):
    with open("trace", "a") as trace:
        print(words, file=trace)


async def gate(name):
    if Path(f"gate-{name}").exists():
        Path(f"at-{name}").touch()
        await asyncio.Event().wait()


def bulk():
    """Too much for rows, so it is in a pack. The pieces are alike, so the fixture stays small."""
    noise = random.Random(0).randbytes(5000)
    pieces = b"".join(b"%d" % number + noise for number in range(40))
    return {f"bulk-{number}": b"%d" % number + noise for number in range(55)} | {"long": pieces}


@outlast.step
async def look_up(id: str) -> Order:
    note(f"look_up {id}")
    outlast.spend(usd=0.25)
    return Order(id=id, cents=1400)


@outlast.step
def refuse(id: str) -> None:
    note(f"refuse {id}")
    raise KeyError(id)


@outlast.step(workspace=True)
async def write(order: Order) -> None:
    note(f"write {order.id}")
    (folder := outlast.workspace() / "café").mkdir()
    (folder / "order.txt").write_text(order.id)
    (folder / "link").symlink_to("order.txt")
    for name, content in bulk().items() if order.id == "done" else ():
        (folder / name).write_bytes(content)


@outlast.effect
async def pay(order: Order) -> str:
    note(f"pay {order.id}")
    await gate(f"pay-{order.id}")
    return f"paid {order.cents}"


@outlast.step(workspace=True)
async def read(id: str) -> str:
    await gate(f"read-{id}")
    if Path(f"break-{id}").exists():
        raise ValueError("Not today.")
    return (outlast.workspace() / "café/link").read_text()


@outlast.task
async def settle(id: str, asks: bool = False) -> str:
    with outlast.scope("twice"):
        order, _ = await look_up(id), await look_up(id)
    try:
        refuse(id)
    except KeyError:
        outlast.emit("phase", "refused")
    await write(order)
    await outlast.memory("orders").put(id, "a broken mug")
    paid = await pay(order)
    if asks and not await outlast.approval(f"Close {id}?"):
        return "denied"
    return f"{await read(id)}: {paid}"


@outlast.task
async def parent(round: int = 1) -> str:
    if round == 1:
        await outlast.continue_with(parent(2))
    child = await outlast.spawn(settle("child", asks=True), id="child")
    return f"{await outlast.receive('word')} {await child.result()}"


@outlast.step(retry=outlast.Retry(attempts=2, delay=0))
async def flaky() -> None:
    if not (tried := Path("tried")).exists():
        tried.touch()
        raise ConnectionError


@outlast.effect(idempotent=True)
async def keyed() -> str:
    note("keyed")
    await gate("keyed")
    return outlast.idempotency_key()


@outlast.task
async def sundries() -> str:
    await flaky()
    await outlast.sleep(0.01)
    await outlast.shell(f"echo {outlast.now():%Y} {outlast.uuid()} > made")
    return f"{await keyed()} {await outlast.receive('early')}"
