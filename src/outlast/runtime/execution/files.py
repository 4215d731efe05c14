"""A run's working copy, which its workspace calls use in turn."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from outlast.runtime.calls.invocation import Invocation
from outlast.runtime.concurrency.waiting import Unwind, off_loop, see_through
from outlast.runtime.declaring.function import StoredResult
from outlast.runtime.execution.outages import patiently
from outlast.sandbox import Stop
from outlast.state.data import freeze, thaw
from outlast.state.entries import HalfDone, Queued
from outlast.state.errors import UsageError
from outlast.workspace import Capture, WorkingCopy

if TYPE_CHECKING:
    from outlast.runtime.execution.execution import Execution

SAVE_S = 5.0
"""How long a rollback waits for the store to take the half-done files."""

log = logging.getLogger("outlast")


class Files:
    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._copy: WorkingCopy | None = None
        self._holder: Invocation | None = None
        self._dirty = False
        self._commands: dict[Stop, Future[None]] = {}
        self._named: set[str] = set()

    @property
    def copy(self) -> WorkingCopy:
        assert self._copy
        return self._copy

    @asynccontextmanager
    async def turn(self, invocation: Invocation) -> AsyncIterator[None]:
        """Inside, the files are the last checkpoint's. What is not committed is rolled back."""
        try:
            await self._wait_for_turn(invocation)
            if self._copy is None:
                await patiently(self._execution, self._open, slow=True)
            if not invocation.definition.effect:  # An effect's writes are meant to be dropped.
                self.copy.begin(freeze([invocation.definition.name, invocation.address.hex()]))
            self._dirty = True
            try:
                yield
            finally:
                await self._end_commands()
                if self._dirty and not self._execution.unwinding:
                    await self._or_abort(partial(self.copy.rollback, self._save_half_done))
        finally:
            with self._execution.monitor.lock:
                if self._holder is invocation:
                    self._holder = None
                    self._execution.monitor.notify()

    async def _wait_for_turn(self, invocation: Invocation) -> None:
        execution = self._execution

        def take() -> bool:
            holder = self._holder
            if holder is None and execution.ending is None:
                self._holder = invocation
            elif holder and invocation.blocks_loop and holder.needs(invocation.loop):
                self._step_aside(invocation)
            return self._holder is invocation

        await invocation.pause(take)

    def _step_aside(self, invocation: Invocation) -> None:
        """A `def` call on the event loop cannot wait for a call that needs that loop."""
        if outer := invocation.frame.invocation:
            self._execution.abort(
                UsageError(
                    f"Inside {outer.definition.name}, {invocation.definition.name} would block the "
                    "event loop while an async call has the workspace. Make it `async def`."
                )
            )
        else:
            # Once the task is unwound that call commits, and the replay gets past without it.
            self._execution.end(Queued())

    def _open(self) -> None:
        execution, history = self._execution, self._execution.history
        self._copy = WorkingCopy.open(
            execution.settings.workdir,
            history.uid,
            execution.store.blobs,
            history.snapshot,
            self._save_half_done,
        )
        self._copy.update_index()

    def _save_half_done(self, label: bytes, capture: Capture) -> None:
        execution, (name, address) = self._execution, thaw(label)
        with execution.monitor.lock:
            call = execution.history.by_address.get(bytes.fromhex(address))
            entry = HalfDone(name=name, snapshot=capture.snapshot, of=call.number if call else None)
            saved = execution.journal.append(entry, staged=capture.staged)
        saved.result(SAVE_S)

    async def _or_abort(self, work: Callable[[], object]) -> None:
        """Files in an unknown state must reach no later call, so the run ends within this turn."""
        try:
            await patiently(self._execution, work, slow=True)
        except Exception as error:
            self._execution.abort(error)
            raise Unwind from error

    async def commit(self, invocation: Invocation, result: StoredResult) -> None:
        """Commits the files and the call's result in one transaction."""
        await self._end_commands()
        capture = await patiently(self._execution, self.copy.capture, slow=True)
        for name in sorted(set(capture.skipped) - self._named):
            log.warning("Not kept in the workspace's snapshot: %s", name)
        self._named.update(capture.skipped)
        await invocation.succeed(result, capture.staged, snapshot=capture.snapshot)
        self.copy.committed(capture)
        self._dirty = False
        if self.copy.index_is_due:
            await off_loop(self.copy.update_index)

    @contextmanager
    def command(self, stop: Stop) -> Iterator[None]:
        """Tracks a sandboxed command, on the thread that waits for it."""
        ended = Future[None]()
        self._commands[stop] = ended
        try:
            if self._execution.unwinding or self._holder is None:
                stop.set()
            yield
        finally:
            del self._commands[stop]
            ended.set_result(None)

    def stop_commands(self) -> None:
        for stop in list(self._commands):
            stop.set()

    def stop_commands_of(self, invocation: Invocation) -> None:
        if self._holder is invocation:
            self.stop_commands()

    async def _end_commands(self) -> None:
        self.stop_commands()
        for ended in list(self._commands.values()):
            await see_through(ended)

    async def close(self, *, delete: bool) -> None:
        # A body that could not be stopped keeps the lock, so that no worker reuses its files.
        if self._copy and self._holder is None:
            await off_loop(partial(self._copy.close, delete=delete))
