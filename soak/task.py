"""The task: each turn plans, reads, edits beside a review, builds, and tells the outside world.

No edit or command here is safe to run twice on the same files.
"""

import asyncio
import secrets
import shlex
from collections.abc import Awaitable

from pydantic import BaseModel

import outlast
from soak import outside, script
from soak.outside import Delivery, Mark

LATENCY_S = 0.002
"""Long enough for some stops to fall inside a call, on either side of its change."""


class Answer(BaseModel):
    call: str
    text: str
    receipt: str
    """Differs each time that a body runs, so a lost checkpoint cannot be made again unseen."""


def answer(call: str, text: str = "") -> Answer:
    return Answer(call=call, text=text, receipt=secrets.token_hex(8))


def begin(name: str, turn: int) -> str:
    call = f"{name} {turn}"
    outside.mark(Mark("began", call))
    return call


async def acknowledged(call: Awaitable[Answer]) -> str:
    """From here on, outlast has promised that the call's checkpoint is on stable storage."""
    result = await call
    outside.mark(Mark("acknowledged", result.call, result.receipt))
    return result.text


@outlast.step(match=("turn",))
async def plan(turn: int, seed: int, paths: list[str]) -> Answer:
    call = begin("plan", turn)
    await asyncio.sleep(LATENCY_S)
    return answer(call, script.choose(seed, turn, paths))


@outlast.step
async def review(turn: int, change: str) -> Answer:
    call = begin("review", turn)
    await asyncio.sleep(LATENCY_S)
    return answer(call, f"{len(change.splitlines())} lines added.")


@outlast.step(workspace=True)
async def measure(turn: int, path: str) -> Answer:
    call = begin("measure", turn)
    return answer(call, str((outlast.workspace() / path).read_bytes().count(b"\n")))


@outlast.step(workspace=True)
async def edit(turn: int, path: str, change: str) -> Answer:
    call, target = begin("edit", turn), outlast.workspace() / path
    content = target.read_bytes() + change.encode()
    with target.open("wb", buffering=0) as file:
        file.write(content[: len(content) // 2])
        await asyncio.sleep(LATENCY_S)  # A stop here leaves half a file.
        file.write(content[len(content) // 2 :])
    return answer(call)


@outlast.step(workspace=True)
async def build(turn: int, path: str) -> Answer:
    call = begin("build", turn)  # The command could not: its sandbox hides the record.
    result = await outlast.shell(f"sha256sum {shlex.quote(path)} >> {script.BUILD_LOG}")
    if result.exit_code:
        raise RuntimeError(f"The build failed: {result.stderr}")
    return answer(call)


async def send(call: str, *, drops_repeats: bool) -> Answer:
    key = outlast.idempotency_key()
    await asyncio.sleep(LATENCY_S)
    if not (drops_repeats and outside.has_arrived(key)):
        outside.deliver(Delivery(call, key))
    await asyncio.sleep(LATENCY_S)
    return answer(call)


@outlast.effect(idempotent=True)
async def publish(turn: int, summary: str) -> Answer:
    return await send(begin("publish", turn), drops_repeats=True)


async def find_notice(turn: int, summary: str) -> Answer:
    if not outside.has_arrived(outlast.idempotency_key()):
        raise outlast.NotDone
    return answer(f"notify {turn}")


@outlast.effect(reconcile=find_notice)
async def notify(turn: int, summary: str) -> Answer:
    return await send(begin("notify", turn), drops_repeats=False)


@outlast.task
async def engineer(seed: int, turns: int, paths: list[str]) -> None:
    for turn in range(turns):
        path = await acknowledged(plan(turn, seed, paths))
        change = script.addition(turn, int(await acknowledged(measure(turn, path))))
        _, summary = await asyncio.gather(
            acknowledged(edit(turn, path, change)), acknowledged(review(turn, change))
        )
        await acknowledged(build(turn, path))
        await acknowledged((notify if turn % 2 else publish)(turn, summary))
