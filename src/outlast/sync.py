"""Blocking forms of outlast's awaitable names, for `def` tasks and code without an event loop."""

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
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, cast

from outlast.runtime.builtins import children, queries, restarts, services, waits
from outlast.runtime.builtins.memory import Memory
from outlast.runtime.builtins.memory import memory as outlast_memory
from outlast.runtime.builtins.shell import shell as outlast_shell
from outlast.runtime.client import client
from outlast.runtime.client.handle import Handle
from outlast.runtime.concurrency.waiting import block

__all__ = [
    "approval",
    "ask",
    "connect",
    "continue_with",
    "memory",
    "receive",
    "service",
    "shell",
    "sleep",
    "spawn",
    "state",
]

P = ParamSpec("P")
R = TypeVar("R")

Driver = Callable[[Coroutine[Any, Any, Any]], Any]
"""Runs a coroutine to its end, and returns its result."""

_PROXIED = (client.Client, Handle, children.Child, Memory)


def _to_blocking(value: Any, drive: Driver) -> Any:
    """Runs a coroutine, or wraps an async iterator or an object so that using it blocks."""
    if inspect.iscoroutine(value):
        return _to_blocking(drive(value), drive)
    if inspect.isasyncgen(value):
        return _iterate(value, drive)
    return _BlockingProxy(value, drive) if isinstance(value, _PROXIED) else value


class _BlockingProxy:
    """Stands for an object with `async` methods, and offers blocking ones of the same names."""

    def __init__(self, target: Any, drive: Driver) -> None:
        self._target, self._drive = target, drive

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        if not inspect.ismethod(member):
            return member
        return functools.wraps(member, updated=())(lambda *a, **k: self._wrap(member(*a, **k)))

    def _wrap(self, value: Any) -> Any:
        return _to_blocking(value, self._drive)

    def __repr__(self) -> str:
        return repr(self._target)


def _iterate(items: AsyncIterator[Any], drive: Driver) -> Iterator[Any]:
    async def next_item() -> Any:
        return await anext(items, items)

    while (item := drive(next_item())) is not items:
        yield item


def _blocking_function(fn: Callable[P, Coroutine[Any, Any, R]]) -> Callable[P, R]:
    @functools.wraps(fn, updated=())
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, _to_blocking(fn(*args, **kwargs), block))

    return call


def _blocking_context(
    fn: Callable[P, AbstractAsyncContextManager[Any]],
) -> Callable[P, AbstractContextManager[Any]]:
    """Makes an async context manager usable in a plain `with`, on one event loop."""

    @functools.wraps(fn, updated=())
    def enter(*args: P.args, **kwargs: P.kwargs) -> Iterator[Any]:
        with asyncio.Runner() as runner:
            stack = AsyncExitStack()
            try:
                yield _to_blocking(stack.enter_async_context(fn(*args, **kwargs)), runner.run)
            finally:
                runner.run(stack.aclose())

    return contextmanager(enter)


connect = _blocking_context(client.connect)
shell = _blocking_function(outlast_shell)
state = _blocking_function(queries.state)
continue_with = _blocking_function(restarts.continue_with)
sleep = _blocking_function(waits.sleep)
receive: Callable[..., Any] = _blocking_function(waits.receive)
approval = _blocking_function(waits.approval)
ask: Callable[..., Any] = _blocking_function(waits.ask)
spawn: Callable[..., Any] = _blocking_function(children.spawn)


@dataclass(frozen=True)
class Service(services.Service):
    """`outlast.Service`, with methods that block. It is no proxy, so that it is still data."""

    def output(self) -> str:  # type: ignore[override]
        return block(super().output())

    def stop(self) -> None:  # type: ignore[override]
        block(super().stop())


@functools.wraps(services.service, updated=())
def service(*args: Any, **kwargs: Any) -> Service:
    started = block(services.service(*args, **kwargs))
    return Service(started.name, started.port)


def memory(namespace: str, embed: Any = None) -> Any:
    """`outlast.memory`, with methods that block."""
    return _to_blocking(outlast_memory(namespace, embed), block)
