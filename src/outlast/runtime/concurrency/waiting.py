"""Lets one body of code serve `async def` and `def` callers alike.

Built-in calls are written once, as coroutines that wait only through this module. Under asyncio
they suspend. Under `block` the same waits hold the thread, so the coroutine ends in one step.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

from outlast.runtime.concurrency.threads import call_later

T = TypeVar("T")

blocking = contextvars.ContextVar("outlast_blocking", default=False)


class Unwind(asyncio.CancelledError):
    """Takes a task off its worker. Nothing is recorded, and no call starts."""


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine to its end on this thread. It may wait only through this module."""
    token = blocking.set(True)
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    finally:
        blocking.reset(token)
    coroutine.close()
    raise AssertionError("a blocking call waited on the event loop")


running_loop: Callable[[], asyncio.AbstractEventLoop | None] = asyncio._get_running_loop


def soon(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any) -> None:
    """Schedules a callback from any thread."""
    try:
        if loop is running_loop():
            loop.call_soon(callback, *args)
        else:
            loop.call_soon_threadsafe(callback, *args)
    except RuntimeError:
        pass  # The loop has closed, so nobody is waiting.


def wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


async def ready(future: Future[Any], timeout: float | None = None) -> None:
    """Returns when the future is done or time is up. Cancelling this leaves the future alone."""
    if future.done():
        return None
    timeout = timeout and min(timeout, threading.TIMEOUT_MAX / 2)
    if blocking.get():
        with suppress(TimeoutError):
            future.exception(timeout)
        return None
    loop = asyncio.get_running_loop()
    waiter: asyncio.Future[None] = asyncio.Future(loop=loop)
    future.add_done_callback(lambda _: soon(loop, wake, waiter))
    if timeout is not None:  # Not a timer of the loop's, which would count as the task's own.
        call_later(timeout, partial(soon, loop, wake, waiter))
    return await waiter


async def result_of(future: Future[T]) -> T:
    """Waits as `ready` does, and returns the future's result."""
    await ready(future)
    return future.result()


async def wait_despite_cancel(future: Future[T], hurry: Callable[[], object] = lambda: None) -> T:
    """Waits for work that cannot be dropped. A cancellation calls `hurry`, and is raised after."""
    cancelled = None
    while not future.done():
        try:
            await ready(future)
        except asyncio.CancelledError as error:
            cancelled = error
            hurry()
    if cancelled:
        raise cancelled
    return future.result()


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Runs `work` on a thread of its own, which does not keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        blocking.set(False)
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), name="outlast", daemon=True).start()
    return future


async def off_loop(work: Callable[[], T], hurry: Callable[[], object] = lambda: None) -> T:
    """Runs blocking work to its end without holding up an event loop that need not wait."""
    return work() if blocking.get() else await wait_despite_cancel(in_thread(work), hurry)
