"""The two ways for a task to have its own run begin again."""

import asyncio
from typing import Any, NoReturn

from outlast.runtime.calls.current import required_frame
from outlast.runtime.concurrency.waiting import Unwind, blocking, ready, running_loop
from outlast.runtime.declaring.task import Job
from outlast.runtime.execution.execution import Execution
from outlast.runtime.requests.creation import first_entry, input_of
from outlast.runtime.requests.rewinding import rewind_request
from outlast.state.entries import Continued
from outlast.state.errors import UsageError


async def rewind(checkpoint: int, note: str) -> NoReturn:
    """Rewinds the current run, which is then executed again from the top."""
    execution = required_frame("rewind()").execution
    store, run = execution.store, execution.journal.lease.run
    run = run._replace(checkpoint=execution.frame.position)

    def ask() -> None:
        request = rewind_request(store, run, checkpoint, note, False)
        if execution.ending is None:
            store.inbox.post(run, request).result()

    await execution.use_store(ask, slow=True)
    await execution.catch_up()
    await _until_unwound(execution)


async def continue_with(job: Job[Any]) -> NoReturn:
    """Starts the run afresh with new input, so that its replay stays short.

    Files, unread signals, the budget, children and the log carry over.
    """
    frame, data = required_frame("continue_with()"), input_of(job)
    if frame.owner:
        raise UsageError("continue_with() works only in the task's own body, not inside a call.")
    execution = frame.execution
    execution.registry.learn(job._task)
    with execution.lock:
        if execution.scheduler.take_owed_cancel():  # Starting afresh would forget the cancel.
            raise asyncio.CancelledError
        execution.report(execution.scheduler.task_ended, first_entry(Continued, job._task, data))
    await _until_unwound(execution)


async def _until_unwound(execution: Execution) -> NoReturn:
    if not (blocking.get() and running_loop()):
        await ready(execution.unwinding)
    raise Unwind
