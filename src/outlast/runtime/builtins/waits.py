"""Durable waits: for a time, a signal or a person."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from datetime import timedelta
from typing import Any, TypeVar, overload

from outlast.runtime.calls.admission import admit, clear, rest
from outlast.runtime.calls.by_hand import settle_by_hand
from outlast.runtime.calls.context import in_run, required_frame
from outlast.runtime.calls.decorators import wrap
from outlast.runtime.calls.invocation import Invocation
from outlast.runtime.concurrency.waiting import blocking
from outlast.runtime.declaring.definition import Definition
from outlast.runtime.declaring.function import Function, checked_name
from outlast.state.codec import Codec, codec_for
from outlast.state.data import thaw
from outlast.state.entries import Signal, SignalRef, WaitBegan, WaitFor
from outlast.state.errors import BadValue, UsageError

T = TypeVar("T")

Seconds = float | timedelta

LONGEST_S = 1000 * 365 * 86_400.0


class Wait(Invocation):
    """Its one argument says what it waits for; a second, `timeout`, for how long."""

    @abstractmethod
    async def collect(self) -> bool:
        """Commits a record, if what it waits for has come."""

    async def expire(self) -> None:
        raise AssertionError("this wait has no timeout")

    def has_news(self) -> bool:
        """Whether `collect` is worth another try. Called with the monitor's lock held."""
        return False

    def describe(self) -> dict[str, Any]:
        return {}

    def look_again_at(self) -> float | None:
        return None

    async def perform(self) -> None:
        await clear(self)
        while self.record is None:
            await admit(self, costs=False, runs_a_body=False)
            if await settle_by_hand(self) or await self.collect():
                continue
            call, now = self.call, self.execution.store.now()
            until = call.wait.until if call and call.wait else self._until(now)
            if until is not None and now >= until:
                await self.expire()
            elif call is None or call.wait is None or call.accepted or call.record:
                await self.commit(WaitBegan, wait=WaitFor(until, **self.describe()))
            else:
                times = [time for time in (until, self.look_again_at()) if time is not None]
                await rest(self, self.has_news, min(times, default=None))

    def _until(self, now: float) -> float | None:
        timeout: float | None = self.named.get("timeout")
        return None if timeout is None else now + timeout

    async def give(self, value: Any, **meta: Any) -> None:
        await self.succeed(self.definition.function.store_result(value), **meta)


class _Sleep(Wait):
    def _until(self, now: float) -> float:
        return now + float(self.named["seconds"])

    async def collect(self) -> bool:
        return False

    async def expire(self) -> None:
        await self.give(None)


class _Approval(Wait):
    """The answer comes as a verdict on the call."""

    def describe(self) -> dict[str, Any]:
        return {"question": self.named["question"]}

    async def collect(self) -> bool:
        return False

    async def expire(self) -> None:
        await self.give(False)


class _Receive(Wait):
    def describe(self) -> dict[str, Any]:
        return {"signal": self.named["name"]}

    def has_news(self) -> bool:
        return self._next() is not None

    def _next(self) -> Signal | None:
        return self.execution.history.signals.next(self.named["name"])

    async def collect(self) -> bool:
        if self.named["timeout"] == 0:
            await self.execution.catch_up()  # A poll must see whatever was sent before it.
        # Chosen and recorded under one lock, so that no two calls get the same signal.
        with self.execution.monitor.lock:
            if self.execution.ending or not (signal := self._next()):
                return self.execution.ending is not None
            committing = self._consume(signal)
        await committing
        return True

    def _consume(self, signal: Signal) -> Awaitable[None]:
        function, meta = self.definition.function, {"signal": SignalRef(signal.name, signal.seq)}
        try:
            result = function.store_result(function.returns.decode(thaw(signal.value)))
        except BadValue as error:
            misfit = BadValue(f"The signal {signal.name!r} cannot be received: {error}.")
            return self.fail(misfit, **meta)
        return self.succeed(result, None, **meta)

    async def expire(self) -> None:
        name = self.named["name"]
        await self.fail(TimeoutError(f"No signal {name!r} came in time."), missed=name)


def wait_on(
    kind: type[Wait], signature: Callable[..., Any], name: str, returns: Codec | None = None
) -> Callable[..., Coroutine[Any, Any, Any]]:
    function = Function(signature, name)
    if returns:
        function.returns = returns
    # A sleep goes by its order: its length is often drawn at random, or worked out from the clock.
    match = () if kind is _Sleep else (next(iter(function.signature.parameters)),)
    return wrap(signature, Definition(function, match, waits=True, performer=kind))


async def _sleep(seconds: float) -> None: ...


async def _approval(question: str, timeout: float | None) -> bool:
    raise NotImplementedError


async def _question(place: str, question: str) -> Any: ...


async def _receive(name: str, timeout: float | None) -> Any: ...


_SLEEP = wait_on(_Sleep, _sleep, "sleep")
_APPROVAL = wait_on(_Approval, _approval, "approval")
answer_to = wait_on(_Approval, _question, "question")
"""An approval that is known by its place, and that `resolve --done` may answer with any value."""


async def sleep(seconds: Seconds) -> None:
    """Waits, across crashes and deploys. A long wait holds no worker."""
    if in_run():
        await _SLEEP(_seconds(seconds))
    elif blocking.get():
        time.sleep(_seconds(seconds))
    else:
        await asyncio.sleep(_seconds(seconds))


async def approval(question: str, timeout: Seconds | None = None) -> bool:
    """Waits for a person. True if they grant it, and false if they deny it or time runs out."""
    required_frame("approval()")
    return bool(await _APPROVAL(str(question), None if timeout is None else _seconds(timeout)))


@overload
async def receive(name: str, type: type[T], timeout: Seconds | None = None) -> T: ...
@overload
async def receive(name: str, type: Any = ..., timeout: Seconds | None = None) -> Any: ...
async def receive(name: str, type: Any = Any, timeout: Seconds | None = None) -> Any:
    """The next signal of this name, even one sent before now. Raises `TimeoutError`."""
    required_frame("receive()")
    wait = wait_on(_Receive, _receive, "receive", codec_for(Any if type is None else type))
    name = checked_name("A signal's name", name)
    return await wait(name, None if timeout is None else _seconds(timeout))


def _seconds(length: Seconds) -> float:
    seconds = length.total_seconds() if isinstance(length, timedelta) else float(length)
    if not seconds < LONGEST_S:
        raise UsageError(f"A wait is a number of seconds, up to 1,000 years, not {length!r}.")
    return max(seconds, 0.0)
