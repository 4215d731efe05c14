"""Commands in the sandbox, as workspace calls.

`shell` picks one of three workspace steps, which differ in what happens after a crash. Their body
is `_run_in_sandbox`, which goes on in `outlast/sandbox/commands.py`. The scheduler has the files
opened before it and captured after it: see `execution/files.py`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import SecretStr

from outlast.runtime.calls.context import emit
from outlast.runtime.calls.current import required_frame
from outlast.runtime.calls.decorators import wrap
from outlast.runtime.concurrency.waiting import Unwind, off_loop
from outlast.runtime.declaring.definition import Definition
from outlast.runtime.declaring.function import Function
from outlast.runtime.execution.sandboxes import Sandboxes
from outlast.sandbox import Stop
from outlast.sandbox.allow_list import checked_network
from outlast.state.errors import SandboxError, UsageError
from outlast.state.sandbox import OUTPUT
from outlast.state.shell import ShellResult

T = TypeVar("T")


async def shell(
    command: str,
    timeout: float | None = None,
    network: bool | Sequence[str] = False,
    idempotent: bool = False,
    env: Mapping[str, str | SecretStr] | None = None,
) -> ShellResult:
    """Runs a command in the sandbox, and commits the files that it leaves with its result.

    `network` is True, or the hosts that it may reach. A `SecretStr` in `env` is masked in output.
    Cut short, its files roll back and it runs again, unless it had the `network` and is not
    `idempotent`: then it returns `interrupted`.
    """
    frame, network = required_frame("shell()"), checked_network(network)
    if not isinstance(command, str) or "\0" in command:
        raise UsageError("A shell command is text with no NUL in it.")
    # On replay too, since a later command may print what this one has written to a file.
    frame.execution.files.supplies.secrets.note(env or {})
    variant = _OFFLINE if not network else _ONLINE if idempotent else _ONLINE_ONCE
    return await variant(command, network, timeout, dict(env or {}))


async def in_sandbox(work: Callable[[Sandboxes, Stop], T]) -> T:
    """Does blocking work for a workspace call. The work must end soon after `Stop` is set."""
    frame, stop = required_frame("The sandbox"), Stop()
    execution = frame.execution

    def run_as_command() -> T:
        with execution.files.command(stop):
            return work(execution.files.sandboxes, stop)

    try:
        result = await off_loop(run_as_command, hurry=stop.set)
    except SandboxError as error:
        # A fault of this machine, which no `except` in the task should make a recorded fact.
        execution.abort(error)
        execution.force()
        raise Unwind from error
    if stop.is_set() and any(call.cancel_requested for call in frame.outwards()):
        raise asyncio.CancelledError
    return result


async def _run_in_sandbox(
    command: str, network: Any = False, timeout: float | None = None, env: Any = None
) -> ShellResult:
    def run(sandboxes: Sandboxes, stop: Stop) -> ShellResult:
        options = {"timeout": timeout, "network": network, "env": env, "stop": stop}
        return sandboxes.commands.run(command, log=_log_output, **options)

    return await in_sandbox(run)


def _log_output(stream: str, text: str) -> None:
    emit(OUTPUT, {"stream": stream, "text": text})


def _shell_step(**options: Any) -> Callable[..., Awaitable[ShellResult]]:
    """Declares a step named `shell`. The variants share that name, and so their records."""
    function = Function(_run_in_sandbox, "shell")
    # The environment is left out of a call's identity, and so out of the store: it holds secrets.
    definition = Definition(function, match=("command", "network"), workspace=True, **options)
    return wrap(_run_in_sandbox, definition)


def _interrupted() -> ShellResult:
    """The result of a network command that was cut short, and must not run again."""
    stderr = "outlast: this command was cut short. It may or may not have reached the network.\n"
    return ShellResult(exit_code=-1, stdout="", stderr=stderr, interrupted=True)


_OFFLINE = _shell_step()
_ONLINE = _shell_step(network=True)
_ONLINE_ONCE = _shell_step(network=True, cut_short=_interrupted)
