"""An execution from the lease taken to the lease let go, with the user's task in between."""

import asyncio
import inspect
import logging
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

from outlast.runtime.concurrency.event_loop import current_activity, start_steady_task
from outlast.runtime.concurrency.outages import read_in_order
from outlast.runtime.concurrency.waiting import in_thread, off_loop, ready, result_of
from outlast.runtime.declaring.definition import Definition, undoable
from outlast.runtime.declaring.function import Function
from outlast.runtime.encoding.function_codecs import codecs_of
from outlast.runtime.encoding.inputs import bound_to_input
from outlast.runtime.execution.execution import Execution, current_scope
from outlast.runtime.requests.answering import answer_requests
from outlast.runtime.scheduling import endings
from outlast.runtime.scheduling.scheduler import RUNNING
from outlast.runtime.tracing import trace_of
from outlast.state.entries import Cancelled, Continued, Done, StatusEntry
from outlast.state.errors import LeaseLost, StoreError, UsageError
from outlast.state.ledger import LedgerEntry
from outlast.state.request import Request

UNWIND_S = 1.0
"""How long a task has to unwind before its run is released without it."""

log = logging.getLogger("outlast")


async def execute(execution: Execution) -> None:
    """Executes the task until it ends, parks or is stopped, and then lets the lease go."""
    trace = execution.trace = await trace_of(execution.journal)
    if trace:
        await trace.execution(execution.task.name, execution.scheduler, _execute(execution))
    else:
        await _execute(execution)


async def _execute(execution: Execution) -> None:
    """Begins the run, waits until the scheduler unwinds it, and then journals how it ended."""
    await _begin(execution)
    await ready(execution.unwinding)
    if execution.root:
        execution.root.cancel()
        await asyncio.wait([execution.root], timeout=UNWIND_S)
    await ready(execution.emptied, UNWIND_S)
    with execution.lock:
        ending, left = execution.ending, [*execution.scheduler.live_calls()]
    assert ending
    ending.may_act |= any(call.definition.effect and call.state is RUNNING for call in left)
    if execution.files.is_open:
        is_in_use = any(call.definition.workspace for call in left)
        is_over = isinstance(ending, Done | Cancelled)
        is_pausing = not (is_over or isinstance(ending, Continued))
        await off_loop(
            partial(
                execution.files.leave, is_in_use=is_in_use, is_pausing=is_pausing, is_over=is_over
            )
        )
    await _release(execution, ending, await _last_requests(execution))


async def _begin(execution: Execution) -> None:
    # The start is durable before the task's code runs, or a crash at once would go uncounted.
    beginning = execution.beginning()
    begun = execution.journal.append(beginning)
    await ready(begun)  # If it fails, the journal aborts the execution.
    if (recovery := beginning.recovery) and not begun.exception():
        if execution.probe:
            execution.probe.recovered(recovery)
        facts = execution.journal.lease.run.id, recovery.checkpoint, recovery.cause
        extra = {"outlast_execution": execution}
        log.info("Run %r resumes at checkpoint %d (%s).", *facts, extra=extra)
    if not execution.unwinding.done():
        execution.root = start_steady_task(_run_task(execution), execution.drain)
        execution.report(execution.scheduler.requests_answered, [])


async def _run_task(execution: Execution) -> None:
    """Runs the user's task, after the undo hooks of a rewind, and reports how it ended."""
    scheduler, function = execution.scheduler, execution.task._function
    with execution.lock:
        execution.admissions.run_began()
    current_activity.set(execution.frame)
    current_scope.set(())
    try:
        # On a thread, since the delivery queue would hold these calls behind the task's records.
        for effect in () if execution.journal.dry else execution.history.to_undo():
            await result_of(in_thread(partial(_undo, execution, effect)))
        result = codecs_of(function).store_result(await _call_task(execution))
        execution.report(scheduler.task_ended, Done(value=result.frozen, type=result.type))
    except BaseException as error:
        assert execution.root
        from_outside = execution.root.cancelling() and not scheduler.cancel_has_reached_task
        if from_outside and isinstance(error, asyncio.CancelledError):
            execution.drain()
        elif not execution.ending:
            with execution.lock:
                ending = endings.after_error(error, execution.history, scheduler.secrets())
                execution.report(scheduler.task_ended, ending, error)


async def _call_task(execution: Execution) -> Any:
    task = execution.task
    call = bound_to_input(task, execution.history.created)
    value = call() if task._function.is_async else await result_of(in_thread(call))
    if inspect.iscoroutine(value):  # Also from a `def` that only hands a coroutine on.
        execution.scheduler.task_is_async = True
        return await value
    return value


def _undo(execution: Execution, effect: LedgerEntry) -> None:
    """Runs an `undo` hook. That changes the outside world, so it is an effect too."""
    name = effect.call.name
    original = undoable(effect.intent.undo or "", name)
    if original is None or original.undo is None or effect.result is None:
        raise UsageError(
            f"The undo hook of {name} is not loaded. Define that effect at the top level of its "
            "module, or rewind again without --undo."
        )
    bound = original.function.bind(codecs_of(original.function).load_arguments(effect.intent.value))
    hook = partial(original.undo, codecs_of(original.function).load_result(effect.result))

    def undo(key: str) -> None:
        if inspect.iscoroutine(work := hook(*bound.args, **bound.kwargs)):
            asyncio.run_coroutine_threadsafe(work, execution.loop).result()

    definition = Definition(
        Function(undo, f"undo {name}"),
        retry=original.retry,
        effect=True,
        idempotent=original.idempotent,
        undoes=effect.key,
    )
    execution.call_blocking(execution.frame.new_call(definition, (effect.key,), {}, blocks=True))


async def _last_requests(execution: Execution) -> list[Request]:
    """The requests to answer on the way out. The rest stay in the inbox, for the next holder."""
    with suppress(StoreError):
        requests = await read_in_order(execution.store, execution.read_inbox)
        # Answering a rewind reads the store, which must not happen on the loop.
        return [*takewhile(lambda request: request.verb != "rewind", requests)]
    return []


async def _release(execution: Execution, ending: StatusEntry, requests: list[Request]) -> None:
    """Writes the run's new status, answers its requests and lets its lease go, in one commit."""
    journal = execution.journal
    with journal.together():
        if isinstance(ending, Continued):
            journal.append(*execution.history.carry_over(ending))
        if not ending.seq:  # A run that was suspended in memory has its status already.
            journal.append(ending)
        execution.admissions.close()
        answer_requests(journal, requests)
        released = journal.append(release=True)
    with suppress(LeaseLost):
        await result_of(released)
