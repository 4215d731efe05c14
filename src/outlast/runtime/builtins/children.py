"""Child runs: starting one, and waiting for its result."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar, cast

from outlast.runtime.builtins.waits import wait_definition
from outlast.runtime.calls.current import required_frame
from outlast.runtime.calls.decorators import wait_for, wrap
from outlast.runtime.concurrency.waiting import Unwind
from outlast.runtime.declaring.arguments import checked_name
from outlast.runtime.declaring.definition import Definition
from outlast.runtime.declaring.function import Function
from outlast.runtime.declaring.task import Job, Task
from outlast.runtime.encoding.allowances import needs_of_run
from outlast.runtime.encoding.function_codecs import codecs_of
from outlast.runtime.encoding.identity import digest
from outlast.runtime.execution.execution import Execution
from outlast.runtime.requests.creation import Options, check_same, first_entry, input_of, new_run
from outlast.runtime.requests.descendants import ChildrenLeftBehind, copies_for_child
from outlast.runtime.scheduling.invocation import Wait
from outlast.runtime.settings import Place
from outlast.state.call import SPAWN
from outlast.state.entries import Created, Inherited
from outlast.state.errors import UsageError
from outlast.state.values import Encoded

R = TypeVar("R")

FOREIGN_POLL_S = 5.0
"""A fork waits on children of the run that it was forked from, and they tell only that run."""

_REWORDED = (
    "The task spawns {task} with other input than the child {child!r} had, which was left behind "
    "with effects. The new child would not know of those, and may send them again. To let it, "
    "accept the change."
)


@dataclass(frozen=True)
class Child(Generic[R]):
    """A run that this one has started."""

    id: str
    _task: Task[..., R]

    async def result(self) -> R:
        """Waits durably for its result, or raises its failure."""
        parent = required_frame("result()").execution.journal.lease.run.id
        poll_s = None if self.id.startswith(f"{parent}/") else FOREIGN_POLL_S
        definition = wait_definition(
            "result", lambda child: None, codecs_of(self._task._function).returns
        )
        return cast(R, await wait_for(Wait(child=self.id, poll_s=poll_s), definition, self.id))


async def spawn(
    job: Job[R],
    id: str | None = None,
    budget: Mapping[str, float] | None = None,
    source: Place | None = None,
) -> Child[R]:
    """Starts a child run, once, as `parent/id`. Its spending counts against every ancestor."""
    execution, encoded = required_frame("spawn()").execution, input_of(job)
    execution.registry.learn(job._task)
    id = None if id is None else checked_name("A run's ID", id)
    options = Options(budget=budget, source=source)
    return Child(
        await _SPAWN(id, job._task.name, encoded.data, encoded, job._task, options), job._task
    )


async def _spawn(
    id: str | None, name: str, input: Any, encoded: Encoded, task: Task[..., Any], options: Options
) -> str:
    frame = required_frame("spawn()")
    execution, call = frame.execution, frame.owner
    assert call
    store, settings, run = execution.store, execution.settings, execution.journal.lease.run
    parent, child_name = run.id, id or digest([call.address, execution.history.epoch]).hex()[:10]
    named_by_input = id is None
    id = checked_name("A run's ID", f"{parent}/{child_name}")
    job = digest([name, input])
    if execution.spawned.setdefault(id, job) != job:  # The first may not have committed yet.
        raise UsageError(
            f"The child {id!r} was started with other input. Give this one another ID."
        )
    # Children stay through a rewind, and through `continue_with`.
    if existing := await execution.use_store(partial(store.run, id)):
        if existing.parent != parent:
            raise UsageError(f"There is already a run {id!r}. Give the child another ID.")
        await execution.use_store(
            partial(check_same, store, settings.flags, existing, task, encoded)
        )
        return id
    created = first_entry(Created, task, encoded)
    created.parent = parent
    inherited: list[Inherited] = []
    if execution.history.inherits:
        read = partial(copies_for_child, store, run, execution.history, child_name)
        inherited = await execution.use_store(read)
    if named_by_input and not inherited:
        await _park_if_reworded(execution, child_name, name)
    make = partial(new_run, store, settings, id, created, options, execution.history)
    child, frame.staged = await execution.use_store(make, slow=options["source"] is not None)
    frame.writes = [child._replace(inherited=inherited, needs=needs_of_run(task, created))]
    return id


async def _park_if_reworded(execution: Execution, child_name: str, task: str) -> None:
    """After a rewind or a fork, a child with other input may be the same job in other words."""
    run = execution.journal.lease.run
    with execution.lock:
        if (left := execution.children_left_behind) is None:
            left = ChildrenLeftBehind(execution.store, run, execution.history)
            execution.children_left_behind = left
    if not left.may_exist():
        return
    with_effects = await execution.use_store(partial(left.replaced_by, child_name, task))
    if at_risk := [s for s in with_effects if f"{run.id}/{s.name}" not in execution.spawned]:
        message = _REWORDED.format(task=task, child=f"{at_risk[0].parent}/{at_risk[0].name}")
        execution.report(execution.scheduler.diverge, [left.calls[s] for s in at_risk], message)
        raise Unwind


_SPAWN = wrap(_spawn, Definition(Function(_spawn, SPAWN), ("id", "name", "input"), spawns=True))
