"""`ScratchClient`: the real runtime on a temporary store, with a clock that a test moves."""

import asyncio
import inspect
import math
import tempfile
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

from outlast.runtime.client.client import Client, open_worker
from outlast.runtime.client.handle import AT_REST, Handle
from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.concurrency.waiting import result_of
from outlast.runtime.declaring.arguments import checked_duration
from outlast.runtime.declaring.definition import Definition, definition_of
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.declaring.task import Job
from outlast.runtime.execution.execution import Caller, Execution, Probe
from outlast.runtime.requests.creation import Options
from outlast.runtime.settings import Settings
from outlast.runtime.triggers.declared import declared_set
from outlast.runtime.worker.starter import Starter
from outlast.runtime.worker.worker import Worker
from outlast.state.errors import UsageError
from outlast.store.declarations import DeclaredSet
from outlast.store.queue import Due, Offer
from outlast.sync import _BlockingProxy, _to_blocking

R = TypeVar("R")

POLL_S = 0.005
STILL_LOOKS = 3
"""Looks in a row at runs that wait in memory. A task may be between calls for one or two."""
MOST_AT_ONCE = 256


class ScratchClient:
    """A blocking client for tests, with all the methods of `outlast.Client`. Use it in `with`.

    Runs move only in `run_until_idle`, `advance`, `run` and a handle's `result`. The clock stands
    still, except in `advance`.
    """

    def __init__(self) -> None:
        with ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outlast-")))
            self._loop = stack.enter_context(_LoopThread())
            # The environment may name a real store or bucket.
            settings = Settings.load(directory / "store", directory / "work", blobs="")
            opened = AsyncExitStack()
            worker = self._loop.run(opened.enter_async_context(open_worker(settings)))
            stack.callback(lambda: self._loop.run(opened.aclose()))
            self._runner, self._client = _Runner(worker), Client(worker)
            self._loop.run(self._runner.register())
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "work":
            raise AttributeError(f"ScratchClient has no {name}. It has run_until_idle().")
        return getattr(_ScratchProxy(self._client, self), name)

    def start(self, job: Job[Any], id: str | None = None, **options: Unpack[Options]) -> Any:
        """Queues a run, and returns its handle, whose methods block."""
        handle = _ScratchProxy(self._client, self).start(job, id, **options)
        self._runner.registry.learn(job._task)
        return handle

    def run(self, job: Job[R], id: str | None = None, **options: Unpack[Options]) -> R:
        """Starts or resumes a run, and returns its result. Raises if the run has to wait."""
        handle = self.start(job, id, **options)
        if handle.state().status in ("failed", "parked"):
            handle.resume()
        result: R = handle.result()
        return result

    def run_until_idle(self) -> None:
        """Executes runs until each has ended, or waits for a time or for the test."""
        self._loop.run(self._runner.run_until(self._runner.now))

    def advance(self, time: timedelta | float) -> None:
        """Moves the clock on, and executes runs at each moment on the way at which one is due."""
        seconds = checked_duration("The argument of advance", time)
        self._loop.run(self._runner.run_until(self._runner.now + seconds))

    def mock(self, call: Callable[..., Any], fn: Callable[..., Any]) -> None:
        """Runs `fn` in place of the body of a step or an effect. The call is still recorded."""
        definition = definition_of(call)
        if definition is None or not callable(fn):
            raise UsageError(
                "mock takes a step or an effect, and a function to run in its place, such as "
                f"mock(ask_model, lambda prompt: 'yes'). It was given {call!r} and {fn!r}."
            )
        self._runner.mocks[id(definition)] = definition, _like(definition, fn)


class _ScratchProxy(_BlockingProxy):
    """A client or a handle whose methods block. No worker would end a wait for a `result`."""

    def __init__(self, target: Client | Handle[Any], scratch: ScratchClient) -> None:
        super().__init__(target, scratch._loop.run)
        self._scratch = scratch

    def _wrap(self, value: Any) -> Any:
        if inspect.iscoroutine(value):
            value = self._drive(value)
        if isinstance(value, Handle):
            return _ScratchProxy(value, self._scratch)
        return _to_blocking(value, self._drive)

    def result(self) -> Any:
        self._scratch.run_until_idle()
        if (state := self.state()).status not in AT_REST:
            waits = ", ".join(pending.name for pending in state.pending) or "a worker or a limit"
            now = datetime.fromtimestamp(self._scratch._runner.now, UTC)
            raise UsageError(
                f"Run {state.id!r} has no result at {now:%Y-%m-%d %H:%M:%S} UTC. It waits for: "
                f"{waits}. Answer it through its handle, or move the clock with advance()."
            )
        return self._drive(self._target.result())


class _Runner(Probe):
    """Executes due runs when the test asks, and owns the clock and the mocks.

    Like a `Dispatcher`, it gives runs to `Worker.advance`. A dispatcher would not do here: it moves
    runs in the background, retries by the real clock, and logs the errors that a test must see.
    """

    def __init__(self, worker: Worker) -> None:
        self.now = float(int(time.time()))
        self.registry = TaskRegistry([])
        self.mocks: dict[int, tuple[Definition, Callable[..., Any]]] = {}
        """By the `id` of the definition, which is kept so that no other can have that."""
        self._worker, self._store = worker, worker.store
        self._active: dict[str, asyncio.Task[Execution | None]] = {}
        self._declared = DeclaredSet(frozenset(), ())
        self._starter = Starter(worker, self._declared)
        worker.probe, worker.store.clock = self, lambda: self.now

    def body(self, call: Caller) -> Callable[..., Any]:
        mock = self.mocks.get(id(call.definition))
        return mock[1] if mock else super().body(call)

    async def run_until(self, end: float) -> None:
        self.registry.fall_back_on_defined()
        await self.register()
        await self._settle()
        while self.now < end:
            self.now = min(end, await to_thread(self._next_wake))
            for execution in [*self._worker.executions]:
                execution.report(execution.scheduler.tick)
            await self._settle()

    async def register(self) -> None:
        """Puts what the process declares in force, as a worker does when it starts."""
        worker, declared = self._worker, declared_set(self.registry.names)
        if declared != self._declared:
            declarations = self._store.declarations
            await result_of(declarations.withdraw(worker.id, self._declared))
            await result_of(declarations.register(worker.id, worker.settings.lease, declared))
            self._declared, self._starter = declared, Starter(worker, declared)

    def _offer(self) -> Offer:
        return Offer("scratch", self.registry.names)

    def _next_wake(self) -> float:
        times = [self._store.queue.next_due(self._offer(), after=self.now), self._starter.next_tick]
        for execution in [*self._worker.executions]:
            with execution.lock:
                times.append(execution.scheduler.wake_at() or math.inf)
        return min(time for time in times if time > self.now)

    async def _settle(self) -> None:
        """Executes runs until none is due, and those still on the worker wait for the clock."""
        looks = 0
        while looks < (STILL_LOOKS if self._active else 1):
            if self._active:
                await asyncio.wait(
                    self._active.values(), timeout=POLL_S, return_when="FIRST_COMPLETED"
                )
            for id in [id for id, task in self._active.items() if task.done()]:
                self._active.pop(id).result()
            await to_thread(self._worker.lines.catch_up, [*self._worker.executions])
            # Before the queue is read, since a run that is still moving may add to it.
            is_still = self._all_wait_in_memory()
            due = [run for run in await to_thread(self._due) if run.id not in self._active]
            for run in due:
                if run.id not in self._active:
                    advancing = self._worker.advance(run, self.registry)
                    self._active[run.id] = asyncio.create_task(advancing)
            looks = looks + 1 if is_still and not due else 0

    def _due(self) -> list[Due]:
        self._starter.start_due()
        return self._store.queue.due(self._offer(), MOST_AT_ONCE, self.now)

    def _all_wait_in_memory(self) -> bool:
        executions = [*self._worker.executions]
        for execution in executions:
            with execution.lock:
                if not execution.scheduler.waits_in_memory():
                    return False
        is_asked = bool(executions and self._store.inbox.requested(self._worker.id))
        return len(executions) == len(self._active) and not is_asked


def _like(definition: Definition, fn: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a plain function stand in for an `async def`."""
    if not definition.function.is_async:
        return fn

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        value = fn(*args, **kwargs)
        return await value if inspect.isawaitable(value) else value

    return awaited


class _LoopThread:
    """An event loop on a thread of its own, so that the client also works in an async test."""

    def __enter__(self) -> Self:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._thread = threading.Thread(target=self._serve, name="outlast-scratch", daemon=True)
        self._thread.start()
        return self

    def _serve(self) -> None:
        with self._runner:
            self._loop.run_forever()

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def run(self, coroutine: Coroutine[Any, Any, R]) -> R:
        if self._loop.is_closed():
            coroutine.close()
            raise UsageError("This client is closed. Use it inside its `with` block.")
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
