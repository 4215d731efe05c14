"""Commands in the sandbox, as workspace calls."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from outlast.runtime.calls.context import required_frame
from outlast.runtime.calls.decorators import wrap
from outlast.runtime.concurrency.waiting import Unwind, off_loop
from outlast.runtime.declaring.definition import Definition
from outlast.runtime.declaring.function import Function
from outlast.sandbox import Stop, run_command
from outlast.state.errors import SandboxError, UsageError
from outlast.state.shell import ShellResult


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
    frame = required_frame("shell()")
    execution = frame.execution
    settings, stop = execution.settings, Stop()
    stored = await execution.use_store(execution.store.directories)
    run = partial(
        run_command,
        command,
        sandbox=settings.sandbox,
        copy=execution.files.copy,
        timeout=timeout,
        network=network,
        env=env,
        hide=(*stored, settings.workdir),
        stop=stop,
        memory=settings.memory,
    )

    def tracked() -> ShellResult:
        with execution.files.command(stop):
            return run()

    try:
        result = await off_loop(tracked, hurry=stop.set)
    except SandboxError as error:
        # A fault of this machine, which no `except` in the task should make a recorded fact.
        execution.abort(error)
        execution.force()
        raise Unwind from error
    if result.interrupted and any(call.cancel_requested for call in frame.outwards()):
        raise asyncio.CancelledError
    return result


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
