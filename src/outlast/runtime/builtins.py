"""The calls that outlast itself provides."""

import uuid as uuids
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, NoReturn, TypeVar

from outlast.runtime.context import current_frame, required_frame
from outlast.runtime.decorators import wrap
from outlast.runtime.definition import Definition
from outlast.runtime.function import Function
from outlast.runtime.rewinding import rewind_request
from outlast.runtime.waiting import Unwind, off_loop, result_of
from outlast.sandbox import Stop, run_command
from outlast.state.errors import SandboxError, UsageError
from outlast.state.report import Report, moment
from outlast.state.shell import ShellResult
from outlast.state.task_state import TaskState

F = TypeVar("F", bound=Callable[..., Any])


def query(fn: F) -> F:
    return wrap(fn, Definition(Function(fn, f"outlast.{fn.__name__}"), query=True))


@query
def now() -> datetime:
    """The time in UTC: the same on every replay."""
    frame = current_frame()
    return moment(frame.execution.store.now()) if frame else datetime.now(UTC)


@query
def uuid() -> uuids.UUID:
    """A random UUID: the same on every replay."""
    return uuids.uuid4()


@query
async def state() -> TaskState:
    """The run's task state without its outputs, as a recorded call."""
    execution = required_frame("state()").execution
    with execution.monitor.lock:
        report = Report(execution.journal.lease.run.id, execution.history)
        return report.task_state(outputs=False)


async def shell(
    command: str,
    timeout: float | None = None,
    network: bool = False,
    idempotent: bool = False,
    env: Mapping[str, str] | None = None,
) -> ShellResult:
    """Runs a command in the sandbox, and commits the files that it leaves with its result.

    Cut short, its files roll back and it runs again, unless it had the `network` and is not
    `idempotent`: then it returns `interrupted`.
    """
    required_frame("shell()")
    if not isinstance(command, str) or "\0" in command:
        raise UsageError("A shell command is text with no NUL in it.")
    variant = _OFFLINE if not network else _ONLINE if idempotent else _ONLINE_ONCE
    return await variant(command, network, timeout, dict(env or {}))


async def _run_in_sandbox(
    command: str, network: bool = False, timeout: float | None = None, env: Any = None
) -> ShellResult:
    execution = required_frame("shell()").execution
    settings, stop = execution.settings, Stop()
    run = partial(
        run_command,
        command,
        sandbox=settings.sandbox,
        copy=execution.files.copy,
        timeout=timeout,
        network=network,
        env=env,
        hide=(settings.store, settings.workdir),
        stop=stop,
        memory=settings.memory,
    )

    def tracked() -> ShellResult:
        with execution.files.command(stop):
            return run()

    try:
        return await off_loop(tracked, hurry=stop.set)
    except SandboxError as error:
        # A fault of this machine, which no `except` in the task should make a recorded fact.
        execution.abort(error)
        execution.force()
        raise Unwind from error


def _shell(**options: Any) -> Callable[..., Awaitable[ShellResult]]:
    function = Function(_run_in_sandbox, "shell")
    # The environment is left out of a call's identity, and so out of the store: it holds secrets.
    definition = Definition(function, match=("command", "network"), workspace=True, **options)
    return wrap(_run_in_sandbox, definition)


def _interrupted() -> ShellResult:
    stderr = "outlast: this command was cut short. It may or may not have reached the network.\n"
    return ShellResult(exit_code=-1, stdout="", stderr=stderr, interrupted=True)


_OFFLINE = _shell()
_ONLINE = _shell(network=True)
_ONLINE_ONCE = _shell(network=True, cut_short=_interrupted)


async def rewind(checkpoint: int, note: str) -> NoReturn:
    """Rewinds the current run, which is then executed again from the top."""
    execution = required_frame("rewind()").execution
    store, run = execution.store, execution.journal.lease.run
    run = run._replace(checkpoint=execution.delivery.position)
    request = await off_loop(partial(rewind_request, store, run, checkpoint, note, False))
    if execution.ending is None:
        await result_of(store.inbox.post(run, request))
        execution.answer_requests()
    await execution.monitor.until(object(), lambda: execution.unwinding)
    raise Unwind
