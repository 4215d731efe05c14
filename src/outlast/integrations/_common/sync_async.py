"""Lets one coroutine serve a framework's blocking and awaitable forms, as `invoke` and `ainvoke`.

Under `invoke` every function that it calls blocks, so it ends on its first step.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar, cast

T = TypeVar("T")


async def maybe_await(value: T | Awaitable[T]) -> T:
    """Awaits `value` if it is awaitable, and otherwise returns it."""
    return await value if inspect.isawaitable(value) else value


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends, and returns its result."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    coroutine.close()
    raise AssertionError("a blocking call waited on the event loop")


def blocking_if(fn: Callable[..., Coroutine[Any, Any, T]], *, blocks: bool) -> Callable[..., Any]:
    """Returns `fn`, or if it `blocks` a `def` function with the same name and annotations."""
    if not blocks:
        return fn

    @functools.wraps(fn)
    def blocked(*args: Any, **kwargs: Any) -> T:
        return run_blocking(fn(*args, **kwargs))

    # It is known to block, so no step needs to read its source in the middle of a run.
    del blocked.__wrapped__
    return blocked
