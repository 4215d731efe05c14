"""Gives the asyncio tasks that a body starts the same identity on every replay."""

from __future__ import annotations

import asyncio
import contextvars
import itertools
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, Protocol
from weakref import WeakValueDictionary

from outlast.runtime.concurrency.event_loop import Activity
from outlast.runtime.concurrency.tasks import (
    OrderedTask,
    as_completed_frame,
    tell_apart,
    variables_of,
)
from outlast.runtime.concurrency.waiting import running_loop
from outlast.runtime.scheduling import invocation
from outlast.runtime.scheduling.addresses import addresses_of
from outlast.runtime.scheduling.invocation import Branch
from outlast.state.history import History

current_branch = contextvars.ContextVar["tuple[BranchingFrame, Branch] | None"](
    "outlast_branch", default=None
)


class _Execution(Protocol):
    @property
    def history(self) -> History: ...

    @property
    def lock(self) -> AbstractContextManager[Any]: ...


class BranchingFrame(invocation.Frame, Activity):
    """A frame that orders the tasks of its code, and tells those of `as_completed` apart."""

    execution: _Execution

    @property
    def branch(self) -> Branch | None:
        """The branch of this frame that the calling code is in."""
        found = current_branch.get()
        return found[1] if found and found[0] is self else None

    @cached_property
    def _tasks(self) -> itertools.count[int]:
        """Numbers the tasks that the body starts outside any branch."""
        return itertools.count()

    @cached_property
    def _unnamed(self) -> dict[object, list[tuple[Branch, Any]]]:
        """For each `as_completed` that is starting, its branches and their variables."""
        return {}

    @cached_property
    def _started(self) -> WeakValueDictionary[int, asyncio.Task[Any]]:
        return WeakValueDictionary()

    def started_tasks(self) -> list[asyncio.Task[Any]]:
        # `valuerefs` makes its list in one go, so another thread may be starting a task.
        return [task for ref in self._started.valuerefs() if (task := ref())]

    def create_task(self, loop: Any, create: Any, coroutine: Any, caller: Any, **more: Any) -> Any:
        task = self._new_task(loop, create, coroutine, caller, **more)
        self._started[id(task)] = task
        return task

    def _new_task(self, loop: Any, create: Any, coroutine: Any, caller: Any, **more: Any) -> Any:
        if as_completed := as_completed_frame(caller):
            return self.branch_context(as_completed, coroutine, True).run(create, coroutine, **more)
        if loop.get_task_factory():
            return create(coroutine, **more)
        return OrderedTask(coroutine, self._next_identity(), loop=loop, **more)

    def _next_identity(self) -> int:
        if isinstance(parent := running_loop() and asyncio.current_task(), OrderedTask):
            return hash((hash(parent), next(parent.children)))
        branch, address = self.branch, self.owner.address if self.owner else b""
        place = b"".join((address, *(branch.path if branch else ())))
        number = next(branch.tasks if branch else self._tasks)
        return hash((self.execution.history.created.time, int.from_bytes(place), number))

    def branch_context(self, group: object, coroutine: Any, shuffled: bool) -> contextvars.Context:
        """The context for one of the tasks that the `as_completed` called `group` starts."""
        outer = self.branch
        if group not in self._unnamed:
            self._unnamed[group] = []
            # This runs once all have been created, and before any starts.
            asyncio.get_running_loop().call_soon(self._name_branches, group, outer)
        branch = Branch(shuffled or bool(outer and outer.shuffled), (b"",))
        self._unnamed[group].append((branch, variables_of(coroutine)))
        context = contextvars.copy_context()
        context.run(current_branch.set, (self, branch))
        return context

    def _name_branches(self, group: object, outer: Branch | None) -> None:
        branches, variables = zip(*self._unnamed.pop(group), strict=True)
        for branch, (digest, ambiguous) in zip(branches, tell_apart(variables), strict=True):
            branch.path = (*(outer.path if outer else ()), digest)
            branch.ambiguous = ambiguous or bool(outer and outer.ambiguous and not outer.anchored)
        with self.execution.lock:
            addresses_of(self, self.execution.history).paths.update(b.path for b in branches)
