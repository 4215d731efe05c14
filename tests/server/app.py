"""The tasks that the tests' servers load."""

import asyncio
import os
import time
from pathlib import Path
from typing import Any

import outlast
from outlast.state.conversation import Message, ModelTurn

PAGE = b"<script>alert(1)</script>\n"


@outlast.step
async def same(value: Any) -> Any:
    return value


@outlast.step(workspace=True)
async def write(name: str, text: str) -> None:
    (outlast.workspace() / name).write_text(text)


@outlast.step(workspace=True)
async def furnish() -> None:
    top = outlast.workspace()
    (top / "site").mkdir()
    (top / "site" / 'a "b"\r\n.html').write_bytes(PAGE)
    (top / os.fsdecode(b"caf\xe9")).write_bytes(b"\xff\x00")
    (top / "large").write_bytes(bytes(range(256)) * 12_000)
    (top / "shortcut").symlink_to("site")
    (top / "outside").symlink_to(__file__)


@outlast.step
async def model(text: str) -> ModelTurn:
    outlast.spend(usd=1)
    asked, reply = Message(role="user", text=text), Message(role="assistant", text=text.upper())
    return ModelTurn(added=[asked], reply=reply)


@outlast.effect(timeout=0.01)
async def mail(to: str) -> str | None:
    await asyncio.Event().wait()


@outlast.step
async def until_there(name: str) -> None:
    while not Path(name).exists():
        await asyncio.sleep(0.01)


@outlast.step
def hold_the_loop() -> None:
    Path("held").touch()
    while Path("held").exists():
        time.sleep(0.01)


@outlast.task
async def echo(value: Any = None) -> Any:
    outlast.emit("seen", value)
    return await same(value)


@outlast.task
async def listen(name: str = "word", times: int = 1) -> list[Any]:
    return [await outlast.receive(name) for _ in range(times)]


@outlast.task
async def review(timeout: float | None = None) -> bool:
    await write("reply.txt", "draft\n")
    await write("reply.txt", "final\n")
    granted = await outlast.approval("Send it?", timeout=timeout)
    await outlast.receive("finish")
    return bool(granted)


@outlast.task
async def busy_review(gate: str) -> None:
    await asyncio.gather(outlast.approval("Go on?"), until_there(gate))


@outlast.task
async def curious() -> None:
    outlast.emit("question", "Which one?")
    await outlast.receive("message")
    await same("answered")
    await outlast.receive("message")


@outlast.task
async def doubtful() -> str | None:
    return await mail("ann")


@outlast.task
async def chat() -> None:
    await model("one")
    await model("two")


@outlast.task
async def build() -> None:
    await furnish()


@outlast.task
async def family() -> Any:
    return await (await outlast.spawn(echo("kin"), id="child")).result()


@outlast.task
async def guardian() -> Any:
    return await (await outlast.spawn(listen(), id="child")).result()


@outlast.task
async def blocking() -> None:
    hold_the_loop()


@outlast.task
async def haggle(rounds: int = 2) -> int:
    amount = await outlast.ask("How much?", type=int)
    if rounds > 1:
        await outlast.continue_with(haggle(rounds - 1))
    return amount
