"""asyncio's `as_completed` and `wait`, in an order that every replay repeats."""

import asyncio
import inspect
from collections.abc import Awaitable, Coroutine, Iterable
from typing import Any, Generic, Self, TypeVar

from outlast.runtime.calls.current import current_frame

T = TypeVar("T")


def as_completed(aws: Iterable[Awaitable[T]], *, timeout: float | None = None) -> "Completions[T]":
    """Starts the awaitables in the order given, and iterates over them as they finish.

    With `for`, await each item for a result. With `async for`, each is a finished task. After
    `timeout` seconds either raises `TimeoutError`, and nothing is cancelled.
    """
    return Completions(_start(aws), timeout)


async def wait_tasks(
    aws: Iterable[Awaitable[T]],
    *,
    timeout: float | None = None,
    return_when: str = asyncio.ALL_COMPLETED,
) -> tuple[list[asyncio.Future[T]], list[asyncio.Future[T]]]:
    """Waits as `asyncio.wait` does. Returns the done and the pending tasks, in the order given."""
    tasks = _start(aws)
    done, _ = await asyncio.wait(tasks, timeout=timeout, return_when=return_when)
    return [task for task in tasks if task in done], [task for task in tasks if task not in done]


def _start(aws: Iterable[Awaitable[T]]) -> list[asyncio.Future[T]]:
    if inspect.isawaitable(aws):
        raise TypeError(f"Expected a list of awaitables, not a {type(aws).__name__}.")
    frame, group = current_frame(), object()

    def start(one: Awaitable[T]) -> asyncio.Future[T]:
        if frame and inspect.iscoroutine(one):
            # As a branch it finds the records of a run that began with `asyncio.as_completed`.
            return frame.branch_context(group, one, False).run(asyncio.create_task, one)
        return asyncio.ensure_future(one)

    return [start(one) for one in dict.fromkeys(aws)]


class Completions(Generic[T]):
    def __init__(self, tasks: list[asyncio.Future[T]], timeout: float | None) -> None:
        self._tasks, self._left = tasks, len(tasks)
        self._finished: asyncio.Queue[asyncio.Future[T]] = asyncio.Queue()
        self._deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        for task in tasks:
            task.add_done_callback(self._note)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Coroutine[Any, Any, T]:
        if not self._left:
            raise StopIteration
        self._left -= 1
        return self._next_result()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> asyncio.Future[T]:
        if not self._left:
            raise StopAsyncIteration
        self._left -= 1
        return await self._next_task()

    def _note(self, task: asyncio.Future[T]) -> None:
        if self._deadline is None or task.get_loop().time() <= self._deadline:
            self._finished.put_nowait(task)

    async def _next_task(self) -> asyncio.Future[T]:
        async with asyncio.timeout_at(self._deadline):
            return await self._finished.get()

    async def _next_result(self) -> T:
        return (await self._next_task()).result()
