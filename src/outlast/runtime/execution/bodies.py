"""Runs a user's function once, and turns whatever it does into an `Outcome`."""

import asyncio
import inspect
import logging
import os
import sys
import time
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from outlast.runtime.concurrency.waiting import Unwind, block, blocking, in_thread, off_loop, ready
from outlast.runtime.declaring.definition import Definition
from outlast.runtime.declaring.wrappers import is_async
from outlast.runtime.encoding.function_codecs import codecs_of
from outlast.runtime.scheduling.invocation import Outcome
from outlast.state.errors import BadValue, NotDone

Work = Callable[[], Any]

WARN_AFTER_S, OWN_POOL_S = 5.0, 60.0
"""How long a body's leftover threads are waited for in silence, and at all if in its own pool."""

log = logging.getLogger("outlast")


def run_blocking(definition: Definition, work: Work, is_hook: bool) -> Outcome:
    """Runs a body on its caller's thread."""
    token = blocking.set(False)
    try:
        value = work()
        if inspect.iscoroutine(value):
            value = _finish(definition, value, is_hook)
    except (Exception, asyncio.CancelledError) as error:
        return _raised(definition, error)
    finally:
        blocking.reset(token)
    return _returned(definition, value)


def _finish(definition: Definition, coroutine: Any, is_hook: bool) -> Any:
    if is_hook:
        return in_thread(partial(asyncio.run, coroutine)).result()
    if definition.function.is_async:  # One of outlast's own calls, reached through `outlast.sync`.
        return block(coroutine)
    coroutine.close()
    raise NotDone(
        f"{definition.name} returned a coroutine, which never ran. Make it `async def`. If it has "
        "a decorator, make that decorator's wrapper `async def` too."
    )


async def run_awaiting(definition: Definition, work: partial[Any], is_hook: bool) -> Outcome:
    """Runs a body in the current asyncio task."""
    limit = None if definition.timeout is None else asyncio.timeout(definition.timeout)
    if is_hook and not is_async(work.func):
        work = partial(_in_thread, work)
    try:
        if limit is None:
            value = await work()
        else:
            async with limit:
                value = await work()
    except (Exception, asyncio.CancelledError) as error:
        outcome = _raised(definition, error)
        if limit and limit.expired() and outcome.how == "raised":
            late = TimeoutError(f"{definition.name} took more than {definition.timeout} s.")
            late.__traceback__ = (error.__cause__ or error).__traceback__  # Where it had got to.
            return Outcome(error=late, how="timed out")
        return outcome
    return _returned(definition, value)


async def _in_thread(hook: Work) -> Any:
    value = await off_loop(hook)
    return await value if inspect.isawaitable(value) else value


def _returned(definition: Definition, value: Any) -> Outcome:
    try:
        return Outcome(codecs_of(definition.function).store_result(value))
    except BadValue as error:
        return Outcome(error=error, how="unstorable")


def _raised(definition: Definition, error: Exception | asyncio.CancelledError) -> Outcome:
    if isinstance(error, Unwind):
        return Outcome(how="unwound")
    if isinstance(error, asyncio.CancelledError):
        # This is the call's failure, unless the scheduler had asked for the cancellation.
        stray = RuntimeError(f"Something that {definition.name} awaited was cancelled.")
        stray.__cause__ = error
        return Outcome(error=stray, how="cancelled")
    # Running out of memory is a crash, not a failure.
    if isinstance(error, MemoryError):
        raise error
    if isinstance(error, ExceptionGroup) and error.subgroup(MemoryError):
        raise MemoryError from error
    return Outcome(error=error, how="raised")


async def wait_for_threads(
    definition: Definition, jobs: dict[Future[Any], bool], all_pools: bool
) -> bool:
    """Waits for work that a body has left in threads. Returns whether that has ended.

    Work in the default executor is always waited for. In another pool it may be meant to last.
    """
    began, warned = time.monotonic(), False
    while left := [job for job, is_default in [*jobs.items()] if is_default or all_pools]:
        waited = time.monotonic() - began
        if waited > max(OWN_POOL_S, definition.timeout or 0) and not any([*jobs.values()]):
            return False
        if waited > WARN_AFTER_S and not warned:
            warned = True
            log.warning(
                "%s has ended, and the run waits for a thread that it left.", definition.name
            )
        with suppress(asyncio.CancelledError, futures.CancelledError):
            await ready(left[0], timeout=1)
    return True


def exit_forked_child(error: BaseException) -> NoReturn:
    """Ends a child that a body forked, which must not unwind through its parent's worker."""
    code = error.code if isinstance(error, SystemExit) else 1
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code if isinstance(code, int) else int(code is not None))
