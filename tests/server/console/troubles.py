"""Tasks that fail, or whose checkpoints are hard to read."""

import random

import outlast
from outlast.state.conversation import Message, ModelTurn, ToolCall
from outlast.state.shell import ShellResult


def price_of(item):
    return item["unit_price"]


@outlast.step(retry=outlast.Retry(attempts=2, delay=0))
async def total(item: dict, note: str) -> int:
    return price_of(item)


@outlast.task
async def bill(fails: bool = True) -> int:
    item = {"sku": "mug"} if fails else {"unit_price": 14}
    return await total(item, "Wrap it. " * 20 + "In the middle. " + "Ship it. " * 20)


@outlast.task
async def invoices() -> list[int]:
    children = [await outlast.spawn(bill(n == 2), id=str(n)) for n in range(3)]
    return [await child.result() for child in children]


@outlast.step(name="clerk.model", match=())
async def think(fails: bool) -> ModelTurn:
    if fails:
        raise ConnectionError("No credit.")
    reply = Message(role="assistant", tool_calls=[ToolCall(id="1", name="test", arguments="{}")])
    return ModelTurn(added=[Message(role="user", text="Run the tests.")], reply=reply)


@outlast.step(name="test")
async def run_tests() -> ShellResult:
    return ShellResult(exit_code=1, stdout='1 passed\n1 "failed"\n', stderr="")


@outlast.task
async def chat() -> None:
    await think(False)
    await run_tests()
    await think(True)


@outlast.step(workspace=True)
async def write() -> None:
    files = {
        "a.png": b"\0" + random.Random(1).randbytes(120_000),
        "b.lock": b"pinned\n" * 30_000,
        "mixed.txt": b"one\r\ntwo\n",
        "größe.py": b"size = 1\r\nunit = 2\r\n",
    }
    for name, content in files.items():
        (outlast.workspace() / name).write_bytes(content)


@outlast.task
async def edits() -> None:
    await write()


@outlast.step
async def page(number: int) -> str:
    return "".join(f"page {number}, line {line}\n" for line in range(60))


@outlast.task
async def pages(count: int) -> None:
    for number in range(count):
        await page(number)
    await outlast.receive("more")
    await page(count)
