"""Processes that live across calls: starting, reading and stopping them, as workspace calls."""

import math
import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import SecretStr

from outlast.runtime.builtins.shell import in_sandbox
from outlast.runtime.calls.current import required_frame
from outlast.runtime.calls.decorators import step, wrap
from outlast.runtime.declaring.arguments import checked_name
from outlast.runtime.declaring.definition import Definition
from outlast.runtime.declaring.function import Function
from outlast.runtime.execution.sandboxes import Sandboxes
from outlast.sandbox import Stop
from outlast.sandbox.allow_list import checked_network
from outlast.sandbox.arguments import shell_argv
from outlast.state.errors import ServiceFailed, UsageError
from outlast.state.sandbox import ServiceSpec


@dataclass(frozen=True)
class Service:
    """A process that this run has started. It is plain data, so a step may take or return it."""

    name: str
    port: int | None = None

    @property
    def url(self) -> str:
        """An address on the worker's loopback that leads to its port. Only in a workspace step."""
        frame = required_frame("A service's url")
        if not frame.has_files():
            raise UsageError(
                "A service's url works only inside a step or effect with workspace=True."
            )
        running = frame.execution.files.sandboxes.services.get(self.name)
        if not (running and running.is_alive):
            raise ServiceFailed(_not_running(self.name))
        if not running.spec.port:
            raise UsageError(f"The service {self.name!r} has no port. Start it with port=N.")
        return f"http://127.0.0.1:{running.port_on_worker()}"

    async def output(self) -> str:
        """The end of what it has printed since it last started, and how it ended if it has."""
        required_frame("output()")
        return await _output(self.name)

    async def stop(self) -> None:
        """Ends all of its processes, with SIGTERM and after five seconds SIGKILL."""
        required_frame("stop()")
        await _stop(self.name)


async def service(
    name: str,
    command: str,
    port: int | None = None,
    ready_timeout: float = 60,
    network: bool | Sequence[str] = False,
    env: Mapping[str, str | SecretStr] | None = None,
) -> Service:
    """Starts a process that lives across calls, and returns once its `port` answers.

    It replaces a service of the same name. After a crash it is started again, on the files of the
    last checkpoint. `network` and `env` are as for `shell`.
    """
    frame, network = required_frame("service()"), checked_network(network)
    _check(checked_name("A service's name", name), command, port, ready_timeout)
    supplies, env = frame.execution.files.supplies, env or {}
    revealed, is_inside_a_call = supplies.secrets.reveal(env), frame.owner is not None
    spec = ServiceSpec(name, command, port, ready_timeout, network, dict.fromkeys(env))
    start = _ONLINE if network else _OFFLINE
    # The service that this one replaces keeps its variables until this has committed.
    environments = {} if is_inside_a_call else supplies.environments
    environments.setdefault((name, command), revealed)
    await start(name, command, port, network, spec, env, revealed, is_inside_a_call)
    environments[name, command] = revealed
    return Service(name, port)


def _check(name: str, command: str, port: int | None, ready_timeout: float) -> None:
    if sys.platform != "linux":
        raise UsageError("A service needs Linux, where a checkpoint can freeze it.")
    if not isinstance(command, str):
        raise UsageError(f"The command of the service {name!r} must be text.")
    shell_argv(command)
    if port is not None and not (type(port) is int and 0 < port < 65536):
        raise UsageError(f"A port is a number from 1 to 65535, not {port!r}.")
    if not (isinstance(ready_timeout, int | float) and 0 < ready_timeout < math.inf):
        raise UsageError(f"ready_timeout is a number of seconds, not {ready_timeout!r}.")


def _with_own_environment(spec: ServiceSpec, env: Mapping[str, Any]) -> ServiceSpec:
    """For a service that starts inside a call. No replay repeats that, to give `env` again."""
    secrets = {name: value for name, value in env.items() if isinstance(value, SecretStr)}
    for name, secret in secrets.items():
        if os.environ.get(name) != secret.get_secret_value():
            raise UsageError(
                f"After a crash nothing could give the secret {name} to the service {spec.name!r}. "
                f"Start it from the task and not inside a call, or set {name} on every worker."
            )
    return spec._replace(env={**env, **dict.fromkeys(secrets)}, from_worker=[*secrets])


async def _start(
    name: str,
    command: str,
    port: int | None,
    network: Any,
    spec: ServiceSpec,
    env: Any,
    revealed: Any,
    is_inside_a_call: bool,
) -> None:
    spec = _with_own_environment(spec, env) if is_inside_a_call else spec
    await in_sandbox(lambda sandboxes, stop: sandboxes.services.start(spec, revealed, stop))


def _starter(*, network: bool) -> Callable[..., Awaitable[None]]:
    match = "name", "command", "port", "network"
    definition = Definition(Function(_start, "service"), match, workspace=True, network=network)
    return wrap(_start, definition)


_OFFLINE, _ONLINE = _starter(network=False), _starter(network=True)


@step(name="service.output", workspace=True)
async def _output(name: str) -> str:
    def read(sandboxes: Sandboxes, _: Stop) -> str:
        if (running := sandboxes.services.get(name)) is None:
            return f"[{_not_running(name)}]\n"
        if running.is_alive:
            return running.output()
        running.wait_for_output()
        return f"{running.output()}\n[{running.describe_exit()}]\n"

    return await in_sandbox(read)


@step(name="service.stop", workspace=True)
async def _stop(name: str) -> None:
    await in_sandbox(lambda sandboxes, _: sandboxes.services.stop(name))


def _not_running(name: str) -> str:
    exits = required_frame("A service").execution.history.service_exits
    return exits.get(name) or f"The service {name!r} is not running."
