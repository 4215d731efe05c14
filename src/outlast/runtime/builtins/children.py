"""Child runs: starting one, and waiting for its result."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar, cast

from outlast.runtime.builtins.waits import Wait, wait_on
from outlast.runtime.calls.context import required_frame
from outlast.runtime.calls.decorators import wrap
from outlast.runtime.declaring.definition import Definition, digest
from outlast.runtime.declaring.function import Function, StoredResult, checked_name
from outlast.runtime.declaring.task import Job, Task
from outlast.runtime.execution.outages import patiently
from outlast.runtime.requests.creation import Options, check_same, first_entry, input_of, new_run
from outlast.runtime.requests.reports import report_on
from outlast.runtime.settings import Place
from outlast.state import failure
from outlast.state.data import thaw
from outlast.state.entries import Cancelled, Created, Done, Failed, Parked
from outlast.state.errors import RunCancelled, RunNotFound, UsageError
from outlast.state.report import Report

R = TypeVar("R")

FOREIGN_POLL_S = 5.0
"""A fork waits on children of the run that it was forked from, and they tell only that run."""


@dataclass(frozen=True)
class Child(Generic[R]):
    """A run that this one has started."""

    id: str
    _task: Task[..., R]

    async def result(self) -> R:
        """Waits durably for its result, or raises its failure."""
        required_frame("result()")
        wait = wait_on(_ChildWait, _result, "result", self._task._function.returns)
        return cast(R, await wait(self.id))


async def spawn(
    job: Job[R],
    id: str | None = None,
    budget: Mapping[str, float] | None = None,
    source: Place | None = None,
) -> Child[R]:
    """Starts a child run, once, as `parent/id`. Its spending counts against every ancestor."""
    execution, data = required_frame("spawn()").execution, input_of(job)
    execution.roster.learn(job._task)
    id = None if id is None else checked_name("A run's ID", id)
    options = Options(budget=budget, source=source)
    return Child(await _SPAWN(id, job._task.name, data, job._task, options), job._task)


async def _spawn(
    id: str | None, name: str, input: dict[str, Any], task: Task[..., Any], options: Options
) -> str:
    frame = required_frame("spawn()")
    execution, invocation = frame.execution, frame.invocation
    assert invocation
    store, settings, parent = execution.store, execution.settings, execution.journal.lease.run.id
    id = id or digest([invocation.address, execution.history.epoch]).hex()[:10]
    id = checked_name("A run's ID", f"{parent}/{id}")
    job = digest([name, input])
    if execution.spawned.setdefault(id, job) != job:  # The first may not have committed yet.
        raise UsageError(
            f"The child {id!r} was started with other input. Give this one another ID."
        )
    # Children stay through a rewind, and through `continue_with`.
    if existing := await patiently(execution, partial(store.run, id)):
        if existing.parent != parent:
            raise UsageError(f"There is already a run {id!r}. Give the child another ID.")
        await patiently(
            execution, partial(check_same, store, settings.flags, existing, task, input)
        )
        return id
    created = first_entry(Created, task, input)
    created.parent = parent
    make = partial(new_run, store, settings, id, created, options)
    child, invocation.staged = await patiently(execution, make, slow=options["source"] is not None)
    invocation.riders.append(child)
    return id


_SPAWN = wrap(_spawn, Definition(Function(_spawn, "spawn"), ("id", "name", "input"), spawns=True))


async def _result(child: str) -> Any: ...


class _ChildWait(Wait):
    _heard = 0

    def describe(self) -> dict[str, Any]:
        return {"child": self.named["child"]}

    def has_news(self) -> bool:
        return self._latest_word() != self._heard

    def _latest_word(self) -> int:
        return self.execution.history.word_of_children.get(self.named["child"], 0)

    def look_again_at(self) -> float | None:
        own = self.named["child"].startswith(f"{self.execution.journal.lease.run.id}/")
        return None if own else self.execution.store.now() + FOREIGN_POLL_S

    async def collect(self) -> bool:
        execution, store, id = self.execution, self.execution.store, self.named["child"]
        self._heard = self._latest_word()  # Before the look, so that no later word is missed.
        if (run := await patiently(execution, partial(store.run, id))) is None:
            await self.fail(RunNotFound(f"The child run {id!r} has been removed."))
        elif run.status in ("done", "failed", "cancelled", "parked"):
            await self._conclude(
                await patiently(execution, partial(report_on, store, run), slow=True)
            )
        else:
            return False
        return True

    async def _conclude(self, child: Report) -> None:
        last = child.history.status_entry
        if isinstance(last, Done) and last.value:
            value = self.definition.function.load_result(last)
            await self.succeed(StoredResult(last.value, last.type, value))
        elif isinstance(last, Failed):
            await self.fail(failure.rebuild(thaw(last.value)), child=child.id)
        elif isinstance(last, Cancelled):
            await self.fail(RunCancelled(f"The child run {child.id!r} was cancelled."))
        elif isinstance(last, Parked):
            # The parent would otherwise wait, unseen, on a child that is going nowhere.
            why = partial(Parked, reason=last.reason, child=child.id, fix=child.fix())
            call = self.call
            await self.pause(lambda: self.has_news() or (call and call.resolution), parking=why)
