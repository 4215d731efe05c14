"""Runs a user's function for one attempt, and sees it all the way out."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from outlast.runtime.calls.context import Frame, inside
from outlast.runtime.calls.invocation import Cancelled, Invocation
from outlast.runtime.concurrency.loops import watch_threads
from outlast.runtime.concurrency.waiting import (
    Unwind,
    blocking,
    in_thread,
    off_loop,
    ready,
    result_of,
)
from outlast.runtime.declaring import retry
from outlast.runtime.declaring.function import is_async
from outlast.state.entries import Retrying
from outlast.state.errors import NotDone


@dataclass(slots=True)
class Attempt:
    value: Any = None
    error: Exception | None = None
    timed_out: bool = False
    resolved: bool = False
    """It was stopped because a person has settled the call."""


async def attempt(invocation: Invocation, hook: Callable[..., Any] | None = None) -> Attempt:
    """When this returns or raises, neither the body nor any call inside it is still running."""
    execution, call = invocation.execution, invocation.call
    frame = Frame(execution, invocation, hook is not None)
    if invocation.notes or invocation.riders or invocation.staged:
        invocation.notes, invocation.riders, invocation.staged = {}, [], None
    if call and call.children and not hook:
        with execution.monitor.lock:
            execution.unasked.enter(call)
    if execution.unwinding:
        raise Unwind
    fn = hook or execution.probe.body(invocation)
    run = _call_blocking if invocation.blocking else _call_awaiting
    try:
        with inside(frame):
            if execution.trace and not invocation.definition.query:
                work = partial(run, invocation, fn, bool(hook))
                outcome = await execution.trace.attempt(invocation, work, bool(hook))
            else:
                outcome = await run(invocation, fn, hook is not None)
    finally:
        frame.closed = True
        if invocation.children or frame.threads or (invocation.call and invocation.call.children):
            await _close(frame, invocation)
    if not hook:
        execution.probe.reach(invocation, "after-body")
    return outcome


async def _call_blocking(invocation: Invocation, fn: Callable[..., Any], is_hook: bool) -> Attempt:
    work = partial(fn, *invocation.args, **invocation.kwargs)
    try:
        if invocation.definition.function.is_async and not is_hook:
            # One of outlast's own calls, reached through `outlast.sync`.
            return Attempt(await work())
        return Attempt(await _value_of(invocation, work, is_hook))
    except asyncio.CancelledError as error:
        if invocation.cancel_requested and not isinstance(error, Unwind):
            raise Cancelled from None
        raise
    except Exception as error:
        return _failed(error)


async def _value_of(invocation: Invocation, work: partial[Any], is_hook: bool) -> Any:
    token = blocking.set(False)
    try:
        value = work()
    finally:
        blocking.reset(token)
    if not inspect.iscoroutine(value):
        return value
    if is_hook:
        return await result_of(in_thread(partial(asyncio.run, value)))
    value.close()
    raise NotDone(
        f"{invocation.definition.name} returned a coroutine, which never ran. Make it `async def`."
    )


async def _call_awaiting(invocation: Invocation, fn: Callable[..., Any], is_hook: bool) -> Attempt:
    assert invocation.loop
    watch_threads(invocation.loop)
    task = invocation.interruptible = asyncio.current_task(invocation.loop)
    timeout, limit = invocation.definition.timeout, None
    if is_hook and not is_async(fn):
        fn = partial(_in_thread, fn)
    try:
        if timeout is None:
            return Attempt(await fn(*invocation.args, **invocation.kwargs))
        async with (limit := asyncio.timeout(timeout)):
            return Attempt(await fn(*invocation.args, **invocation.kwargs))
    except asyncio.CancelledError as error:
        return _interrupted(invocation, task, error)
    except Exception as error:
        if not (limit and limit.expired()) or isinstance(error, MemoryError):
            return _failed(error)
        late = TimeoutError(f"{invocation.definition.name} took more than {timeout} s.")
        return Attempt(error=late, timed_out=True)
    finally:
        invocation.interruptible = None


def _failed(error: Exception) -> Attempt:
    """Running out of memory is a crash, not a failure."""
    if isinstance(error, MemoryError):
        raise error
    if isinstance(error, ExceptionGroup) and error.subgroup(MemoryError):
        raise MemoryError from error
    return Attempt(error=error)


def _interrupted(
    invocation: Invocation, task: asyncio.Task[Any] | None, error: asyncio.CancelledError
) -> Attempt:
    if invocation.execution.unwinding or isinstance(error, Unwind):
        raise Unwind from None
    if invocation.cancel_requested and invocation.cancellable:
        raise Cancelled from None
    if task and invocation.call and invocation.call.resolution and invocation.cancellable:
        task.uncancel()
        return Attempt(resolved=True)
    if invocation.execution.ending or (task and task.cancelling()):
        raise error
    stray = RuntimeError(f"Something that {invocation.definition.name} awaited was cancelled.")
    stray.__cause__ = error
    return Attempt(error=stray)


async def _in_thread(hook: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    value = await off_loop(partial(hook, *args, **kwargs))
    return await value if inspect.isawaitable(value) else value


async def _close(frame: Frame, invocation: Invocation) -> None:
    execution = invocation.execution
    with execution.monitor.lock:
        for child in list(invocation.children):
            child.cancel()
    if invocation.children:
        await execution.monitor.until(invocation, lambda: not invocation.children)
    for thread in list(frame.threads):
        await ready(thread)
    if invocation.call and invocation.call.children:
        with execution.monitor.lock:
            execution.unasked.leave(invocation.call)


async def retry_or_fail(invocation: Invocation, error: Exception, **meta: Any) -> None:
    wait = retry.wait_after(invocation.definition.retry, invocation.attempt, error)
    if wait is None or (invocation.cancel_requested and invocation.cancellable):
        await invocation.fail(error, **meta)
    else:
        await retry_in(invocation, wait, error, **meta)


async def retry_in(invocation: Invocation, wait: float, error: Exception, **meta: Any) -> None:
    invocation.running_since = None
    await invocation.commit(
        Retrying,
        attempt=invocation.attempt,
        at=invocation.execution.store.now() + wait,
        rule=retry.as_data(invocation.definition.retry),
        **invocation.blamed(error),
        **meta,
    )
    invocation.announced = False
