"""Every awaitable name in outlast, for `def` tasks and for code that has no event loop."""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    contextmanager,
)
from typing import Any, ParamSpec, TypeVar, cast

from outlast.runtime.builtins import children, queries, restarts, waits
from outlast.runtime.builtins.memory import Memory
from outlast.runtime.builtins.memory import memory as outlast_memory
from outlast.runtime.builtins.shell import shell as outlast_shell
from outlast.runtime.client import client
from outlast.runtime.client.handle import Handle
from outlast.runtime.concurrency.waiting import block

__all__ = [
    "approval",
    "connect",
    "continue_with",
    "memory",
    "receive",
    "shell",
    "sleep",
    "spawn",
    "state",
]

P = ParamSpec("P")
R = TypeVar("R")

Driver = Callable[[Coroutine[Any, Any, Any]], Any]

_MIRRORED = (client.Client, Handle, children.Child, Memory)


def _mirror(value: Any, drive: Driver) -> Any:
    """The same value, with whatever would be awaited in it, or from it, waited for instead."""
    if inspect.iscoroutine(value):
        return _mirror(drive(value), drive)
    if inspect.isasyncgen(value):
        return _iterate(value, drive)
    return _Mirror(value, drive) if isinstance(value, _MIRRORED) else value


class _Mirror:
    def __init__(self, target: Any, drive: Driver) -> None:
        self._target, self._drive = target, drive

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        return _waited(member, self._drive) if inspect.ismethod(member) else member

    def __repr__(self) -> str:
        return repr(self._target)


def _iterate(items: AsyncIterator[Any], drive: Driver) -> Iterator[Any]:
    async def next_item() -> Any:
        return await anext(items, items)

    while (item := drive(next_item())) is not items:
        yield item


def _waited(fn: Callable[P, Coroutine[Any, Any, R]], drive: Driver = block) -> Callable[P, R]:
    @functools.wraps(fn, updated=())
    def waited(*args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, _mirror(fn(*args, **kwargs), drive))

    return waited


def _entered(
    fn: Callable[P, AbstractAsyncContextManager[Any]],
) -> Callable[P, AbstractContextManager[Any]]:
    """For a plain `with`. One event loop serves the whole block."""

    @functools.wraps(fn, updated=())
    def entered(*args: P.args, **kwargs: P.kwargs) -> Iterator[Any]:
        with asyncio.Runner() as runner:
            stack = AsyncExitStack()
            try:
                yield _mirror(stack.enter_async_context(fn(*args, **kwargs)), runner.run)
            finally:
                runner.run(stack.aclose())

    return contextmanager(entered)


connect = _entered(client.connect)
shell = _waited(outlast_shell)
state = _waited(queries.state)
continue_with = _waited(restarts.continue_with)
sleep = _waited(waits.sleep)
receive: Callable[..., Any] = _waited(waits.receive)
approval = _waited(waits.approval)
spawn: Callable[..., Any] = _waited(children.spawn)


def memory(namespace: str) -> Any:
    """`outlast.memory`, with methods that block."""
    return _mirror(outlast_memory(namespace), block)
