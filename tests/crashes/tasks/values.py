import asyncio
import random
import secrets

from pydantic import BaseModel

import outlast
from tests.support.outside import reach

FINISHING_ORDER = ["b0", "a0", "b1", "b2", "a1", "a2"]


def noise(size):
    return random.Random(size).randbytes(size)


@outlast.step
async def download(size) -> bytes:
    reach("download")
    return noise(size)


@outlast.task
async def keep_download(size) -> bytes:
    data = await download(size)
    reach("returned")
    return data


@outlast.step(retry=outlast.Retry(attempts=3, delay=0))
async def download_zeros(size) -> bytes:
    reach("download")
    return bytes(size)


@outlast.task
async def try_download(size):
    try:
        await download_zeros(size)
    except outlast.OutlastError as error:
        reach("refused")
        return str(error)


@outlast.step
async def echo(text: str) -> dict[str, str]:
    reach("echo")
    return {text: text}


@outlast.task
async def pass_along(text: str):
    outlast.emit("seen", text)
    echoed = await echo(text)
    state = await outlast.state()
    reach("returned")
    return [text, echoed, state.input["text"], state.values["seen"], state.goal]


class Invoice(BaseModel):
    total: int


@outlast.step
async def fetch_invoice() -> Invoice:
    reach("fetch")
    return Invoice(total=17)


@outlast.task
async def bill():
    invoice = await fetch_invoice()
    reach("returned")
    return invoice.total


@outlast.task
async def two_branches():
    """The calls have one name and match on no argument, so only order tells them apart."""
    finished = []

    @outlast.step(name="draw", match=())
    async def draw(label):
        while FINISHING_ORDER[len(finished)] != label:
            await asyncio.sleep(0.001)
        value = secrets.token_hex(4)
        reach("drew", [label, value])
        return value

    async def branch(name):
        with outlast.scope(name):
            for index in range(3):
                label = f"{name}{index}"
                finished.append([label, await draw(label)])
                reach(f"returned {label}")

    await asyncio.gather(branch("a"), branch("b"))
    return finished
