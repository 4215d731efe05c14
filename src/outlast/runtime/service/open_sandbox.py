"""A run's sandbox, held open for requests from outside the run.

Its task makes no calls. Its processes overlap and are never run again, so nothing is rolled back,
and each checkpoint is simply the files as they then were.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from outlast.runtime.calls.current import required_frame
from outlast.runtime.concurrency.waiting import Unwind, result_of
from outlast.sandbox import Host
from outlast.sandbox.sandbox import Sandbox, SandboxEnded
from outlast.state.data import freeze, thaw
from outlast.state.entries import Event, Idle, LimitsSet, Paused, Rewound
from outlast.state.errors import LeaseLost
from outlast.state.request import Request

T = TypeVar("T")


class OpenSandbox:
    """Made by a task, and usable from its event loop until it is unwound."""

    def __init__(self) -> None:
        self._execution = execution = required_frame("An open sandbox").execution
        self._files, self._history = execution.files, execution.history
        self.id, self._files.is_wanted = execution.journal.lease.run.id, True

    @property
    def host(self) -> Host:
        return self._files.sandboxes.host

    @property
    def settings(self) -> Mapping[str, Any]:
        return self._history.settings

    async def open(self, home: str, *, is_first: bool) -> Sandbox:
        """The live sandbox, with the workspace at `home`. If it has ended, this starts another.

        The first goes on from saved memory, unless the setting `keep_memory` has said not to, once.
        """
        with_memory = is_first and self.settings.get("keep_memory", True)
        if is_first and not with_memory:
            self._set(keep_memory=True)
        return await self._use_files(lambda: self._files.hold_open(home, with_memory))

    async def change(self, change: Callable[[], T]) -> T:
        """Changes the files, on a thread. A pause waits for the end of it. This saves nothing."""
        return await self._use_files(lambda: self._files.change_whole(change))

    async def save(
        self, reason: str = "", events: Mapping[str, Callable[[], Any]] | None = None
    ) -> None:
        """Commits the files, as a checkpoint if they have changed, together with these events.

        Each value is asked for at the commit, so that it never replaces a newer one from `emit`.
        """

        def save() -> None:
            entries = (
                Event(name=name, value=freeze(get())) for name, get in (events or {}).items()
            )
            if not self._files.save_between_calls(reason, entries):
                raise LeaseLost

        await self._use_files(save)

    async def emit(self, name: str, value: Any) -> None:
        """Returns once the event is durable."""
        try:
            await result_of(self._execution.journal.append(Event(name=name, value=freeze(value))))
        except LeaseLost as error:
            raise SandboxEnded from error

    def latest(self, name: str) -> Any:
        """The value of the latest event of this name, or None."""
        event = self._history.events.get(name)
        return thaw(event.value) if event else None

    def may_have_changed(self) -> bool:
        """False only if the kernel has reported no change to the files since the last save."""
        return self._files.copy.may_have_changed()

    @contextmanager
    def starting(self, timeout: float) -> Iterator[None]:
        """Stops the clock for the block, so that a slow start uses none of the sandbox's time.

        A sandbox that is new, or was paused or rewound, then has `timeout`, unless it has been
        given a deadline since. A person who resumes it does not mean it to end at once.
        """
        execution = self._execution
        with execution.lock:
            deadline = self._history.deadline
            left = self.time_left() if self._was_given_a_deadline() else timeout
            execution.journal.append(Idle())  # Its server's crashes are not its fault.
        yield
        with execution.lock:
            if self._history.deadline == deadline:  # Otherwise a request has just set another.
                execution.journal.append(LimitsSet(deadline=execution.now() + left))

    def _was_given_a_deadline(self) -> bool:
        for entry in reversed(self._history.entries):
            if isinstance(entry, Paused | Rewound):
                break
            if isinstance(entry, LimitsSet) and entry.deadline:
                return True
        return False

    def time_left(self) -> float:
        return (self._history.deadline or float("inf")) - self._execution.now()

    async def pause(self, *, keep_memory: bool) -> None:
        """Pauses the run. This does not return, since the task is unwound."""
        execution = self._execution
        self._set(keep_memory=keep_memory)
        await result_of(
            execution.store.inbox.post(execution.journal.lease.run, Request("pause", {}))
        )
        await asyncio.Event().wait()

    def _set(self, **settings: Any) -> None:
        with self._execution.lock:
            self._execution.journal.append(LimitsSet(settings={**self.settings, **settings}))

    async def _use_files(self, work: Callable[[], T]) -> T:
        try:
            return await self._execution.use_store(work, slow=True)
        except (LeaseLost, Unwind) as error:
            raise SandboxEnded from error
