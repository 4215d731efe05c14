"""An agent's loop: each turn is a 500 B model step in prose and a 2 KB tool step in source code."""

import inspect
import pydoc_data.topics
import typing

import outlast

PROSE = "".join(pydoc_data.topics.topics.values())
SOURCE = inspect.getsource(typing) + inspect.getsource(inspect)


def text_of(step: int) -> str:
    corpus, size = (SOURCE, 2000) if step % 2 else (PROSE, 500)
    start = step * 1009 % (len(corpus) - size)
    return corpus[start : start + size]


@outlast.step
async def model(step: int, message: str) -> str:
    return text_of(step)


@outlast.step
async def tool(step: int, message: str) -> str:
    return text_of(step)


@outlast.task
async def turns(steps: int) -> None:
    message = ""
    for step in range(steps):
        message = await (tool if step % 2 else model)(step, message)
