"""Durable waits: for a time, a signal or a person."""

import asyncio
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar, overload

from outlast.runtime.calls.current import in_run, required_frame
from outlast.runtime.calls.decorators import wait_for
from outlast.runtime.concurrency.waiting import blocking
from outlast.runtime.declaring.arguments import as_seconds, checked_name
from outlast.runtime.declaring.definition import Definition
from outlast.runtime.declaring.function import Function
from outlast.runtime.encoding.function_codecs import codecs_of
from outlast.runtime.scheduling.invocation import Wait
from outlast.state.codec import Codec, codec_for
from outlast.state.entries import ANSWER
from outlast.state.errors import UsageError
from outlast.state.schemas import TEXT, schema_of

T = TypeVar("T")

Seconds = float | timedelta

LONGEST_S = 1000 * 365 * 86_400.0


def wait_definition(name: str, signature: Callable[..., Any], returns: Codec) -> Definition:
    """Declares a wait. The parameters of `signature` identify its calls, and it never runs."""
    function = Function(signature, name)
    codecs_of(function).returns = returns
    return Definition(function, waits=True)


# A sleep goes by its order: its length is often drawn at random, or worked out from the clock.
_SLEEP = wait_definition("sleep", lambda: None, codec_for(None))
_APPROVAL = wait_definition("approval", lambda question: None, codec_for(bool))
_QUESTION = wait_definition("question", lambda place: None, codec_for(Any))


async def answer_to(place: str, question: str) -> Any:
    """A question that is known by its place, and takes any value."""
    return await wait_for(Wait(question=question, schema={}), _QUESTION, place)


async def message_in_answer_to(question: str) -> Any:
    """A question that the next message answers too. It is recorded as `receive("message")` is."""
    wait = Wait(signal=ANSWER, question=question, schema=TEXT)
    return await wait_for(wait, _receiving(codec_for(Any)), ANSWER)


async def sleep(seconds: Seconds) -> None:
    """Waits, across crashes and deploys. A long wait holds no worker."""
    if in_run():
        await wait_for(Wait(_seconds(seconds)), _SLEEP)
    elif blocking.get():
        time.sleep(_seconds(seconds))
    else:
        await asyncio.sleep(_seconds(seconds))


async def approval(question: str, timeout: Seconds | None = None) -> bool:
    """Waits for a person. True if they grant it, and false if they deny it or time runs out."""
    required_frame("approval()")
    wait = Wait(None if timeout is None else _seconds(timeout), question=str(question))
    return bool(await wait_for(wait, _APPROVAL, wait.question))


@overload
async def ask(question: str, *, timeout: Seconds | None = None) -> str: ...
@overload
async def ask(question: str, type: type[T], timeout: Seconds | None = None) -> T: ...
@overload
async def ask(question: str, type: Any, timeout: Seconds | None = None) -> Any: ...
async def ask(question: str, type: Any = str, timeout: Seconds | None = None) -> Any:
    """Waits for a person's answer, which must fit `type`. Raises `TimeoutError`."""
    required_frame("ask()")
    returns, seconds = codec_for(type), None if timeout is None else _seconds(timeout)
    wait = Wait(seconds, question=str(question), schema=schema_of(returns))
    definition = wait_definition("ask", lambda question: None, returns)
    return await wait_for(wait, definition, wait.question)


@overload
async def receive(name: str, type: type[T], timeout: Seconds | None = None) -> T: ...
@overload
async def receive(name: str, type: Any = ..., timeout: Seconds | None = None) -> Any: ...
async def receive(name: str, type: Any = Any, timeout: Seconds | None = None) -> Any:
    """The next signal of this name, even one sent before now. Raises `TimeoutError`."""
    required_frame("receive()")
    returns = codec_for(Any if type is None else type)
    name = checked_name("A signal's name", name)
    seconds = None if timeout is None else _seconds(timeout)
    wait = Wait(seconds, signal=name, schema=schema_of(returns) or None)
    return await wait_for(wait, _receiving(returns), name)


def _receiving(returns: Codec) -> Definition:
    return wait_definition("receive", lambda name: None, returns)


def _seconds(length: Seconds) -> float:
    seconds = float(as_seconds(length))
    if not seconds < LONGEST_S:
        raise UsageError(f"A wait is a number of seconds, up to 1,000 years, not {length!r}.")
    return max(seconds, 0.0)
