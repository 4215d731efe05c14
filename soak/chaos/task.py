"""The task: each turn thinks, edits files, and changes the outside world.

No edit here is safe to run twice on the same files.
"""

import asyncio
import itertools
import json
import os
import random
import secrets
from collections.abc import Awaitable
from contextlib import closing
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import outlast
from soak.chaos import script
from soak.machine import PROCESS

WORLD, TAPES = "SOAK_WORLD", "SOAK_TAPES"
"""The variables that give the world's address, and a directory that outlives every machine."""

Answer = dict[str, Any]

_execution: ContextVar[str] = ContextVar("execution")
_taped: set[tuple[str, str, str]] = set()


def answer(call: str, **more: Any) -> Answer:
    """The receipt differs each time, so that a lost checkpoint cannot be made again unseen."""
    return {"call": call, "receipt": secrets.token_hex(8), "by": _execution.get(), **more}


def tape(run: str, call: str, receipt: str) -> None:
    if (line := (run, call, receipt)) not in _taped:
        _taped.add(line)
        with Path(os.environ[TAPES], f"{os.environ[PROCESS]}.tape").open("ab", buffering=0) as file:
            file.write(json.dumps(line).encode() + b"\n")


async def acknowledged(run: str, call: Awaitable[Answer]) -> Answer:
    """From here on, outlast has promised that the call's checkpoint is on stable storage."""
    result = await call
    tape(run, result["call"], result["receipt"])
    return result


async def ask_world(verb: str, run: str, call: str, key: str = "") -> bool:
    """It has no timeout, so a request that a partition holds up arrives late."""
    reader, writer = await asyncio.open_connection(*os.environ[WORLD].split(":"))
    with closing(writer):
        writer.write(json.dumps([verb, run, call, key, os.environ[PROCESS]]).encode() + b"\n")
        return bool(json.loads(await reader.readline()))


async def dawdle(at_most_s: float) -> None:
    """So that faults fall inside calls, on either side of their change."""
    await asyncio.sleep(random.uniform(0, at_most_s))


def read(name: str) -> bytes:
    path = outlast.workspace() / name
    return path.read_bytes() if path.exists() else b""


async def add_note(note: bytes) -> None:
    with (outlast.workspace() / script.NOTES).open("ab", buffering=0) as file:
        file.write(note[:8])
        await dawdle(0.1)  # A fault here leaves half a line.
        file.write(note[8:])


@outlast.step
async def think(run: str, turn: int) -> Answer:
    await dawdle(0.6)
    outlast.spend(turns=1)
    return answer(f"think {turn}", more=await ask_world("think", run, f"think {turn}"))


@outlast.step(workspace=True)
async def edit(turn: int) -> Answer:
    await add_note(script.note(turn, read(script.NOTES)))
    return answer(f"edit {turn}")


@outlast.step(workspace=True)
async def build(run: str, turn: int) -> Answer:
    note = script.note(turn, read(script.BULK))
    (outlast.workspace() / script.BULK).write_bytes(script.bulk(run, turn))
    await add_note(note)
    return answer(f"build {turn}")


async def send(run: str, call: str) -> Answer:
    await dawdle(0.2)
    await ask_world("send", run, call, outlast.idempotency_key())
    await dawdle(0.2)
    return answer(call)


async def look_up(run: str, call: str) -> Answer:
    if not await ask_world("find", run, call, outlast.idempotency_key()):
        raise outlast.NotDone
    return answer(call)


EFFECTS = {
    "publish": outlast.effect(send, name="publish", idempotent=True),
    "notify": outlast.effect(send, name="notify", reconcile=look_up),
    "charge": outlast.effect(send, name="charge", in_doubt="raise"),
    "ship": outlast.effect(send, name="ship"),
}


async def act(run: str, turn: int) -> None:
    name = script.effect(run, turn)
    try:
        await acknowledged(run, EFFECTS[name](run, f"{name} {turn}"))
    except outlast.InDoubt:
        tape(run, f"{name} {turn}", "InDoubt")


async def take_turn(run: str, turn: int) -> bool:
    thought = await acknowledged(run, think(run, turn))
    if script.is_bulky(run, turn):
        await acknowledged(run, build(run, turn))
    await asyncio.gather(acknowledged(run, edit(turn)), act(run, turn))
    return bool(thought["more"])


@outlast.task
async def labour(run: str) -> int:
    """Goes on until the world says that it may stop. Gives the number of its turns."""
    _execution.set(f"{os.environ[PROCESS]} {secrets.token_hex(4)}")
    children = [await outlast.spawn(labour(f"{run}/{id}"), id=id) for id in script.children(run)]
    for turns in itertools.count(1):
        if not await take_turn(run, turns - 1) and turns >= script.MIN_TURNS:
            break
    await asyncio.gather(*(child.result() for child in children))
    return turns
